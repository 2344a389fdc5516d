//! What the classes keep on a Node besides its stamp: labels, taints, the labels that pins read, and a mesh address.

use std::collections::BTreeMap;

use metes_api::{ClassName, Duty, Taint, TaintEffect, keys};

use super::{Decision, Node, State, Why, mesh::Address};
use crate::{
    Class, Classes, Labels, add_ons,
    marks::{self, Changes, Kept, Mark},
    pattern,
    rights::Rights,
};

/// The changes that a Node needs besides those to its stamp.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Upkeep {
    /// The changes to the labels.
    pub labels: Changes,
    /// The Node's new addresses, if they change.
    pub addresses: Option<Vec<Address>>,
    /// The changes to the taints. They are in the Node's spec, and so take a write of their own.
    pub taints: Kept,
    /// The wanted labels and taints to which somebody else has given another value.
    pub(crate) overruled: Vec<String>,
}

/// What should be on a Node.
#[derive(Default)]
struct Wanted<'a> {
    labels: Vec<Mark>,
    taints: Vec<Mark>,
    /// The keys of the labels that keep add-ons off the Node.
    barred_add_ons: Vec<String>,
    also_of: Vec<&'a str>,
    /// The classes whose `kubeletAddresses` apply. With `None`, a mesh address stays as it is.
    mesh_owners: Option<Vec<&'a Class>>,
    keeps_ccm_taints: bool,
}

/// The class in whose cloud a Node with these labels is. A trial only borrows its Nodes.
fn home<'a>(labels: &'a Labels, classes: &Classes) -> Option<&'a str> {
    let owner = labels.get(keys::OWNER).filter(|owner| classes.get(owner).is_none_or(|class| !class.trial));
    owner.or(labels.get(keys::LENT_BY))
}

impl Node {
    pub(crate) fn home(&self, classes: &Classes) -> Option<&str> {
        home(&self.labels, classes)
    }

    /// The changes that remove all that the classes have kept on the Node.
    pub fn without_upkeep(&self) -> Upkeep {
        // A native CCM that has no class keeps running without metes.
        let keeps_ccm_taints = ccm_taint_authors(&self.labels).any(str::is_empty);
        Wanted { mesh_owners: Some(Vec::new()), keeps_ccm_taints, ..Wanted::default() }.upkeep(self, &self.labels)
    }

    /// The Node as it will be once the controller has written all that it needs.
    pub fn settled(&self, decision: &Decision, classes: &Classes) -> Self {
        let upkeep = decision.upkeep(self, classes);
        let labels =
            self.labels.changed(&decision.changes(self)).changed(&upkeep.labels).changed(&upkeep.taints.records);
        Self { labels, taints: self.taints.changed(&upkeep.taints.marks), ..self.clone() }
    }
}

fn ccm_taint_authors(labels: &Labels) -> impl Iterator<Item = &str> {
    labels.iter().filter(|(key, _)| key.starts_with(keys::CCM_TAINT_PREFIX)).map(|(_, class)| class)
}

impl Upkeep {
    /// Whether the Node needs no write.
    pub fn is_empty(&self) -> bool {
        self.labels.is_empty() && self.addresses.is_none() && !self.changes_taints()
    }

    /// Whether the Node's taints, or their records, need a write.
    pub fn changes_taints(&self) -> bool {
        !self.taints.marks.is_empty() || !self.taints.records.is_empty()
    }
}

impl Wanted<'_> {
    /// `labels` are those of `node` with its new stamp.
    fn upkeep(self, node: &Node, labels: &Labels) -> Upkeep {
        let Kept { marks: mut changes, records, mut overruled } =
            marks::keep(keys::ADDED_LABEL_PREFIX, "true", labels, labels, &self.labels);
        changes.extend(records);
        let flag = |key| (key, "true".to_owned());
        changes.extend(marks::only(keys::NO_ADD_ON_PREFIX, labels, self.barred_add_ons.into_iter().map(flag)));
        changes.extend(marks::only(
            keys::ALSO_OF_PREFIX,
            labels,
            self.also_of.into_iter().map(add_ons::also_of).map(flag),
        ));

        let mut taints = marks::keep(keys::ADDED_TAINT_PREFIX, "true", labels, &node.taints, &self.taints);
        overruled.append(&mut taints.overruled);
        if !self.keeps_ccm_taints {
            let left = marks::keep(keys::CCM_TAINT_PREFIX, "", labels, &node.taints, &[]);
            taints.marks.extend(left.marks);
            taints.records.extend(left.records);
        }
        // A Node whose taint somebody has lifted by hand has not had its addresses from the cloud either.
        let is_new = node.uninitialized || node.provider_id.is_none();
        let mesh = node.node_ip.as_ref().zip(self.mesh_owners);
        let (of_mesh, addresses) = mesh.map(|(ip, owners)| ip.upkeep(labels, is_new, &owners)).unwrap_or_default();
        changes.extend(of_mesh);
        Upkeep { labels: changes, addresses, taints, overruled }
    }
}

