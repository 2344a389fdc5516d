apiVersion: metes.dev/v1alpha1
kind: CloudClass
metadata:
  name: hcloud
  annotations:
    argocd.argoproj.io/sync-wave: "-1"
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
spec:
  # If another cloud already has load balancers in this cluster, read "Adopt what exists" in docs/reference/cloudclass.md first.
  adoptExisting: true
  controller:
    provider: hcloud
    identities: ["system:serviceaccount:kube-system:hcloud-cloud-controller-manager"]
    injection: Enabled
  nodes:
    providerIDs: ["hcloud://*", "hrobot://*"]
  services:
    default: true
    moves: RequireApproval
