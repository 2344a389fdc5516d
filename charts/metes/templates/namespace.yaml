{{- include "metes.fillDefaults" . }}
{{- with .Values.namespace }}
{{- if .create }}
{{- if eq $.Release.Namespace "metes-system" }}
{{- fail "this chart creates the namespace metes-system, so put the release in another namespace (--namespace kube-system), or set namespace.create=false" }}
{{- end }}
{{- /* Only the privileged Pod Security Standard allows the host's network. */}}
{{- $level := dict "pod-security.kubernetes.io/enforce" (ternary "privileged" "restricted" $.Values.hostNetwork) }}
{{- $own := dict "name" "metes-system" "labels" (merge (dict) (.labels | default dict) $level) "annotations" .annotations "keep" .keep }}
apiVersion: v1
kind: Namespace
metadata: {{ include "metes.metadata" (list $ $own) }}
{{- end }}
{{- end }}
