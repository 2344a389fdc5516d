//! Keeps one class's injection policy, and watches the pods of its ServiceAccounts.

use std::{convert::Infallible, sync::Arc, time::Duration};

use futures::{
    FutureExt, StreamExt,
    stream::{BoxStream, SelectAll},
};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta},
    runtime::watcher::Config,
};
use metes_api::InjectionReason;
use metes_client::{backoff, describe, timed};
use serde_json::{Value, json};
use tokio::sync::watch;

use super::{
    Injector, Observations, Target,
    assess::{Obstacle, assess},
    policy::{self, Kinds},
};

/// How often to ask again whether the API server serves MutatingAdmissionPolicy, which an upgrade can change.
const DISCOVERY_PERIOD: Duration = Duration::from_secs(30);

fn changes(api: Api<PartialObjectMeta<DynamicObject>>, fields: &str) -> BoxStream<'static, ()> {
    metes_client::watch(api, Config::default().fields(fields)).map(drop).boxed()
}

fn of_account(name: &str) -> String {
    format!("spec.serviceAccountName={name},status.phase!=Succeeded,status.phase!=Failed")
}

async fn list_pods(client: &Client, target: &Target) -> kube::Result<Vec<Value>> {
    let mut pods = Vec::new();
    for (namespace, name) in target.injected().chain(&target.former_accounts) {
        let api = Api::<DynamicObject>::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&()));
        pods.extend(
            timed(api.list(&ListParams::default().fields(&of_account(name)))).await?.iter().map(|it| json!(it)),
        );
    }
    Ok(pods)
}

struct Keeper {
    client: Client,
    injector: Arc<dyn Injector>,
    target: Target,
    /// The API version whose policies are watched, and the watches.
    drift: (Option<&'static str>, SelectAll<BoxStream<'static, ()>>),
}

impl Keeper {
    async fn keep_policy(&mut self) -> Result<(), Obstacle> {
        if !self.target.needs_policy() {
            let message = "Injection needs controller.type Scoped, and a ServiceAccount among controller.identities \
                           that no older class lists, written as system:serviceaccount:NAMESPACE:NAME.";
            return Err((InjectionReason::Misconfigured, message.into()));
        }
        let failed = |message| (InjectionReason::PolicyNotInForce, message);
        let kinds = Kinds::discover(&self.client).await;
        let kinds =
            kinds.map_err(|error| failed(format!("The controller cannot read the API: {}", describe(&error))))?;
        if self.drift.0 != kinds.as_ref().map(|it| it.version) {
            let fields = format!("metadata.name={}", policy::name(&self.target.name));
            let watches = kinds.iter().flat_map(|it| &it.both).map(|kind| changes(kind.metadata.clone(), &fields));
            self.drift = (kinds.as_ref().map(|it| it.version), watches.collect());
        }
        let Some(kinds) = kinds else {
            let message = format!(
                "The API server does not serve MutatingAdmissionPolicy, which is on by default from Kubernetes 1.36. \
                 On 1.34 or 1.35, start the API server with --feature-gates=MutatingAdmissionPolicy=true and \
                 --runtime-config=admissionregistration.k8s.io/v1beta1=true. Otherwise set controller.injection to \
                 Disabled, and change the manifest with: metes inject --in-place --class {}",
                self.target.name
            );
            return Err((InjectionReason::Unsupported, message));
        };
        let Some(mutation) = self.injector.mutation(&self.target) else {
            let message = "The controller does not know the gateway's image. Install metes with its chart or with \
                           `metes install`, or start `metes controller` with --image.";
            return Err((InjectionReason::Misconfigured, message.into()));
        };
        kinds.put_in_force(&self.client, &self.target, mutation).await.map_err(failed)
    }
}

pub(super) async fn run(
    client: Client,
    injector: Arc<dyn Injector>,
    target: Target,
    report: watch::Sender<Observations>,
) -> Infallible {
    let pods_of = |(namespace, name): &(String, String)| {
        changes(Api::namespaced_with(client.clone(), namespace, &ApiResource::erase::<Pod>(&())), &of_account(name))
    };
    let mut pod_changes: SelectAll<_> = target.injected().chain(&target.former_accounts).map(pods_of).collect();
    let mut keeper = Keeper { client, injector, target, drift: Default::default() };
    let mut failures = 0_u8;
    loop {
        while pod_changes.next().now_or_never().flatten().is_some() {}
        while keeper.drift.1.next().now_or_never().flatten().is_some() {}
        let policy = if keeper.target.injects { Some(keeper.keep_policy().await) } else { None };
        let Keeper { client, injector, target, drift } = &mut keeper;
        let pods = list_pods(client, target).await.map_err(|error| describe(&error));

        let reason = policy.as_ref().and_then(|outcome| outcome.as_ref().err()).map(|(reason, _)| *reason);
        let has_failed = pods.is_err() || reason == Some(InjectionReason::PolicyNotInForce);
        failures = if has_failed { failures.saturating_add(1) } else { 0 };
        let next = (target.clone(), assess(target, policy, pods, |pod| injector.role(target, pod)));
        report.send_if_modified(|all| all.insert(target.name.clone(), next.clone()) != Some(next));
        tokio::select! {
            Some(()) = pod_changes.next() => {}
            Some(()) = drift.1.next() => {}
            () = tokio::time::sleep(backoff(failures)), if has_failed => {}
            () = tokio::time::sleep(DISCOVERY_PERIOD), if reason == Some(InjectionReason::Unsupported) => {}
            else => return std::future::pending().await,
        }
    }
}
