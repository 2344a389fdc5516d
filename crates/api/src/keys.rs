//! The names of the labels, taints, finalizers, conditions and objects that metes reads and writes.

use crate::ClassName;

/// Labels with this prefix hold a Node's stamp. NodeRestriction keeps kubelets from writing them.
pub const STAMP_PREFIX: &str = "metes.node-restriction.kubernetes.io/";
/// The Node label with which a provisioner, or `metes assign`, requests a class.
pub const REQUESTED_CLASS: &str = "metes.node-restriction.kubernetes.io/requested-class";
/// The Node label that holds `Owned`, `Pending`, `Unclaimed` or `Ignored`.
pub const STATE: &str = "metes.node-restriction.kubernetes.io/state";
/// The Node label that names the Node's owner.
pub const OWNER: &str = "metes.node-restriction.kubernetes.io/owner";
/// The Node label that names the first class to set the providerID or remove the uninitialized taint.
pub const CLAIMED_BY: &str = "metes.node-restriction.kubernetes.io/claimed-by";
/// Followed by a class's name, the Node label that holds that class's rights.
pub const RIGHTS_PREFIX: &str = "rights.metes.node-restriction.kubernetes.io/";

/// The Node label that names the only class with rights on the Node. Other classes' gateways are not sent such a Node.
pub const SEEN_ONLY_BY: &str = "metes.node-restriction.kubernetes.io/seen-only-by";
/// The Node label that names another class in whose `routeCIDRs` the Node's pod CIDR lies. That class is shown the pod
/// CIDR, so that its CCM does not delete the route.
pub const ROUTE_KEPT_BY: &str = "metes.node-restriction.kubernetes.io/route-kept-by";
/// The Node label that counts how often the Node has left an owner. A second record with a lower count is out of date.
pub const MOVES: &str = "metes.node-restriction.kubernetes.io/moves";
/// The Node label that names the owner of a Node that is lent to a trial.
pub const LENT_BY: &str = "metes.node-restriction.kubernetes.io/lent-by";
/// The Node label that holds the `requested-class` that a lent Node had before the trial.
pub const LENT_REQUEST: &str = "metes.node-restriction.kubernetes.io/lent-request";
/// The type of the Node condition that holds a signed copy of the stamp, from which lost labels are restored.
pub const STAMP_CONDITION: &str = "metes.dev/Stamp";

/// Followed by a digest of a label and its value, the Node label that records that metes added that label.
pub const ADDED_LABEL_PREFIX: &str = "metes.node-restriction.kubernetes.io/added-label-";
/// Followed by a digest of a taint, the Node label that records that metes added that taint.
pub const ADDED_TAINT_PREFIX: &str = "metes.node-restriction.kubernetes.io/added-taint-";
/// As [`ADDED_TAINT_PREFIX`], for a taint that a native CCM added. The label's value is that CCM's class, if it has one.
pub const CCM_TAINT_PREFIX: &str = "ccm.metes.node-restriction.kubernetes.io/added-taint-";
/// Followed by an add-on's name and a digest, the Node label that keeps that add-on off the Node.
pub const NO_ADD_ON_PREFIX: &str = "no-add-on.metes.node-restriction.kubernetes.io/";
/// Followed by a class's name, the label of a Node whose owner has replaced that class, or has borrowed the Node from it.
pub const ALSO_OF_PREFIX: &str = "also.metes.node-restriction.kubernetes.io/";
/// The label on a workload whose pod template metes has pinned at admission.
pub const PINNED: &str = "metes.dev/pinned";
/// The Node labels that hold the kubelet's IPv4 and IPv6 address, if that is in the owner's `nodes.kubeletAddresses`.
pub const MESH_ADDRESSES: [&str; 2] =
    ["metes.node-restriction.kubernetes.io/mesh-ipv4", "metes.node-restriction.kubernetes.io/mesh-ipv6"];
/// The Node annotation that lists those of the kubelet's addresses that are in `nodes.kubeletAddresses`, but that the
/// cloud knows too. They are not hidden from the CCM.
pub const KNOWN_TO_CLOUD: &str = "metes.dev/known-to-cloud";
/// The Node annotation in which a kubelet records its `--node-ip`.
pub const PROVIDED_NODE_IP: &str = "alpha.kubernetes.io/provided-node-ip";

