//! The CloudClass resource.

use std::collections::BTreeMap;

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    AddOn, Attestor, ClassName, CloudClassStatus, Delegation, Deletion, LabelSelector, MinimumEvidence, Observe, Taint,
    marks::{no_reserved_label, valid_label_keys},
    selector::VALUE,
};

/// Identifies a cloud controller manager (CCM), and the Nodes and LoadBalancer Services that belong to it.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "metes.dev",
    version = "v1alpha1",
    kind = "CloudClass",
    status = "CloudClassStatus",
    derive = "PartialEq",
    doc = "A CloudClass represents one installation of a cloud controller manager (CCM). metes gives each Node and \
           LoadBalancer Service to at most one class, and keeps the other CCMs away from it.",
    validation = Rule::new("size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')")
        .message("metadata.name must be a DNS label: at most 63 characters, and no dots"),
    validation = Rule::new("!has(self.spec.nodes.delegations) || self.spec.nodes.delegations.all(it, it.className != self.metadata.name)")
        .message("a class cannot delegate to itself: remove that entry")
        .field_path(".spec.nodes.delegations"),
    validation = Rule::new("!has(self.spec.formerNames) || !(self.metadata.name in self.spec.formerNames)")
        .message("a class cannot be its own former name: remove that entry")
        .field_path(".spec.formerNames"),
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.controller.type"),
    printcolumn(name = "Provider", type_ = "string", json_path = ".spec.controller.provider"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Connected", type_ = "string", json_path = ".status.conditions[?(@.type==\"Connected\")].status"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Pending", type_ = "integer", json_path = ".status.pendingNodes"),
    printcolumn(name = "Services", type_ = "integer", json_path = ".status.services"),
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp"),
    printcolumn(name = "Serving", type_ = "string", json_path = ".status.conditions[?(@.type==\"Serving\")].status"),
    printcolumn(name = "Paused", type_ = "string", json_path = ".status.conditions[?(@.type==\"Paused\")].status")
)]
#[x_kube(validation = Rule::new("self.nodes.uninitializedTaint == 'Keep' || self.controller.type == 'None'")
    .message("Remove is allowed only with controller.type None, because a CCM removes the taint itself")
    .field_path(".nodes.uninitializedTaint"))]
#[x_kube(
    validation = Rule::new("self.services.foreignNodes == 'Keep' || self.controller.type == 'Direct'")
        .message("Exclude needs controller.type Direct, because a gateway already hides other classes' Nodes")
        .field_path(".services.foreignNodes"),
    validation = Rule::new("!has(self.nodes.observe) || self.controller.type != 'None'")
        .message("a class of type None has no CCM that could observe Nodes: remove nodes.observe")
        .field_path(".nodes.observe"),
    validation = Rule::new("!has(self.nodes.kubeletAddresses) || self.controller.type != 'Direct'")
        .message("a Direct CCM has no gateway that could hide an address from it: remove nodes.kubeletAddresses")
        .field_path(".nodes.kubeletAddresses")
)]
#[non_exhaustive]
pub struct CloudClassSpec {
    /// If the rules of several classes match a Node or a Service, the class with the highest priority owns it.
    #[serde(default)]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub priority: i32,
    /// If true, the class adopts the initialized Nodes and the existing load balancers that its rules match when it
    /// first becomes Ready, so that you need not run `metes assign`. If two adopting classes match an object, neither
    /// adopts it.
    // The default is not serialized, so that an older CRD still accepts the classes that metes creates.
    #[serde(rename = "adoptExisting", default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(extend("default" = false))]
    pub adopt_existing: bool,
    /// The classes that this class has replaced. `metes handover` sets this field. A label, loadBalancerClass or
    /// delegation that names one of them means this class, and their gateways stop serving.
    #[serde(rename = "formerNames", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "set"))]
    pub former_names: Vec<ClassName>,
    /// The CCM that serves this class.
    pub controller: Controller,
    /// Which Nodes belong to this class. With neither providerIDs nor match, the class gets only the Nodes that request
    /// it by label and the Nodes that its CCM discovers.
    #[serde(default)]
    pub nodes: Nodes,
    /// Which LoadBalancer Services belong to this class. A Service can also request the class, with `loadBalancerClass:
    /// metes.dev/<name>` or with the label `metes.dev/class`.
    #[serde(default)]
    pub services: Services,
    /// The workloads that run only on this class's Nodes, such as the vendor's CSI driver. metes adds a node affinity
    /// to each at admission, which restarts its pods once. This needs MutatingAdmissionPolicy. Without that, use `metes
    /// inject --add-on`.
    #[serde(rename = "addOns", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["kind", "namespace", "name"]))]
    pub add_ons: Vec<AddOn>,
}

