//! `metes explain`.

use std::{collections::BTreeMap, fmt::Display};

use anyhow::{Result, bail};
use k8s_openapi::api::core::v1::Event;
use kube::api::{ListParams, ObjectMeta};
use metes_api::{ClassName, keys};
use metes_attest::Report;
use metes_client::Slim;
use metes_policy::{
    Classes, Finding, Labels, list,
    node::{self, IGNORE_LABELS, Node, State},
    rights::{Action, Grant, Rights},
    routes,
    service::{self, Service},
};
use serde::Serialize;

use crate::{
    cluster::{Cluster, Connection, send, target::Target},
    report::{Format, Tone, print},
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// node/NAME or service/NAMESPACE/NAME
    #[arg(value_name = "OBJECT")]
    target: Target,
    /// Print the explanation in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Explanation {
    object: String,
    state: &'static str,
    owner: Option<ClassName>,
    /// Whether the controller has already written this decision to the object.
    stamped: bool,
    step: u8,
    reason: &'static str,
    message: String,
    needs_attention: bool,
    evidence: BTreeMap<String, String>,
    other_classes: BTreeMap<ClassName, String>,
    duties: BTreeMap<&'static str, Vec<ClassName>>,
    /// The latest Warning Event for each reason. Only filled in while the object is waiting for its CCM.
    warnings: BTreeMap<String, String>,
    next: String,
}

fn label_values<'a>(labels: &'a Labels, keys: &'a [&str]) -> impl Iterator<Item = (String, String)> + 'a {
    keys.iter().filter_map(|key| Some((format!("label {key}"), labels.get(key)?.to_owned())))
}

fn next(object: &str, stamped: bool, finding: &Finding) -> String {
    match (stamped, finding.needs_attention) {
        (false, _) => "metes doctor".into(),
        (true, true) => format!("metes assign {object} CLASS"),
        (true, false) => format!("metes assign {object} CLASS --dry-run"),
    }
}

/// The result of the Node's attestation, as the controller has recorded it.
fn attestation(node: &Node, annotations: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let (report, presented) = (Report::read(node, annotations), annotations.get(keys::EVIDENCE));
    let is_unverified = node.attested().is_none()
        && presented
            .is_some_and(|it| report.as_ref().is_none_or(|report| report.evidence != Some(metes_attest::digest(it))));
    let summary = match &report {
        _ if is_unverified => "The Node has presented evidence that the controller has not verified yet.",
        Some(report) => &report.message,
        None if node.labels.get(keys::ATTESTATION_DIGEST).is_some() => "The attestation report has been altered.",
        None => return Vec::new(),
    };
    let facts = report.iter().flat_map(|report| &report.facts).flat_map(|facts| facts.iter());
    let facts = facts.map(|(name, value)| (format!("attested {name}"), format!("{value:?}")));
    facts.chain([("attestation".into(), summary.into())]).collect()
}

fn for_node(Slim { facts: node, metadata }: &Slim<Node>, classes: &Classes) -> Explanation {
    let (object, decision) = (format!("node/{}", node.name), node::decide(node, classes));
    let stamp = &decision.stamp;
    let finding = decision.finding_at(node, classes, node::PENDING_WARNING, jiff::Timestamp::now());
    let mut evidence: BTreeMap<_, _> =
        label_values(&node.labels, &[keys::REQUESTED_CLASS, keys::CLOUD_PROVIDER, keys::CLAIMED_BY]).collect();
    evidence.extend(label_values(&node.labels, &IGNORE_LABELS));
    evidence.extend(label_values(&node.labels, &[keys::ATTESTED_CLASS, keys::ATTESTATION_REFUSED]));
    evidence.extend(attestation(node, metadata.annotations.as_ref().unwrap_or(&BTreeMap::new())));
    evidence.insert("providerID".into(), node.provider_id.as_deref().map_or("none".into(), |id| format!("{id:?}")));
    evidence.insert("initialised".into(), (!node.uninitialized).to_string());
    let holders = |columns: Vec<Rights>| {
        stamp.rights.iter().filter(|(_, rights)| columns.contains(rights)).map(|it| it.0.clone()).collect()
    };
    let initializing = [Grant::Yes, Grant::Unclaimed].map(|grant| Action::Initialize.columns(grant)).concat();
    let has_routes = |name: &&ClassName| classes.get(name.as_str()).is_some_and(|it| routes::check(it, None).is_ok());
    let duties = [
        ("initialize", holders(initializing)),
        ("lifecycle", holders(Action::Delete.columns(Grant::Yes))),
        ("observe", holders(vec![Rights::Observe])),
        ("routes", stamp.owner.iter().filter(has_routes).cloned().collect()),
    ];
    let stamped = decision.changes(node).is_empty();
    Explanation {
        next: next(&object, stamped, &finding),
        object,
        state: stamp.state.map_or("", State::as_str),
        owner: stamp.owner.clone(),
        stamped,
        step: decision.step(),
        reason: finding.reason,
        needs_attention: finding.needs_attention,
        message: finding.message,
        evidence,
        other_classes: decision.losers(node, classes).into_iter().collect(),
        duties: duties.into(),
        warnings: BTreeMap::new(),
    }
}

