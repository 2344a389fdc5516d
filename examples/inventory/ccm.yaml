# The built-in CCM for bare metal, in a cluster that has metes. See docs/guides/inventory.md.
apiVersion: metes.dev/v1alpha1
kind: CloudClass
metadata: {name: metal}
spec:
  controller:
    provider: inventory
    identities: ["system:serviceaccount:kube-system:metes-inventory"]
    # Keep the entries of the speaker that you use.
    companions:
    - system:serviceaccount:kube-system:kube-vip
    - system:serviceaccount:metallb-system:controller
    - system:serviceaccount:metallb-system:speaker
  nodes:
    providerIDs: ["metal://*", "inventory://*"]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: metes-inventory, namespace: kube-system}
data:
  inventory.yaml: |
    machines:
    - name: rack1-a
      addresses: [{type: InternalIP, address: 10.0.0.11}]
      bgp: {localASN: 65000, peers: [{address: 10.0.0.1, asn: 65530}]}
    addressPools:
    - {name: public, addresses: [192.0.2.16/28]}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: metes-inventory, namespace: kube-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: metes-inventory}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "metes:ccm"}
subjects: [{kind: ServiceAccount, name: metes-inventory, namespace: kube-system}]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: metes-inventory, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: metes-inventory}
  template:
    metadata:
      labels: {app.kubernetes.io/name: metes-inventory}
    spec:
      serviceAccountName: metes-inventory
      priorityClassName: system-cluster-critical
      # The CCM must start before any Node is initialized, when there is no pod network yet.
      hostNetwork: true
      dnsPolicy: Default
      nodeSelector: {kubernetes.io/os: linux}
      tolerations:
      - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
      - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
      - {key: node.kubernetes.io/network-unavailable, operator: Exists}
      # Cilium's agent removes this taint only after the Node has an address, which this CCM gives it.
      - {key: node.cilium.io/agent-not-ready, operator: Exists}
      - {key: node-role.kubernetes.io/control-plane, operator: Exists}
      - {key: node-role.kubernetes.io/etcd, operator: Exists}
      - {key: CriticalAddonsOnly, operator: Exists}
      containers:
      - name: ccm
        image: example.com/metes:0.1.0
        args:
        - ccm
        - --cloud-provider=inventory
        - --cloud-config=/var/run/metes/inventory.yaml
        - --class=metal
        # Another CCM on the host may be using the default port. To serve metrics, set --health-address.
        - --secure-port=0
        # If the Service network does not work before the Nodes are initialized, give the API server's own address.
        # env:
        # - {name: KUBERNETES_SERVICE_HOST, value: "10.0.0.10"}
        # - {name: KUBERNETES_SERVICE_PORT, value: "6443"}
        resources:
          requests: {cpu: 10m, memory: 32Mi}
        securityContext:
          runAsNonRoot: true
          runAsUser: 65532
          allowPrivilegeEscalation: false
          readOnlyRootFilesystem: true
          capabilities: {drop: [ALL]}
          seccompProfile: {type: RuntimeDefault}
        volumeMounts: [{name: inventory, mountPath: /var/run/metes, readOnly: true}]
      volumes: [{name: inventory, configMap: {name: metes-inventory}}]
