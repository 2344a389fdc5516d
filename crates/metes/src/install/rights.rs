//! The controller's ServiceAccount and RBAC.

use metes_api::keys;
use serde_json::{Value, json};

use super::{
    deployment::NAME,
    manifest::{ADMISSION, RBAC, binding, named_rule, role, rule, service_account},
};

const ROLE: &str = "metes:controller";

/// A Role in the namespace of metes, and its binding to the controller.
fn local_role(name: &str, rules: &[Value]) -> [Value; 2] {
    let mut objects = [role(name, rules), binding(name, name, service_account(keys::NAMESPACE, NAME).1)];
    let [role, binding] = &mut objects;
    (role["kind"], binding["kind"], binding["roleRef"]["kind"]) = ("Role".into(), "RoleBinding".into(), "Role".into());
    for object in &mut objects {
        object["metadata"]["namespace"] = json!(keys::NAMESPACE);
    }
    objects
}

/// OpenShift admits a pod on the host's network only if its ServiceAccount may use an SCC that allows that.
pub(super) fn openshift() -> [Value; 2] {
    let rule = named_rule("security.openshift.io", &["securitycontextconstraints"], &["hostnetwork-v2"], &["use"]);
    local_role("metes:host-network", &[rule])
}

pub(super) fn objects() -> Vec<Value> {
    const MANAGE: &[&str] = &["get", "list", "watch", "create", "update", "delete"];
    const POLICIES: &[&str] = &["validatingadmissionpolicies", "validatingadmissionpolicybindings"];
    let own_policies = [keys::GUARD_POLICIES, keys::AUDIT_POLICIES].concat();
    let cluster_rules = [
        // The controller creates a Node only in a dry run, to check that the guard is in force.
        rule("", &["nodes"], &["get", "list", "watch", "patch", "create"]),
        rule("", &["services", "namespaces"], &["list", "watch"]),
        rule("", &["nodes/status", "services/status"], &["patch"]),
        rule("", &["events"], &["create"]),
        // The controller marks a CSR that has attested a Node. It cannot approve or sign CSRs.
        rule("certificates.k8s.io", &["certificatesigningrequests"], &["list", "watch", "patch"]),
        rule(keys::GROUP, &["cloudclasses"], &["list", "watch", "patch"]),
        rule(keys::GROUP, &["cloudclasses/status"], &["patch"]),
        rule(ADMISSION, POLICIES, &["list", "watch", "create"]),
        named_rule(ADMISSION, POLICIES, &own_policies, &["get", "update", "delete"]),
        // Each class with injection has its own policy, so these cannot be limited by name.
        rule(ADMISSION, &["mutatingadmissionpolicies", "mutatingadmissionpolicybindings"], MANAGE),
        // To find the pods of CCMs that have no gateway, or no class.
        rule("", &["pods"], &["list", "watch"]),
        // For the findings about CCMs' workloads, their permissions, and where a Service's pods run.
        rule("apps", &["deployments", "daemonsets", "statefulsets"], &["list"]),
        // An empty patch makes an add-on pass through admission, where it gets its pin.
        rule("apps", &["deployments", "daemonsets", "statefulsets"], &["patch"]),
        // For the findings about the AWS Load Balancer Controller.
        rule(ADMISSION, &["mutatingwebhookconfigurations", "validatingwebhookconfigurations"], &["list"]),
        rule("elbv2.k8s.aws", &["targetgroupbindings"], &["list"]),
        rule("networking.k8s.io", &["ingressclasses"], &["list"]),
        rule("discovery.k8s.io", &["endpointslices"], &["list"]),
        rule("authorization.k8s.io", &["subjectaccessreviews"], &["create"]),
        rule(RBAC, &["clusterroles"], &["list"]),
        rule(RBAC, &["clusterrolebindings"], MANAGE),
        named_rule(RBAC, &["clusterroles"], &[keys::GATEWAY_ROLE], &["get", "bind"]),
    ];
    let namespace_rules = [
        rule("coordination.k8s.io", &["leases"], &[MANAGE, &["patch"]].concat()),
        rule(RBAC, &["roles", "rolebindings"], MANAGE),
        rule("", &["services"], &["create"]),
        rule("", &["configmaps"], &["list", "watch"]),
    ];
    let (account, subject) = service_account(keys::NAMESPACE, NAME);
    let mut objects = vec![account, role(ROLE, &cluster_rules), binding(ROLE, ROLE, subject)];
    objects.extend(local_role(ROLE, &namespace_rules));
    objects
}
