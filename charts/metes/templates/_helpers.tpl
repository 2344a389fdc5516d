{{- /*
`helm upgrade --reuse-values` replaces this chart's defaults with those of the installed chart, which may lack newer
values. Every template calls this first, to put the missing ones back.
*/}}
{{- define "metes.fillDefaults" }}
{{- if not .Values.valuesRevision }}
{{- range $key, $default := .Files.Get "files/defaults.yaml" | fromYaml }}
{{- $given := get $.Values $key }}
{{- if not (hasKey $.Values $key) }}
{{- $_ := set $.Values $key $default }}
{{- else if and (kindIs "map" $given) (kindIs "map" $default) }}
{{- $_ := set $.Values $key (mergeOverwrite $default $given) }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}

{{- /*
An object's metadata, on one line. Takes the root context and a dict with the object's own name, namespace, labels and
annotations, which take precedence over the common ones.
*/}}
{{- define "metes.metadata" }}
{{- $values := (first .).Values }}
{{- $own := last . }}
{{- $metadata := pick $own "name" "namespace" }}
{{- $labels := dict }}
{{- range list $values.commonLabels $own.labels (dict "app.kubernetes.io/name" "metes") }}
{{- range $key, $value := . }}{{ $_ := set $labels $key $value }}{{ end }}
{{- end }}
{{- $_ := set $metadata "labels" $labels }}
{{- $annotations := dict }}
{{- range list $values.commonAnnotations $own.annotations }}
{{- range $key, $value := . }}{{ $_ := set $annotations $key $value }}{{ end }}
{{- end }}
{{- if $own.keep }}{{ $_ := set $annotations "helm.sh/resource-policy" "keep" }}{{ end }}
{{- with $annotations }}{{ $_ := set $metadata "annotations" . }}{{ end }}
{{- toJson $metadata }}
{{- end }}

{{- /* The metadata of a cluster-scoped object. Takes the root context and the name. */}}
{{- define "metes.named" }}
{{- include "metes.metadata" (list (first .) (dict "name" (last .))) }}
{{- end }}

{{- /* The metadata of an object in metes-system. Takes the root context and the name. */}}
{{- define "metes.namespaced" }}
{{- include "metes.metadata" (list (first .) (dict "name" (last .) "namespace" "metes-system")) }}
{{- end }}
