//! Finds duties on Nodes that no running controller performs.

use anyhow::Result;
use kube::ResourceExt;
use metes_api::{CloudClass, Duty};
use metes_policy::{
    Class, Classes,
    findings::{Problem, duty_fix, duty_words},
};

use crate::launch::{performs, workload::Ccm};

pub(super) fn check(ccms: &[Ccm<'_>], classes: &Classes, objects: &[CloudClass]) -> Result<Vec<Problem>> {
    let mut running = Vec::new();
    for ccm in ccms {
        let has_instances = ccm.vendor()?.is_none_or(|vendor| vendor.instances);
        running.extend(ccm.class_in(classes).map(|class| (&class.name, ccm, has_instances)));
    }
    let performers =
        |duty| running.iter().filter(move |(_, ccm, has_instances)| *has_instances && performs(&ccm.line, duty));
    let owns_nodes = |class: &Class| {
        objects
            .iter()
            .any(|it| it.name_any() == class.name.as_str() && it.status.as_ref().is_some_and(|it| it.nodes > 0))
    };
    let mut found = Vec::new();
    for (class, duty) in classes
        .iter()
        .filter(|class| !class.is_replaced())
        .flat_map(|class| [(class, Duty::Initialize), (class, Duty::Lifecycle)])
    {
        let holder = class.holder(duty);
        // A CCM that has no visible workload may well perform the duty.
        let Some((_, ccm, _)) = running.iter().find(|(name, ..)| *name == holder) else { continue };
        let expects_nodes = duty == Duty::Initialize && !class.spec.nodes.provider_ids.is_empty();
        if performers(duty).any(|(name, ..)| *name == holder) || !(expects_nodes || owns_nodes(class)) {
            continue;
        }
        let (harm, controller) = duty_words(duty);
        // Another cloud's CCM would delete every silent Node, so only a delegate for Initialize is ever suggested.
        let mut helpers = performers(duty).filter(|(_, ccm, _)| !performs(&ccm.line, Duty::Lifecycle));
        let helper = helpers.next().filter(|_| helpers.next().is_none()).map(|(helper, ..)| *helper);
        let fix = helper.map(|helper| duty_fix(class, duty, Some(helper)));
        let remedy = match helper.zip(fix.as_ref()) {
            Some((helper, fix)) => format!("or, if class {helper} is meant to do that, run: {fix}"),
            None => format!("or delegate {duty:?} to a class whose CCM can find these machines."),
        };
        let message = format!(
            "No CCM {harm}, because {} does not run the controller {controller}. Add that controller to its \
             --controllers, {remedy}",
            ccm.label()
        );
        found.push(Problem::of_class(&class.name, "DutyNotPerformed", message).with_fix(fix));
    }
    Ok(found)
}
