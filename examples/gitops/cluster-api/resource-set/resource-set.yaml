apiVersion: addons.cluster.x-k8s.io/v1beta2
kind: ClusterResourceSet
metadata:
  name: cloud
spec:
  clusterSelector:
    matchLabels: {example.com/cloud: hcloud}
  # The default, ApplyOnce, would never upgrade metes.
  strategy: Reconcile
  # These are applied in order, with no wait in between. The classes are tried again until the API server serves the CRD.
  resources:
    - {kind: ConfigMap, name: require-gateway}
    - {kind: ConfigMap, name: metes}
    - {kind: ConfigMap, name: metes-classes}
    - {kind: ConfigMap, name: hcloud-ccm}
