{{- include "metes.fillDefaults" . }}
{{- $inventory := .Values.inventory }}
{{- if $inventory.enabled }}
{{- if not .Values.workloads }}{{ fail "inventory.enabled adds a Deployment, so it needs workloads=true" }}{{ end }}
{{- if not $inventory.config }}{{ fail "set inventory.config, for example with --set-file inventory.config=inventory.yaml" }}{{ end }}
{{- $port := int $inventory.port }}
{{- if and .Values.hostNetwork (eq $port 10271) }}{{ fail "the controller uses port 10271, so choose another inventory.port" }}{{ end }}
{{- $file := kindIs "string" $inventory.config | ternary $inventory.config (toYaml $inventory.config) }}
apiVersion: v1
kind: ConfigMap
metadata: {{ include "metes.namespaced" (list . "metes-inventory") }}
data: {{- dict "inventory.yaml" $file | toYaml | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ include "metes.namespaced" (list . "metes-inventory") }}
spec:
  replicas: {{ int $inventory.replicas }}
  selector:
    matchLabels: {{ include "metes.selector" "inventory" }}
  # A new pod may need the Node of an old one, so a rollout stops the old pods first.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
  template:
    {{- include "metes.pod" (list . "inventory" (dict "metes.dev/class" $inventory.className)) | nindent 4 }}
      containers:
        # There is no readiness probe, because on a first install `helm --wait` would wait for it before creating the class.
        - name: ccm
          args:
            - ccm
            - --cloud-provider=inventory
            - --cloud-config=/var/run/metes/inventory.yaml
            - --class={{ $inventory.className }}
            # Another CCM on the host may be using the default port.
            - --secure-port=0
            - --health-address=0.0.0.0:{{ $port }}
            - --log-format=json
            {{- range $inventory.extraArgs }}
            - {{ toJson . }}
            {{- end }}
          {{- include "metes.container" (list . $port) | nindent 10 }}
          resources: {{ $inventory.resources | default dict | toJson }}
          volumeMounts: [{name: inventory, mountPath: /var/run/metes, readOnly: true}]
      volumes: [{name: inventory, configMap: {name: metes-inventory}}]
{{- end }}
