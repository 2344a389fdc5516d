//! Whether a gateway or a native CCM may serve. It follows its class for that.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use kube::{Api, Client, runtime::watcher::Config};
use metes_api::{ClassName, CloudClass, ConditionType, ControllerType, keys};
use metes_policy::{Class, Classes, StampKey};
use tokio::sync::watch;

use super::stamp_key;
use crate::{Cache, backoff_up_to, describe};

/// How often the stamp key is read again. It changes only if its Lease is lost while no controller runs.
const KEY_PERIOD: Duration = Duration::from_secs(30);
/// How often it is asked for while there is none.
const KEY_RETRY: Duration = Duration::from_secs(2);

/// A CCM's class, and all the classes.
#[derive(PartialEq)]
pub struct Serving {
    /// Its own.
    pub class: Class,
    /// Those that a providerID may also have to fit.
    pub classes: Classes,
}

/// Why these credentials cannot serve a class.
#[derive(Debug, thiserror::Error)]
pub enum IdentityError {
    /// The class has no CCM that follows the stamps.
    #[error(
        "class {class} has controller.type {kind:?}; set it to Scoped for a CCM behind a gateway or on the runtime"
    )]
    NotScoped {
        /// The class.
        class: ClassName,
        /// Its type.
        kind: ControllerType,
    },
    /// The guard would not hold these credentials to this class's rights.
    #[error(
        "the API server knows these credentials as {user:?}, but class {class} is for {identities:?}; use that CCM's \
         credentials (--kubeconfig), or add the user to spec.controller.identities"
    )]
    WrongIdentity {
        /// The class.
        class: ClassName,
        /// Who the credentials are.
        user: String,
        /// Who they should be.
        identities: Vec<String>,
    },
}

/// The classes while it may serve, or why it may not.
pub type ServingState = Result<Arc<Serving>, String>;

/// Whether `user` is the CCM of `class`.
pub fn check_identity(name: &ClassName, class: &CloudClass, user: &str) -> Result<(), IdentityError> {
    let controller = &class.spec.controller;
    if controller.kind != ControllerType::Scoped {
        return Err(IdentityError::NotScoped { class: name.clone(), kind: controller.kind });
    }
    if !controller.identities.iter().any(|identity| identity == user) {
        let identities = controller.identities.clone();
        return Err(IdentityError::WrongIdentity { class: name.clone(), user: user.into(), identities });
    }
    Ok(())
}

/// Before the class is `Ready` its Nodes may lack their stamps, and a CCM would take that for an empty cluster.
fn serving_state(name: &ClassName, objects: &Cache<CloudClass>, user: &str, key: Option<StampKey>) -> ServingState {
    let classes = Classes::new(objects.values(), None).with_key(key);
    let found = objects.get(name.as_str()).zip(classes.get(name.as_str()).cloned());
    let (object, class) = found.ok_or_else(|| format!("class {name} has been deleted"))?;
    check_identity(name, object, user).map_err(|error| error.to_string())?;
    if let Some(conflict) = class.conflict.as_ref().filter(|_| !class.identities.iter().any(|own| own == user)) {
        return Err(format!("class {name} is not Accepted: {conflict}"));
    }
    match object.condition(ConditionType::Ready) {
        Some(_) if class.is_ready() => Ok(Arc::new(Serving { class, classes })),
        Some(ready) => Err(format!("class {name} is not Ready ({}): {}", ready.reason, ready.message)),
        None => Err(format!("class {name} has no status yet; is `metes controller` running?")),
    }
}

/// Keeps `sender` at the stamp key, from the first answer on. A key that goes missing stays in use.
async fn follow_key(client: &Client, sender: watch::Sender<Option<StampKey>>) -> Infallible {
    let mut failures = 0_u8;
    loop {
        let wait = match stamp_key::read(client).await {
            // The class's identities get the right to read it just before the class is Ready.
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

/// Keeps `sender` at the serving state of `user` in the class `name`.
pub async fn follow(client: Client, name: ClassName, user: String, sender: watch::Sender<ServingState>) -> Infallible {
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
            if !objects.is_listed() {
                continue;
            }
            // Without the key, an object that has lost its stamp would be left out of the CCM's first list.
            let unread = || format!("the Lease {}/{} has not been read yet", keys::NAMESPACE, keys::STAMP_KEY_LEASE);
            let now = serving_state(&name, &objects, &user, key.borrow().clone());
            let before = sender.send_replace(now.and_then(|it| knows_key.then_some(it).ok_or_else(unread))).err();
            match sender.borrow().as_ref().err() {
                same if same == before.as_ref() => {}
                Some(why) => tracing::info!(class = %name, reason = why, "not serving"),
                None => tracing::info!(class = %name, "serving"),
            }
        }
    };
    tokio::select! {
        never = following => never,
        never = follow_key(&client, key_sender) => never,
    }
}
