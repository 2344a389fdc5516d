{{- include "metes.fillDefaults" . }}
{{- if and .Values.workloads (hasPrefix "system-" (.Values.priorityClassName | default "")) }}
# Outside kube-system, GKE admits a pod of a system priority class only if a quota covers that class.
apiVersion: v1
kind: ResourceQuota
metadata: {{ include "metes.namespaced" (list . "metes-critical-pods") }}
spec:
  hard: {pods: 1M}
  scopeSelector:
    matchExpressions:
      - {scopeName: PriorityClass, operator: In, values: [system-cluster-critical, system-node-critical]}
{{- end }}
