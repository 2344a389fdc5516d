apiVersion: helm.cattle.io/v1
kind: HelmChart
metadata:
  name: metes
  namespace: kube-system
spec:
  chart: oci://example.com/charts/metes
  version: 0.1.0
  targetNamespace: kube-system
  # Lets Helm's Job run on a server that no CCM has initialized yet.
  bootstrap: true
  # The default, reinstall, uninstalls metes after a failed upgrade.
  failurePolicy: abort
  valuesContent: |
    image: {repository: example.com/metes}
    nodeSelector: {node-role.kubernetes.io/control-plane: "true"}
