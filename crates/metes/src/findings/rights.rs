//! Finds CCMs whose RBAC permissions let them bypass the guard.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use metes_api::{ClassName, keys};
use metes_policy::{
    Classes,
    findings::{Problem, quoted},
    list,
};
use serde_json::{Value, json};

use super::access::{Access, CONCURRENT_REVIEWS, SERVICE_ACCOUNT, any_of, review};
use crate::{
    cluster::Cluster,
    install::{
        deployment::NAME as CONTROLLER,
        manifest::{ADMISSION, CCM_ROLE, RBAC},
    },
};

/// A way to bypass the guard, and the requests that achieve it. Permission for any one request is enough.
type Privilege = (&'static str, Vec<Value>);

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
    let names: BTreeSet<_> = places.map(|place| &place.config_map).collect();
    let trusted = |name| any_of(&edit, json!({"resource": "configmaps", "namespace": keys::NAMESPACE, "name": name}));
    vec![
        ("remove the guard's admission policies", guard.concat()),
        ("edit CloudClasses", [any_of(&["create"], class.clone()), any_of(&remove, class)].concat()),
        ("impersonate another user", identities.concat()),
        ("escalate its own RBAC", any_of(&["bind", "escalate"], json!({"group": RBAC, "resource": "clusterroles"}))),
        ("edit the ConfigMaps that attestors trust", names.into_iter().flat_map(trusted).collect()),
    ]
}

/// The command that gives `user` the permissions of a CCM.
pub(super) fn bind_command(user: &str) -> String {
    // With this prefix, `uninstall` removes the binding.
    let name = quoted(&format!("{CCM_ROLE}:{}", user.strip_prefix(SERVICE_ACCOUNT).unwrap_or(user)));
    format!("kubectl create clusterrolebinding {name} --clusterrole {CCM_ROLE} --user={}", quoted(user))
}

fn identities(classes: &Classes) -> impl Iterator<Item = (&ClassName, &String)> {
    classes
        .iter()
        .flat_map(|class| class.identities.iter().chain(&class.companions).map(move |user| (&class.name, user)))
}

async fn excess(
    access: &Access<'_>,
    class: &ClassName,
    user: &str,
    privileges: &[Privilege],
) -> Result<Option<Problem>> {
    let allowed = try_join_all(privileges.iter().map(|(_, requests)| access.allowed(user, requests))).await?;
    let held = privileges.iter().zip(&allowed).filter(|(_, request)| request.is_some()).map(|((what, _), _)| what);
    let Some(request) = allowed.iter().flatten().next() else { return Ok(None) };
    let cause = access.review(user, request).await?.unwrap_or_default();
    let message = format!(
        "The identity {user:?} may {}, so it can bypass the guard ({}). Bind the identity to the \
         ClusterRole metes:ccm, and then remove it from the other binding: {}",
        list(held),
        cause.replace(char::is_control, " "),
        bind_command(user)
    );
    Ok(Some(Problem::of_class(class, "ExcessiveRights", message)))
}

pub(super) async fn excessive(access: &Access<'_>, classes: &Classes) -> Result<Vec<Problem>> {
    let privileges = privileges(classes);
    let checks: Vec<_> = identities(classes).map(|(class, user)| excess(access, class, user, &privileges)).collect();
    Ok(try_join_all(checks).await?.into_iter().flatten().collect())
}

/// A remark about the CCMs that may create tokens. It is no problem, because most vendors' manifests grant that.
pub(crate) async fn token_note(cluster: &Cluster, classes: &Classes) -> Result<Option<String>> {
    let token = json!({"verb": "create", "resource": "serviceaccounts", "subresource": "token", "namespace": keys::NAMESPACE, "name": CONTROLLER});
    let reviews = stream::iter(identities(classes).map(|(_, user)| review(cluster, user, &token)));
    let grants: Vec<_> = reviews.buffered(CONCURRENT_REVIEWS).try_collect().await?;
    let creators: BTreeSet<_> =
        identities(classes).zip(grants).filter_map(|((class, _), grant)| grant.map(|_| class)).collect();
    Ok((!creators.is_empty()).then(|| {
        format!(
            "the CCMs of {} may create a token for any ServiceAccount, including the controller's. Behind a gateway a \
             CCM does not need that permission, and the ClusterRole metes:ccm omits it.",
            list(creators)
        )
    }))
}
