# For a MetalLB that runs as companions of the class `metal`, with no --lb-class, and an inventory with `speaker: {type: MetalLB}`.
apiVersion: metallb.io/v1beta1
kind: IPAddressPool
metadata: {name: public, namespace: metallb-system}
spec:
  addresses: [192.0.2.16/28]
  # metes chooses the addresses.
  autoAssign: false
---
apiVersion: metallb.io/v1beta1
kind: BGPAdvertisement
metadata: {name: public, namespace: metallb-system}
spec:
  ipAddressPools: [public]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: metes-inventory, namespace: metallb-system}
rules: [{apiGroups: [metallb.io], resources: [bgppeers], verbs: [list, create, patch, delete]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: metes-inventory, namespace: metallb-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: metes-inventory}
subjects: [{kind: ServiceAccount, name: metes-inventory, namespace: kube-system}]
