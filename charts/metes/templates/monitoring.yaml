{{- include "metes.fillDefaults" . }}
{{- with .Values.podMonitor }}
{{- if .enabled }}
{{- $endpoint := dict "port" "metes-metrics" }}
{{- with .interval }}{{ $_ := set $endpoint "interval" . }}{{ end }}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ include "metes.metadata" (list $ (dict "name" "metes-controller" "namespace" "metes-system" "labels" .labels)) }}
spec:
  selector:
    matchLabels: {{ include "metes.selector" "controller" }}
  podMetricsEndpoints: [{{ toJson $endpoint }}]
---
# The gateways, which run in the CCMs' namespaces, and the inventory CCM.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata: {{ include "metes.metadata" (list $ (dict "name" "metes-classes" "namespace" "metes-system" "labels" .labels)) }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchExpressions: [{key: metes.dev/class, operator: Exists}]
  podMetricsEndpoints: [{{ toJson $endpoint }}]
{{- end }}
{{- end }}
{{- with .Values.prometheusRule }}
{{- if .enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{ include "metes.metadata" (list $ (dict "name" "metes" "namespace" "metes-system" "labels" .labels)) }}
spec: {{- $.Files.Get "files/alerts.yaml" | nindent 2 }}
{{- end }}
{{- end }}
{{- with .Values.dashboard }}
{{- if .enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ include "metes.metadata" (list $ (set (pick . "namespace" "labels" "annotations") "name" "metes-dashboard")) }}
data: {{- dict "metes.json" ($.Files.Get "files/dashboard.json") | toYaml | nindent 2 }}
{{- end }}
{{- end }}
