# Nothing here is specific to metes. The chart reads its token from the Secret kube-system/hcloud.
apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: hcloud-ccm
  namespace: kube-system
spec:
  repo: https://charts.hetzner.cloud
  chart: hcloud-cloud-controller-manager
  version: 1.35.0
  targetNamespace: kube-system
  bootstrap: true
