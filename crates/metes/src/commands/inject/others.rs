//! `--add-on` and `--companion`: changes to a vendor's workloads that are not CCMs.

use anyhow::{Context, Result, bail, ensure};
use metes_api::{ClassName, keys};
use metes_policy::{add_ons::class_pin, list, placement::TERMS};
use serde_json::{Value, json};

use super::{
    Rewritten,
    find::{check, is, name},
    record, rollout,
};
use crate::launch::{
    companions::{SERVICE_WEBHOOK, is_aws_controller, is_scoped, scoped_selector},
    in_place::{add_gateway, add_pull_secrets},
    recognize::own_connection,
    sidecar::{Sidecar, first_port},
    workload::{Ccm, has_image, invocation, items, label, pod_spec},
};

/// Parts of image names.
const AUTOSCALERS: [&str; 2] = ["cluster-autoscaler", "karpenter"];

#[derive(Clone, Default, clap::Args)]
pub(super) struct Others {
    /// Pin the workload NAME to the class's Nodes, and leave any CCM alone unless --in-place is given too. Can be
    /// repeated [default NAME: every DaemonSet, or else the only workload]
    #[arg(long = "add-on", value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    add_ons: Vec<String>,
    /// Give the workload NAME a gateway as one of the class's companions, and leave any CCM alone unless --in-place is
    /// given too. Can be repeated [default NAME: the AWS Load Balancer Controller, or else the only workload]
    #[arg(long = "companion", value_name = "NAME", num_args = 0..=1, default_missing_value = "")]
    companions: Vec<String>,
}

fn is_workload(object: &Value) -> bool {
    is(object, "apps/v1", &["DaemonSet", "Deployment", "StatefulSet"])
}

/// The positions of the workloads that `names` select. An empty name selects those for which `is_usual` is true.
fn select(objects: &[Value], flag: &str, names: &[String], is_usual: fn(&Value) -> bool) -> Result<Vec<usize>> {
    let workloads = || objects.iter().enumerate().filter(|(_, object)| is_workload(object));
    let mut chosen = Vec::new();
    for wanted in names {
        let is_named = |object: &Value| {
            let short = format!("{}/{}", object["kind"].as_str().unwrap_or_default(), name(object));
            [name(object), &short, &label(object)].iter().any(|it| it.eq_ignore_ascii_case(wanted))
        };
        let is_meant =
            |object| if wanted.is_empty() { is_usual(object) || workloads().count() == 1 } else { is_named(object) };
        let found: Vec<_> = workloads().filter(|(_, object)| is_meant(object)).map(|(index, _)| index).collect();
        ensure!(workloads().next().is_some(), "the input has no workload for {flag}; give the manifest with -f FILE");
        let all = list(workloads().map(|(_, it)| name(it)));
        ensure!(
            !found.is_empty(),
            "{flag} {wanted} selects no workload; give the name of one of the manifest's workloads: {all}"
        );
        chosen.extend(found);
    }
    chosen.sort_unstable();
    chosen.dedup();
    Ok(chosen)
}

fn pin(workload: &mut Value, class: &ClassName) -> Result<()> {
    let (pod, label) = (pod_spec(workload), label(workload));
    ensure!(
        pod["containers"].is_array(),
        "{label} has no containers, so the file is probably a patch; inject the output of `kubectl kustomize` instead"
    );
    let own = match pod.pointer(TERMS) {
        Some(Value::Array(terms)) if !terms.is_empty() => terms.clone(),
        Some(Value::Array(_) | Value::Null) | None => vec![json!({})],
        Some(_) => bail!("{label}: the nodeSelectorTerms of its node affinity must be a list"),
    };
    let mut terms = Vec::new();
    for term in &own {
        // Among other terms, an empty one selects no Node.
        if own.len() > 1 && items(&term["matchExpressions"]).is_empty() && items(&term["matchFields"]).is_empty() {
            continue;
        }
        terms.extend(class_pin(class).map(|requirements| {
            let (mut term, all) = (term.clone(), [items(&term["matchExpressions"]), &requirements].concat());
            json_patch::merge(&mut term, &json!({"matchExpressions": all}));
            term
        }));
    }
    let path = format!("/spec/template/spec{TERMS}");
    json_patch::merge(
        workload,
        &path.rsplit('/').filter(|it| !it.is_empty()).fold(json!(terms), |inner, key| json!({key: inner})),
    );
    Ok(())
}

