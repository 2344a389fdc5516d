{{- if eq .Release.Namespace "metes-system" }}
{{- fail "this chart creates the namespace metes-system, so put the release in another namespace: --namespace kube-system" }}
{{- end }}
apiVersion: v1
kind: Namespace
metadata:
  name: metes-system
  labels:
    app.kubernetes.io/name: metes
    # The controller must run on the host's network.
    pod-security.kubernetes.io/enforce: privileged
