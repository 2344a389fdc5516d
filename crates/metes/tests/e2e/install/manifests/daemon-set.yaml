# A DaemonSet on the host's network. Its RBAC is in a List, and its arguments begin with the program and use variables.
apiVersion: v1
kind: List
items:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata: {name: "system:cloud-controller-manager"}
    rules:
      - {apiGroups: [""], resources: [nodes, nodes/status, services, services/status], verbs: ["*"]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata: {name: "system:cloud-controller-manager"}
    roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "system:cloud-controller-manager"}
    subjects:
      - {kind: ServiceAccount, name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: cloud-controller-manager, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: example-ccm, namespace: kube-system}
spec:
  selector:
    matchLabels: {k8s-app: example-ccm}
  template:
    metadata:
      labels: {k8s-app: example-ccm}
    spec:
      serviceAccountName: cloud-controller-manager
      hostNetwork: true
      securityContext: {runAsUser: 1234}
      nodeSelector: {node-role.kubernetes.io/control-plane: ""}
      tolerations:
        - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      containers:
        - name: ccm
          image: example.com/ccm:1
          args:
            - /bin/example-ccm
            - --cloud-provider=openstack
            - --cloud-config=$(SETTINGS)
            - --use-service-account-credentials=false
            - --bind-address=127.0.0.1
          env:
            - {name: SETTINGS, value: /settings/cloud.conf}
          volumeMounts:
            - {name: settings, mountPath: /settings, readOnly: true}
            - {name: roots, mountPath: /etc/ssl/certs, readOnly: true}
      volumes:
        - {name: settings, secret: {secretName: example-settings}}
        - {name: roots, hostPath: {path: /etc/ssl/certs}}
