{{- include "metes.fillDefaults" . }}
{{- if and .Values.workloads .Values.openshift .Values.hostNetwork }}
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "metes.namespaced" (list . "metes:host-network") }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [hostnetwork-v2]
    verbs: [use]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "metes.namespaced" (list . "metes:host-network") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "metes:host-network"}
subjects:
  - {kind: ServiceAccount, name: metes-controller, namespace: metes-system}
  {{- if .Values.inventory.enabled }}
  - {kind: ServiceAccount, name: metes-inventory, namespace: metes-system}
  {{- end }}
{{- end }}
