# kube-vip as the speaker for the class `metal`. Add kube-vip's own ServiceAccount and RBAC, and set the image.
# Apply this file through `metes inject --companion --add-on --class metal`, which shows kube-vip only the class's
# Services, and keeps it on the class's Nodes.
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: kube-vip, namespace: kube-system}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: kube-vip}
  template:
    metadata:
      labels: {app.kubernetes.io/name: kube-vip}
    spec:
      serviceAccountName: kube-vip
      hostNetwork: true
      tolerations: [{operator: Exists}]
      containers:
      - name: kube-vip
        image: example.com/kube-vip:1
        args: [manager, --annotations=bgp.metes.dev]
        env:
        # kube-vip finds its Node by the label kubernetes.io/hostname, so that label must equal the Node's name.
        - {name: vip_nodename, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: vip_interface, value: lo}
        - {name: bgp_enable, value: "true"}
        - {name: svc_enable, value: "true"}
        # The inventory CCM writes each Service's address.
        - {name: disable_service_updates, value: "true"}
        securityContext:
          capabilities: {add: [NET_ADMIN, NET_RAW]}
---
# Needed only with `speaker.passwordInAnnotation`. List each Secret that the inventory file names.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: metes-inventory, namespace: kube-system}
rules: [{apiGroups: [""], resources: [secrets], resourceNames: [bgp-password], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: metes-inventory, namespace: kube-system}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: metes-inventory}
subjects: [{kind: ServiceAccount, name: metes-inventory, namespace: kube-system}]