impl Decision {
    /// The classes that would own the Node if a CCM to which it is offered claimed it.
    pub fn candidates<'a>(&self, classes: &'a Classes) -> Vec<&'a Class> {
        if self.why != Why::Offered {
            return Vec::new();
        }
        let is_asked = |class: &&Class| self.stamp.rights_of(class.holder(Duty::Initialize)) == Some(Rights::Claim);
        classes.iter().filter(is_asked).collect()
    }

    /// Whether a Node that has no owner may well be in the cloud of `class`, and so must keep that cloud's add-ons.
    fn may_be_of(&self, class: &Class, node: &Node) -> bool {
        let patterns = &class.spec.nodes.provider_ids;
        matches!(&self.why, Why::Tie(names) | Why::Unproven(names) if names.contains(&class.name))
            || node.provider_id.as_ref().is_some_and(|id| !patterns.is_empty() && pattern::allows(patterns, id))
    }

    /// The changes that `node` needs besides [`Self::changes`].
    pub fn upkeep(&self, node: &Node, classes: &Classes) -> Upkeep {
        let labels = &node.labels.changed(&self.changes(node));
        let home = match home(labels, classes).map(|name| classes.get(name).or(classes.get(classes.current_name(name))))
        {
            // Nothing changes while the owner's class is missing, because a restore may be under way.
            Some(None) => return Upkeep::default(),
            home => home.flatten(),
        };
        let candidates = self.candidates(classes);
        let is_own = |class: &Class| match home {
            Some(home) => classes.are_one(class, home.name.as_str()),
            None => candidates.contains(&class) || self.may_be_of(class, node),
        };
        let (own, foreign): (Vec<_>, Vec<_>) = classes.iter().partition(|class| is_own(class));
        let mark = |(key, value): (&String, &String), may_add: bool| Mark {
            may_add: may_add && classes.disputes.iter().all(|dispute| dispute.key != *key),
            key: key.clone(),
            value: value.clone(),
        };

        let mut wanted = Wanted::default();
        for class in foreign {
            let is_not_own =
                |(key, _): &(&String, _)| own.iter().all(|it| !it.spec.nodes.foreign_labels.contains_key(*key));
            let foreign_labels = class.spec.nodes.foreign_labels.iter().filter(is_not_own);
            wanted.labels.extend(foreign_labels.map(|label| mark(label, class.adds_foreign_labels)));
            for add_on in class.spec.add_ons.iter().filter(|it| own.iter().all(|class| !class.pinned.contains(it))) {
                let key = add_ons::label(add_on);
                if class.pinned.contains(add_on) || labels.get(&key).is_some() {
                    wanted.barred_add_ons.push(key);
                }
            }
        }
        if let Some(home) = home {
            wanted.labels.extend(home.spec.nodes.labels.iter().map(|label| mark(label, true)));
            wanted.taints.extend(home.spec.nodes.taints.iter().map(Mark::from));
            let formers = classes.successors.keys().filter(|former| classes.are_one(home, former.as_str()));
            let names = formers.chain([&home.name]).map(ClassName::as_str);
            wanted.also_of.extend(names.filter(|name| labels.get(keys::OWNER) != Some(name)));
        }
        // A reinstall, or a tie, must not evict a driver that has an injected pin.
        if labels.get(keys::STATE) == Some(State::Unclaimed.as_str()) && node.provider_id.is_some() {
            wanted.also_of.push(add_ons::ANY_CLASS);
        }
        // The write that claims a Node also makes it schedulable, so the Node has every candidate's taints until then.
        // Those must not evict the pods of the real owner.
        let mut provisional = BTreeMap::new();
        for taint in candidates.iter().flat_map(|class| &class.spec.nodes.taints) {
            let effect = if taint.effect == TaintEffect::NoExecute { TaintEffect::NoSchedule } else { taint.effect };
            let mark = Mark::from(&Taint::new(&taint.key, &taint.value, effect));
            provisional.insert(mark.key.clone(), mark);
        }
        wanted.taints.extend(provisional.into_values());
        wanted.keeps_ccm_taints = self.stamp.owner.is_none()
            || ccm_taint_authors(labels).any(|author| {
                let is_author = |class: &Class| classes.are_one(class, author);
                let has_rights =
                    |class: &Class| self.stamp.rights_of(&class.name).is_some_and(|it| it != Rights::Observe);
                author.is_empty()
                    || home.is_some_and(is_author)
                    || classes.iter().any(|it| is_author(it) && has_rights(it))
            });
        wanted.mesh_owners = Some(home.into_iter().chain(candidates).collect::<Vec<_>>()).filter(|all| !all.is_empty());
        wanted.upkeep(node, labels)
    }
}
