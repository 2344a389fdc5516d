//! Watches a CloudClass to decide whether its gateway or native CCM may serve.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, Client, runtime::watcher::Config};
use metes_api::{ClassName, CloudClass, ConditionType, Controller, ControllerType, keys};
use metes_policy::{Class, Classes, StampKey, service::Viewer};
use tokio::sync::watch;

use super::stamp_key;
use crate::{Cache, backoff_up_to, describe};

/// How often the stamp key is read again. It changes only if its Lease is lost while no controller runs.
const KEY_PERIOD: Duration = Duration::from_secs(30);
/// How often the stamp key is requested while it is missing.
const KEY_RETRY: Duration = Duration::from_secs(2);

/// A CCM's class, and all the classes.
#[derive(PartialEq)]
pub struct Serving {
    /// The CCM's own class.
    pub class: Class,
    /// All classes. A Node's providerID may also have to match another class's patterns.
    pub classes: Classes,
    /// A pod of the class's CCM that runs without a gateway, as `NAMESPACE/NAME`.
    pub pod_without_gateway: Option<String>,
    /// Whether the process serves the class's CCM, or one of its companions.
    pub viewer: Viewer,
}

/// The API user of a process that serves a class.
#[derive(Clone)]
pub enum User {
    /// One of `controller.identities`.
    Ccm(String),
    /// One of `controller.companions`.
    Companion(String),
}

impl User {
    /// What `user` is to `class`. A user that the class does not list counts as its CCM, and fails [`check_identity`].
    pub fn of(class: &CloudClass, user: String) -> Self {
        if class.spec.controller.companions.contains(&user) { Self::Companion(user) } else { Self::Ccm(user) }
    }
}

/// Why these credentials cannot serve a class.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct IdentityError(String);

/// Why a process may not serve its class.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stopped {
    /// The process serves again once this cause is gone.
    #[error("{0}")]
    ForNow(String),
    /// The CCM's caches are from before the handover. If the process served again, the CCM would see all its Nodes and
    /// Services disappear.
    #[error("class {0} has been handed over, so this process serves it no longer; start it with the new class")]
    HandedOver(ClassName),
}

impl From<String> for Stopped {
    fn from(why: String) -> Self {
        Self::ForNow(why)
    }
}

impl From<&str> for Stopped {
    fn from(why: &str) -> Self {
        Self::ForNow(why.into())
    }
}

/// The classes while the process may serve. Otherwise, the reason why it may not.
pub type ServingState = Result<Arc<Serving>, Stopped>;

/// Checks that `user` is a companion of `class`, or that the class is `Scoped` and `user` is one of its identities.
pub fn check_identity(name: &ClassName, class: &CloudClass, user: &User) -> Result<(), IdentityError> {
    let Controller { kind, identities, companions, .. } = &class.spec.controller;
    let user = match user {
        User::Companion(user) if companions.contains(user) => return Ok(()),
        User::Companion(user) => {
            return Err(IdentityError(format!("class {name} no longer lists {user:?} in spec.controller.companions")));
        }
        User::Ccm(user) if companions.contains(user) => {
            return Err(IdentityError(format!(
                "{user:?} is a companion of class {name}, and so cannot run its CCM; give a companion its gateway with \
                 `metes gateway`, and point its --kubeconfig at that gateway"
            )));
        }
        User::Ccm(user) => user,
    };
    if *kind != ControllerType::Scoped {
        return Err(IdentityError(format!(
            "class {name} has controller.type {kind:?}, but a gateway or a native CCM can only serve a Scoped class; \
             set controller.type to Scoped"
        )));
    }
    // The guard would not restrict any other user to the class's rights.
    if !identities.iter().any(|identity| identity == user) {
        return Err(IdentityError(format!(
            "these credentials authenticate as {user:?}, but the identities of class {name} are {identities:?}; use \
             that CCM's credentials (--kubeconfig), or add the user to spec.controller.identities, or to \
             spec.controller.companions if it is not the CCM"
        )));
    }
    Ok(())
}