/// The Node label that names the class that accepted the Node's evidence.
pub const ATTESTED_CLASS: &str = "metes.node-restriction.kubernetes.io/attested-class";
/// The Node label that holds the UID of the Node that was attested. On any other Node the attestation is void.
pub const ATTESTED_UID: &str = "metes.node-restriction.kubernetes.io/attested-uid";
/// The Node label that holds a digest of the attesting instance, so that the instance can attest no other Node.
pub const ATTESTED_INSTANCE: &str = "metes.node-restriction.kubernetes.io/attested-instance";
/// The Node label that holds the reason that the Node's evidence was last refused.
pub const ATTESTATION_REFUSED: &str = "metes.node-restriction.kubernetes.io/attestation-refused";
/// The Node label that holds a digest of [`ATTESTATION`], which a kubelet could otherwise rewrite unnoticed.
pub const ATTESTATION_DIGEST: &str = "metes.node-restriction.kubernetes.io/attestation-digest";
/// The Node annotation in which `metes attest` presents evidence. The controller removes it once it is accepted.
pub const EVIDENCE: &str = "metes.dev/evidence";
/// The Node annotation that reports what the evidence showed, or why it was refused. No decision reads it.
pub const ATTESTATION: &str = "metes.dev/attestation";
/// The CertificateSigningRequest annotation that holds the UID of the one Node that it has attested.
pub const ATTESTED_NODE: &str = "metes.dev/attested-node-uid";
/// The prefix of a token's audience, unless the attestor sets another.
pub const DEFAULT_AUDIENCE: &str = "metes.dev";

/// The Node label that hides a Node from every CCM, whatever else is set. No kubelet can write it.
pub const EXCLUDE_NODE: &str = "service.beta.kubernetes.io/exclude-node";
/// The Node label that hides a Node from every CCM, unless its value is `false` or a class was requested.
pub const IGNORE: &str = "metes.dev/ignore";
/// Alibaba's label with the meaning of [`IGNORE`], whatever its value.
pub const ALIBABA_EXCLUDE_NODE: &str = "service.alibabacloud.com/exclude-node";
/// The Node label that names a class, or a `--cloud-provider`.
pub const CLOUD_PROVIDER: &str = "node.kubernetes.io/cloud-provider";
/// The Node label that keeps a Node out of load balancers.
pub const EXCLUDE_FROM_LOAD_BALANCERS: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The value that the controller gives that label, for a `Direct` CCM. Gateways hide a label with this value.
pub const EXCLUDED_BY_METES: &str = "metes";
/// Followed by a class's name, the Node annotation that an observing class sees as the providerID.
pub const PROVIDER_ID_ALIAS_PREFIX: &str = "provider-id.metes.dev/";

/// The taint of a Node that waits for a CCM.
pub const UNINITIALIZED_TAINT: &str = "node.cloudprovider.kubernetes.io/uninitialized";
/// The cluster autoscaler's taint on a Node that it drains.
pub const TO_BE_DELETED_TAINT: &str = "ToBeDeletedByClusterAutoscaler";
/// The taint of a Node whose machine is stopped.
pub const SHUTDOWN_TAINT: &str = "node.cloudprovider.kubernetes.io/shutdown";

/// The Service label that requests a class. On objects that the controller manages, it names the class they are for.
pub const CLASS: &str = "metes.dev/class";
/// Followed by a class's name, the `spec.loadBalancerClass` that requests that class.
pub const LOAD_BALANCER_CLASS_PREFIX: &str = "metes.dev/";
/// Followed by a class's name, the type of the Service condition that names the owner. It is also the key of the label
/// from which that condition is restored.
pub const OWNER_CONDITION_PREFIX: &str = "owner.metes.dev/";
/// The type of the Service condition whose message lists the owner's finalizers, so that a lost one can be put back.
pub const CLEANUP_OWED_CONDITION: &str = "metes.dev/CleanupOwed";
/// The type of the Service condition whose message names the class to which `metes assign` has approved a move.
pub const MOVE_APPROVED_CONDITION: &str = "metes.dev/MoveApproved";
/// The `spec.loadBalancerClass` that a CCM is shown on a Service that is not its own. It is no class's name.
pub const FOREIGN_LOAD_BALANCER_CLASS: &str = "metes.dev/Foreign";
/// The finalizer that a stock CCM puts on a Service.
pub const STOCK_FINALIZER: &str = "service.kubernetes.io/load-balancer-cleanup";
/// The name under which [`STOCK_FINALIZER`] is stored on a Service with a `metes.dev/` load balancer class.
pub const CLEANUP_FINALIZER: &str = "metes.dev/cleanup";
/// As [`CLEANUP_FINALIZER`], for the finalizer of the AWS Load Balancer Controller.
pub const COMPANION_CLEANUP_FINALIZER: &str = "metes.dev/cleanup-companion";

