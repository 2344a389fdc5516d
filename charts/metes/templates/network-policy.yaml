{{- include "metes.fillDefaults" . }}
{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{ include "metes.namespaced" (list . "metes") }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: metes}
  policyTypes: [Ingress, Egress]
  ingress: {{ .Values.networkPolicy.ingress | default list | toJson }}
  egress: {{ .Values.networkPolicy.egress | default list | toJson }}
{{- end }}
