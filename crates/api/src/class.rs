//! The CloudClass resource.

use kube::{CustomResource, KubeSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attestor, CloudClassStatus, Delegation, Deletion, LabelSelector, MinimumEvidence, Observe};

/// Which cloud controller manager (CCM) this is, and which Nodes and LoadBalancer Services are its own.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[kube(
    group = "metes.dev",
    version = "v1alpha1",
    kind = "CloudClass",
    status = "CloudClassStatus",
    derive = "PartialEq",
    doc = "A CloudClass stands for one install of a cloud controller manager (CCM). metes gives each Node and \
           LoadBalancer Service to at most one class, and keeps the other CCMs away from it.",
    validation = Rule::new("size(self.metadata.name) <= 63 && !self.metadata.name.contains('.')")
        .message("metadata.name must be a DNS label: at most 63 characters, and no dots"),
    validation = Rule::new("!has(self.spec.nodes.delegations) || self.spec.nodes.delegations.all(it, it.className != self.metadata.name)")
        .message("a class cannot delegate to itself: remove that entry")
        .field_path(".spec.nodes.delegations"),
    printcolumn(name = "Type", type_ = "string", json_path = ".spec.controller.type"),
    printcolumn(name = "Provider", type_ = "string", json_path = ".spec.controller.provider"),
    printcolumn(name = "Ready", type_ = "string", json_path = ".status.conditions[?(@.type==\"Ready\")].status"),
    printcolumn(name = "Connected", type_ = "string", json_path = ".status.conditions[?(@.type==\"Connected\")].status"),
    printcolumn(name = "Nodes", type_ = "integer", json_path = ".status.nodes"),
    printcolumn(name = "Pending", type_ = "integer", json_path = ".status.pendingNodes"),
    printcolumn(name = "Services", type_ = "integer", json_path = ".status.services"),
    printcolumn(name = "Priority", type_ = "integer", json_path = ".spec.priority", priority = 1),
    printcolumn(name = "Age", type_ = "date", json_path = ".metadata.creationTimestamp")
)]
#[x_kube(validation = Rule::new("self.nodes.uninitializedTaint == 'Keep' || self.controller.type == 'None'")
    .message("Remove needs controller.type None: a CCM lifts the taint itself")
    .field_path(".nodes.uninitializedTaint"))]
#[x_kube(
    validation = Rule::new("self.services.foreignNodes == 'Keep' || self.controller.type == 'Direct'")
        .message("Exclude needs controller.type Direct: a gateway already keeps foreign Nodes out")
        .field_path(".services.foreignNodes"),
    validation = Rule::new("!has(self.nodes.observe) || self.controller.type != 'None'")
        .message("a class of type None has no CCM to observe with: remove it")
        .field_path(".nodes.observe")
)]
#[non_exhaustive]
pub struct CloudClassSpec {
    /// Among the classes whose rules match a Node or a Service, the highest priority wins.
    #[serde(default)]
    #[schemars(range(min = -1_000_000, max = 1_000_000))]
    pub priority: i32,
    /// If true, the initialised Nodes and the existing load balancers that this class's rules match when it first
    /// becomes Ready are its own, with no `metes assign`. An object that two such classes match goes to neither.
    // The default is left out, so that an older CRD still takes the classes that metes itself makes.
    #[serde(rename = "adoptExisting", default, skip_serializing_if = "std::ops::Not::not")]
    #[schemars(extend("default" = false))]
    pub adopt_existing: bool,
    /// The CCM.
    pub controller: Controller,
    /// Which Nodes are this class's. With neither providerIDs nor match, it gets only those that ask for it and those
    /// that its CCM discovers.
    #[serde(default)]
    pub nodes: Nodes,
    /// Which LoadBalancer Services are this class's, beyond those that name it by `loadBalancerClass: metes.dev/<name>`
    /// or by the label `metes.dev/class`.
    #[serde(default)]
    pub services: Services,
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
        .message("only a Direct CCM can share kube-controller-manager's identity: give this one a ServiceAccount of its own")
        .field_path(".identities")
)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct Controller {
    /// Scoped: the CCM runs behind a gateway, or is a native one with --class.
    /// Direct: it cannot be pointed at one, as in a managed cluster, so only the
    /// guard holds it. None: no CCM serves these machines, and none may touch them.
    #[serde(rename = "type", default)]
    pub kind: ControllerType,
    /// The CCM's --cloud-provider name. A Node can ask for it with the label node.kubernetes.io/cloud-provider.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63))]
    pub provider: Option<String>,
    /// The API user names that the CCM runs as, such as system:serviceaccount:kube-system:ccm-aws-eu. Each belongs to
    /// one class, and can write only to that class's Nodes and LoadBalancer Services.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 253)), extend("x-kubernetes-list-type" = "set"))]
    #[x_kube(validation = Rule::new(
        "self.all(user, !user.startsWith('system:node:') && !(user in ['system:anonymous', 'system:apiserver']))"
    ).message("kubelets, the API server and anonymous users are no CCM: give the CCM a ServiceAccount of its own"))]
    pub identities: Vec<String>,
    /// Enforce: the guard refuses the CCM's writes beyond its rights. Audit: it lets them through with a warning and a
    /// note in the audit log, for a rollout.
    #[serde(default)]
    pub enforcement: Enforcement,
    /// Whether the CCM may run its route controller. That deletes every route in its --cluster-cidr whose Node it does
    /// not see, so two classes of one provider that enable it need different routeTable names or routeCIDRs.
    #[serde(default = "disabled")]
    pub routes: Switch,
    /// A name of your choice for the route table that the CCM writes to. Classes with different names cannot conflict.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub route_table: Option<String>,
    /// The ranges that the CCM's --cluster-cidr lies within. Classes whose ranges do not overlap cannot conflict.
    #[serde(rename = "routeCIDRs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), extend("items" = {"type": "string", "format": "cidr", "maxLength": 64}))]
    pub route_cidrs: Vec<String>,
}