/// The Service annotation that asks the inventory CCM for one address, or one of each IP family.
pub const ADDRESSES: &str = "metes.dev/addresses";
/// The Service annotation that asks the inventory CCM for a pool.
pub const ADDRESS_POOL: &str = "metes.dev/address-pool";
/// The Service annotation that lists the addresses which the inventory CCM has assigned. The status cannot tell that,
/// because a BGP speaker also writes there an address that a user only requested.
pub const ASSIGNED_ADDRESSES: &str = "metes.dev/assigned-addresses";
/// The Service annotation with the UID of the Service that was assigned those addresses, which a copy does not share.
pub const ASSIGNED_TO: &str = "metes.dev/assigned-to";
/// The Service annotation that repeats what the inventory CCM wrote into the speaker's annotation. Any other value in
/// the speaker's annotation is the user's request.
pub const HANDED_OVER: &str = "metes.dev/handed-over";
/// The label on a MetalLB BGPPeer that holds a hash of its Node's name, which can be too long for a label.
pub const PEER_OF: &str = "metes.dev/peer-of";
/// The annotation on a MetalLB object that holds a hash of what was last applied. The stored object cannot be compared,
/// because it also has defaults and MetalLB's own fields.
pub const APPLIED: &str = "metes.dev/applied";
/// After a prefix for kube-vip's Node annotations, marks that the inventory CCM wrote under that prefix. Those
/// annotations are removed once the inventory file names another prefix.
pub const BGP_KEPT_BY_SUFFIX: &str = "/bgp-kept-by";

