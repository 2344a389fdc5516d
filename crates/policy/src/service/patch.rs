//! The one write that changes a Service's records, finalizers and address together.

use std::collections::BTreeSet;

use jiff::Timestamp;
use metes_api::keys;
use serde_json::{Value, json};

use super::{APPROVED, OWED, Phase, Service};

impl Service {
    /// The strategic merge patch for `/status` that turns this Service into `next`, and leaves other writers' finalizers
    /// and conditions alone.
    pub fn patch_to(&self, next: &Self, now: Timestamp) -> Value {
        let now = format!("{now:.0}");
        let set = |kind: &str, reason: &str, message: &str| json!({"type": kind, "status": "True", "reason": reason, "message": message, "lastTransitionTime": now});
        let remove = |kind: &str| json!({"type": kind, "$patch": "delete"});

        let mut conditions = Vec::new();
        let rewrites_all = self.is_garbled && !next.is_garbled;
        if self.stamp != next.stamp || rewrites_all {
            let owner = next.stamp.as_ref().map(|stamp| &stamp.owner);
            let former = self.stamp.as_ref().map(|stamp| &stamp.owner).filter(|former| Some(*former) != owner);
            conditions.extend(former.map(|former| remove(&keys::owner_condition(former))));
            conditions.extend(next.stamp.as_ref().map(|stamp| {
                let duty = match stamp.phase {
                    Phase::Owned => "serves",
                    Phase::Releasing => "is deleting",
                    Phase::CleanedUp => "has deleted",
                };
                let message = format!("Class {} {duty} the Service's load balancer.", stamp.owner);
                set(&keys::owner_condition(&stamp.owner), stamp.phase.reason(), &message)
            }));
        }
        if self.owed != next.owed || rewrites_all {
            conditions.push(match next.owed.join(" ").as_str() {
                "" => remove(OWED.0),
                owed => set(OWED.0, OWED.1, owed),
            });
        }
        if self.approved != next.approved || rewrites_all {
            conditions.push(match &next.approved {
                Some(class) => set(APPROVED.0, APPROVED.1, class.as_str()),
                None => remove(APPROVED.0),
            });
        }

        let mut patch = json!({"metadata": {}, "status": {}});
        if self.labels != next.labels {
            patch["metadata"]["labels"] = json!(self.labels.changes_to(&next.labels));
        }
        let only_in = |one: &Self, other: &Self| -> Vec<String> {
            let other: BTreeSet<_> = other.finalizers.iter().collect();
            one.finalizers.iter().filter(|name| !other.contains(name)).cloned().collect()
        };
        for (key, names) in
            [("finalizers", only_in(next, self)), ("$deleteFromPrimitiveList/finalizers", only_in(self, next))]
        {
            if !names.is_empty() {
                patch["metadata"][key] = names.into();
            }
        }
        if !conditions.is_empty() {
            patch["status"]["conditions"] = conditions.into();
        }
        if self.has_address && !next.has_address {
            patch["status"]["loadBalancer"] = json!({"ingress": null});
        }
        patch
    }
}
