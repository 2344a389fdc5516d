{{- include "metes.fillDefaults" . }}
{{- if .Values.workloads }}
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "metes.namespaced" (list . "metes-controller") }}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels: {{ include "metes.selector" "controller" }}
  {{- if eq .Values.strategy.type "Recreate" }}
  strategy: {type: Recreate}
  {{- else }}
  strategy: {{ toJson .Values.strategy }}
  {{- end }}
  template:
    {{- include "metes.pod" (list . "controller" dict) | nindent 4 }}
      containers:
        - name: controller
          args:
            - controller
            - --health-address=0.0.0.0:10271
            - --log-format=json
            # These describe the gateway that a CCM's pod gets at admission.
            - {{ print "--image=" (include "metes.image" .) | toJson }}
            {{- range .Values.imagePullSecrets }}
            - {{ print "--image-pull-secret=" .name | toJson }}
            {{- end }}
            {{- with .Values.apiServer }}
            - {{ print "--api-server=" (regexReplaceAll ":0*([0-9]+)/?$" (trimPrefix "https://" .) ":${1}") | toJson }}
            {{- end }}
            {{- if .Values.openshift }}
            - --openshift
            {{- end }}
            {{- range $part, $amounts := .Values.gateway.resources }}
            {{- $entries := list }}
            {{- range $name, $amount := $amounts }}{{ $entries = append $entries (printf "%s=%v" $name $amount) }}{{ end }}
            {{- with $entries }}
            - {{ printf "--gateway-%s=%s" $part (join "," .) | toJson }}
            {{- end }}
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- include "metes.container" (list . 10271) | nindent 10 }}
          readinessProbe: {{ include "metes.probe" (list . "/readyz" 10271) }}
          resources: {{ .Values.resources | default dict | toJson }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{ include "metes.namespaced" (list . "metes-controller") }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{ include "metes.selector" "controller" }}
{{- end }}