/// Serving waits for `Ready`. Before that, Nodes may lack their stamps, and the CCM would see an empty cluster.
fn serving_state(name: &ClassName, objects: &Cache<CloudClass>, user: &User, key: Option<StampKey>) -> ServingState {
    let classes = Classes::new(objects.values(), None).with_key(key);
    let found = objects.get(name.as_str()).zip(classes.get(name.as_str()).cloned());
    let (object, class) = found.ok_or_else(|| format!("class {name} has been deleted"))?;
    if class.handover.is_some() {
        return Err(Stopped::HandedOver(class.name));
    }
    if let Some(successor) = &class.successor {
        return Err(format!("class {successor} lists class {name} in spec.formerNames").into());
    }
    check_identity(name, object, user).map_err(|error| error.to_string())?;
    let (is_listed, viewer) = match user {
        User::Ccm(user) => (class.identities.contains(user), Viewer::Ccm),
        User::Companion(user) => (class.companions.contains(user), class.companion_kind()),
    };
    if let Some(conflict) = class.conflict.as_ref().filter(|_| !is_listed) {
        return Err(format!("class {name} is not Accepted: {conflict}").into());
    }
    let pod_without_gateway = object.status.as_ref().and_then(|status| status.pods_without_gateway.first().cloned());
    match object.condition(ConditionType::Ready) {
        Some(_) if class.is_ready() => Ok(Arc::new(Serving { class, classes, pod_without_gateway, viewer })),
        Some(ready) => Err(format!("class {name} is not Ready ({}): {}", ready.reason, ready.message).into()),
        None => Err(format!("class {name} has no status yet; check that `metes controller` is running").into()),
    }
}

/// Publishes the stamp key to `sender` after each successful read. If the key goes missing, the last one stays.
async fn follow_key(client: &Client, sender: watch::Sender<Option<StampKey>>) -> Infallible {
    let mut failures = 0_u8;
    loop {
        let wait = match stamp_key::read(client).await {
            // This is expected at first: RBAC allows the read only just before the class becomes Ready.
            Err(error) => {
                tracing::debug!(error = describe(&error), "cannot read the stamp key yet");
                failures = failures.saturating_add(1);
                backoff_up_to(KEY_RETRY, failures)
            }
            Ok(read) => {
                let wait = if read.is_some() { KEY_PERIOD } else { KEY_RETRY };
                sender.send_modify(|key| *key = read.or(key.take()));
                wait
            }
        };
        tokio::time::sleep(wait).await;
    }
}

/// Publishes to `sender` whether `user` may serve the class `name`.
pub async fn follow(client: Client, name: ClassName, user: User, sender: watch::Sender<ServingState>) -> Infallible {
    let mut events = crate::watch(Api::<CloudClass>::all(client.clone()), Config::default());
    let (key_sender, mut key) = watch::channel(None);
    let (mut objects, mut knows_key) = (Cache::default(), false);
    let following = async {
        loop {
            tokio::select! {
                Some(event) = events.next() => drop(objects.apply(event, |mut class| {
                    class.metadata.managed_fields = None;
                    class
                })),
                Ok(()) = key.changed() => knows_key = true,
            }
            if !objects.is_listed() || matches!(*sender.borrow(), Err(Stopped::HandedOver(_))) {
                continue;
            }
            // Without the key, an object that has lost its stamp would be left out of the CCM's first list.
            let unread =
                || format!("the Lease {}/{} has not been read yet", keys::NAMESPACE, keys::STAMP_KEY_LEASE).into();
            let now = serving_state(&name, &objects, &user, key.borrow().clone());
            let before = sender.send_replace(now.and_then(|it| knows_key.then_some(it).ok_or_else(unread))).err();
            match sender.borrow().as_ref().err() {
                same if same == before.as_ref() => {}
                Some(why) => tracing::info!(class = %name, reason = %why, "not serving the class"),
                None => tracing::info!(class = %name, "serving the class"),
            }
        }
    };
    tokio::select! {
        never = following => never,
        never = follow_key(&client, key_sender) => never,
    }
}
