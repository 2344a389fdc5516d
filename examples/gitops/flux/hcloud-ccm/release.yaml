apiVersion: source.toolkit.fluxcd.io/v1
kind: HelmRepository
metadata:
  name: hcloud
  namespace: flux-system
spec:
  interval: 1h
  url: https://charts.hetzner.cloud
---
# Nothing here is specific to metes. The chart reads its token from the Secret kube-system/hcloud.
apiVersion: helm.toolkit.fluxcd.io/v2
kind: HelmRelease
metadata:
  name: hcloud-ccm
  namespace: flux-system
  annotations:
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  interval: 10m
  chart:
    spec:
      chart: hcloud-cloud-controller-manager
      version: 1.35.0
      sourceRef: {kind: HelmRepository, name: hcloud}
  releaseName: hcloud-ccm
  targetNamespace: kube-system
  storageNamespace: kube-system
  install:
    strategy: {name: RetryOnFailure, retryInterval: 1m}
  driftDetection: {mode: enabled}
