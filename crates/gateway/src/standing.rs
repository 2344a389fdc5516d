//! Whether the gateway may serve: it follows its class, and tells the controller that it is alive.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::StreamExt;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client,
    api::{Patch, PatchParams},
    runtime::watcher::{Config, Event},
};
use metes_api::{ClassName, CloudClass, ConditionType, ControllerType, keys};
use metes_client::{describe, timed};
use serde_json::json;
use tokio::sync::watch;

use crate::StartError;

const HEARTBEAT_PERIOD: Duration = Duration::from_secs(10);

/// The class while the gateway serves, or why it does not.
pub(crate) type Standing = Result<Arc<CloudClass>, String>;

/// Whether `user` is the CCM of `class`.
pub(crate) fn check_identity(name: &ClassName, class: &CloudClass, user: &str) -> Result<(), StartError> {
    let controller = &class.spec.controller;
    if controller.kind != ControllerType::Scoped {
        return Err(StartError::NotScoped { class: name.clone(), kind: controller.kind });
    }
    if !controller.identities.iter().any(|identity| identity == user) {
        let identities = controller.identities.clone();
        return Err(StartError::WrongIdentity { class: name.clone(), user: user.into(), identities });
    }
    Ok(())
}

/// Before the class is `Ready` its Nodes may lack their stamps, and a CCM would take that for an empty cluster.
pub(crate) fn standing(name: &ClassName, class: Option<CloudClass>, user: &str) -> Standing {
    let class = class.ok_or_else(|| format!("class {name} has been deleted"))?;
    check_identity(name, &class, user).map_err(|error| error.to_string())?;
    match class.condition(ConditionType::Ready) {
        Some(_) if class.is(ConditionType::Ready) => Ok(Arc::new(class)),
        Some(ready) => Err(format!("class {name} is not Ready ({}): {}", ready.reason, ready.message)),
        None => Err(format!("class {name} has no status yet; is `metes controller` running?")),
    }
}

pub(crate) async fn follow(
    client: Client,
    name: ClassName,
    user: String,
    sender: watch::Sender<Standing>,
) -> Infallible {
    let mut events = metes_client::watch(Api::all(client), Config::default().fields(&format!("metadata.name={name}")));
    let mut listed = None;
    let mut said = None;
    loop {
        let waiting = Some(sender.borrow().as_ref().err().cloned());
        if waiting != said {
            match waiting.iter().flatten().next() {
                Some(why) => tracing::info!("waiting: {why}"),
                None => tracing::info!("serving class {name}"),
            }
            said = waiting;
        }
        let class = match events.next().await {
            Some(Event::Apply(class)) => Some(class),
            Some(Event::Delete(_)) => None,
            Some(Event::InitDone) => listed.take(),
            Some(Event::InitApply(class)) => {
                listed = Some(class);
                continue;
            }
            Some(Event::Init) => {
                listed = None;
                continue;
            }
            None => std::future::pending().await,
        };
        sender.send_modify(|present| *present = standing(&name, class, &user));
    }
}

pub(crate) async fn beat(client: Client, name: ClassName, mut standing: watch::Receiver<Standing>) -> Infallible {
    let leases = Api::<Lease>::namespaced(client, keys::NAMESPACE);
    loop {
        let _ = standing.wait_for(Result::is_ok).await;
        let renewal = Patch::Merge(json!({"spec": {"renewTime": MicroTime(jiff::Timestamp::now())}}));
        if let Err(error) = timed(leases.patch(&keys::heartbeat_lease(&name), &PatchParams::default(), &renewal)).await
        {
            tracing::warn!("the heartbeat failed: {}", describe(&error));
        }
        tokio::time::sleep(HEARTBEAT_PERIOD).await;
    }
}