fn for_service(service: &Service, namespace: &Labels, classes: &Classes, others: &[Slim<Service>]) -> Explanation {
    let (object, others) = (service.reference(), others.iter().map(|other| &other.facts));
    let decision = service::decide(service, namespace, classes).unless_copy(service, classes, others);
    let (finding, stamped) = (decision.finding(service), decision.stamp == service.stamp);
    let owner = decision.stamp.as_ref().map(|stamp| stamp.owner.clone());
    let mut evidence: BTreeMap<_, _> = label_values(&service.labels, &[keys::CLASS]).collect();
    evidence.extend(service.class.iter().map(|class| ("loadBalancerClass".into(), class.to_string())));
    evidence.insert("has an address".into(), service.has_address.to_string());
    evidence.insert("has a cleanup finalizer".into(), service.has_cleanup().to_string());
    let next = match &decision.why {
        service::Why::Copy { annotation, .. } => {
            format!("kubectl annotate service {} --namespace {} {annotation}-", service.name, service.namespace)
        }
        _ => next(&object, stamped, &finding),
    };
    Explanation {
        next,
        object,
        state: decision.state(),
        stamped,
        step: decision.step(service),
        reason: finding.reason,
        needs_attention: finding.needs_attention,
        message: finding.message,
        evidence,
        other_classes: decision.losers(service, namespace, classes).into_iter().collect(),
        duties: [("load balancer", owner.iter().cloned().collect())].into(),
        warnings: BTreeMap::new(),
        owner,
    }
}

fn section(heading: &str, entries: impl IntoIterator<Item = (impl Display, impl Display)>) -> String {
    let lines: String = entries.into_iter().map(|(key, value)| format!("  {key}: {value}\n")).collect();
    if lines.is_empty() { lines } else { format!("\n{heading}:\n{lines}") }
}

impl Explanation {
    fn text(&self) -> String {
        let state = if self.needs_attention { Tone::Warning } else { Tone::Good }.paint(self.state);
        let mut text = format!("{} is {state}.\n\nStep {}: {}\n", self.object, self.step, self.message);
        if !self.stamped {
            text += "The controller has not written this decision to the object yet.\n";
        }
        let holders = |classes: &[ClassName]| if classes.is_empty() { "nobody".into() } else { list(classes) };
        text += &section("Evidence", &self.evidence);
        text += &section("Other classes", &self.other_classes);
        text += &section("Duties", self.duties.iter().map(|(duty, classes)| (duty, holders(classes))));
        text += &section("Recent warnings", &self.warnings);
        format!("{text}\nNext: {}\n", self.next)
    }
}

/// The object's Warning Events, except the controller's. An error is shown in their place, and is not fatal.
async fn warnings(cluster: &Cluster, object: &ObjectMeta) -> BTreeMap<String, String> {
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

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let cluster = connection.open().await?;
    let classes = cluster.resolve_classes(&cluster.classes().await?).await;
    let (mut explanation, waiting) = match &args.target {
        Target::Node(name) => {
            let node = send(cluster.all::<Slim<Node>>().get(name)).await?;
            (for_node(&node, &classes), node.facts.uninitialized.then_some(node.metadata))
        }
        Target::Service { namespace, name } => {
            let Slim { facts, metadata } = send(cluster.namespaced::<Slim<Service>>(namespace).get(name)).await?;
            let others = match facts.stamp.is_none() && facts.balancer_names.iter().next().is_some() {
                true => cluster.list(None).await?,
                false => Vec::new(),
            };
            let labels = cluster.namespaces().await?.remove(namespace).unwrap_or_default();
            let explanation = for_service(&facts, &labels, &classes, &others);
            (explanation, (facts.wants_load_balancer() && !facts.has_address).then_some(metadata))
        }
        Target::Nodes | Target::Services => bail!("name one object: node/NAME or service/NAMESPACE/NAME"),
    };
    if let Some(object) = waiting {
        explanation.warnings = warnings(&cluster, &object).await;
    }
    print(&args.output.map_or_else(|| Ok(explanation.text()), |format| format.render(&explanation))?)
}
