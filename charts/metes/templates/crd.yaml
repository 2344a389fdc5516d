{{- /* Not in crds/, which Helm never upgrades. */ -}}
{{ .Files.Get "files/crd.json" }}
