//! What a class's status says about its pods, as a pure function.

use std::collections::BTreeSet;

use metes_api::InjectionReason;
use metes_policy::list;
use serde_json::Value;

use super::{PodRole, Target, is_name};

/// The most pods that a class's status names.
const POD_LIMIT: usize = 16;

pub(super) type Obstacle = (InjectionReason, String);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Observation {
    /// The condition `Injecting`, which is true if this is `Ok`. `None` if the class does not ask for injection.
    pub(crate) injecting: Option<Result<(InjectionReason, String), Obstacle>>,
    /// As `NAMESPACE/NAME`. `None` if the pods cannot be read.
    pub(crate) pods_without_gateway: Option<Vec<String>>,
}

fn text<'a>(pod: &'a Value, pointer: &str) -> &'a str {
    pod.pointer(pointer).and_then(Value::as_str).unwrap_or_default()
}

fn key(pod: &Value) -> String {
    format!("{}/{}", text(pod, "/metadata/namespace"), text(pod, "/metadata/name"))
}

/// The command that replaces the pod with a new one.
fn restart_command(pod: &Value) -> String {
    let (kind, owner) = (text(pod, "/metadata/ownerReferences/0/kind"), text(pod, "/metadata/ownerReferences/0/name"));
    let deployment = owner.strip_suffix(&format!("-{}", text(pod, "/metadata/labels/pod-template-hash")));
    let action = match (kind, deployment) {
        // The API server accepts any text as an owner's name.
        _ if !is_name(owner) => format!("delete pod/{}", text(pod, "/metadata/name")),
        ("ReplicaSet", Some(deployment)) => format!("rollout restart deployment/{deployment}"),
        ("DaemonSet" | "StatefulSet", _) => format!("rollout restart {}/{owner}", kind.to_lowercase()),
        _ => format!("delete pod/{}", text(pod, "/metadata/name")),
    };
    format!("kubectl {action} --namespace {}", text(pod, "/metadata/namespace"))
}

fn injecting(target: &Target, pods: &[(&Value, PodRole)]) -> Result<(InjectionReason, String), Obstacle> {
    let is_current = |(pod, _): &&(&Value, PodRole)| {
        let account = (text(pod, "/metadata/namespace").into(), text(pod, "/spec/serviceAccountName").into());
        target.injected().any(|it| *it == account) && pod["metadata"]["deletionTimestamp"].is_null()
    };
    let pods: Vec<_> = pods.iter().filter(is_current).collect();
    for (pod, role) in &pods {
        if let PodRole::Refused(why) = role {
            return Err((InjectionReason::PodNotInjectable, format!("The pod {} gets no gateway: {why}.", key(pod))));
        }
    }
    let of_ccm: Vec<_> = pods.iter().filter(|(pod, _)| !target.is_companion(pod)).collect();
    if !of_ccm.is_empty() && of_ccm.iter().all(|(_, role)| *role == PodRole::Other) {
        let message = format!(
            "No container of the class's pods ({}) is recognized as a CCM, so none gets a gateway. Set \
             controller.container to the name of the CCM's container.",
            list(of_ccm.iter().map(|(pod, _)| key(pod)))
        );
        return Err((InjectionReason::PodNotInjectable, message));
    }
    let old: Vec<_> = pods.iter().filter(|(_, role)| *role == PodRole::Injectable).map(|(pod, _)| *pod).collect();
    if pods.is_empty() {
        let accounts = list(target.injected().map(|(namespace, name)| format!("{namespace}/{name}")));
        let message =
            format!("No pod runs as {accounts} yet. A CCM gets its gateway only if it has that ServiceAccount.");
        return Ok((InjectionReason::Injecting, message));
    }
    if old.is_empty() {
        return Ok((InjectionReason::Injecting, "Each new pod of the CCM gets its gateway.".into()));
    }
    let commands: BTreeSet<_> = old.iter().take(POD_LIMIT).map(|pod| restart_command(pod)).collect();
    let message = format!(
        "New pods of the CCM get their gateway, but {} still runs without one, and sees every Node and Service. Run: {}",
        list(old.iter().map(|pod| key(pod))),
        Vec::from_iter(commands).join("; ")
    );
    Ok((InjectionReason::RestartRequired, message))
}

