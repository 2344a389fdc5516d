# Refuses a pod of the hcloud CCM that has no gateway. The ReplicaSet keeps trying, so the CCM starts once metes injects the gateway.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: hcloud-ccm-requires-gateway
spec:
  failurePolicy: Fail
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: kube-system}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: pod-of-the-ccm
      expression: has(object.spec.serviceAccountName) && object.spec.serviceAccountName == 'hcloud-cloud-controller-manager'
  validations:
    - expression: has(object.spec.initContainers) && object.spec.initContainers.exists(it, it.name == 'metes-gateway')
      message: This pod has no metes gateway. Check the condition Injecting of the CloudClass hcloud.
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: hcloud-ccm-requires-gateway
spec:
  policyName: hcloud-ccm-requires-gateway
  validationActions: [Deny]
