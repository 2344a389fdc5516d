# Put this file in the folder that Flux already reconciles, and the three folders beside it under cloud/ in your repository.
apiVersion: source.toolkit.fluxcd.io/v1
kind: GitRepository
metadata:
  name: cloud
  namespace: flux-system
spec:
  interval: 1m
  url: https://example.com/platform/cluster.git
  ref: {branch: main}
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: metes
  namespace: flux-system
spec:
  interval: 10m
  retryInterval: 1m
  timeout: 5m
  sourceRef: {kind: GitRepository, name: cloud}
  path: ./cloud/metes
  prune: true
  wait: true
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: metes-classes
  namespace: flux-system
spec:
  dependsOn: [{name: metes}]
  interval: 10m
  retryInterval: 1m
  timeout: 5m
  sourceRef: {kind: GitRepository, name: cloud}
  path: ./cloud/classes
  prune: true
  wait: true
  healthCheckExprs:
    - apiVersion: metes.dev/v1alpha1
      kind: CloudClass
      # Flux evaluates these in this order, and the first that is true decides.
      inProgress: >-
        !has(status.conditions) || status.conditions.exists(c, c.observedGeneration != metadata.generation)
      failed: >-
        status.conditions.exists(c, c.status == 'False' &&
        (c.type == 'Accepted' || (c.type == 'Injecting' && c.reason in ['Unsupported', 'Misconfigured'])))
      # PodNotInjectable passes, because its fix may be a change to the CCM, which waits for this check.
      current: >-
        status.conditions.exists(c, c.type == 'Ready' && c.status == 'True') &&
        (!has(spec.controller.injection) || spec.controller.injection != 'Enabled' ||
        status.conditions.exists(c, c.type == 'Injecting' && (c.status == 'True' || c.reason == 'PodNotInjectable')))
---
apiVersion: kustomize.toolkit.fluxcd.io/v1
kind: Kustomization
metadata:
  name: hcloud-ccm
  namespace: flux-system
spec:
  dependsOn: [{name: metes-classes}]
  interval: 10m
  retryInterval: 1m
  timeout: 5m
  sourceRef: {kind: GitRepository, name: cloud}
  path: ./cloud/hcloud-ccm
  prune: true
  wait: true
