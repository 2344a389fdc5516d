//! The public items of `metes-api` 0.1.

use std::{
    borrow::Borrow,
    collections::BTreeMap,
    error::Error,
    fmt::{Debug, Display},
    hash::Hash,
    str::FromStr,
};

use k8s_openapi::apimachinery::pkg::{
    apis::meta::v1::{Condition, ObjectMeta},
    util::intstr::IntOrString,
};
use kube::{
    CustomResourceExt, Resource,
    core::{
        ClusterResourceScope,
        object::{HasSpec, HasStatus},
    },
};
use metes_api::{
    Attestor, AwsAttestor, BootstrapTokenAttestor, Claims, ClassName, CloudClass, CloudClassSpec, CloudClassStatus,
    ConditionType, ConfigMapKey, Controller, ControllerType, Delegation, Deletion, Duty, Enforcement, ForeignNodes,
    InvalidClassName, JwtAttestor, LabelSelector, MinimumEvidence, NodeBudget, NodeMatch, Nodes, Observe, Operator,
    Pattern, Reason, Requirement, ServiceMatch, Services, Switch, UninitializedTaint, X509Attestor, keys,
};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};

use crate::Auto;

/// Stands for the traits that every part of a CloudClass has.
trait Data: Auto + Clone + Debug + PartialEq + Serialize + DeserializeOwned + JsonSchema {}

impl<T: Auto + Clone + Debug + PartialEq + Serialize + DeserializeOwned + JsonSchema> Data for T {}

