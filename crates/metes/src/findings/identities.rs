//! Checks that each class's identities can do a CCM's work, and that no identity outside the classes can.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::rbac::v1::{ClusterRole, PolicyRule};
use kube::ResourceExt;
use metes_api::{CloudClass, Duty, keys};
use metes_policy::{
    Class, Classes,
    findings::{Problem, patch_class, quoted},
    list,
};
use serde_json::{Value, json};

use super::{
    access::{Access, SERVICE_ACCOUNT, any_of, user_of},
    rights::bind_command,
};
use crate::{
    cluster::for_each,
    launch::{presets, recognize::CCM_NAMES, workload::Ccm},
};

/// Something that a CCM must do, and the requests that achieve it. Permission for any one request is enough.
type Need = (&'static str, Vec<Value>);

/// How far a ClusterRole resembles a CCM's.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Likeness {
    /// It may delete Nodes and write the status of Nodes or Services, which autoscalers and drainers may not.
    Ccm,
    /// It may do anything, as `cluster-admin` may.
    Administrator,
}

fn likeness(rules: &[PolicyRule]) -> Option<Likeness> {
    let has = |values: &[String], wanted: &str| values.iter().any(|it| it == wanted || it == "*");
    let allows = |verbs: &[&str], resource: &str| {
        rules.iter().any(|rule| {
            has(rule.api_groups.as_deref().unwrap_or_default(), "")
                && has(rule.resources.as_deref().unwrap_or_default(), resource)
                && verbs.iter().any(|verb| has(&rule.verbs, verb))
                && rule.resource_names.iter().flatten().next().is_none()
        })
    };
    let writes_status = ["nodes/status", "services/status"].iter().any(|it| allows(&["patch", "update"], it));
    let likeness = if allows(&["delete"], "*") { Likeness::Administrator } else { Likeness::Ccm };
    (allows(&["delete"], "nodes") && writes_status).then_some(likeness)
}

/// A ClusterRoleBinding that gives a user a CCM's permissions.
struct Binding {
    name: String,
    has_other_subjects: bool,
}

/// The users and ServiceAccounts that have a CCM's permissions, except for Kubernetes' own controllers.
async fn ccm_like_users(access: &Access<'_>) -> Result<BTreeMap<String, Binding>> {
    let (mut roles, mut users) = (BTreeMap::new(), BTreeMap::new());
    let add_role = |role: ClusterRole| {
        roles.extend(likeness(role.rules.as_deref().unwrap_or_default()).map(|it| (role.name_any(), it)));
    };
    for_each(&access.cluster.all(), add_role).await.context("cannot list the ClusterRoles")?;
    for binding in &access.bindings {
        let is_exempt = binding.labels().contains_key("kubernetes.io/bootstrapping")
            || binding.annotations().contains_key(keys::NOT_A_CCM);
        let Some(likeness) = roles.get(&binding.role_ref.name).filter(|_| !is_exempt) else { continue };
        let subjects = binding.subjects.as_deref().unwrap_or_default();
        for (subject, user) in subjects.iter().filter_map(|subject| Some((subject, user_of(subject)?))) {
            // People and GitOps tools are administrators too, so only the name shows that one is a CCM.
            if *likeness == Likeness::Ccm || CCM_NAMES.iter().any(|part| subject.name.contains(part)) {
                users.insert(user, Binding { name: binding.name_any(), has_other_subjects: subjects.len() > 1 });
            }
        }
    }
    Ok(users)
}

fn delete_nodes() -> Vec<Value> {
    any_of(&["delete"], json!({"resource": "nodes"}))
}

/// What the CCM of a Scoped class must be allowed, for the objects that the class has.
fn needs(class: &Class, classes: &Classes, objects: &[CloudClass]) -> Result<Vec<Need>> {
    let status = |class: &Class| objects.iter().find(|it| it.name_any() == class.name.as_str())?.status.as_ref();
    let vendor = class.spec.controller.provider.as_deref().map(presets::preset).transpose()?;
    let has_duty = |duty| {
        let has_nodes = |owner: &Class| status(owner).is_some_and(|it| it.nodes + it.pending_nodes > 0);
        vendor.as_ref().is_none_or(|it| it.instances)
            && classes.iter().any(|owner| *owner.holder(duty) == class.name && has_nodes(owner))
    };
    let has_services = status(class).is_some_and(|it| it.services > 0);
    let write =
        |resource, subresource| any_of(&["patch", "update"], json!({"resource": resource, "subresource": subresource}));
    let watch = |resource| any_of(&["watch"], json!({"resource": resource}));
    let all = [
        (true, ("watch Nodes", watch("nodes"))),
        (has_duty(Duty::Initialize), ("update Nodes", write("nodes", ""))),
        (has_duty(Duty::Initialize), ("update the status of Nodes", write("nodes", "status"))),
        (has_duty(Duty::Lifecycle), ("delete Nodes", delete_nodes())),
        (has_services, ("watch Services", watch("services"))),
        (
            has_services,
            (
                "patch the status of Services",
                any_of(&["patch"], json!({"resource": "services", "subresource": "status"})),
            ),
        ),
    ];
    Ok(all.into_iter().filter_map(|(is_needed, need)| is_needed.then_some(need)).collect())
}

