//! The rule for routes: a Node that stays with its class keeps its route.

use super::{Breach, Evidence, Violation};
use crate::accounts::Account;

/// The clouds record no times for routes, so this relies on each Node having a pod CIDR of its own. A deletion came too
/// early if the Node is still there, or if the route was made again afterwards.
pub(super) fn check(evidence: &Evidence) -> Vec<Violation> {
    let mut found = Vec::new();
    for life in evidence.history.of("nodes") {
        let Some(cidr) = life.versions[0].object.text("/spec/podCIDR") else { continue };
        let Some(owner) = life.steady_owner(evidence.until).and_then(Account::named) else { continue };
        // Another class's CCM deletes a route in its range until it hears of the Node, which it never does once its
        // class is gone.
        if evidence.setup.is_in_other_range(owner, cidr) {
            continue;
        }
        let home = evidence.setup.home(owner);
        let calls = evidence.route_calls.iter().filter(|(cloud, call)| *cloud == home && call.subject == cidr);
        let mut from_deletion = calls.map(|(_, call)| &*call.op).skip_while(|op| *op != "DeleteRoute");
        if from_deletion.next().is_some() && (life.end().is_none() || from_deletion.any(|op| op == "CreateRoute")) {
            let at = life.versions.iter().find(|it| it.is_damaged).or(life.versions.last()).unwrap().answered;
            let text = format!("its route {cidr} was deleted at some time, though it never left {}", owner.name);
            found.push(Violation { breach: Breach::LostRoute, subject: life.name.clone(), at, text });
        }
    }
    found
}
