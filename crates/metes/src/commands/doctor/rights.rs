//! Finds CCMs whose RBAC permissions let them bypass the guard.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use metes_api::keys;
use metes_policy::{Classes, list};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, send},
    install::{
        deployment::NAME as CONTROLLER,
        manifest::{ADMISSION, RBAC},
    },
    report::Finding,
};

/// A way to bypass the guard, and the requests that achieve it. Permission for any one request is enough.
type Privilege = (&'static str, Vec<Value>);

fn any_of(verbs: &[&str], request: Value) -> Vec<Value> {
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

async fn may(cluster: &Cluster, user: &str, requests: &[Value]) -> Result<bool> {
    let mut groups = vec!["system:authenticated".to_owned()];
    if let Some((namespace, _)) = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':')) {
        groups.extend(["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]);
    }
    let reviews = cluster.all::<SubjectAccessReview>();
    let ask = async |request: &Value| {
        let review = json!({"metadata": {}, "spec": {"user": user, "groups": groups, "resourceAttributes": request}});
        let answer = send(reviews.create(&Default::default(), &serde_json::from_value(review)?)).await?;
        anyhow::Ok(answer.status.context("the access review has no status")?.allowed)
    };
    Ok(try_join_all(requests.iter().map(ask)).await?.contains(&true))
}

async fn review(cluster: &Cluster, classes: &Classes) -> Result<Vec<Finding>> {
    let token = json!({"verb": "create", "resource": "serviceaccounts", "subresource": "token", "namespace": keys::NAMESPACE, "name": CONTROLLER});
    let (privileges, mut found, mut token_creators) = (privileges(classes), Vec::new(), Vec::new());
    for (class, user) in classes.iter().flat_map(|class| class.identities.iter().map(move |user| (&class.name, user))) {
        let mut held = Vec::<&str>::new();
        for (privilege, requests) in &privileges {
            held.extend(may(cluster, user, requests).await?.then_some(*privilege));
        }
        if !held.is_empty() {
            let message = format!(
                "The CCM's identity {user:?} may {}, so this CCM can bypass the guard. Replace its RBAC bindings with \
                 one to the ClusterRole metes:ccm.",
                list(held)
            );
            found.push(Finding::new(format!("cloudclass/{class}"), "ExcessiveRights", message));
        } else if may(cluster, user, std::slice::from_ref(&token)).await? {
            token_creators.push(class.to_string());
        }
    }
    token_creators.dedup();
    // This is only a note, because vendors' manifests grant the permission and most clusters would fail.
    if !token_creators.is_empty() {
        eprintln!(
            "note: the CCMs of {} may create a token for any ServiceAccount, including the controller's. Behind a \
             gateway a CCM does not need that permission, and the ClusterRole metes:ccm omits it.",
            list(token_creators)
        );
    }
    Ok(found)
}

pub(super) async fn check(cluster: &Cluster, classes: &Classes) -> Vec<Finding> {
    review(cluster, classes).await.unwrap_or_else(|error| {
        vec![Finding::new("cloudclasses", "NotChecked", format!("Cannot check the CCMs' RBAC permissions: {error:#}"))]
    })
}
