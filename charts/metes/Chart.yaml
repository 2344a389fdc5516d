apiVersion: v2
name: metes
description: Lets any number of cloud controller managers share one Kubernetes cluster
type: application
version: 0.1.0
appVersion: "0.1.0"
# The guard uses ValidatingAdmissionPolicies, which need 1.30. The -0 allows versions such as 1.30.2-eks.
kubeVersion: ">=1.30.0-0"
