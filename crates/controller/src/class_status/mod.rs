//! Decides the next write to each CloudClass: its finalizer, its trial label or its status.

mod conditions;
mod pins;
mod serving;

use std::collections::BTreeMap;

use conditions::{Observed, Tally, is_progress, status};
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, keys};
use metes_policy::{
    Class, Classes,
    handover::Step,
    node::{Stamp, State},
    rights::Rights,
    routes,
};
pub(crate) use serving::Pulse;

use crate::{
    add_ons,
    guard::{Guarded, reconcile::Report},
    injection::{Observations, Target},
    ownership::{Index, Kind, Object},
    writes::Write,
};

/// Whether the class still needs its finalizer. Without it, a deletion would leave stamps that name no class.
pub(crate) fn lacks_finalizer(object: &CloudClass) -> bool {
    object.metadata.deletion_timestamp.is_none() && !has_finalizer(object)
}

fn has_finalizer(object: &CloudClass) -> bool {
    object.finalizers().iter().any(|name| name == keys::CLASS_FINALIZER)
}

pub(crate) fn guarded(object: &CloudClass, classes: &Classes) -> Option<Guarded> {
    Some(Guarded::new(classes.get(&object.name_any())?, object.uid()?))
}

pub(crate) struct Survey<'a> {
    classes: &'a Classes,
    report: Option<Report>,
    pods: Observations,
    add_ons: add_ons::Observation,
    objects: &'a Index,
    tallies: BTreeMap<ClassName, Tally>,
    unsynced: Option<String>,
    stuck: Option<String>,
}

impl<'a> Survey<'a> {
    pub(crate) fn new(classes: &'a Classes, objects: &'a Index, report: Option<Report>) -> Self {
        let mut tallies = BTreeMap::<ClassName, Tally>::new();
        for (_, entry) in objects.iter() {
            match &entry.object {
                Object::Node(node) => {
                    let Stamp { state, owner, rights, .. } = Stamp::read(node.labels.iter());
                    for (class, _) in rights.into_iter().filter(|(_, rights)| *rights != Rights::Observe) {
                        let tally = tallies.entry(class).or_default();
                        tally.has_duty = true;
                        tally.pending_nodes += u32::from(state == Some(State::Pending));
                    }
                    owner.into_iter().for_each(|owner| tallies.entry(owner).or_default().nodes += 1);
                }
                Object::Service(service) => {
                    if let Some(stamp) = &service.stamp {
                        let tally = tallies.entry(stamp.owner.clone()).or_default();
                        tally.services += 1;
                        tally.has_load_balancer |= service.has_cleanup();
                    }
                }
            }
            for class in &entry.contenders {
                let tally = tallies.entry(class.clone()).or_default();
                match entry.kind() {
                    Kind::Service => tally.has_load_balancer = true,
                    Kind::Node if entry.attempts.is_stuck => tally.unstampable.push(entry.reference()),
                    Kind::Node => tally.contested.push(entry.reference()),
                }
            }
        }
        let unsynced = objects.first_unsynced().map(|(_, entry)| entry.reference());
        let stuck = objects.iter().find(|(_, entry)| entry.attempts.is_stuck).map(|(_, entry)| entry.reference());
        Self {
            classes,
            report,
            pods: Observations::new(),
            add_ons: Default::default(),
            objects,
            tallies,
            unsynced,
            stuck,
        }
    }

    pub(crate) fn with_workloads(self, pods: Observations, add_ons: add_ons::Observation) -> Self {
        Self { pods, add_ons, ..self }
    }

    /// A class that `class` replaces, and that has yet to hand over all that it has.
    fn predecessor(&self, class: &Class) -> Option<&Class> {
        let mut replaced = self.classes.iter().filter(|it| it.successor.as_ref() == Some(&class.name));
        replaced.find(|it| it.handover == Some(Step::Nodes) || self.tallies.get(&it.name).is_some_and(Tally::is_in_use))
    }

    /// The one write that `object` needs next. `must_pause` means that the class's delete lock asks for a pause.
    pub(crate) fn next_write(&self, object: &CloudClass, pulse: Pulse<'_>, must_pause: bool) -> Option<Write> {
        let name = object.name_any();
        let class = self.classes.get(&name)?;
        let nothing = Tally::default();
        let tally = self.tallies.get(&class.name).unwrap_or(&nothing);

        let mut finalizers = object.finalizers().to_vec();
        if lacks_finalizer(object) {
            finalizers.push(keys::CLASS_FINALIZER.into());
            return Some(Write::ClassFinalizers { name, finalizers });
        }
        // Deleting a class starts a resync. Until that ends, a stamp that names the class may still be in flight.
        if class.terminating && has_finalizer(object) && !tally.is_in_use() && self.unsynced.is_none() {
            finalizers.retain(|name| name != keys::CLASS_FINALIZER);
            return Some(Write::ClassFinalizers { name, finalizers });
        }
        if must_pause && class.paused.is_none() {
            return Some(Write::Pause { name });
        }

        // Wait for the guard's first report, or a restart would briefly show every class as not Programmed.
        let report = self.report.as_ref()?;
        // Likewise wait for the class's pods, or a gateway could let its CCM lead beside one that has no gateway.
        let pods = match Target::of(class) {
            Some(target) => Some(&self.pods.get(&class.name).filter(|(seen, _)| *seen == target)?.1),
            None => None,
        };
        let seen = Observed {
            pods,
            pins: pins::assess(class, self.classes, &self.add_ons, || self.objects.nodes())?,
            tally,
            routes: routes::check(class, None),
            guard_in_force: guarded(object, self.classes).is_some_and(|wanted| report.in_force.contains(&wanted)),
            guard_error: report.error.as_deref(),
            unsynced: self.unsynced.as_deref(),
            stuck: self.stuck.as_deref(),
            predecessor: self.predecessor(class),
            pulse,
        };
        let status = status(object, class, &seen);
        let is_progress = object.status.as_ref().is_some_and(|present| is_progress(present, &status));
        if object.status.as_ref() != Some(&status) {
            let mut fields = serde_json::json!(status);
            // A merge patch removes a field only if it is null.
            let earlier = serde_json::json!(object.status);
            for list in ["podsWithoutGateway", "addOns"] {
                if earlier.get(list).is_some() && fields.get(list).is_none() {
                    fields[list] = serde_json::Value::Null;
                }
            }
            return Some(Write::ClassStatus { name, status: fields, is_progress });
        }
        (!class.abandoned && pulse.is_silent_trial(class)).then_some(Write::AbandonTrial { name })
    }
}

#[cfg(test)]
mod tests;
