//! Explains a class.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use metes_api::{ClassName, CloudClass};
use metes_policy::{findings::Problem, list, node::Stamp};
use serde::Serialize;

use super::{obstacles::next, pairs, section};
use crate::{
    findings::Survey,
    report::{findings, summary},
};

#[derive(Serialize)]
pub(super) struct Explanation {
    object: String,
    summary: Vec<String>,
    conditions: Vec<Condition>,
    nodes: Vec<String>,
    services: Vec<String>,
    findings: Vec<Problem>,
    next: String,
}

pub(super) fn explain(name: &ClassName, class: &CloudClass, survey: &Survey) -> Explanation {
    let nodes = survey.snapshot.nodes.iter().filter(|it| Stamp::read(it.labels.iter()).owner.as_ref() == Some(name));
    let services = survey.snapshot.services.iter().filter(|it| it.stamp.as_ref().is_some_and(|it| it.owner == *name));
    let concerns = |it: &&Problem| it.class.as_ref() == Some(name) || it.reason == "NotRunning";
    let findings: Vec<_> = survey.problems.iter().filter(concerns).cloned().collect();
    Explanation {
        object: format!("cloudclass/{name}"),
        summary: summary::sentences(&class.spec, false),
        conditions: class.status.as_ref().map(|status| status.conditions.clone()).unwrap_or_default(),
        nodes: nodes.map(|node| node.name.to_string()).collect(),
        services: services.map(|service| service.key()).collect(),
        next: next(&findings, false, false),
        findings,
    }
}

impl Explanation {
    pub(super) fn text(&self) -> String {
        let named = |all: &[String]| if all.is_empty() { "none".into() } else { list(all) };
        let conditions = self.conditions.iter().map(|it| (format!("{}={}", it.type_, it.status), &it.message));
        let mut text = format!("{}\n{}", self.object, section("What the class does", &self.summary));
        text += &pairs("Conditions", conditions);
        text += &pairs("Owns", [("Nodes", named(&self.nodes)), ("Services", named(&self.services))]);
        if !self.findings.is_empty() {
            text += &format!("\nNeeds attention:\n{}", findings::text(&self.findings, false));
        }
        format!("{text}\nNext: {}\n", self.next)
    }
}
