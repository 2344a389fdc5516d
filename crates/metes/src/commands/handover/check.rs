//! Finds what a handover would lose, and the signs that two classes are different cloud accounts.

use std::collections::BTreeSet;

use kube::ResourceExt;
use metes_api::{Duty, Switch, keys};
use metes_policy::{
    Class, Classes, list,
    node::{self, Stamp},
    rights::Rights,
    routes::{self, NoRoutes},
    service::Why,
};

use crate::{
    cluster::{Snapshot, find_class},
    launch::workload::Ccm,
};

const REGION: &str = "topology.kubernetes.io/region";

pub(super) struct Pair<'a> {
    pub(super) old: &'a Class,
    /// The new class, and all the classes, as they are after the handover.
    pub(super) new: &'a Class,
    pub(super) after: &'a Classes,
    pub(super) snapshot: &'a Snapshot,
}

fn differ<T: PartialEq>(one: Option<T>, other: Option<T>) -> bool {
    one.zip(other).is_some_and(|(one, other)| one != other)
}

impl Pair<'_> {
    fn of_classes(&self) -> Vec<String> {
        let (Self { old, new, after, .. }, mut found) = (self, Vec::new());
        let (was, will_be) = (&old.spec.controller, &new.spec.controller);
        let mut refuse_if = |holds: bool, why: String| found.extend(holds.then_some(why));
        let field = |name: &str| format!("the classes have different values of spec.{name}");
        refuse_if(old.trial || new.trial, "a trial's class cannot take part in a handover".into());
        refuse_if(new.terminating, format!("class {} is being deleted", new.name));
        for class in [old, new] {
            refuse_if(class.paused.is_some(), format!("class {0} is paused; run: metes resume {0}", class.name));
        }
        refuse_if(was.kind != will_be.kind, field("controller.type"));
        refuse_if(differ(was.provider.as_ref(), will_be.provider.as_ref()), field("controller.provider"));
        refuse_if(differ(was.route_table.as_ref(), will_be.route_table.as_ref()), field("controller.routeTable"));
        refuse_if(old.spec.services.foreign_nodes != new.spec.services.foreign_nodes, field("services.foreignNodes"));
        let has_rules =
            |class: &Class| !class.spec.nodes.provider_ids.is_empty() || !class.spec.nodes.matches.is_empty();
        refuse_if(
            has_rules(old) && !has_rules(new),
            format!("class {} has no spec.nodes.providerIDs or match, so it would get no new Nodes", new.name),
        );
        refuse_if(
            old.spec.nodes.uninitialized_taint != new.spec.nodes.uninitialized_taint,
            field("nodes.uninitializedTaint"),
        );
        let (had, has) = (&old.spec.nodes, &new.spec.nodes);
        for (name, is_kept) in [
            ("nodes.labels", had.labels.iter().all(|(key, value)| has.labels.get(key) == Some(value))),
            ("nodes.foreignLabels", had.foreign_labels.keys().all(|key| has.foreign_labels.contains_key(key))),
            ("nodes.taints", had.taints == has.taints),
            ("nodes.kubeletAddresses", had.kubelet_addresses.iter().all(|it| has.kubelet_addresses.contains(it))),
            ("addOns", old.spec.add_ons.iter().all(|it| new.spec.add_ons.contains(it))),
            ("controller.companions", was.companions.is_empty() || !will_be.companions.is_empty()),
        ] {
            refuse_if(!is_kept, field(name));
        }
        if was.routes == Switch::Enabled {
            refuse_if(will_be.routes != was.routes, field("controller.routes"));
            let covers = was.route_cidrs.iter().all(|range| will_be.route_cidrs.contains(range));
            refuse_if(!covers && !will_be.route_cidrs.is_empty(), field("controller.routeCIDRs"));
        }
        let delegates_alike = |duty| after.current_name(old.holder(duty).as_str()) == new.holder(duty).as_str();
        refuse_if(![Duty::Initialize, Duty::Lifecycle].into_iter().all(delegates_alike), field("nodes.delegations"));
        let lost_routes = routes::check(new, None).err().filter(|it| matches!(it, NoRoutes::Conflict(_)));
        let lost_routes = lost_routes.filter(|_| routes::check(old, None).is_ok());
        found.extend(lost_routes.map(|why| format!("class {} could not manage routes: {why}", new.name)));
        // A conflict that the old class has too is no reason to keep the old name.
        let conflict = new.conflict.as_ref().filter(|conflict| old.conflict.as_ref() != Some(conflict));
        found.extend(conflict.map(|conflict| format!("class {} is not Accepted: {conflict}", new.name)));
        found
    }

    fn of_node(&self, node: &node::Node) -> Option<String> {
        let Self { old, new, after, .. } = self;
        let (before, decision) = (Stamp::read(node.labels.iter()), node::decide(node, after));
        let sees_it = before.rights_of(&old.name).is_some_and(|rights| rights != Rights::Claim);
        let why = if before.owner.as_ref() != Some(&old.name) {
            let is_lost = sees_it && decision.stamp.rights_of(&new.name).is_none();
            is_lost.then(|| format!("class {} would not see this backend; copy spec.nodes.observe", new.name))?
        } else if let Err(refusal) = node.fits(new, after) {
            format!("class {} {refusal}", new.name)
        } else {
            let is_lost = decision.stamp.owner.as_ref() != Some(&new.name) && !node.uninitialized;
            is_lost.then(|| "the Node requests another class; let that move end, or withdraw the request".into())?
        };
        Some(format!("node/{}: {why}", node.name))
    }

    /// Why the handover would lose something, or cannot work. No flag overrides these.
    pub(super) fn obstacles(&self) -> Vec<String> {
        let Self { old, new, after, snapshot } = self;
        let mut found = self.of_classes();
        // A pause keeps every object where it is, which would look like an obstacle of each.
        if after.paused_among([&old.name, &new.name]).is_some() {
            return found;
        }
        found.extend(snapshot.nodes.iter().filter_map(|node| self.of_node(node)));
        for service in snapshot.services.iter() {
            let Some(stamp) = &service.stamp else { continue };
            // A third class's Service may ask for the old class, and be held back only by that class's settings.
            let is_moving = || matches!(snapshot.decide(service, &snapshot.classes).why, Why::Moving(_));
            if stamp.owner != old.name && is_moving() {
                continue;
            }
            let namespace = snapshot.namespace_of(service);
            let why = match (snapshot.decide(service, after).why, service.class.as_deref()) {
                (Why::Moving(target), _) if !stamp.is_releasing() => {
                    format!(
                        "its label would move it to {target}; first run: metes assign {} {}",
                        service.reference(),
                        stamp.owner
                    )
                }
                _ if stamp.owner != old.name => continue,
                (_, Some(class)) if old.lists(class) && !new.lists(class) => {
                    format!("class {} does not list {class} in spec.services.loadBalancerClasses", new.name)
                }
                _ if service.is_allowed_in(old, namespace, after) && !service.is_allowed_in(new, namespace, after) => {
                    format!("class {} does not allow its namespace in spec.services.allowedNamespaces", new.name)
                }
                _ => continue,
            };
            found.push(format!("{}: {why}", service.reference()));
        }
        let is_lent = |lent: &&node::Node| lent.labels.get(keys::LENT_BY) == Some(old.name.as_str());
        found.extend(
            snapshot.nodes.iter().find(is_lent).map(|it| format!("node/{} is lent to a trial; end the trial", it.name)),
        );
        found
    }

    /// The signs that the new CCM would not find the old CCM's machines or load balancers.
    pub(super) fn doubts(&self, ccms: &[Ccm<'_>]) -> Vec<String> {
        let Self { old, new, snapshot, .. } = self;
        let regions = |class: &Class| -> BTreeSet<_> {
            let owned = snapshot.nodes.iter().filter(|it| it.labels.get(keys::OWNER) == Some(class.name.as_str()));
            owned.filter_map(|node| node.labels.get(REGION)).collect()
        };
        let accounts = |class: &Class| -> BTreeSet<_> {
            class.spec.nodes.attestors.iter().flat_map(|it| &it.accounts).map(|it| it.0.clone()).collect()
        };
        let config = |class: &Class| {
            let object = find_class(&snapshot.class_objects, &class.name).ok()?;
            object.annotations().get(keys::CLOUD_CONFIG)
        };
        let cluster_name = |class: &Class| {
            let ccm =
                ccms.iter().find(|ccm| ccm.class_in(&snapshot.classes).is_some_and(|it| it.name == class.name))?;
            Some(ccm.line.get("cluster-name").unwrap_or("kubernetes"))
        };
        let ([ours, theirs], [our_accounts, their_accounts]) =
            ([old, new].map(|it| regions(it)), [old, new].map(|it| accounts(it)));
        let signs = [
            (!ours.is_empty() && !theirs.is_empty() && ours.is_disjoint(&theirs)).then(|| {
                format!("the classes' Nodes are in different regions ({}, and {})", list(&ours), list(&theirs))
            }),
            (!our_accounts.is_empty() && !their_accounts.is_empty() && our_accounts.is_disjoint(&their_accounts))
                .then(|| "the classes' attestors accept different accounts".into()),
            differ(config(old), config(new)).then(|| "the CCMs have different values of --cloud-config".into()),
            differ(cluster_name(old), cluster_name(new))
                .then(|| "the CCMs have different values of --cluster-name, by which they find load balancers".into()),
        ];
        signs.into_iter().flatten().collect()
    }
}