/// The CCM of a class.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[x_kube(
    validation = Rule::new("self.type == 'None' || (has(self.identities) && size(self.identities) > 0)")
        .message("list the API user that the CCM runs as, or set type to None if there is no CCM")
        .field_path(".identities"),
    validation = Rule::new("self.type != 'None' || !has(self.identities) || size(self.identities) == 0")
        .message("a class of type None has no CCM: remove the identities, or set type to Scoped")
        .field_path(".identities"),
    validation = Rule::new("self.type == 'Direct' || !has(self.identities) || self.identities.all(user, \
        !(user in ['system:kube-controller-manager', 'system:serviceaccount:kube-system:node-controller']))")
        .message("only a Direct CCM can share kube-controller-manager's identity: give this CCM its own ServiceAccount")
        .field_path(".identities"),
    validation = Rule::new("self.type != 'None' || !has(self.companions)")
        .message("a class of type None has no CCM, and so no companions: remove them, or set type to Scoped")
        .field_path(".companions"),
    validation = Rule::new("!has(self.companions) || !has(self.identities) || \
        self.companions.all(user, !(user in self.identities))")
        .message("a companion cannot share the CCM's identity: give it its own ServiceAccount")
        .field_path(".companions")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Controller {
    /// How the CCM reaches the API server. Scoped: the CCM runs behind a gateway, or is a native CCM started with
    /// --class. Direct: the CCM cannot use a gateway, as in a managed cluster, so only the guard restricts it. None:
    /// the class has no CCM, and no CCM may change its Nodes.
    #[serde(rename = "type", default)]
    pub kind: ControllerType,
    /// The CCM's --cloud-provider name. A Node can request this provider with the label
    /// node.kubernetes.io/cloud-provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub provider: Option<String>,
    /// The API user names that the CCM runs as, such as system:serviceaccount:kube-system:ccm-aws-eu. Each identity
    /// belongs to one class, and can write only to that class's Nodes and LoadBalancer Services.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 253)), extend("x-kubernetes-list-type" = "set"))]
    #[x_kube(validation = Rule::new(
        "self.all(user, !user.startsWith('system:node:') && !(user in ['system:anonymous', 'system:apiserver']))"
    ).message("a CCM cannot run as a kubelet, the API server or the anonymous user: give it its own ServiceAccount"))]
    pub identities: Vec<String>,
    /// The API user names that the CCM ran as before it had a gateway, and that a rollback could bring back. The guard
    /// refuses their writes to every Node and LoadBalancer Service. For kube-system's node-controller, it refuses only
    /// what kube-controller-manager never does. An entry has no effect while a class lists it in identities.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 253)), extend("x-kubernetes-list-type" = "set"))]
    #[x_kube(validation = Rule::new("self.all(user, user.startsWith('system:serviceaccount:'))")
        .message("list only a CCM's own ServiceAccounts, as system:serviceaccount:NAMESPACE:NAME"))]
    pub former_identities: Vec<String>,
    /// The API user names of the vendor's other load balancer controllers, such as the AWS Load Balancer Controller.
    /// Each gets a gateway of this class and the guard, but none of a CCM's flags, and does not count as the CCM.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4), inner(length(min = 1, max = 253)), extend("x-kubernetes-list-type" = "set"))]
    #[x_kube(validation = Rule::new("self.all(user, !user.startsWith('system:node:') && !(user in ['system:anonymous', \
        'system:apiserver', 'system:kube-controller-manager', 'system:serviceaccount:kube-system:node-controller']))")
        .message("a companion cannot run as a part of Kubernetes or the anonymous user: give it its own ServiceAccount"))]
    pub companions: Vec<String>,
    /// Enabled: each new pod of the CCM gets its gateway at admission, so the vendor's manifest can stay as it is. The
    /// pod's ServiceAccount must be one of identities. This needs MutatingAdmissionPolicy, which is on by default from
    /// Kubernetes 1.36. Disabled: you add the gateway, for example with `metes inject`.
    // The default is not serialized, so that an older CRD still accepts the classes that metes creates.
    #[serde(default = "disabled", skip_serializing_if = "is_disabled")]
    #[schemars(extend("default" = "Disabled"))]
    pub injection: Switch,
    /// The name of the CCM's container. Default: the container whose image, program or --cloud-provider flag shows
    /// that it is a CCM. A pod that has no such container gets no gateway.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub container: Option<String>,
    /// What the guard does with a write that exceeds the CCM's rights. Enforce: the write is refused. Audit: the write
    /// is allowed, with a warning and an audit log annotation. Use Audit during a rollout.
    #[serde(default)]
    pub enforcement: Enforcement,
    /// Whether the CCM may run its route controller, which deletes every route in --cluster-cidr whose Node it does not
    /// see. If two classes of one provider enable routes, they need different routeTable names or routeCIDRs.
    #[serde(default = "disabled")]
    pub routes: Switch,
    /// Any name for the route table that the CCM writes to. The routes of classes with different names cannot conflict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub route_table: Option<String>,
    /// The ranges that contain the CCM's --cluster-cidr. The routes of classes with disjoint ranges cannot conflict.
    #[serde(rename = "routeCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("items" = {"type": "string", "format": "cidr", "maxLength": 64}))]
    pub route_cidrs: Vec<String>,
}

