#!/bin/sh
# Writes the manifests that kustomization.yaml wraps in ConfigMaps. METES_CHART and HCLOUD_CHART may name local copies of the charts.
set -eu
here=$(dirname "$0")
metes=${METES_CHART:-oci://example.com/charts/metes}
mkdir -p "$here/rendered"

render() {
  name=$1
  shift
  helm template "$name" "$@" --namespace kube-system --kube-version 1.36.0 >"$here/rendered/$name.new"
  mv "$here/rendered/$name.new" "$here/rendered/$name.yaml"
}

cp "$here/../../require-gateway.yaml" "$here/rendered/"
render metes "$metes" --version 0.1.0 --set image.repository=example.com/metes
if [ -n "${HCLOUD_CHART:-}" ]; then
  render hcloud-ccm "$HCLOUD_CHART"
else
  render hcloud-ccm hcloud-cloud-controller-manager --repo https://charts.hetzner.cloud --version 1.35.0
fi
