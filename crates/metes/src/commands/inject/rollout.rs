//! Lets a workload whose pods have host ports finish a rolling update.

use serde_json::{Value, json};

fn is_zero(amount: &Value) -> bool {
    *amount == 0 || *amount == "0%"
}

/// Makes `workload` stop an old pod before it starts a new one. Otherwise, if each eligible Node has an old pod, the
/// new pod stays Pending for want of the host port, and the old pod waits for the new one.
pub(super) fn stop_before_starting(workload: &mut Value) {
    let (field, surges_by_default) = match workload["kind"].as_str() {
        Some("Deployment") => ("strategy", true),
        Some("DaemonSet") => ("updateStrategy", false),
        _ => return,
    };
    let strategy = &workload["spec"][field];
    let (surge, unavailable) = (&strategy["rollingUpdate"]["maxSurge"], &strategy["rollingUpdate"]["maxUnavailable"]);
    let is_rolling = strategy["type"].as_str().is_none_or(|kind| kind == "RollingUpdate");
    let surges = if surge.is_null() { surges_by_default } else { !is_zero(surge) };
    if is_rolling && surges {
        let unavailable = if unavailable.is_null() || is_zero(unavailable) { json!(1) } else { unavailable.clone() };
        let strategy = json!({"rollingUpdate": {"maxSurge": 0, "maxUnavailable": unavailable}});
        json_patch::merge(workload, &json!({"spec": {field: strategy}}));
    }
}
