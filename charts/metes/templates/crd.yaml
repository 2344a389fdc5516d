{{- /* Not in crds/, which Helm never upgrades. The file is printed as it is, apart from its top-level metadata. */}}
{{- include "metes.fillDefaults" . }}
{{- $text := .Files.Get "files/crd.json" }}
{{- $stored := (fromJson $text).metadata }}
{{- $own := dict "name" $stored.name "annotations" (omit $stored.annotations "helm.sh/resource-policy") "keep" .Values.crds.keep }}
{{- $metadata := print "\n  \"metadata\": " (include "metes.metadata" (list . $own)) }}
{{- regexReplaceAllLiteral "(?s)\n  \"metadata\": \\{.*?\n  \\}" $text $metadata }}
