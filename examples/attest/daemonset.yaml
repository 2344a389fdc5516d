# Attests each Node with its kubelet's credentials. The paths are kubeadm's. Set your own image, and add a nodeSelector
# for the machines that have this kind of evidence.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: metes-attest
  namespace: metes-system
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: metes-attest}
  template:
    metadata:
      labels: {app.kubernetes.io/name: metes-attest}
    spec:
      # The Node is tainted, and may have no pod network, until it has an owner.
      hostNetwork: true
      dnsPolicy: Default
      tolerations: [{operator: Exists}]
      priorityClassName: system-node-critical
      nodeSelector: {kubernetes.io/os: linux}
      automountServiceAccountToken: false
      containers:
        - name: attest
          image: example.com/metes:0.1.0
          args:
            - attest
            - x509
            - --kubeconfig=/etc/kubernetes/kubelet.conf
            - --file=/etc/metes/node.crt
            - --file=/etc/metes/node.key
            - --stay
          resources:
            requests: {cpu: 1m, memory: 16Mi}
          securityContext:
            # Only root can read the kubelet's files.
            runAsUser: 0
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            readOnlyRootFilesystem: true
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: kubeconfig, mountPath: /etc/kubernetes/kubelet.conf, readOnly: true}
            - {name: kubelet-pki, mountPath: /var/lib/kubelet/pki, readOnly: true}
            - {name: evidence, mountPath: /etc/metes, readOnly: true}
      volumes:
        - {name: kubeconfig, hostPath: {path: /etc/kubernetes/kubelet.conf, type: File}}
        - {name: kubelet-pki, hostPath: {path: /var/lib/kubelet/pki, type: Directory}}
        - {name: evidence, hostPath: {path: /etc/metes, type: Directory}}
---
# Some clusters, such as GKE's, admit a critical pod outside kube-system only if a quota covers its priority class.
# This quota sets no limit.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: metes-attest
  namespace: metes-system
spec:
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-node-critical]}