/// The API group of [`CloudClass`](crate::CloudClass).
pub const GROUP: &str = "metes.dev";
/// The `apiVersion` of a [`CloudClass`](crate::CloudClass).
pub const API_VERSION: &str = "metes.dev/v1alpha1";
/// The annotation on a class that `run --hybrid-cloud` created, with the CCM's `--cloud-config` path. It distinguishes
/// a second cloud account from a second replica.
pub const CLOUD_CONFIG: &str = "metes.dev/cloud-config";
/// The annotation that pauses a class. Its value says why, for people.
pub const PAUSED: &str = "metes.dev/paused";
/// The annotation on a class that says which of its objects go to the class that replaces it: `Nodes`, then `Services`.
pub const HANDOVER: &str = "metes.dev/handover";
/// The annotation with which a ClusterRoleBinding says that its subjects have a CCM's permissions for another purpose.
pub const NOT_A_CCM: &str = "metes.dev/not-a-ccm";
/// The finalizer that keeps a class from being deleted while it owns an object.
pub const CLASS_FINALIZER: &str = "metes.dev/in-use";
/// The label of a class that `metes try` has made. Its value is [`RUNNING`] or [`ABANDONED`].
pub const TRIAL: &str = "metes.dev/trial";
/// The annotation on a trial's class that holds its CCM's `--cloud-provider`, which `try --cleanup` must be given again.
pub const TRIAL_PROVIDER: &str = "metes.dev/trial-provider";
/// The value of [`TRIAL`] while the `metes try` runs.
pub const RUNNING: &str = "running";
/// The value of [`TRIAL`] once the `metes try` has ended without cleaning up.
pub const ABANDONED: &str = "abandoned";
/// The annotation that holds the version of metes that wrote an object, or that holds a Lease.
pub const VERSION: &str = "metes.dev/version";
/// The namespace of the Leases of metes.
pub const NAMESPACE: &str = "metes-system";
/// The Lease that holds the key with which the controller signs the second record of each owner.
pub const STAMP_KEY_LEASE: &str = "stamp-key";
/// The annotation of that Lease that holds the key.
pub const STAMP_KEY: &str = "metes.dev/stamp-key";
/// Followed by a process's ID, the annotation on a heartbeat Lease by which a gateway reports that it is serving.
pub const GATEWAY_PREFIX: &str = "gateway.metes.dev/";
/// As [`GATEWAY_PREFIX`], for the gateway of a companion.
pub const COMPANION_PREFIX: &str = "companion.metes.dev/";
/// The label, and its value, on the heartbeat Leases.
pub const HEARTBEAT: (&str, &str) = ("app.kubernetes.io/component", "heartbeat");
/// The label, and its value, on each class's [`deletions_lease`].
pub const DELETIONS_LEASE: (&str, &str) = (HEARTBEAT.0, "deletions");
/// The annotation on a class's [`deletions_lease`] that records the Node deletions of the present period.
pub const DELETIONS: &str = "metes.dev/deletions";
/// The label, and its value, on every object that the controller manages. The controller deletes an object that has
/// this label and is no longer needed.
pub const MANAGED_BY: (&str, &str) = ("app.kubernetes.io/managed-by", "metes-controller");
/// The admission policies that enforce the guard: one for Nodes and one for Services.
pub const GUARD_POLICIES: [&str; 2] = ["nodes.guard.metes.dev", "services.guard.metes.dev"];
/// The admission policies that only warn, for classes with `enforcement: Audit`.
pub const AUDIT_POLICIES: [&str; 2] = ["nodes.audit.metes.dev", "services.audit.metes.dev"];
/// The suffix of the names of the admission policies that `metes protect` creates.
pub const PROTECT_POLICY_SUFFIX: &str = ".protect.metes.dev";
/// The annotation on a guard policy that holds a digest of its spec.
pub const SPEC_DIGEST: &str = "metes.dev/spec-digest";
/// The annotation on a guard policy that holds a digest of each class that the policy covers.
pub const CLASS_DIGESTS: &str = "metes.dev/class-digests";
/// The namespace of the Leases that kubelets renew.
pub const NODE_LEASE_NAMESPACE: &str = "kube-node-lease";
/// The annotation with which a class says that its CCM uses the same cloud credentials as another on purpose.
pub const SHARES_CREDENTIALS: &str = "metes.dev/shares-credentials";
/// The annotation that `metes inject` puts on each object that it changes or adds, which says how to undo that.
pub const UNDO: &str = "metes.dev/undo";
/// The label on the ServiceAccount and role bindings that metes made for a CCM. Its value is the class.
pub const ACCOUNT_OF: &str = "metes.dev/account-of";
/// The label on what `metes try` installed. The last trial to end removes these objects, and `metes install` removes
/// the label.
pub const INSTALLED_FOR_TRIALS: &str = "metes.dev/installed-for-trials";
/// The ClusterRole with what a gateway needs beyond its CCM's own rights.
pub const GATEWAY_ROLE: &str = "metes:gateway";

/// The API users that kube-controller-manager writes as. A `Direct` CCM can share them.
pub const SHARED_IDENTITIES: [&str; 2] =
    ["system:kube-controller-manager", "system:serviceaccount:kube-system:node-controller"];

/// The selector for the objects that have a label with this value.
pub fn selector((key, value): (&str, &str)) -> String {
    format!("{key}={value}")
}

/// The key of the Node label that holds `class`'s rights.
pub fn rights(class: &ClassName) -> String {
    format!("{RIGHTS_PREFIX}{class}")
}

/// The type of the Service condition that names `class` as the owner.
pub fn owner_condition(class: &ClassName) -> String {
    format!("{OWNER_CONDITION_PREFIX}{class}")
}

/// The Lease that `class`'s gateways renew.
pub fn heartbeat_lease(class: &ClassName) -> String {
    format!("{class}.gateway")
}

/// The Lease that records `class`'s Node deletions in the present period.
pub fn deletions_lease(class: &ClassName) -> String {
    format!("{class}.deletions")
}

/// The Lease for the leader election of `class`'s CCM.
pub fn leader_lease(class: &ClassName) -> String {
    format!("{class}.leader")
}
