//! Running a CCM, and waiting for what it does.

use kube::Client;
use metes_testbed::{Cloud, Cluster, Metes, Process, ServiceExt, identity, wait};
use serde_json::Value;
use serde_json::json;

use crate::support::*;

/// Runs a CCM as it would run without metes.
pub(crate) async fn run_directly(cluster: &Cluster, cloud: &Cloud, user: &str, extra: &[&str]) -> Process {
    cluster.grant_ccm(user).await;
    cloud.run_ccm(&cluster.kubeconfig_as(user, &[]), extra)
}

/// Waits until `class` serves the Service from its load balancer in `cloud`, and returns the address.
pub(crate) async fn wait_until_served(metes: &Metes, name: &str, class: &str, cloud: &Cloud) -> String {
    wait::until(&format!("class {class} to serve {name}"), async || {
        let (service, balancer) = (metes.service("default", name).await?, cloud.load_balancer("default", name).await?);
        (service.stamp() == Some((class, "Owned")) && service.address() == Some(&balancer.address))
            .then_some(balancer.address)
    })
    .await
}

/// Has the owner sync this Service, and waits for the cloud call. The CCM has then worked off every earlier Service event.
pub(crate) async fn sync_service(cluster: &Cluster, cloud: &Cloud, name: &str) {
    let subject = format!("default/{name}");
    let asked = cloud.calls_about(&subject).await;
    patch_service(
        cluster,
        name,
        json!({"metadata": {"annotations": {"example.com/touched": jiff::Timestamp::now().to_string()}}}),
    )
    .await;
    wait::for_(&format!("a sync of {name}"), async || cloud.calls_about(&subject).await > asked).await;
}

/// Waits until the cloud has had this many more calls of one operation.
pub(crate) async fn wait_for_more_calls(cloud: &Cloud, op: &str, more: usize) {
    let made = async || cloud.calls().await.iter().filter(|call| call.op == op).count();
    let before = made().await;
    wait::for_(&format!("more calls of {op}"), async || made().await >= before + more).await;
}

/// Class `a`, whose CCM is cluster-admin and has no gateway, with the controller stopped.
pub(crate) async fn rogue(metes: &mut Metes) -> Client {
    metes.grant_admin(&identity("a")).await;
    metes.stop_controller().await;
    metes.client_as(&identity("a"), &[])
}

/// Waits until the gateway of `class`, which runs in `process`, has refused a request for this reason.
pub(crate) async fn wait_until_gateway_refuses(process: &Process, class: &str, reason: &str) {
    let series = format!(r#"metes_gateway_refusals_total{{class="{class}",reason="{reason}"}}"#);
    process.wait_for_metric(&series, |count| count > 0).await;
}

/// Waits until the audit log shows that the guard has refused `user` this action on the Node.
pub(crate) async fn wait_until_guard_refuses(cluster: &Cluster, user: &str, action: Action, node: &str) {
    let is_refusal = |event: &Value| {
        let message = event["responseStatus"]["message"].as_str().unwrap_or_default();
        event["user"]["username"] == user
            && event["objectRef"]["name"] == node
            && is_from_guard(message)
            && mentions(message, action.phrase())
    };
    wait::for_(&format!("the guard to refuse {action:?} of Node {node}"), async || {
        cluster.audit_events(0).iter().any(is_refusal)
    })
    .await;
}
