{{- include "metes.fillDefaults" . }}
{{- $classes := .Values.classes | default dict | deepCopy }}
{{- if .Values.inventory.enabled }}
{{- $name := .Values.inventory.className }}
{{- $spec := dict "controller" (dict "provider" "inventory") "nodes" (dict "providerIDs" (list "metal://*" "inventory://*")) }}
{{- $spec = mergeOverwrite $spec (get $classes $name | default dict) }}
{{- $identities := append ($spec.controller.identities | default list) "system:serviceaccount:metes-system:metes-inventory" }}
{{- $_ := set $spec.controller "identities" (uniq $identities) }}
{{- $_ := set $classes $name $spec }}
{{- end }}

{{- /*
Helm refuses a release that has an object of an unknown kind, before it creates the CRD. So while the cluster lacks
the CRD, the classes are hooks, which Helm reads afterwards. They have Helm's marks of ownership, so the next upgrade
adopts them as ordinary objects.

A hook is deleted and created again each time that it runs, so it must never reach a tool that applies the output of
`helm template` repeatedly. There, `lookup` finds nothing.
*/}}
{{- $own := dict "keep" true }}
{{- if and $classes (not (.Capabilities.APIVersions.Has "metes.dev/v1alpha1/CloudClass")) }}
{{- if lookup "v1" "Namespace" "" "kube-system" }}
{{- if not (lookup "apiextensions.k8s.io/v1" "CustomResourceDefinition" "" "cloudclasses.metes.dev") }}
{{- $_ := set $own "labels" (dict "app.kubernetes.io/managed-by" "Helm") }}
{{- $_ := set $own "annotations" (dict
  "helm.sh/hook" "post-install,post-upgrade"
  "meta.helm.sh/release-name" .Release.Name
  "meta.helm.sh/release-namespace" .Release.Namespace) }}
{{- end }}
{{- end }}
{{- end }}

{{- range $name, $spec := $classes }}
---
apiVersion: metes.dev/v1alpha1
kind: CloudClass
metadata: {{ include "metes.metadata" (list $ (set $own "name" $name)) }}
spec: {{- toYaml $spec | nindent 2 }}
{{- end }}
