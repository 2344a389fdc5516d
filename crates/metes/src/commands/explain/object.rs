//! The explanation of a Node or a Service.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::Event;
use kube::api::{ListParams, ObjectMeta};
use metes_api::ClassName;
use metes_policy::{Labels, findings::Problem, list};
use serde::Serialize;

use super::{pairs, section};
use crate::{
    cluster::{Cluster, send},
    report::{Tone, findings},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Explanation {
    pub(super) object: String,
    pub(super) state: &'static str,
    pub(super) owner: Option<ClassName>,
    /// Whether the controller has already written this decision to the object.
    pub(super) stamped: bool,
    pub(super) step: u8,
    pub(super) reason: &'static str,
    pub(super) message: String,
    pub(super) needs_attention: bool,
    /// The rules, patterns and labels that tie the object to its owner.
    pub(super) chosen_by: Vec<String>,
    pub(super) evidence: BTreeMap<String, String>,
    pub(super) other_classes: BTreeMap<ClassName, String>,
    pub(super) duties: BTreeMap<&'static str, Vec<ClassName>>,
    /// The Nodes that a Service's load balancer uses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) backends: Option<Vec<String>>,
    /// What has yet to happen to the object.
    pub(super) waiting_for: Vec<String>,
    pub(super) findings: Vec<Problem>,
    /// The latest Warning Event for each reason. Only filled in while the object is waiting for its CCM.
    pub(super) warnings: BTreeMap<String, String>,
    pub(super) next: String,
}

pub(super) fn label_values<'a>(labels: &'a Labels, keys: &'a [&str]) -> impl Iterator<Item = (String, String)> + 'a {
    keys.iter().filter_map(|key| Some((format!("label {key}"), labels.get(key)?.to_owned())))
}

/// `ties`, or a sentence that says that an owned object has none.
pub(super) fn chosen_by(ties: Option<Vec<String>>) -> Vec<String> {
    match ties {
        Some(ties) if ties.is_empty() => vec!["A rule or a label that has since been changed or removed.".into()],
        ties => ties.unwrap_or_default(),
    }
}

impl Explanation {
    pub(super) fn text(&self) -> String {
        let state = if self.needs_attention { Tone::Warning } else { Tone::Good }.paint(self.state);
        let mut text = format!("{} is {state}.\n\nStep {}: {}\n", self.object, self.step, self.message);
        if !self.stamped {
            text += "The controller has not written this decision to the object yet.\n";
        }
        let holders = |classes: &[ClassName]| if classes.is_empty() { "nobody".into() } else { list(classes) };
        text += &section("How the owner was chosen", &self.chosen_by);
        text += &pairs("Evidence", &self.evidence);
        text += &pairs("Other classes", &self.other_classes);
        text += &pairs("Duties", self.duties.iter().map(|(duty, classes)| (duty, holders(classes))));
        text +=
            &section("Backends", self.backends.iter().map(|it| if it.is_empty() { "none".into() } else { list(it) }));
        text += &section("Waiting for", &self.waiting_for);
        if !self.findings.is_empty() {
            text += &format!("\nIn the way:\n{}", findings::text(&self.findings, true));
        }
        text += &pairs("Recent warnings", &self.warnings);
        format!("{text}\nNext: {}\n", self.next)
    }
}

/// The object's Warning Events, except the controller's. An error is shown in their place, and is not fatal.
pub(super) async fn warnings(cluster: &Cluster, object: &ObjectMeta) -> BTreeMap<String, String> {
    let fields = format!("type=Warning,involvedObject.uid={}", object.uid.as_deref().unwrap_or_default());
    let events = cluster.namespaced::<Event>(object.namespace.as_deref().unwrap_or("default"));
    let mut events = match send(events.list(&ListParams::default().fields(&fields))).await {
        Ok(list) => list.items,
        Err(error) => return [("Unknown".into(), format!("cannot list the Events: {error}"))].into(),
    };
    events.retain(|it| it.source.as_ref().and_then(|it| it.component.as_deref()) != Some(metes_controller::COMPONENT));
    events.sort_by_key(|event| event.last_timestamp.clone());
    let line = |text: Option<String>| text.unwrap_or_default().replace(char::is_control, " ");
    events.into_iter().map(|event| (line(event.reason), line(event.message))).collect()
}