fn disabled() -> Switch {
    Switch::Disabled
}

fn is_disabled(switch: &Switch) -> bool {
    *switch == Switch::Disabled
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            kind: ControllerType::Scoped,
            provider: None,
            identities: Vec::new(),
            former_identities: Vec::new(),
            companions: Vec::new(),
            injection: disabled(),
            container: None,
            enforcement: Enforcement::Enforce,
            routes: disabled(),
            route_table: None,
            route_cidrs: Vec::new(),
        }
    }
}

/// What the guard does with a write that exceeds a class's rights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Enforcement {
    /// The guard refuses the write.
    #[default]
    Enforce,
    /// The guard allows the write, with a warning.
    Audit,
}

/// How a class's CCM is restricted to its own objects.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ControllerType {
    /// The CCM runs behind a gateway, or is a native CCM.
    #[default]
    Scoped,
    /// The CCM talks to the API server without a gateway, so only the guard restricts it.
    Direct,
    /// There is no CCM.
    None,
}

/// A class's rules for Nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.minimumEvidence) || self.minimumEvidence != 'Attested' \
    || (has(self.attestors) && size(self.attestors) > 0)")
    .message("minimumEvidence Attested needs an attestor: add one, or set minimumEvidence to Provisioned")
    .field_path(".attestors"))]
#[non_exhaustive]
pub struct Nodes {
    /// Patterns for the providerIDs that this class may set or own; * matches anything. If match is empty, these
    /// patterns also select the class's Nodes. Default: any providerID is allowed.
    #[serde(rename = "providerIDs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub provider_ids: Vec<Pattern>,
    /// Rules that select the class's Nodes. A Node matches if it satisfies all the fields of any one entry.
    #[serde(rename = "match", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub matches: Vec<NodeMatch>,
    /// Enabled: the CCM sees the uninitialized Nodes that no rule assigns, and the class owns those that the CCM finds
    /// in its cloud. Disabled: the CCM does not see them. Use Disabled for a CCM that would initialize any Node.
    #[serde(default)]
    pub discovery: Switch,
    /// The evidence that a Node needs to join this class. SelfReported: its providerID, its labels or discovery.
    /// Provisioned: the requested-class label or an attestation. Attested: an attestation. If you raise the level, the
    /// class keeps the Nodes that it already owns.
    // The default is not serialized, so that an older CRD still accepts the classes that metes creates.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "SelfReported"))]
    pub minimum_evidence: MinimumEvidence,
    /// The evidence that the class accepts as proof of a Node's origin. A Node must satisfy all fields of one entry.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub attestors: Vec<Attestor>,
    /// Remove: metes removes the uninitialized taint from this class's Nodes. This needs controller.type None. Keep:
    /// metes leaves the taint alone.
    #[serde(default)]
    pub uninitialized_taint: UninitializedTaint,
    /// The duties on this class's Nodes that other classes' CCMs perform.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    #[x_kube(validation = Rule::new("self.all(one, self.exists_one(other, other.duty == one.duty))")
        .message("a duty is delegated twice: keep one entry for each"))]
    pub delegations: Vec<Delegation>,
    /// Other classes' Nodes that the CCM also sees, and can use as load balancer backends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observe: Option<Observe>,
    /// Limits on the CCM's Node deletions. They protect Nodes when the CCM is wrong, for example when it takes a failed
    /// login for a missing machine.
    #[serde(default)]
    pub deletion: Deletion,
    /// Labels that metes keeps on the class's Nodes. metes never changes or removes a label that somebody else set.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 16,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": VALUE}
    ))]
    #[x_kube(validation = valid_label_keys(), validation = no_reserved_label())]
    pub labels: BTreeMap<String, String>,
    /// Taints that metes keeps on the class's Nodes. A new Node has them before it loses its uninitialized taint.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["key", "effect"]))]
    pub taints: Vec<Taint>,
    /// Labels that metes keeps on all other Nodes, such as the label by which a vendor's add-ons skip a Node. The Nodes
    /// of a class that lists the same key are left out.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    #[schemars(extend(
        "maxProperties" = 16,
        "additionalProperties" = {"type": "string", "maxLength": 63, "pattern": VALUE}
    ))]
    #[x_kube(validation = valid_label_keys(), validation = no_reserved_label())]
    pub foreign_labels: BTreeMap<String, String>,
    /// The ranges of a VPN, such as WireGuard or Tailscale. A kubelet's --node-ip in these ranges stays the Node's
    /// first InternalIP, although the cloud does not know it. The CCM sees only the cloud's addresses.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("items" = {"type": "string", "format": "cidr", "maxLength": 64}))]
    pub kubelet_addresses: Vec<String>,
}

