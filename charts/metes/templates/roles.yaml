{{- include "metes.fillDefaults" . }}
# The controller binds this role to each class's identities.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ include "metes.named" (list . "metes:gateway") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list]}
  - {apiGroups: [""], resources: [services], verbs: [get]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
---
# For the ServiceAccounts that `metes try`, `metes run --hybrid-cloud` and `metes inject` create.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ include "metes.named" (list . "metes:ccm") }}
rules:
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, update, patch, delete]}
  - {apiGroups: [""], resources: [services], verbs: [get, list, watch, create, update, patch]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [update, patch]}
  - {apiGroups: [""], resources: [events], verbs: [create, update, patch]}
  - {apiGroups: [""], resources: [serviceaccounts], verbs: [get, create]}
  - {apiGroups: [""], resources: [endpoints], verbs: [get, list, watch]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [get, list, watch]}
  # A CCM on k8s.io/cloud-provider exits unless it can read this ConfigMap, which holds public certificates.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get, list, watch]}
---
# Every user may read CloudClasses. They hold no secrets, and the author of a Service needs their names.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ include "metes.named" (list . "metes:class-reader") }}
rules:
  - {apiGroups: [metes.dev], resources: [cloudclasses], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ include "metes.named" (list . "metes:class-reader") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "metes:class-reader"}
subjects:
  - {apiGroup: rbac.authorization.k8s.io, kind: Group, name: "system:authenticated"}
