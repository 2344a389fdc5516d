//! Proposes to keep each vendor's add-ons on that vendor's Nodes.

use anyhow::Result;
use metes_api::ControllerType;
use metes_policy::{list, placement::Placement};
use serde_json::{Value, json};

use super::{Mode, Proposal};
use crate::launch::{
    presets,
    workload::{as_add_on, label, pod_spec},
};

pub(super) fn propose(proposal: &mut Proposal<'_>, workloads: &[Value]) -> Result<()> {
    let (classes, snapshot) = (proposal.resolved()?, proposal.snapshot);
    let reads = |workload: &Value, key: &str| Placement::read(pod_spec(workload)).reads(key);
    for class in classes.iter().filter(|class| snapshot.classes.get(class.name.as_str()).is_none()) {
        let (name, provider) = (class.name.as_str(), &class.spec.controller.provider);
        let Some(vendor) = provider.as_deref().map(presets::preset).transpose()? else { continue };
        let mut labels = vendor.foreign_labels.clone();
        labels.retain(|key, _| workloads.iter().any(|it| it["kind"] == "DaemonSet" && reads(it, key)));
        if !labels.is_empty() {
            proposal.edit(name, &json!({"nodes": {"foreignLabels": labels}}));
        }
        // A managed control plane also manages its add-ons, so those that obey a label are left as they are.
        let is_managed = |workload: &Value| {
            class.spec.controller.kind == ControllerType::Direct && labels.keys().any(|key| reads(workload, key))
        };
        let add_ons: Vec<_> = workloads.iter().filter(|it| vendor.has_add_on(it) && !is_managed(it)).collect();
        let names = list(add_ons.iter().map(|it| label(it)));
        let note = if add_ons.is_empty() {
            continue;
        } else if classes.iter().any(|other| other.name != class.name && other.spec.controller.provider == *provider) {
            format!(
                "Class {name} has the same vendor as another class, so metes cannot tell whose add-ons these are: {names}. List each in spec.addOns of its class."
            )
        } else if proposal.mode == Mode::Admission {
            proposal.edit(name, &json!({"addOns": add_ons.into_iter().filter_map(as_add_on).collect::<Vec<_>>()}));
            format!(
                "Class {name} keeps {names} on its own Nodes. The pin restarts those pods once, in a rolling update."
            )
        } else {
            format!(
                "To keep {names} on the Nodes of class {name}, run: metes inject --add-on --class {name} -f ITS_MANIFEST"
            )
        };
        proposal.notes.push(note);
    }
    Ok(())
}