fn disabled() -> Switch {
    Switch::Disabled
}

impl Default for Controller {
    fn default() -> Self {
        Self {
            kind: ControllerType::Scoped,
            provider: None,
            identities: Vec::new(),
            enforcement: Enforcement::Enforce,
            routes: disabled(),
            route_table: None,
            route_cidrs: Vec::new(),
        }
    }
}

/// What the guard does about a write beyond a class's rights.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Enforcement {
    /// It refuses it.
    #[default]
    Enforce,
    /// It warns.
    Audit,
}

/// How a class's CCM is held to what is its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ControllerType {
    /// It runs behind a gateway.
    #[default]
    Scoped,
    /// It talks to the API server itself, so only the guard holds it.
    Direct,
    /// There is no CCM.
    None,
}

/// A class's rules for Nodes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(validation = Rule::new("!has(self.minimumEvidence) || self.minimumEvidence != 'Attested' \
    || (has(self.attestors) && size(self.attestors) > 0)")
    .message("minimumEvidence Attested needs an attestor: add one, or ask for Provisioned")
    .field_path(".attestors"))]
#[non_exhaustive]
pub struct Nodes {
    /// Patterns for the only providerIDs that this class may write or own; * matches anything. If there is no match
    /// list, a Node whose providerID fits matches. Default: any providerID.
    #[serde(rename = "providerIDs", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub provider_ids: Vec<Pattern>,
    /// A Node matches if all the fields of any one entry hold.
    #[serde(rename = "match", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub matches: Vec<NodeMatch>,
    /// Enabled: the CCM is shown uninitialised Nodes that no rule settles, and owns those that it finds in its cloud.
    /// Disabled: for a CCM that would initialise any Node.
    #[serde(default)]
    pub discovery: Switch,
    /// SelfReported: a Node's providerID and labels, and discovery, can make it this class's. Provisioned: only the
    /// requested-class label or an attestation can. Attested: only an attestation can. Raising it takes no Node away.
    // The default is left out, so that an older CRD still takes the classes that metes itself makes.
    #[serde(default, skip_serializing_if = "MinimumEvidence::is_default")]
    #[schemars(extend("default" = "SelfReported"))]
    pub minimum_evidence: MinimumEvidence,
    /// What it accepts as proof of a Node's origin. Any one entry attests a Node, if all of its fields hold.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8))]
    pub attestors: Vec<Attestor>,
    /// Remove: metes lifts the uninitialized taint from this class's Nodes; only for controller.type None. Keep: it
    /// does not.
    #[serde(default)]
    pub uninitialized_taint: UninitializedTaint,
    /// Duties on this class's Nodes that pass to other classes' CCMs.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 4))]
    #[x_kube(validation = Rule::new("self.all(one, self.exists_one(other, other.duty == one.duty))")
        .message("a duty is delegated twice: keep one entry for each"))]
    pub delegations: Vec<Delegation>,
    /// Other classes' Nodes that the CCM also sees, and can use as load balancer backends.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observe: Option<Observe>,
    /// Limits on the CCM's Node deletions. They hold when its cloud is wrong: a failed login can read as "not found".
    #[serde(default)]
    pub deletion: Deletion,
}

/// One way for a Node to match.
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
    /// A new Service that names no class matches if all the fields of any one entry hold.
    #[serde(rename = "match", default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub matches: Vec<ServiceMatch>,
    /// Whether this class takes the new Services that name no class and match no rule.
    #[serde(default)]
    pub default: bool,
    /// A selector on the labels of the namespaces whose Services this class takes. Default: all, so that whoever can
    /// create a Service can spend this account's money.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allowed_namespaces: Option<LabelSelector>,
    /// Exclude: metes labels other Nodes node.kubernetes.io/exclude-from-external-load-balancers=metes, which keeps them
    /// out of this CCM's backends; only for controller.type Direct. MetalLB obeys that label too. Keep: it does not.
    #[serde(default)]
    pub foreign_nodes: ForeignNodes,
    /// The vendor's own values of spec.loadBalancerClass. Services with one are this class's, and are shown as they are.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 8), inner(length(min = 1, max = 317)))]
    #[x_kube(validation = Rule::new("self.all(name, !name.startsWith('metes.dev/'))")
        .message("metes.dev/<class> always names that class: list only the vendor's own names"))]
    pub load_balancer_classes: Vec<String>,
    /// Automatic: changing a Service's label metes.dev/class moves it, which deletes its load balancer. RequireApproval:
    /// a Service that has a load balancer moves from or to this class only by `metes assign`.
    #[serde(default, skip_serializing_if = "Moves::is_default")]
    #[schemars(extend("default" = "Automatic"))]
    pub moves: Moves,
}

/// What it takes to move a Service that has a load balancer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub enum Moves {
    /// A change of its label.
    #[default]
    Automatic,
    /// An administrator's `metes assign`.
    RequireApproval,
}

impl Moves {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

/// What metes does about the Nodes that a `Direct` CCM would take as backends although they are not its own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum ForeignNodes {
    /// Nothing.
    #[default]
    Keep,
    /// It labels them as no backends.
    Exclude,
}

/// One way for a Service to match.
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
    /// It lifts the taint.
    Remove,
}
