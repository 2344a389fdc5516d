# As most vendors write their charts. The template knows nothing of metes.
{{- $name := print .Release.Name "-ccm" }}
apiVersion: v1
kind: ServiceAccount
metadata: {name: {{ $name }}}
---
apiVersion: v1
kind: Secret
metadata: {name: {{ $name }}}
stringData: {cloud.json: {{ toJson .Values.credentials }}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: {{ $name }}}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: ["*"]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch, update]}
  - {apiGroups: [""], resources: [services, configmaps], verbs: [get, list, watch, patch, update]}
  - {apiGroups: [""], resources: [events], verbs: [create, patch, update]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, create, update]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: {{ $name }}}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ $name }}}
subjects: [{kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace }}}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ $name }}}
spec:
  selector:
    matchLabels: {app: {{ $name }}}
  template:
    metadata:
      labels: {app: {{ $name }}}
    spec:
      serviceAccountName: {{ $name }}
      priorityClassName: system-cluster-critical
      hostNetwork: true
      tolerations: [{key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}]
      containers:
        - name: manager
          image: {{ .Values.image }}
          args:
            - --cloud-provider=alpha
            - --cloud-config=/etc/cloud/cloud.json
            - --configure-cloud-routes=false
            - --node-monitor-period=1s
            - --secure-port=10258
            - --v={{ .Values.verbosity | default 0 }}
            - --leader-elect-lease-duration=8s
            - --leader-elect-renew-deadline=7s
          ports: [{name: https, containerPort: 10258}]
          readinessProbe: {httpGet: {scheme: HTTPS, port: 10258, path: /healthz}, periodSeconds: 1}
          volumeMounts: [{name: credentials, mountPath: /etc/cloud, readOnly: true}]
      volumes: [{name: credentials, secret: {secretName: {{ $name }}}}]
