{{- /* What the pods of the controller and the inventory CCM share. */}}

{{- define "metes.image" }}
{{- $image := .Values.image | default "" }}
{{- $missing := "set image.repository (docs/start/install.md says how to build an image), or set workloads=false" }}
{{- if kindIs "string" $image }}
{{- required $missing $image }}
{{- else if $image.digest }}
{{- required $missing $image.repository }}{{ with $image.tag }}:{{ . }}{{ end }}@{{ $image.digest }}
{{- else }}
{{- required $missing $image.repository }}:{{ $image.tag | default .Chart.AppVersion }}
{{- end }}
{{- end }}

{{- /* Takes the component's name. */}}
{{- define "metes.selector" }}
{{- dict "app.kubernetes.io/name" "metes" "app.kubernetes.io/component" . | toJson }}
{{- end }}

{{- /* A pod template, up to its containers. Takes the root context, the component's name, and more labels. */}}
{{- define "metes.pod" }}
{{- $values := (first .).Values }}
{{- $component := index . 1 }}
{{- $selector := include "metes.selector" $component | fromJson }}
{{- $own := dict "labels" (merge (dict) $selector (last .) ($values.podLabels | default dict)) "annotations" $values.podAnnotations -}}
metadata: {{ include "metes.metadata" (list (first .) $own) }}
spec:
  serviceAccountName: metes-{{ $component }}
  {{- with $values.priorityClassName }}
  priorityClassName: {{ toJson . }}
  {{- end }}
  {{- with $values.imagePullSecrets }}
  imagePullSecrets: {{ toJson . }}
  {{- end }}
  hostNetwork: {{ $values.hostNetwork }}
  # The cluster's DNS cannot start before a CCM has initialized a Node.
  dnsPolicy: Default
  nodeSelector: {{ $values.nodeSelector | default dict | toJson }}
  tolerations: {{ concat ($values.tolerations | default list) ($values.extraTolerations | default list) | default list | toJson }}
  {{- if $values.affinity }}
  affinity: {{ toJson $values.affinity }}
  {{- else }}
  affinity:
    nodeAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          preference:
            matchExpressions: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
    {{- if not $values.hostNetwork }}
    podAntiAffinity:
      preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 100
          podAffinityTerm: {topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {{ toJson $selector }}}}
    {{- end }}
  {{- end }}
{{- end }}

{{- /* A probe. Takes the root context, the path and the port. */}}
{{- define "metes.probe" }}
{{- $request := dict "path" (index . 1) "port" (last .) }}
{{- /* A pod on the host's network has no IP address until its Node is initialized. */}}
{{- if (first .).Values.hostNetwork }}{{ $_ := set $request "host" "127.0.0.1" }}{{ end }}
{{- dict "httpGet" $request | toJson }}
{{- end }}

{{- /* The fields that both containers have. Takes the root context and the port for probes and metrics. */}}
{{- define "metes.container" }}
{{- $root := first . }}
{{- $values := $root.Values }}
{{- $port := last . }}
{{- $variables := list }}
{{- with $values.apiServer }}
{{- $address := . | trimPrefix "https://" | trimSuffix "/" }}
{{- $serverPort := regexFind "[0-9]+$" $address }}
{{- if gt (atoi $serverPort) 65535 }}{{ fail "the port of apiServer is above 65535" }}{{ end }}
{{- $host := $address | trimSuffix (print ":" $serverPort) | trimAll "[]" }}
{{- $variables = append $variables (dict "name" "KUBERNETES_SERVICE_HOST" "value" $host) }}
{{- $variables = append $variables (dict "name" "KUBERNETES_SERVICE_PORT" "value" (atoi $serverPort | toString)) }}
{{- end -}}
image: {{ include "metes.image" $root | toJson }}
{{- if kindIs "map" $values.image }}
{{- with $values.image.pullPolicy }}
imagePullPolicy: {{ . }}
{{- end }}
{{- end }}
{{- with concat $variables ($values.extraEnv | default list) }}
env: {{ toJson . }}
{{- end }}
ports:
  - name: metes-metrics
    containerPort: {{ $port }}
    {{- if $values.hostNetwork }}
    # This also keeps two replicas off one Node.
    hostPort: {{ $port }}
    {{- end }}
livenessProbe: {{ include "metes.probe" (list $root "/healthz" $port) }}
{{- if $values.openshift }}
securityContext: {{ omit $values.securityContext "runAsUser" "runAsGroup" | toJson }}
{{- else }}
securityContext: {{ toJson $values.securityContext }}
{{- end }}
{{- end }}
