{{- include "metes.fillDefaults" . }}
{{- $inventory := .Values.inventory }}
{{- if $inventory.enabled }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "metes.namespaced" (list . "metes-inventory") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ include "metes.named" (list . (print "metes:ccm:" $inventory.className)) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "metes:ccm"}
subjects:
  - {kind: ServiceAccount, name: metes-inventory, namespace: metes-system}
{{- range $namespace, $rules := $inventory.extraRules }}
{{- $metadata := include "metes.metadata" (list $ (dict "name" "metes:inventory" "namespace" $namespace)) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules: {{ toJson $rules }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "metes:inventory"}
subjects:
  - {kind: ServiceAccount, name: metes-inventory, namespace: metes-system}
{{- end }}
{{- end }}
