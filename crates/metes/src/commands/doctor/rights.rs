//! CCMs whose RBAC rights reach beyond the guard.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Api;
use metes_api::keys;
use metes_client::timed;
use metes_policy::{Classes, list};
use serde_json::{Value, json};

use crate::{
    cluster::connect::{Cluster, plain},
    install::deployment::NAME as CONTROLLER,
    report::findings::Finding,
};

const ADMISSION: &str = "admissionregistration.k8s.io";
const RBAC: &str = "rbac.authorization.k8s.io";

/// What a CCM could do, and the requests of which any one does it.
type Power = (&'static str, Vec<Value>);

fn any_of(verbs: &[&str], request: Value) -> Vec<Value> {
    let with = |verb: &&str| {
        let mut request = request.clone();
        request["verb"] = json!(verb);
        request
    };
    verbs.iter().map(with).collect()
}

fn powers(classes: &Classes) -> Vec<Power> {
    let (edit, remove) = (["update", "patch"], ["update", "patch", "delete", "deletecollection"]);
    let guard = ["validatingadmissionpolicies", "validatingadmissionpolicybindings"].map(|resource| {
        // A request for a collection that selects one name is authorised under that name.
        keys::GUARD_POLICIES
            .map(|name| any_of(&remove, json!({"group": ADMISSION, "resource": resource, "name": name})))
            .concat()
    });
    let class = json!({"group": keys::GROUP, "resource": "cloudclasses"});
    let identities = [
        any_of(&["impersonate"], json!({"resource": "users"})),
        any_of(
            &["impersonate"],
            json!({"resource": "serviceaccounts", "namespace": keys::NAMESPACE, "name": CONTROLLER}),
        ),
    ];
    let places = classes.iter().flat_map(|class| &class.spec.nodes.attestors).flat_map(|it| it.config_maps());
    let names: std::collections::BTreeSet<_> = places.map(|place| &place.config_map).collect();
    let trusted = |name| any_of(&edit, json!({"resource": "configmaps", "namespace": keys::NAMESPACE, "name": name}));
    vec![
        ("remove the guard", guard.concat()),
        ("edit the classes", [any_of(&["create"], class.clone()), any_of(&remove, class)].concat()),
        ("act as another user", identities.concat()),
        ("grant itself any right", any_of(&["bind", "escalate"], json!({"group": RBAC, "resource": "clusterroles"}))),
        ("change what attestors trust", names.into_iter().flat_map(trusted).collect()),
    ]
}

async fn may(cluster: &Cluster, user: &str, requests: &[Value]) -> Result<bool> {
    let mut groups = vec!["system:authenticated".to_owned()];
    if let Some((namespace, _)) = user.strip_prefix("system:serviceaccount:").and_then(|rest| rest.split_once(':')) {
        groups.extend(["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]);
    }
    let reviews = Api::<SubjectAccessReview>::all(cluster.client.clone());
    let ask = async |request: &Value| {
        let review = json!({"metadata": {}, "spec": {"user": user, "groups": groups, "resourceAttributes": request}});
        let answer = timed(reviews.create(&Default::default(), &serde_json::from_value(review)?)).await;
        anyhow::Ok(answer.map_err(plain)?.status.context("it gave no answer")?.allowed)
    };
    Ok(try_join_all(requests.iter().map(ask)).await?.contains(&true))
}

/// The findings, and the classes whose CCMs can make a token of the controller's ServiceAccount.
async fn review(cluster: &Cluster, classes: &Classes) -> Result<(Vec<Finding>, Vec<String>)> {
    let token = json!({"verb": "create", "resource": "serviceaccounts", "subresource": "token", "namespace": keys::NAMESPACE, "name": CONTROLLER});
    let (powers, mut found, mut minting) = (powers(classes), Vec::new(), Vec::new());
    for (class, user) in classes.iter().flat_map(|class| class.identities.iter().map(move |user| (&class.name, user))) {
        let mut held = Vec::<&str>::new();
        for (power, requests) in &powers {
            held.extend(may(cluster, user, requests).await?.then_some(*power));
        }
        if !held.is_empty() {
            let message = format!(
                "Its identity {user:?} may {}, so the guard holds its CCM only while that means no harm. Bind it to the \
                 ClusterRole metes:ccm in place of its present roles.",
                list(held)
            );
            found.push(Finding::new(format!("cloudclass/{class}"), "ExcessiveRights", message));
        } else if may(cluster, user, std::slice::from_ref(&token)).await? {
            minting.push(class.to_string());
        }
    }
    minting.dedup();
    Ok((found, minting))
}

pub(super) async fn check(cluster: &Cluster, classes: &Classes) -> Vec<Finding> {
    match review(cluster, classes).await {
        Ok((found, minting)) => {
            // Vendors' stock manifests grant this, so as a finding it would fail nearly every cluster.
            if !minting.is_empty() {
                eprintln!(
                    "note: the CCMs of {} may create a token for any ServiceAccount, the controller's too. Behind a \
                     gateway a CCM needs no such right; the ClusterRole metes:ccm has none.",
                    list(minting)
                );
            }
            found
        }
        Err(error) => {
            vec![Finding::new("cloudclasses", "NotChecked", format!("The CCMs' rights could not be seen: {error:#}"))]
        }
    }
}
