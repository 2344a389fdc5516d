# Apply this in the management cluster, in the namespace of your Cluster objects.
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  name: metes
spec:
  clusterSelector:
    matchLabels: {example.com/metes: enabled}
  repoURL: oci://example.com/charts
  chartName: metes
  version: 0.1.0
  releaseName: metes
  namespace: kube-system
  # The chart creates the classes in a hook, which must run after the API server serves the CRD.
  options: {wait: true, timeout: 10m}
  valuesTemplate: |
    image: {repository: example.com/metes}
    classes:
      hcloud:
        controller:
          provider: hcloud
          identities: ["system:serviceaccount:kube-system:hcloud-cloud-controller-manager"]
          injection: Enabled
        nodes:
          providerIDs: ["hcloud://*", "hrobot://*"]
        services:
          default: true
          moves: RequireApproval
---
# Give a Cluster this label only after its class is Injecting. The chart reads its token from the Secret kube-system/hcloud.
apiVersion: addons.cluster.x-k8s.io/v1alpha1
kind: HelmChartProxy
metadata:
  name: hcloud-ccm
spec:
  clusterSelector:
    matchLabels: {example.com/hcloud-ccm: enabled}
  repoURL: https://charts.hetzner.cloud
  chartName: hcloud-cloud-controller-manager
  version: 1.35.0
  releaseName: hcloud-ccm
  namespace: kube-system
