//! The rule for delays: whatever else is stuck, metes deals with a new object once the faults have ended.

use super::object::Object;
use super::{Breach, Evidence, Violation};
use crate::accounts::{Account, STUCK};

pub(super) fn check(evidence: &Evidence) -> Vec<Violation> {
    type IsDone = fn(&Object) -> bool;
    let kinds: [(_, IsDone, _); 3] = [
        ("nodes", |node| node.stamp("state").is_some(), "the Node got no stamp"),
        ("services", |service| service.owner().is_some() || !names_a_class(service), "the Service got no stamp"),
        ("cloudclasses", is_ready, "the class did not become Ready"),
    ];
    let mut found = Vec::new();
    for (resource, is_done, failure) in kinds {
        for life in evidence.history.of(resource).filter(|life| !life.name.starts_with(STUCK)) {
            let deadline = life.versions[0].answered + evidence.setup.patience;
            let is_judged = life.versions[0].received >= evidence.calm && deadline <= evidence.until;
            if is_judged && !life.until(deadline).any(|it| it.is_end || is_done(&it.stored)) {
                let text = format!("{failure} within {:?}", evidence.setup.patience);
                found.push(Violation { breach: Breach::Stalled, subject: life.name.clone(), at: deadline, text });
            }
        }
    }
    found
}

fn names_a_class(service: &Object) -> bool {
    service.class().and_then(|class| Account::named(class.strip_prefix("metes.dev/")?)).is_some()
}

fn is_ready(class: &Object) -> bool {
    class.list("/status/conditions").iter().any(|it| it["type"] == "Ready" && it["status"] == "True")
}