async fn missing_rights(access: &Access<'_>, class: &Class, needs: &[Need]) -> Result<Vec<Problem>> {
    let mut found = Vec::new();
    for user in &class.identities {
        let asks: Vec<_> = needs.iter().map(|(_, requests)| access.allowed(user, requests)).collect();
        let grants = try_join_all(asks).await?;
        let missing: Vec<_> =
            needs.iter().zip(grants).filter(|(_, grant)| grant.is_none()).map(|(need, _)| need.0).collect();
        if !missing.is_empty() {
            let message = format!(
                "The identity {user:?} may not {}, so the CCM cannot do that work. If the name is misspelled, correct \
                 spec.controller.identities.",
                list(missing)
            );
            found.push(Problem::of_class(&class.name, "MissingRights", message).with_fix(bind_command(user)));
        }
    }
    Ok(found)
}

/// Nothing else shows which user a managed CCM has, so the class is wrong if none of its identities could be a CCM.
async fn wrong_identity(access: &Access<'_>, class: &Class, outsiders: &[&String]) -> Result<Option<Problem>> {
    for user in &class.spec.controller.identities {
        if access.allowed(user, &delete_nodes()).await?.is_some() {
            return Ok(None);
        }
    }
    let shared = keys::SHARED_IDENTITIES[1];
    let message = format!(
        "No identity of this class may delete Nodes, so its CCM runs as another user, and the guard does not restrict \
         it. These users can delete Nodes: {}. The API server's audit log shows which of them the CCM uses.",
        list(outsiders.iter().map(|user| user.as_str()).chain([shared]))
    );
    let user = if let [only] = outsiders { only.as_str() } else { "USER" };
    let fix = patch_class(&class.name, json!({"controller": {"identities": [user]}}));
    Ok(Some(Problem::of_class(&class.name, "WrongIdentity", message).with_fix(fix)))
}

fn unguarded(user: &str, binding: &Binding, classes: &Classes) -> Problem {
    let name = quoted(&binding.name);
    let message = format!(
        "The user {user:?} has a CCM's permissions and is in no class, so it can delete any Node. If a running CCM uses \
         it, add it to that class's identities. If it is left over, remove it from this binding, or list it in a \
         class's formerIdentities. If the user is not a CCM, run: kubectl annotate clusterrolebinding {name} {}=true",
        keys::NOT_A_CCM
    );
    let mut lasting = classes.iter().filter(|class| !class.trial && class.open().is_ok());
    let direct: Vec<_> = classes.iter().filter(|class| class.is_direct()).collect();
    let added = |class: &Class, field: &str, present: &[String]| {
        let users: Vec<_> = present.iter().map(String::as_str).chain([user]).collect();
        patch_class(&class.name, json!({"controller": {field: users}}))
    };
    // A managed CCM has no workload to look for, so a user beside a Direct class may well be running.
    let fix = match (user.starts_with(SERVICE_ACCOUNT), &direct[..]) {
        (false, [class]) => Some(added(class, "identities", &class.spec.controller.identities)),
        (true, []) => lasting.next().map(|it| added(it, "formerIdentities", &it.spec.controller.former_identities)),
        (false, []) if !binding.has_other_subjects => Some(format!("kubectl delete clusterrolebinding {name}")),
        _ => None,
    };
    Problem::new(format!("clusterrolebinding/{}", binding.name), "UnguardedIdentity", message).with_fix(fix)
}

pub(super) async fn check(
    access: &Access<'_>,
    classes: &Classes,
    objects: &[CloudClass],
    ccms: &[Ccm<'_>],
) -> Result<Vec<Problem>> {
    let mut outsiders = ccm_like_users(access).await?;
    let listed = classes
        .iter()
        .map(|class| &class.spec.controller)
        .flat_map(|it| it.identities.iter().chain(&it.former_identities).chain(&it.companions));
    // A CCM that has a workload and no class is reported with that workload.
    let known: BTreeSet<_> = listed.cloned().chain(ccms.iter().flat_map(Ccm::identities)).collect();
    outsiders.retain(|user, _| !known.contains(user));

    let mut found = Vec::new();
    for class in classes.iter() {
        if class.is_direct() && !class.is_replaced() {
            found.extend(wrong_identity(access, class, &Vec::from_iter(outsiders.keys())).await?);
        } else if class.is_scoped() && !class.is_replaced() {
            found.extend(missing_rights(access, class, &needs(class, classes, objects)?).await?);
        }
    }
    // Beside trials alone, the production CCM is meant to have no class.
    if classes.iter().any(|class| !class.trial) {
        found.extend(outsiders.iter().map(|(user, binding)| unguarded(user, binding, classes)));
    }
    Ok(found)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ccms_role_is_told_from_an_autoscalers_a_network_operators_and_an_administrators() {
        let rule =
            |resources: &[&str], verbs: &[&str]| json!({"apiGroups": [""], "resources": resources, "verbs": verbs});
        let status = rule(&["nodes/status", "services/status"], &["patch"]);
        for (rules, expected) in [
            (json!([rule(&["nodes"], &["*"]), status]), Some(Likeness::Ccm)),
            (json!([rule(&["nodes"], &["patch", "delete"])]), None),
            (json!([rule(&["nodes"], &["patch"]), status]), None),
            (json!([{"apiGroups": ["example.com"], "resources": ["*"], "verbs": ["*"]}]), None),
            (json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]), Some(Likeness::Administrator)),
        ] {
            assert!(likeness(&serde_json::from_value::<Vec<_>>(rules.clone()).unwrap()) == expected, "{rules}");
        }
    }
}
