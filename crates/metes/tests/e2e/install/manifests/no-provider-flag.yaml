# The workload comes first, and only its image and command show that it is a CCM. Its ServiceAccount and RBAC have the
# same names as those of daemon-set.yaml.
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: example-ccm, namespace: kube-system}
spec:
  selector:
    matchLabels: {app: example-ccm}
  template:
    metadata:
      labels: {app: example-ccm}
    spec:
      serviceAccountName: cloud-controller-manager
      hostNetwork: true
      containers:
        - name: ccm
          image: example.com/digitalocean-cloud-controller-manager:1
          command: [/digitalocean-cloud-controller-manager, --leader-elect=false]
          env:
            - name: TOKEN
              valueFrom:
                secretKeyRef: {name: example-token, key: token}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "system:cloud-controller-manager"}
rules:
  - {apiGroups: [""], resources: [nodes, nodes/status, services, services/status], verbs: ["*"]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: "system:cloud-controller-manager"}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager"}
subjects:
  - {kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}
