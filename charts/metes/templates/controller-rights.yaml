{{- include "metes.fillDefaults" . }}
{{- if .Values.workloads }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ include "metes.namespaced" (list . "metes-controller") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{ include "metes.named" (list . "metes:controller") }}
rules:
  # The controller creates Nodes only as dry runs, to check that the guard is in force.
  - {apiGroups: [""], resources: [nodes], verbs: [get, list, watch, patch, create]}
  - {apiGroups: [""], resources: [services, namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [nodes/status, services/status], verbs: [patch]}
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # The controller annotates a CSR that has attested a Node. It cannot approve or sign one.
  - {apiGroups: [certificates.k8s.io], resources: [certificatesigningrequests], verbs: [list, watch, patch]}
  - {apiGroups: [metes.dev], resources: [cloudclasses], verbs: [list, watch, patch]}
  - {apiGroups: [metes.dev], resources: [cloudclasses/status], verbs: [patch]}
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    verbs: [list, watch, create]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [nodes.guard.metes.dev, services.guard.metes.dev, nodes.audit.metes.dev, services.audit.metes.dev]
    verbs: [get, update, delete]
  # Each class with injection has its own policy, so these cannot be limited by name.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies, mutatingadmissionpolicybindings]
    verbs: [get, list, watch, create, update, delete]
  # To find the pods of CCMs that have no gateway, or no class.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # For the findings about CCMs' workloads, their permissions, and where a Service's pods run.
  - {apiGroups: [apps], resources: [deployments, daemonsets, statefulsets], verbs: [list]}
  # An empty patch makes an add-on pass through admission, where it gets its pin.
  - {apiGroups: [apps], resources: [deployments, daemonsets, statefulsets], verbs: [patch]}
  # For the findings about the AWS Load Balancer Controller.
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingwebhookconfigurations, validatingwebhookconfigurations]
    verbs: [list]
  - {apiGroups: [elbv2.k8s.aws], resources: [targetgroupbindings], verbs: [list]}
  - {apiGroups: [networking.k8s.io], resources: [ingressclasses], verbs: [list]}
  - {apiGroups: [discovery.k8s.io], resources: [endpointslices], verbs: [list]}
  - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [list]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    verbs: [get, list, watch, create, update, delete]
  - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], resourceNames: ["metes:gateway"], verbs: [get, bind]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {{ include "metes.named" (list . "metes:controller") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "metes:controller"}
subjects:
  - {kind: ServiceAccount, name: metes-controller, namespace: metes-system}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ include "metes.namespaced" (list . "metes:controller") }}
rules:
  - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get, list, watch, create, update, delete, patch]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [roles, rolebindings]
    verbs: [get, list, watch, create, update, delete]
  - {apiGroups: [""], resources: [services], verbs: [create]}
  - {apiGroups: [""], resources: [configmaps], verbs: [list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ include "metes.namespaced" (list . "metes:controller") }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: "metes:controller"}
subjects:
  - {kind: ServiceAccount, name: metes-controller, namespace: metes-system}
{{- end }}
