# docs/reference/chart.md describes every value.

# The metes image, required unless `workloads` is false. A string such as example.com/metes:0.1.0 also works.
image:
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  # Such as sha256:0123... It takes precedence over the tag.
  digest: ""
  pullPolicy: ""
# Secrets in the namespace metes-system, such as [{name: registry}].
imagePullSecrets: []
# The API server's own address as HOST:PORT, for a cluster whose Service network does not work yet.
apiServer: ""
# If false, the chart installs no Deployment, and you run `metes controller` yourself.
workloads: true

# The number of controller replicas. On the host's network, each needs its own Node.
replicas: 1
# A new pod may need the Node of an old one, so a rollout stops the old pods first.
strategy:
  type: RollingUpdate
  rollingUpdate: {maxSurge: 0, maxUnavailable: 100%}
extraArgs: []
extraEnv: []
resources:
  requests: {cpu: 20m, memory: 64Mi}

# The gateway that a CCM's pod gets at admission. Its image, pull secrets, apiServer and openshift are the controller's.
gateway:
  # Added to the default requests of 10m and 24Mi, or replacing them.
  resources: {}

# The values from here to podAnnotations apply to the controller and to the inventory CCM.
# In a new cluster there is no pod network until a CCM has initialized the Nodes.
hostNetwork: true
nodeSelector: {kubernetes.io/os: linux}
# If empty, the pods prefer control-plane Nodes.
affinity: {}
# Your list replaces this one. To add to it, use extraTolerations.
tolerations:
  - {key: node.cloudprovider.kubernetes.io/uninitialized, operator: Exists}
  - {key: node.kubernetes.io/network-unavailable, operator: Exists}
  - {key: node.cilium.io/agent-not-ready, operator: Exists}
  - {key: node-role.kubernetes.io/control-plane, operator: Exists}
  - {key: node-role.kubernetes.io/master, operator: Exists}
  - {key: node-role.kubernetes.io/etcd, operator: Exists}
  - {key: CriticalAddonsOnly, operator: Exists}
  - {key: node.kubernetes.io/not-ready, operator: Exists, effect: NoSchedule}
  # Without this, a pod stays on a dead Node for five minutes.
  - {key: node.kubernetes.io/unreachable, operator: Exists, effect: NoExecute, tolerationSeconds: 30}
extraTolerations: []
# For a system- class, the chart adds the ResourceQuota that GKE requires.
priorityClassName: system-cluster-critical
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  readOnlyRootFilesystem: true
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  seccompProfile: {type: RuntimeDefault}
# Lets OpenShift choose the user and group, and on the host's network grants the SCC hostnetwork-v2.
openshift: false
podLabels: {}
podAnnotations: {}

# These go on every object.
commonLabels: {}
commonAnnotations: {}

crds:
  # Deleting the CRD deletes every CloudClass, so `helm uninstall` keeps it.
  keep: true
namespace:
  # If false, create metes-system yourself.
  create: true
  # The namespace holds the key that signs each owner's record, so `helm uninstall` keeps it.
  keep: true
  labels: {}
  annotations: {}

# The spec of each CloudClass, by name. Helm never deletes a class.
classes: {}

# The built-in CCM for bare metal.
inventory:
  enabled: false
  # The chart creates this class. To change its spec, add an entry of the same name to `classes`.
  className: metal
  # The inventory, as a map or as the text of the file: --set-file inventory.config=inventory.yaml
  config: null
  replicas: 1
  # The port for probes and metrics.
  port: 10272
  extraArgs: []
  # More RBAC rules for the CCM, by namespace. It needs them for MetalLB's BGPPeers and for kube-vip's passwords.
  extraRules: {}
  resources:
    requests: {cpu: 10m, memory: 32Mi}

# These two need the Prometheus Operator's CRDs.
podMonitor:
  enabled: false
  labels: {}
  interval: ""
prometheusRule:
  enabled: false
  labels: {}
# A ConfigMap for the dashboard sidecar of Grafana's chart.
dashboard:
  enabled: false
  namespace: metes-system
  labels: {grafana_dashboard: "1"}
  annotations: {}

# Most network plugins apply a NetworkPolicy only if hostNetwork is false.
networkPolicy:
  enabled: false
  ingress:
    - ports: [{port: metes-metrics, protocol: TCP}]
  # The API server's usual ports, and DNS.
  egress:
    - ports:
        - {port: 443, protocol: TCP}
        - {port: 6443, protocol: TCP}
        - {port: 53, protocol: TCP}
        - {port: 53, protocol: UDP}

# Do not set this. Its absence shows that `helm upgrade --reuse-values` has brought the defaults of release 0.1.
valuesRevision: 1
