# This file fails until the metes chart has created the CRD. The server tries it again every 15 seconds.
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
