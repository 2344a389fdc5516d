//! Which routes to delete and to create.

use std::collections::{HashMap, HashSet};

use ipnet::IpNet;

use crate::{Node, Route, store::Seen};

/// Cloud calls that must run in order, because they concern the same ranges.
pub(super) struct Job {
    pub(super) deletions: Vec<Route>,
    /// A Node, and those of its pod CIDRs that have no route. Its condition is written afterwards.
    pub(super) node: Option<(Seen<Node>, Vec<IpNet>)>,
}

impl Job {
    /// The ranges that no other job may touch meanwhile.
    pub(super) fn ranges(&self) -> Vec<IpNet> {
        let own = self.node.iter().flat_map(|(node, _)| node.pod_cidrs.iter().copied());
        self.deletions.iter().map(|route| route.destination).chain(own).map(|range| range.trunc()).collect()
    }
}

fn leads_to(route: &Route, node: &Node) -> bool {
    route.node.as_ref().map_or(route.next_hop.is_some(), |name| *name == node.name)
        && route.next_hop.is_none_or(|hop| node.addresses.iter().any(|address| address.ip() == Some(hop)))
}

/// `nodes` has every Node in view, with whether this CCM routes to it. The other Nodes' ranges are left alone.
pub(super) fn plan(table: Vec<Route>, nodes: &[(Seen<Node>, bool)], cluster: &[IpNet]) -> Vec<Job> {
    let is_managed = |route: &Route| cluster.iter().any(|range| range.contains(&route.destination));
    let mut by_range = HashMap::<IpNet, Vec<Route>>::new();
    table.into_iter().for_each(|route| by_range.entry(route.destination.trunc()).or_default().push(route));
    // If two Nodes have the same range, keep a route to either, or they would take it from each other forever.
    let mut holders = HashMap::<IpNet, Vec<&Node>>::new();
    for (node, _) in nodes {
        node.pod_cidrs.iter().for_each(|range| holders.entry(range.trunc()).or_default().push(node));
    }
    let foreign = nodes.iter().filter(|(_, is_own)| !is_own).flat_map(|(node, _)| &node.pod_cidrs);
    let foreign: HashSet<_> = foreign.map(IpNet::trunc).collect();
    let is_in_use =
        |route: &Route| holders.get(&route.destination.trunc()).into_iter().flatten().any(|node| leads_to(route, node));
    let is_stale =
        |route: &&Route| is_managed(route) && !foreign.contains(&route.destination.trunc()) && !is_in_use(route);

    let mut jobs = Vec::new();
    for (node, _) in nodes.iter().filter(|(node, is_own)| *is_own && !node.pod_cidrs.is_empty()) {
        let routes = |range: &IpNet| by_range.get(&range.trunc()).into_iter().flatten();
        let deletions: Vec<_> = node.pod_cidrs.iter().flat_map(routes).filter(is_stale).cloned().collect();
        let missing: Vec<_> =
            node.pod_cidrs.iter().filter(|range| !routes(range).any(|route| leads_to(route, node))).copied().collect();
        if missing.iter().flat_map(routes).any(is_in_use) {
            continue;
        }
        if !deletions.is_empty() || !missing.is_empty() || node.has_routes != Some(true) {
            jobs.push(Job { deletions, node: Some((node.clone(), missing)) });
        }
    }
    for (_, routes) in by_range.iter().filter(|(range, _)| !holders.contains_key(range)) {
        let deletions: Vec<_> = routes.iter().filter(is_stale).cloned().collect();
        jobs.extend((!deletions.is_empty()).then_some(Job { deletions, node: None }));
    }
    jobs
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Address, AddressType};

    #[test]
    fn only_routes_in_the_clusters_range_that_lead_to_no_node_in_view_go() {
        let node = |name: &str, ranges: &str, is_own| {
            let pod_cidrs = ranges.split(' ').map(|range| range.parse().unwrap()).collect();
            let addresses = vec![Address::new(AddressType::InternalIP, "192.0.2.1")];
            (
                Seen::new(
                    Node { name: name.into(), pod_cidrs, addresses, has_routes: Some(true), ..Node::default() },
                    None,
                ),
                is_own,
            )
        };
        let route =
            |range: &str, node: &str| Route::new(range.parse().unwrap(), (!node.is_empty()).then(|| node.into()));
        let nodes = [
            node("settled", "10.1.0.0/24", true),
            node("twin", "10.1.1.0/24", true),
            node("by-address", "10.1.7.0/24", true),
            node("dual", "10.1.1.0/24 fd00:1::/64", true),
            node("heir", "10.1.2.0/24", true),
            node("moved", "10.1.3.0/24", true),
            node("foreign", "10.1.4.0/24", false),
            node("unrouted-foreign", "10.1.5.0/24", false),
        ];
        let table = vec![
            Route { next_hop: "192.0.2.1".parse().ok(), ..route("10.1.0.0/24", "settled") },
            route("10.1.1.0/24", "dual"),
            route("10.1.2.0/24", "deleted"),
            Route { next_hop: "192.0.2.9".parse().ok(), ..route("10.1.3.0/24", "moved") },
            route("10.1.4.0/24", ""),
            route("10.1.6.0/24", ""),
            route("10.2.0.0/24", "outside"),
            route("0.0.0.0/0", ""),
            route("10.1.0.0/15", ""),
            Route { next_hop: "192.0.2.1".parse().ok(), ..route("10.1.7.0/24", "") },
        ];
        let mut jobs: Vec<_> =
            (plan(table, &nodes, &["10.1.0.0/16", "10.0.0.0/16"].map(|range| range.parse().unwrap())).iter())
                .map(|job| {
                    let deleted: Vec<_> = job.deletions.iter().map(|route| route.destination).collect();
                    format!("-{deleted:?} +{:?}", job.node.as_ref().map(|(node, missing)| (&node.name, missing)))
                })
                .collect();
        jobs.sort();
        let expected = [
            r#"-[10.1.2.0/24] +Some(("heir", [10.1.2.0/24]))"#,
            r#"-[10.1.3.0/24] +Some(("moved", [10.1.3.0/24]))"#,
            r#"-[10.1.6.0/24] +None"#,
            r#"-[] +Some(("dual", [fd00:1::/64]))"#,
        ];
        assert_eq!(jobs, expected);
    }
}
