# Run render.sh first. It writes the folder rendered/.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
# The namespace of your Cluster objects.
namespace: default
resources: [resource-set.yaml]
generatorOptions:
  # kustomize would not rename the references in a ClusterResourceSet.
  disableNameSuffixHash: true
configMapGenerator:
  - {name: require-gateway, files: [rendered/require-gateway.yaml]}
  - {name: metes, files: [rendered/metes.yaml]}
  - {name: metes-classes, files: [classes.yaml]}
  - {name: hcloud-ccm, files: [rendered/hcloud-ccm.yaml]}