/// `policy` is the outcome of keeping the admission policy, if the class asks for one.
pub(super) fn assess(
    target: &Target,
    policy: Option<Result<(), Obstacle>>,
    pods: Result<Vec<Value>, String>,
    role: impl Fn(&Value) -> PodRole,
) -> Observation {
    let roles = pods.as_ref().map(|pods| pods.iter().map(|pod| (pod, role(pod))).collect::<Vec<_>>());
    let unreadable =
        |error| (InjectionReason::Misconfigured, format!("The controller cannot list the class's pods: {error}"));
    let without_gateway = |roles: &Vec<(&Value, PodRole)>| {
        let ccms = roles.iter().filter(|(_, role)| matches!(role, PodRole::Injectable | PodRole::Refused(_)));
        // A companion does not lead with the CCM's Lease, so the CCM need not wait for it.
        ccms.filter(|(pod, _)| !target.is_companion(pod)).map(|(pod, _)| key(pod)).take(POD_LIMIT).collect()
    };
    Observation {
        injecting: policy.map(|policy| policy.and_then(|()| injecting(target, roles.as_ref().map_err(unreadable)?))),
        pods_without_gateway: roles.as_ref().ok().map(without_gateway),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_kind_of_pod_gives_its_reason_and_its_fix() {
        let target = Target {
            name: "a".parse().unwrap(),
            provider: None,
            container: None,
            injects: true,
            accounts: vec![("ns".into(), "ccm".into())],
            former_accounts: Vec::new(),
            companions: Vec::new(),
        };
        let pod = |role: &str, kind: &str, owner: &str| {
            let (labels, owners) = (json!({"pod-template-hash": "abc"}), json!([{"kind": kind, "name": owner}]));
            let metadata = json!({"name": role, "namespace": "ns", "labels": labels, "ownerReferences": owners});
            json!({"metadata": metadata, "spec": {"serviceAccountName": "ccm"}})
        };
        let role = |pod: &Value| match text(pod, "/metadata/name") {
            "old" => PodRole::Injectable,
            "new" => PodRole::Scoped,
            "hosted" => PodRole::Refused("why".into()),
            _ => PodRole::Other,
        };
        let mut leaving = pod("old", "", "");
        leaving["metadata"]["deletionTimestamp"] = "2030-01-01T00:00:00Z".into();
        use InjectionReason::*;
        for (pods, reason, mention, ungated) in [
            (vec![], Injecting, "", 0),
            (vec![pod("new", "", ""), pod("csi", "", "")], Injecting, "", 0),
            (vec![leaving], Injecting, "", 1),
            (
                vec![pod("old", "ReplicaSet", "my-ccm-abc")],
                RestartRequired,
                "restart deployment/my-ccm --namespace ns",
                1,
            ),
            (vec![pod("old", "DaemonSet", "my-ccm")], RestartRequired, "restart daemonset/my-ccm --namespace ns", 1),
            (vec![pod("old", "ReplicaSet", "bare")], RestartRequired, "delete pod/old --namespace ns", 1),
            (vec![pod("old", "DaemonSet", "x; rm")], RestartRequired, "delete pod/old --namespace ns", 1),
            (vec![pod("hosted", "", "")], PodNotInjectable, "why", 1),
            (vec![pod("csi", "", "")], PodNotInjectable, "controller.container", 0),
        ] {
            let seen = assess(&target, Some(Ok(())), Ok(pods), role);
            let (Ok((found, message)) | Err((found, message))) = seen.injecting.unwrap();
            assert_eq!((found, seen.pods_without_gateway.unwrap().len()), (reason, ungated), "{message}");
            assert!(message.contains(mention), "{message}");
        }
        let blind = assess(&target, Some(Ok(())), Err("forbidden".into()), role);
        assert!(blind.injecting.unwrap().is_err() && blind.pods_without_gateway.is_none());
    }
}
