//! Asks the API server what users may do, and reads the ClusterRoleBindings.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result};
use k8s_openapi::api::{
    authorization::v1::SubjectAccessReview,
    rbac::v1::{ClusterRoleBinding, Subject},
};
use serde_json::{Value, json};
use tokio::sync::{Mutex, OnceCell, Semaphore};

use crate::cluster::{Cluster, for_each, send};

pub(super) const SERVICE_ACCOUNT: &str = "system:serviceaccount:";
pub(super) const CONCURRENT_REVIEWS: usize = 8;

/// The request with each of the verbs.
pub(super) fn any_of(verbs: &[&str], request: Value) -> Vec<Value> {
    let with = |verb: &&str| {
        let mut request = request.clone();
        request["verb"] = json!(verb);
        request
    };
    verbs.iter().map(with).collect()
}

/// The API user name of a binding's subject. A group has none.
pub(super) fn user_of(subject: &Subject) -> Option<String> {
    match (subject.kind.as_str(), &subject.namespace) {
        ("Group", _) => None,
        ("ServiceAccount", Some(namespace)) => Some(format!("{SERVICE_ACCOUNT}{namespace}:{}", subject.name)),
        _ => Some(subject.name.clone()),
    }
}

fn namespace_of(user: &str) -> Option<&str> {
    Some(user.strip_prefix(SERVICE_ACCOUNT)?.split_once(':')?.0)
}

/// The authorizer's reason for allowing the request. `None` if it does not allow it.
pub(super) async fn review(cluster: &Cluster, user: &str, request: &Value) -> Result<Option<String>> {
    let mut groups = vec!["system:authenticated".to_owned()];
    if let Some(namespace) = namespace_of(user) {
        groups.extend(["system:serviceaccounts".into(), format!("system:serviceaccounts:{namespace}")]);
    }
    let review = json!({"metadata": {}, "spec": {"user": user, "groups": groups, "resourceAttributes": request}});
    let reviews = cluster.all::<SubjectAccessReview>();
    let answer = send(reviews.create(&Default::default(), &serde_json::from_value(review)?)).await?;
    let status = answer.status.context("the access review has no status")?;
    Ok(status.allowed.then(|| status.reason.unwrap_or_default()))
}

pub(super) struct Access<'a> {
    pub(super) cluster: &'a Cluster,
    pub(super) bindings: Vec<ClusterRoleBinding>,
    /// The ClusterRoles to which each user is bound by name.
    roles: BTreeMap<String, BTreeSet<String>>,
    answers: Mutex<BTreeMap<String, Arc<OnceCell<bool>>>>,
    slots: Semaphore,
}

impl<'a> Access<'a> {
    pub(super) async fn read(cluster: &'a Cluster) -> Result<Self> {
        let (mut bindings, mut roles) = (Vec::new(), BTreeMap::<_, BTreeSet<_>>::new());
        let add = |mut binding: ClusterRoleBinding| {
            for user in binding.subjects.iter().flatten().filter_map(user_of) {
                roles.entry(user).or_default().insert(binding.role_ref.name.clone());
            }
            binding.metadata.managed_fields = None;
            bindings.push(binding);
        };
        for_each(&cluster.all(), add).await.context("cannot list the ClusterRoleBindings")?;
        Ok(Self { cluster, bindings, roles, answers: Mutex::default(), slots: Semaphore::new(CONCURRENT_REVIEWS) })
    }

    /// As [`review`], with a limit on how many reviews run at once.
    pub(super) async fn review(&self, user: &str, request: &Value) -> Result<Option<String>> {
        let _slot = self.slots.acquire().await?;
        review(self.cluster, user, request).await
    }

    /// The first of the `requests` that `user` may make.
    ///
    /// ServiceAccounts of one namespace that have the same ClusterRoles share the answer to a cluster-wide request, or
    /// fifty classes would take over a thousand reviews. Other users may get their rights from a cloud's authorizer.
    pub(super) async fn allowed<'r>(&self, user: &str, requests: &'r [Value]) -> Result<Option<&'r Value>> {
        for request in requests {
            let asker = match namespace_of(user).filter(|_| request["namespace"].is_null()) {
                Some(namespace) => json!([namespace, self.roles.get(user)]),
                None => json!(user),
            };
            let answer = self.answers.lock().await.entry(format!("{asker} {request}")).or_default().clone();
            if *answer.get_or_try_init(async || self.review(user, request).await.map(|it| it.is_some())).await? {
                return Ok(Some(request));
            }
        }
        Ok(None)
    }
}