/// Returns a note with what the class must list.
fn add_companion_gateway(
    workload: &mut Value,
    class: &ClassName,
    sidecar: &Sidecar,
    namespace: Option<&str>,
) -> Result<String> {
    let before = workload.clone();
    let program = Ccm { workload: &before, index: 0, line: invocation(&pod_spec(&before)["containers"][0]).line };
    check(&program)?;
    ensure!(
        !AUTOSCALERS.iter().any(|image| has_image(&before, image)),
        "{} is an autoscaler, which would terminate each machine whose Node the gateway hides; run it without a gateway",
        program.label()
    );
    if let Some(setting) = own_connection(program.container()) {
        bail!("{} has {setting}, and so would go round its gateway; remove {setting}", program.label());
    }
    let (template, account) = (&mut workload["spec"]["template"], program.service_account());
    add_gateway(template, &program, class, sidecar, first_port(class, Some(account)));
    add_pull_secrets(&mut template["spec"], None, &sidecar.pull_secrets);
    if program.is_on_host_network() {
        rollout::stop_before_starting(workload);
    }
    let namespace = program.namespace().or(namespace).unwrap_or("NAMESPACE");
    Ok(format!(
        "the gateway of {} starts only if class {class} lists system:serviceaccount:{namespace}:{account} in \
         spec.controller.companions",
        program.label()
    ))
}

/// Keeps the AWS Load Balancer Controller's webhook away from other classes' Services. Returns true if it changed one.
fn scope_service_webhook(object: &mut Value, class: &ClassName) -> bool {
    let mut webhooks = object.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
    let unscoped = webhooks.find(|webhook| webhook["name"] == SERVICE_WEBHOOK && !is_scoped(webhook));
    unscoped.map(|webhook| webhook["objectSelector"] = scoped_selector(webhook, class)).is_some()
}

impl Others {
    pub(super) fn is_empty(&self) -> bool {
        self.add_ons.is_empty() && self.companions.is_empty()
    }

    pub(super) fn needs_gateway(&self) -> bool {
        !self.companions.is_empty()
    }

    /// The positions of the add-ons, and of the companions.
    fn select(&self, objects: &[Value]) -> Result<[Vec<usize>; 2]> {
        Ok([
            select(objects, "--add-on", &self.add_ons, |it| it["kind"] == "DaemonSet")?,
            select(objects, "--companion", &self.companions, is_aws_controller)?,
        ])
    }

    /// `objects` without an earlier run's changes to the selected workloads. The changes to the others stay.
    pub(super) fn undo(&self, mut objects: Vec<Value>) -> Result<Vec<Value>> {
        for index in self.select(&objects)?.concat() {
            objects[index] =
                record::undo(vec![objects[index].take()])?.0.pop().context("the workload was added by inject")?;
        }
        Ok(objects)
    }

    pub(super) fn rewrite(
        &self,
        rewritten: &mut Rewritten,
        class: &ClassName,
        sidecar: &Sidecar,
        namespace: Option<&str>,
    ) -> Result<()> {
        let Rewritten { objects, notes, .. } = rewritten;
        let [add_ons, companions] = self.select(objects)?;
        for index in add_ons {
            pin(&mut objects[index], class)?;
            notes.push(format!(
                "{} now runs only on the Nodes of class {class}; to see which pods would move, give the output to `metes plan`",
                label(&objects[index])
            ));
        }
        for index in companions {
            notes.push(add_companion_gateway(&mut objects[index], class, sidecar, namespace)?);
        }
        for object in objects.iter_mut().filter(|_| self.needs_gateway()) {
            notes.extend(scope_service_webhook(object, class).then(|| {
                format!(
                    "the webhook {SERVICE_WEBHOOK} now gives its loadBalancerClass only to Services with the label {}={class}",
                    keys::CLASS
                )
            }));
        }
        Ok(())
    }
}