implement!(CloudClass: Data + CustomResourceExt + Resource<DynamicType = (), Scope = ClusterResourceScope>);
implement!(CloudClass: HasSpec<Spec = CloudClassSpec> + HasStatus<Status = CloudClassStatus>);
implement!(CloudClassStatus: Data + Default);
implement!(CloudClassSpec, Controller, Nodes, NodeMatch, Services, ServiceMatch: Data + Eq + Default);
implement!(Attestor, Deletion, LabelSelector, Observe: Data + Eq + Default);
implement!(AwsAttestor, BootstrapTokenAttestor, JwtAttestor, X509Attestor: Data + Eq);
implement!(Claims, Delegation, Pattern, Requirement: Data + Eq);
implement!(ConfigMapKey: Data + Ord);
implement!(ControllerType, Enforcement, ForeignNodes, Switch, UninitializedTaint: Data + Copy + Eq + Default);
implement!(MinimumEvidence: Data + Copy + Ord + Default);
implement!(Duty, Operator: Data + Copy + Eq);
implement!(ConditionType, Reason: Auto + Copy + Debug + Eq + Display);
implement!(NodeBudget: Data + Copy + Eq + Display + TryFrom<IntOrString, Error = &'static str>);
implement!(IntOrString: From<NodeBudget>);
implement!(ClassName: Data + Ord + Hash + Display + Borrow<str>);
implement!(ClassName: FromStr<Err = InvalidClassName> + TryFrom<String, Error = InvalidClassName>);
implement!(InvalidClassName: Auto + Clone + Eq + Error);

fields!(CloudClass { metadata: ObjectMeta, spec: CloudClassSpec, status: Option<CloudClassStatus> });
fields!(CloudClassSpec { priority: i32, controller: Controller, nodes: Nodes, services: Services, .. });
fields!(CloudClassStatus { nodes: u32, pending_nodes: u32, services: u32, conditions: Vec<Condition>, .. });
fields!(Controller {
    kind: ControllerType,
    provider: Option<String>,
    identities: Vec<String>,
    enforcement: Enforcement,
    routes: Switch,
    route_table: Option<String>,
    route_cidrs: Vec<String>,
    ..
});
fields!(Nodes {
    provider_ids: Vec<Pattern>,
    matches: Vec<NodeMatch>,
    discovery: Switch,
    minimum_evidence: MinimumEvidence,
    attestors: Vec<Attestor>,
    uninitialized_taint: UninitializedTaint,
    delegations: Vec<Delegation>,
    observe: Option<Observe>,
    deletion: Deletion,
    ..
});
fields!(NodeMatch { name: Option<Pattern>, label_selector: Option<LabelSelector>, .. });
fields!(Delegation { duty: Duty, class_name: ClassName, .. });
fields!(Observe { classes: Vec<String>, annotation_prefixes: Vec<String>, .. });
fields!(Deletion { grace_period_seconds: u32, max_nodes: NodeBudget, period_seconds: u32, .. });
fields!(Services {
    matches: Vec<ServiceMatch>,
    default: bool,
    allowed_namespaces: Option<LabelSelector>,
    foreign_nodes: ForeignNodes,
    load_balancer_classes: Vec<String>,
    ..
});
fields!(ServiceMatch { namespace_selector: Option<LabelSelector>, label_selector: Option<LabelSelector>, .. });
fields!(LabelSelector { match_labels: BTreeMap<String, String>, match_expressions: Vec<Requirement> });
fields!(Requirement { key: String, operator: Operator, values: Vec<String> });
fields!(Attestor {
    bootstrap_token: Option<BootstrapTokenAttestor>,
    x509: Option<X509Attestor>,
    jwt: Option<JwtAttestor>,
    aws: Option<AwsAttestor>,
    subjects: Vec<Pattern>,
    accounts: Vec<Pattern>,
    regions: Vec<Pattern>,
    instances: Vec<Pattern>,
    provider_id: Option<String>,
    ..
});
fields!(BootstrapTokenAttestor { groups: Vec<Pattern>, .. });
fields!(X509Attestor { bundle: ConfigMapKey, trust_domain: Option<String>, .. });
fields!(JwtAttestor {
    issuer: Option<String>,
    trust_domain: Option<String>,
    audience: String,
    keys: Option<ConfigMapKey>,
    keys_url: Option<String>,
    keys_ca: Option<ConfigMapKey>,
    claims: Option<Claims>,
    ..
});
fields!(Claims { account: Option<String>, region: Option<String>, zone: Option<String>, instance: Option<String>, .. });
fields!(AwsAttestor { certificates: ConfigMapKey, .. });
fields!(ConfigMapKey { config_map: String, key: String, .. });

variants!(ControllerType: Scoped, Direct, None);
variants!(Duty: Initialize, Lifecycle);
variants!(Enforcement: Enforce, Audit);
variants!(ForeignNodes: Keep, Exclude);
variants!(MinimumEvidence: SelfReported, Provisioned, Attested);
variants!(Operator: In, NotIn, Exists, DoesNotExist);
variants!(Switch: Enabled, Disabled);
variants!(UninitializedTaint: Keep, Remove);
variants!(ConditionType: Accepted, Programmed, Synced, Connected, RoutesAllowed, Ready);
variants!(
    Reason: Accepted, IdentityConflict, InvalidDelegation, Programmed, Pending, WriteFailed, Synced, Stamping,
    AdoptionRequired, Connected, NoHeartbeat, Abandoned, RoutesAllowed, RouteConflict, Ready,
);

const _: fn(NodeBudget) = |budget| match budget {
    NodeBudget::Count(_) | NodeBudget::Percent(_) => (),
};

// The constructor of a tuple struct or variant holds the number and the types of its fields.
signatures! {
    Pattern: fn(String) -> Pattern;
    NodeBudget::Count: fn(u32) -> NodeBudget;
    NodeBudget::Percent: fn(u8) -> NodeBudget;
    ClassName::as_str: fn(&ClassName) -> &str;
    CloudClass::new: fn(&str, CloudClassSpec) -> CloudClass;
    CloudClass::condition: fn(&CloudClass, ConditionType) -> Option<&Condition>;
    CloudClass::is: fn(&CloudClass, ConditionType) -> bool;
}

fn _config_maps(attestor: &Attestor) -> impl Iterator<Item = &ConfigMapKey> + Send + Sync + Unpin {
    Attestor::config_maps(attestor)
}

/// Holds constants of `keys` to their values, and to being usable in a constant.
macro_rules! constants {
    ($($name:ident = $value:literal;)+) => {
        $(assert_eq!(const { keys::$name }, $value, "keys::{}", stringify!($name));)+
        let _: [std::marker::PhantomData<&'static str>; _] = [$(crate::type_of(keys::$name)),+];
    };
}

#[test]
fn constants_keep_their_values() {
    constants! {
        STAMP_PREFIX = "metes.node-restriction.kubernetes.io/";
        REQUESTED_CLASS = "metes.node-restriction.kubernetes.io/requested-class";
        STATE = "metes.node-restriction.kubernetes.io/state";
        OWNER = "metes.node-restriction.kubernetes.io/owner";
        CLAIMED_BY = "metes.node-restriction.kubernetes.io/claimed-by";
        RIGHTS_PREFIX = "rights.metes.node-restriction.kubernetes.io/";
        ATTESTED_CLASS = "metes.node-restriction.kubernetes.io/attested-class";
        ATTESTED_UID = "metes.node-restriction.kubernetes.io/attested-uid";
        ATTESTED_INSTANCE = "metes.node-restriction.kubernetes.io/attested-instance";
        ATTESTATION_REFUSED = "metes.node-restriction.kubernetes.io/attestation-refused";
        ATTESTATION_DIGEST = "metes.node-restriction.kubernetes.io/attestation-digest";
        EVIDENCE = "metes.dev/evidence";
        ATTESTATION = "metes.dev/attestation";
        ATTESTED_NODE = "metes.dev/attested-node-uid";
        DEFAULT_AUDIENCE = "metes.dev";
        EXCLUDE_NODE = "service.beta.kubernetes.io/exclude-node";
        IGNORE = "metes.dev/ignore";
        ALIBABA_EXCLUDE_NODE = "service.alibabacloud.com/exclude-node";
        CLOUD_PROVIDER = "node.kubernetes.io/cloud-provider";
        EXCLUDE_FROM_LOAD_BALANCERS = "node.kubernetes.io/exclude-from-external-load-balancers";
        EXCLUDED_BY_METES = "metes";
        PROVIDER_ID_ALIAS_PREFIX = "provider-id.metes.dev/";
        UNINITIALIZED_TAINT = "node.cloudprovider.kubernetes.io/uninitialized";
        TO_BE_DELETED_TAINT = "ToBeDeletedByClusterAutoscaler";
        SHUTDOWN_TAINT = "node.cloudprovider.kubernetes.io/shutdown";
        CLASS = "metes.dev/class";
        LOAD_BALANCER_CLASS_PREFIX = "metes.dev/";
        OWNER_CONDITION_PREFIX = "owner.metes.dev/";
        CLEANUP_OWED_CONDITION = "metes.dev/CleanupOwed";
        STOCK_FINALIZER = "service.kubernetes.io/load-balancer-cleanup";
        CLEANUP_FINALIZER = "metes.dev/cleanup";
        CLASS_FINALIZER = "metes.dev/in-use";
        TRIAL = "metes.dev/trial";
        ABANDONED = "abandoned";
        VERSION = "metes.dev/version";
        NAMESPACE = "metes-system";
        GATEWAY_ROLE = "metes:gateway";
    }
    const SHARED: [&str; 2] = keys::SHARED_IDENTITIES;
    assert_eq!(SHARED, ["system:kube-controller-manager", "system:serviceaccount:kube-system:node-controller"]);
}

#[test]
fn a_class_keeps_its_keys() {
    let key = |function: fn(&ClassName) -> String| function(&"aws-eu".parse().unwrap());
    assert_eq!(key(keys::rights), "rights.metes.node-restriction.kubernetes.io/aws-eu");
    assert_eq!(key(keys::owner_condition), "owner.metes.dev/aws-eu");
    assert_eq!(key(keys::heartbeat_lease), "aws-eu.gateway");
    assert_eq!(key(keys::deletions_lease), "aws-eu.deletions");
    assert_eq!(key(keys::leader_lease), "aws-eu.leader");
}
