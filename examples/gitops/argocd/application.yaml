# Sync waves order the objects of all three sources: metes is wave -2, the classes are wave -1, and the CCM has the default, 0.
apiVersion: argoproj.io/v1alpha1
kind: Application
metadata:
  name: cloud
  namespace: argocd
spec:
  project: default
  destination:
    server: https://kubernetes.default.svc
    namespace: kube-system
  sources:
    # Argo CD takes the address of an OCI chart repository without oci://.
    - repoURL: example.com/charts
      chart: metes
      targetRevision: 0.1.0
      helm:
        releaseName: metes
        valuesObject:
          image: {repository: example.com/metes}
          commonAnnotations:
            argocd.argoproj.io/sync-wave: "-2"
            argocd.argoproj.io/sync-options: Prune=confirm,Delete=confirm
    - repoURL: https://example.com/platform/cluster.git
      targetRevision: main
      path: cloud/classes
    # Nothing here is specific to metes. The chart reads its token from the Secret kube-system/hcloud.
    - repoURL: https://charts.hetzner.cloud
      chart: hcloud-cloud-controller-manager
      targetRevision: 1.35.0
      helm:
        releaseName: hcloud-ccm
  syncPolicy:
    automated: {selfHeal: true, prune: false}
    retry:
      limit: 10
      backoff: {duration: 10s, factor: 2, maxDuration: 3m}
