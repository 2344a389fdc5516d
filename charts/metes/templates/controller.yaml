{{- if .Values.workloads }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: metes-controller
  namespace: metes-system
  labels: {app.kubernetes.io/name: metes}
spec:
  replicas: {{ int .Values.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: metes, app.kubernetes.io/component: controller}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1}
  template:
    metadata:
      labels: {app.kubernetes.io/name: metes, app.kubernetes.io/component: controller}
    # In a new cluster every Node is tainted, and there is no pod network or DNS yet.
    spec:
      serviceAccountName: metes-controller
      priorityClassName: system-cluster-critical
      hostNetwork: true
      dnsPolicy: Default
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
        - {key: node.kubernetes.io/network-unavailable, operator: Exists}
        - {key: node-role.kubernetes.io/control-plane, operator: Exists}
        - {key: CriticalAddonsOnly, operator: Exists}
        - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
      containers:
        - name: controller
          image: {{ required "set image (docs/start/install.md says how to build one), or set workloads=false" .Values.image | quote }}
          args: [controller, "--health-address=0.0.0.0:10271", "--log-format=json"]
          {{- with .Values.apiServer }}
          {{- $address := . | trimPrefix "https://" | trimSuffix "/" }}
          {{- $port := regexFind "[0-9]+$" $address }}
          {{- if gt (atoi $port) 65535 }}{{ fail "the port of apiServer is above 65535" }}{{ end }}
          env:
            - name: KUBERNETES_SERVICE_HOST
              value: {{ $address | trimSuffix (print ":" $port) | trimAll "[]" | quote }}
            - name: KUBERNETES_SERVICE_PORT
              value: {{ atoi $port | quote }}
          {{- end }}
          # As a host port, this also keeps two replicas off one Node.
          ports:
            - {name: metes-metrics, containerPort: 10271, hostPort: 10271}
          # The pod has no IP address until its Node is initialized, so the probes use loopback.
          livenessProbe:
            httpGet: {host: "127.0.0.1", path: /healthz, port: 10271}
          readinessProbe:
            httpGet: {host: "127.0.0.1", path: /readyz, port: 10271}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            runAsNonRoot: true
            runAsUser: 65532
            runAsGroup: 65532
            seccompProfile: {type: RuntimeDefault}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: metes-controller
  namespace: metes-system
  labels: {app.kubernetes.io/name: metes}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app.kubernetes.io/name: metes, app.kubernetes.io/component: controller}
{{- end }}
