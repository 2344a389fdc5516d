# As a Helm chart renders it: with settings, a Service, a probe on a named port, a Lease of its own, routes, and a
# ServiceAccount for each controller.
apiVersion: v1
kind: ServiceAccount
metadata: {name: charted-ccm, namespace: kube-system}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: charted-ccm, namespace: kube-system}
data:
  settings.yaml: |
    # This comment is data.
    region: example
---
apiVersion: v1
kind: Secret
metadata: {name: charted-ccm, namespace: kube-system}
stringData: {password: example}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:charted-ccm"}
rules:
  - {apiGroups: [""], resources: [nodes, nodes/status, services, services/status], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:charted-ccm"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:charted-ccm"}
subjects:
  - {kind: ServiceAccount, name: charted-ccm, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: "charted-ccm:authentication-reader", namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: extension-apiserver-authentication-reader}
subjects:
  - {kind: ServiceAccount, name: charted-ccm, namespace: kube-system}
  - {kind: User, name: charted-ccm}
---
apiVersion: v1
kind: Service
metadata: {name: charted-ccm, namespace: kube-system}
spec:
  clusterIP: None
  selector: {app.kubernetes.io/name: charted-ccm}
  ports:
    - {name: https, port: 10258, targetPort: 10258}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: charted-ccm, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: charted-ccm}
  template:
    metadata:
      labels: {app.kubernetes.io/name: charted-ccm}
    spec:
      serviceAccountName: charted-ccm
      securityContext: {runAsNonRoot: true, runAsUser: 4321, fsGroup: 4321}
      containers:
        - name: ccm
          image: example.com/ccm:1
          args:
            - --cloud-provider=hcloud
            - --allocate-node-cidrs=true
            - --cluster-cidr=10.244.0.0/16
            - --leader-elect-resource-name=charted-ccm
            - --use-service-account-credentials
            - --secure-port=10258
          ports:
            - {name: https, containerPort: 10258}
          livenessProbe:
            httpGet: {path: /healthz, port: https, scheme: HTTPS}
          volumeMounts:
            - {name: settings, mountPath: /settings, readOnly: true}
      volumes:
        - {name: settings, configMap: {name: charted-ccm}}
