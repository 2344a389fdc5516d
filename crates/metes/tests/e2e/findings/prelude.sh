# What the scripts in cases.yaml share.
P=metes.node-restriction.kubernetes.io
SA=system:serviceaccount:kube-system
TAINT='taints: [{key: node.cloudprovider.kubernetes.io/uninitialized, value: "true", effect: NoSchedule}]'
ADDRESS='{type: InternalIP, address: 192.0.2.9}'
NO_CCM='controller: {type: None}'
# The class `third` has the CCM that a case may start.
THIRD="controller: {identities: ['$SA:ccm-third']}"

# Usage: object API_VERSION KIND METADATA LINE...
object() { printf 'apiVersion: %s\nkind: %s\nmetadata: {%s}\n' "$1" "$2" "$3"; printf '%s\n' "${@:4}"; }

# Usage: node NAME [SPEC] [LABELS] [READY]
node() {
  object v1 Node "name: $1, labels: {$3}" "spec: {$2}" \
    "status: {addresses: [$ADDRESS], conditions: [{type: Ready, status: '${4:-True}'}]}" | kubectl create -f -
}

# Usage: service NAME [METADATA] [SPEC]
service() {
  object v1 Service "name: $1, $2" "spec: {type: LoadBalancer, ports: [{port: 80}], $3}" | kubectl create -f -
}

# Usage: class_file NAME SPEC
class_file() { object metes.dev/v1alpha1 CloudClass "name: $1" "spec: {$2}" >"$1.yaml"; }

# Usage: class NAME SPEC [CONDITION]
class() { class_file "$@"; kubectl create -f "$1.yaml"; kubectl wait --for="condition=${3:-Ready}" "cloudclass/$1"; }

# Usage: edit CLASS SPEC
edit() { kubectl patch cloudclass "$1" --type merge -p "spec: {$2}"; }

# Waits until the controller has acted on the class's last edit. Usage: seen CLASS
seen() { kubectl wait --for=condition=Synced "cloudclass/$1"; }

# Usage: owned NODE CLASS
owned() { kubectl wait --for=jsonpath="{.metadata.labels.${P//./\\.}/owner}=$2" "node/$1"; }

# Usage: bind USER [ROLE]
bind() { kubectl create clusterrolebinding "case:$1" --clusterrole "${2:-metes:ccm}" --user "$1"; }

# Usage: workload NAME ACCOUNT ARGS [POD_SPEC]
workload() {
  object apps/v1 Deployment "name: $1, namespace: kube-system" "spec: {selector: {matchLabels: {app: $1}}, template: {
    metadata: {labels: {app: $1}},
    spec: {serviceAccountName: $2, containers: [{name: ccm, image: example.com/ccm, args: [$3]}], $4}}}" |
    kubectl create -f -
}

# Usage: endpoints SERVICE NODE
endpoints() {
  object discovery.k8s.io/v1 EndpointSlice "name: $1, labels: {kubernetes.io/service-name: $1}" 'addressType: IPv4' \
    "endpoints: [{addresses: [10.0.0.1], nodeName: $2}]" | kubectl apply -f -
}
