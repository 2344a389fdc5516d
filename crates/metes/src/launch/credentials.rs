//! Finds how a CCM's pod gets its cloud credentials.

use std::collections::BTreeSet;

use serde_json::Value;

use super::workload::items;

/// Annotations of a ServiceAccount that link it to a cloud's role. The cloud trusts the ServiceAccount's name.
const LOGIN_ANNOTATIONS: [&str; 4] = [
    "eks.amazonaws.com/role-arn",
    "iam.gke.io/gcp-service-account",
    "azure.workload.identity/client-id",
    "pod-identity.alibabacloud.com/role-name",
];

/// The JSON pointer of each place at which a pod spec names a Secret that its containers read.
pub(crate) fn secret_references(pod: &Value) -> Vec<String> {
    let each = |list: &str| {
        let count = pod.pointer(list).map_or(0, |it| items(it).len());
        (0..count).map(|index| format!("{list}/{index}")).collect::<Vec<_>>()
    };
    let mut places = Vec::new();
    for volume in each("/volumes") {
        places.push(format!("{volume}/secret/secretName"));
        places.extend(each(&format!("{volume}/projected/sources")).iter().map(|it| format!("{it}/secret/name")));
    }
    for container in [each("/initContainers"), each("/containers")].concat() {
        places.extend(each(&format!("{container}/env")).iter().map(|it| format!("{it}/valueFrom/secretKeyRef/name")));
        places.extend(each(&format!("{container}/envFrom")).iter().map(|it| format!("{it}/secretRef/name")));
    }
    places.retain(|place| pod.pointer(place).is_some_and(Value::is_string));
    places
}

/// The names of the Secrets that a pod's containers read.
pub(crate) fn secrets(pod: &Value) -> BTreeSet<&str> {
    secret_references(pod).iter().filter_map(|place| pod.pointer(place)?.as_str()).collect()
}

/// What shows that the CCM logs in to its cloud with its ServiceAccount's name, if anything does.
pub(crate) fn login_by_name(pod: &Value, account: Option<&Value>) -> Option<String> {
    let is_set = |key: &&str| account.is_some_and(|it| it["metadata"]["annotations"].get(key).is_some());
    let mut sources = items(&pod["volumes"]).iter().flat_map(|volume| items(&volume["projected"]["sources"]));
    let audience = sources.find_map(|source| source["serviceAccountToken"]["audience"].as_str());
    let annotation = LOGIN_ANNOTATIONS.into_iter().find(is_set).map(|key| format!("the annotation {key}"));
    annotation.or(audience.map(|audience| format!("a token for the audience {audience}")))
}
