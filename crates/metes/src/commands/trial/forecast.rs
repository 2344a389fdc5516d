//! What a loan of Nodes would take from the other classes, worked out before anything is changed.

use std::collections::BTreeMap;

use metes_api::{ClassName, keys};
use metes_policy::{
    Classes, list,
    node::{Decision, Node, decide},
    service::Service,
};

pub(super) struct Forecast {
    /// For each lender, a sentence that names the Nodes which it lends.
    pub(super) borrowed: Vec<String>,
    /// A sentence for each class that would be left with no Nodes, or whose load balancers would have no backends.
    pub(super) harms: Vec<String>,
}

/// The outcome of lending the Nodes that `is_lent` to `trial`, which must be among `classes`.
pub(super) fn forecast(
    trial: &ClassName,
    classes: &Classes,
    nodes: &[Node],
    services: &[Service],
    is_lent: impl Fn(&Node) -> bool,
) -> Forecast {
    let decide_if_lent = |node: &Node| {
        let labels = node.labels.with(keys::REQUESTED_CLASS, Some(trial.as_str()));
        decide(&Node { labels, ..node.clone() }, classes)
    };
    let before: Vec<_> = nodes.iter().map(|node| (node, decide(node, classes))).collect();
    let after: Vec<_> = (before.iter())
        .map(|(node, decision)| (*node, if is_lent(node) { decide_if_lent(node) } else { decision.clone() }))
        .collect();

    let mut lent = BTreeMap::<&str, Vec<&str>>::new();
    for node in nodes.iter().filter(|node| is_lent(node)) {
        lent.entry(node.labels.get(keys::OWNER).unwrap_or_default()).or_default().push(&node.name);
    }
    let borrowed = lent.iter().map(|(lender, names)| {
        let owned = nodes.iter().filter(|node| node.labels.get(keys::OWNER) == Some(lender)).count();
        format!("--nodes borrows {} of the {owned} Nodes of class {lender}: {}", names.len(), list(names))
    });

    let mut harms = Vec::new();
    for class in classes.iter().filter(|class| class.name != *trial) {
        let name = &class.name;
        let has_node = |state: &[(&Node, Decision)]| state.iter().any(|(_, it)| it.stamp.is_owned_by(name));
        if has_node(&before) && !has_node(&after) {
            harms.push(format!("class {name} would have no Nodes until the trial ends"));
        }
        let has_backend = |state: &[(&Node, Decision)]| state.iter().any(|(node, it)| it.is_backend_of(class, node));
        let is_served = |it: &&Service| it.stamp.as_ref().is_some_and(|it| it.owner == *name) && it.has_load_balancer();
        let served: Vec<_> = services.iter().filter(is_served).map(Service::reference).collect();
        if !served.is_empty() && has_backend(&before) && !has_backend(&after) {
            harms.push(format!(
                "the load balancers of class {name} would have no backends until the trial ends, so no traffic would \
                 reach {}",
                list(served)
            ));
        }
    }
    Forecast { borrowed: borrowed.collect(), harms }
}