/// A rule that selects Nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.name) || has(self.labelSelector)")
    .message("give name or labelSelector; name: \"*\" matches every Node"))]
#[non_exhaustive]
pub struct NodeMatch {
    /// A pattern for the Node's name; * matches anything.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub name: Option<Pattern>,
    /// A selector on the Node's labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

/// A class's rules for LoadBalancer Services.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Services {
    /// Rules that select new Services that name no class. A Service must satisfy all the fields of any one entry.
    #[serde(rename = "match", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub matches: Vec<ServiceMatch>,
    /// Whether this class takes the new Services that name no class and match no rule.
    #[serde(default)]
    pub default: bool,
    /// A selector for the namespaces whose Services this class may serve. Default: all namespaces, so anyone who can
    /// create a Service can create a load balancer in this cloud account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_namespaces: Option<LabelSelector>,
    /// Exclude: metes labels all other Nodes with node.kubernetes.io/exclude-from-external-load-balancers=metes, which
    /// keeps them out of this CCM's load balancers. This needs controller.type Direct. MetalLB also obeys that label.
    /// Keep: metes sets no label.
    #[serde(default)]
    pub foreign_nodes: ForeignNodes,
    /// The vendor's own values of spec.loadBalancerClass. A Service with one of them belongs to this class, and the CCM
    /// sees the value unchanged.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 317)))]
    #[x_kube(validation = Rule::new("self.all(name, !name.startsWith('metes.dev/'))")
        .message("metes.dev/<class> is reserved and always selects that class: list only the vendor's own values"))]
    pub load_balancer_classes: Vec<String>,
    /// Automatic: changing a Service's metes.dev/class label moves the Service, which deletes its load balancer.
    /// RequireApproval: only `metes assign` moves a Service that has a load balancer to or from this class.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("default" = "Automatic"))]
    pub moves: Moves,
}

/// What it takes to move a Service that has a load balancer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Moves {
    /// A change of the Service's class label.
    #[default]
    Automatic,
    /// An administrator's `metes assign`.
    RequireApproval,
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What metes does about other classes' Nodes, which a `Direct` CCM would use as load balancer backends.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ForeignNodes {
    /// Nothing.
    #[default]
    Keep,
    /// metes labels those Nodes as excluded from load balancers.
    Exclude,
}

/// A rule that selects Services.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("has(self.namespaceSelector) || has(self.labelSelector)")
    .message("give namespaceSelector or labelSelector, or set services.default to take every Service"))]
#[non_exhaustive]
pub struct ServiceMatch {
    /// A selector on the labels of the Service's namespace.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub namespace_selector: Option<LabelSelector>,
    /// A selector on the Service's labels.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub label_selector: Option<LabelSelector>,
}

/// Text in which `*` matches anything, and every other character itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Pattern(#[schemars(length(min = 1, max = 253))] pub String);

/// On or off.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Switch {
    /// On.
    #[default]
    Enabled,
    /// Off.
    Disabled,
}

/// What metes does about the uninitialized taint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum UninitializedTaint {
    /// Nothing.
    #[default]
    Keep,
    /// metes removes the taint.
    Remove,
}
