apiVersion: source.toolkit.fluxcd.io/v1
kind: OCIRepository
metadata:
  name: metes
  namespace: flux-system
spec:
  interval: 1h
  url: oci://example.com/charts/metes
  ref: {tag: 0.1.0}
  layerSelector:
    mediaType: application/vnd.cncf.helm.chart.content.v1.tar+gzip
    operation: copy
---
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: metes
  namespace: flux-system
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  interval: 10m
  chartRef: {kind: OCIRepository, name: metes}
  # The chart creates metes-system itself, so the release lives in another namespace.
  releaseName: metes
  targetNamespace: kube-system
  storageNamespace: kube-system
  # Try again after a failure, and never uninstall: that would take away the gateways' permissions.
  install:
    strategy: {name: RetryOnFailure, retryInterval: 1m}
  upgrade:
    strategy: {name: RetryOnFailure, retryInterval: 1m}
  driftDetection: {mode: enabled}
  values:
    image: {repository: example.com/metes}
