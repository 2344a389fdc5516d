apiVersion: metes.dev/v1alpha1
kind: CloudClass
metadata:
  name: hcloud
spec:
  controller:
    provider: hcloud
    identities: ["system:serviceaccount:kube-system:hcloud-cloud-controller-manager"]
    injection: Enabled
  nodes:
    providerIDs: ["hcloud://*", "hrobot://*"]
  services:
    default: true
    moves: RequireApproval
