//! Finds CCMs whose RBAC permissions let them bypass the guard.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use metes_api::keys;
use metes_policy::{
    Classes,
    findings::{Problem, quoted},
    list,
};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, send},
    install::{
        deployment::NAME as CONTROLLER,
        manifest::{ADMISSION, CCM_ROLE, RBAC},
    },
};

/// A way to bypass the guard, and the requests that achieve it. Permission for any one request is enough.
type Privilege = (&'static str, Vec<Value>);

pub(super) fn any_of(verbs: &[&str], request: Value) -> Vec<Value> {
    let with = |verb: &&str| {
        let mut request = request.clone();
        request["verb"] = json!(verb);
        request
    };
    verbs.iter().map(with).collect()
}

fn privileges(classes: &Classes) -> Vec<Privilege> {
    let (edit, remove) = (["update", "patch"], ["update", "patch", "delete", "deletecollection"]);
    // A deletecollection request that selects one name is authorized under that name.
    let removing = |resource, name| any_of(&remove, json!({"group": ADMISSION, "resource": resource, "name": name}));
    let guard = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"]
        .map(|resource| keys::GUARD_POLICIES.map(|name| removing(resource, name)).concat());
    let class = json!({"group": keys::GROUP, "resource": "cloudclasses"});
    let controller = json!({"resource": "serviceaccounts", "namespace": keys::NAMESPACE, "name": CONTROLLER});
    let identities = [json!({"resource": "users"}), controller].map(|request| any_of(&["impersonate"], request));
    let places = classes.iter().flat_map(|class| &class.spec.nodes.attestors).flat_map(|it| it.config_maps());
    let names: std::collections::BTreeSet<_> = places.map(|place| &place.config_map).collect();
    let trusted = |name| any_of(&edit, json!({"resource": "configmaps", "namespace": keys::NAMESPACE, "name": name}));
    vec![
        ("remove the guard's admission policies", guard.concat()),
        ("edit CloudClasses", [any_of(&["create"], class.clone()), any_of(&remove, class)].concat()),
        ("impersonate another user", identities.concat()),
        ("escalate its own RBAC", any_of(&["bind", "escalate"], json!({"group": RBAC, "resource": "clusterroles"}))),
        ("edit the ConfigMaps that attestors trust", names.into_iter().flat_map(trusted).collect()),
    ]
}

/// The authorizer's reason for allowing `user` one of the `requests`. `None` if it allows none of them.
pub(super) async fn grant(cluster: &Cluster, user: &str, requests: &[Value]) -> Result<Option<String>> {
    let mut groups = vec!["system:authenticated".to_owned()];
    if let Some((namespace, _)) = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':')) {
        groups.extend(["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]);
    }
    let reviews = cluster.all::<SubjectAccessReview>();
    for request in requests {
        let review = json!({"metadata": {}, "spec": {"user": user, "groups": groups, "resourceAttributes": request}});
        let answer = send(reviews.create(&Default::default(), &serde_json::from_value(review)?)).await?;
        let status = answer.status.context("the access review has no status")?;
        if status.allowed {
            return Ok(Some(status.reason.unwrap_or_default()));
        }
    }
    Ok(None)
}

/// The command that gives `user` the permissions of a CCM.
pub(super) fn bind_command(user: &str) -> String {
    // With this prefix, `uninstall` removes the binding.
    let name = quoted(&format!("{CCM_ROLE}:{}", user.strip_prefix("system:serviceaccount:").unwrap_or(user)));
    format!("kubectl create clusterrolebinding {name} --clusterrole {CCM_ROLE} --user={}", quoted(user))
}

fn identities(classes: &Classes) -> impl Iterator<Item = (&metes_api::ClassName, &String)> {
    classes.iter().flat_map(|class| class.identities.iter().map(move |user| (&class.name, user)))
}

pub(super) async fn excessive(cluster: &Cluster, classes: &Classes) -> Result<Vec<Problem>> {
    let (privileges, mut found) = (privileges(classes), Vec::new());
    for (class, user) in Vec::from_iter(identities(classes)) {
        let asks: Vec<_> = privileges.iter().map(|(_, requests)| grant(cluster, user, requests)).collect();
        let grants = try_join_all(asks).await?;
        let held = privileges.iter().zip(&grants).filter(|(_, grant)| grant.is_some()).map(|((what, _), _)| what);
        let Some(cause) = grants.iter().flatten().next() else { continue };
        let message = format!(
            "The CCM's identity {user:?} may {}, so this CCM can bypass the guard ({}). Bind the identity to the \
             ClusterRole metes:ccm, and then remove it from the other binding: {}",
            list(held),
            cause.replace(char::is_control, " "),
            bind_command(user)
        );
        found.push(Problem::of_class(class, "ExcessiveRights", message));
    }
    Ok(found)
}

/// A remark about the CCMs that may create tokens. It is no problem, because most vendors' manifests grant that.
pub(crate) async fn token_note(cluster: &Cluster, classes: &Classes) -> Result<Option<String>> {
    let token = [
        json!({"verb": "create", "resource": "serviceaccounts", "subresource": "token", "namespace": keys::NAMESPACE, "name": CONTROLLER}),
    ];
    let mut creators = std::collections::BTreeSet::new();
    for (class, user) in identities(classes) {
        creators.extend(grant(cluster, user, &token).await?.map(|_| class));
    }
    Ok((!creators.is_empty()).then(|| {
        format!(
            "the CCMs of {} may create a token for any ServiceAccount, including the controller's. Behind a gateway a \
             CCM does not need that permission, and the ClusterRole metes:ccm omits it.",
            list(creators)
        )
    }))
}
