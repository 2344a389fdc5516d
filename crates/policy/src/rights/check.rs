//! Checks one write to a Node against the rights table.

use std::collections::BTreeMap;

use metes_api::{ClassName, keys};

use super::{Action, CARRY_ANNOTATIONS, Grant, OWN_ANNOTATIONS, Rights, TABLE};
use crate::{
    Class, Classes,
    node::{IGNORE_LABELS, NO_ROUTE, Node, Stamp, better_claimant},
    pattern,
};

/// The fields of a Node that the check compares before and after a write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    annotations: BTreeMap<String, String>,
    /// Empty if the Node has none.
    provider_id: String,
    /// Key, value and effect.
    taints: Vec<[String; 3]>,
    /// The pod CIDRs and the `NetworkUnavailable` condition. These are only compared.
    network: Vec<String>,
    /// The addresses, finalizers and other conditions. These are only compared.
    rest: Vec<String>,
    /// Whether the Node has the condition from which its stamp is restored.
    recorded: bool,
}

/// The prefixes of the labels that no CCM may write, in addition to [`IGNORE_LABELS`].
pub const STAMP_PREFIXES: [&str; 2] = [keys::STAMP_PREFIX, keys::RIGHTS_PREFIX];

fn is_protected(key: &str) -> bool {
    STAMP_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) || IGNORE_LABELS.contains(&key)
}

impl Shape {
    /// A Node with no taints, pod CIDRs, finalizers, addresses or conditions yet.
    pub fn new(labels: BTreeMap<String, String>, annotations: BTreeMap<String, String>, provider_id: String) -> Self {
        Self { labels, annotations, provider_id, ..Self::default() }
    }

    /// Adds a taint.
    pub fn add_taint(&mut self, key: String, value: String, effect: String) {
        self.taints.push([key, value, effect]);
    }

    /// Adds pod CIDRs.
    pub fn add_pod_cidrs(&mut self, ranges: impl IntoIterator<Item = String>) {
        self.network.extend(ranges);
    }

    /// Adds finalizers.
    pub fn add_finalizers(&mut self, names: impl IntoIterator<Item = String>) {
        self.rest.extend(names);
    }

    /// Adds an address.
    pub fn add_address(&mut self, kind: String, address: String) {
        self.rest.extend([kind, address]);
    }

    /// Adds a condition. `state` is its status, reason and message.
    pub fn add_condition(&mut self, kind: String, state: [String; 3]) {
        self.recorded |= kind == keys::STAMP_CONDITION;
        let part = if kind == NO_ROUTE.0 { &mut self.network } else { &mut self.rest };
        part.extend(std::iter::once(kind).chain(state));
    }

    /// The stamp in its labels.
    pub fn stamp(&self) -> Stamp {
        Stamp::read(self.labels.iter().map(|(key, value)| (key.as_str(), value.as_str())))
    }

    fn tainted(&self, key: &str) -> bool {
        self.taints.iter().any(|[taint, ..]| taint == key)
    }

    fn taints_where(&self, keep: impl Fn(&str) -> bool) -> Vec<&[String; 3]> {
        self.taints.iter().filter(|[key, ..]| keep(key)).collect()
    }
}

/// A write to a Node.
#[derive(Clone, Copy, Debug)]
pub enum Write<'a> {
    /// The Node is created.
    Create,
    /// The Node is changed to this.
    Update(&'a Shape),
    /// The Node is deleted.
    Delete,
}

/// Whether a write that turns `old` into `new` sets the providerID or removes the uninitialized taint.
fn initializes(old: &Shape, new: &Shape) -> bool {
    old.provider_id != new.provider_id
        || (old.tainted(keys::UNINITIALIZED_TAINT) && !new.tainted(keys::UNINITIALIZED_TAINT))
}

/// Whether the write is the first to initialize the Node, and so must carry the `claimed-by` label.
pub fn is_claim(old: &Shape, new: &Shape) -> bool {
    initializes(old, new) && !old.labels.contains_key(keys::CLAIMED_BY)
}

fn changed<'a>(
    old: &'a BTreeMap<String, String>,
    new: &'a BTreeMap<String, String>,
) -> impl Iterator<Item = &'a String> {
    old.keys().chain(new.keys()).filter(|key| old.get(*key) != new.get(*key))
}

fn does(action: Action, class: &ClassName, old: &Shape, write: Write<'_>) -> bool {
    let new = match write {
        Write::Create => return action == Action::Create,
        Write::Delete => return action == Action::Delete,
        Write::Update(new) => new,
    };
    let mut changed_labels = changed(&old.labels, &new.labels);
    let shutdown = |key: &str| key == keys::SHUTDOWN_TAINT;
    match action {
        Action::Create | Action::Delete => false,
        Action::Restamp => {
            let claims = is_claim(old, new) && new.labels.get(keys::CLAIMED_BY).is_some_and(|by| by == class.as_str());
            changed_labels.any(|key| is_protected(key) && !(claims && key == keys::CLAIMED_BY))
                || old.annotations.get(keys::EVIDENCE) != new.annotations.get(keys::EVIDENCE)
        }
        Action::Initialize => initializes(old, new),
        Action::MarkShutdown => {
            new.tainted(keys::SHUTDOWN_TAINT) && old.taints_where(shutdown) != new.taints_where(shutdown)
        }
        Action::ClearShutdown => old.tainted(keys::SHUTDOWN_TAINT) && !new.tainted(keys::SHUTDOWN_TAINT),
        Action::Route => old.network != new.network,
        Action::Annotate => {
            let is_carried = CARRY_ANNOTATIONS.iter().any(|carrier| does(*carrier, class, old, write));
            changed(&old.annotations, &new.annotations).any(|key| !is_carried || key.contains(OWN_ANNOTATIONS))
        }
        Action::Describe => {
            let lifted = !new.tainted(keys::UNINITIALIZED_TAINT);
            let other = |key: &str| !(shutdown(key) || (lifted && key == keys::UNINITIALIZED_TAINT));
            changed_labels.any(|key| !is_protected(key))
                || old.taints_where(other) != new.taints_where(other)
                || old.rest != new.rest
        }
    }
}

/// Why a write is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    /// The class lacks the right to this action.
    #[error("{}", .0.needs())]
    Lacks(Action),
    /// The providerID matches none of the allowed patterns.
    #[error("the providerID must match {patterns} of class {of}")]
    ProviderId {
        /// The patterns, quoted.
        patterns: String,
        /// The class that has the patterns.
        of: String,
    },
    /// The write lacks the `claimed-by` label, without which two classes with `Claim` could both initialize the Node.
    #[error("the write does not set the claimed-by label; run the CCM behind its gateway")]
    ClaimMissing,
    /// With the labels in this write, the Node would belong to another candidate. Only a gateway checks this.
    #[error("with these labels the Node matches spec.nodes.match of class {0}, whose CCM must initialize it")]
    OtherCandidate(ClassName),
}

impl Cause {
    /// The action that is refused.
    pub fn action(&self) -> Action {
        match self {
            Self::Lacks(action) => *action,
            Self::ProviderId { .. } | Self::ClaimMissing | Self::OtherCandidate(_) => Action::Initialize,
        }
    }
}

/// The message of every refusal. The guard passes placeholders, and fills them in with CEL.
pub fn refusal(class: &str, phrase: &str, node: &str, owner: &str, rights: &str, cause: &str) -> String {
    format!("metes: class {class} may not {phrase} Node {node} (owner: {owner}; rights of {class}: {rights}): {cause}")
}

/// A write that the table does not allow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Denied {
    /// Why the write is refused.
    pub cause: Cause,
    message: String,
}

/// The rights of a discovering `Direct` class on an unstamped Node that requests no other class.
fn unstamped_rights(class: &Class, node: &Shape) -> Option<Rights> {
    let label = |key| node.labels.get(key).map(String::as_str);
    let (name, provider) = (class.name.as_str(), class.spec.controller.provider.as_deref());
    // A Node that has only lost its labels still belongs to its owner.
    let free = label(keys::STATE).is_none()
        && !node.recorded
        && IGNORE_LABELS.iter().all(|key| label(key).is_none())
        && label(keys::REQUESTED_CLASS).is_none_or(|asked| asked == name)
        && label(keys::CLOUD_PROVIDER).is_none_or(|asked| asked == name || Some(asked) == provider);
    (free && class.initializes_unstamped()).then_some(Rights::Claim)
}

/// Whether no other class has claimed the Node. A `Direct` CCM sets no label, so its providerID counts as its claim.
fn is_unclaimed(class: &Class, node: &Shape) -> bool {
    let fits = !node.provider_id.is_empty() && pattern::allows(&class.spec.nodes.provider_ids, &node.provider_id);
    match node.labels.get(keys::CLAIMED_BY) {
        Some(claimant) => claimant == class.name.as_str(),
        None => node.tainted(keys::UNINITIALIZED_TAINT) || (class.is_direct() && fits),
    }
}

/// Checks a write by `class` to the Node `name`, whose stored version is `old`.
pub fn check(class: &Class, classes: &Classes, name: &str, old: &Shape, write: Write<'_>) -> Result<(), Denied> {
    let stamp = old.stamp();
    let rights = stamp.rights_of(&class.name).or_else(|| unstamped_rights(class, old));
    let new = if let Write::Update(new) = write { new } else { old };
    let granted = |row: &[Grant; 5]| {
        row.iter().zip(Rights::COLUMNS).any(|(grant, column)| {
            rights == Some(column)
                && match grant {
                    Grant::No => false,
                    Grant::Yes => true,
                    Grant::Unclaimed => is_unclaimed(class, old),
                    Grant::Owner => stamp.owner.as_ref() == Some(&class.name),
                    Grant::Prefixes => changed(&old.annotations, &new.annotations)
                        .all(|key| class.annotation_prefixes().iter().any(|prefix| key.starts_with(prefix))),
                }
        })
    };
    // A class with no rights is refused even if it changes only fields that `Shape` leaves out.
    let needed = |action| does(action, &class.name, old, write) || (action == Action::Describe && rights.is_none());
    let lacking = TABLE.iter().find(|(action, row)| needed(*action) && !granted(row));

    // The class that holds `Lifecycle` could never check a machine whose providerID it cannot read.
    let lifecycle_holder = stamp.rights.iter().find(|(_, rights)| *rights == Rights::Lifecycle);
    let rejecting =
        std::iter::once(class).chain(lifecycle_holder.and_then(|(name, _)| classes.get(name.as_str()))).find(|it| {
            old.provider_id != new.provider_id && !pattern::allows(&it.spec.nodes.provider_ids, &new.provider_id)
        });
    let lacks_claim =
        rights == Some(Rights::Claim) && initializes(old, new) && !new.labels.contains_key(keys::CLAIMED_BY);

    let cause = match (lacking, rejecting) {
        (Some((action, _)), _) => Cause::Lacks(*action),
        (None, Some(by)) => {
            Cause::ProviderId { patterns: pattern::quoted(&by.spec.nodes.provider_ids), of: by.name.to_string() }
        }
        (None, None) if lacks_claim && !class.is_direct() => Cause::ClaimMissing,
        (None, None) if rights == Some(Rights::Claim) && is_claim(old, new) => {
            let provider_id = Some(new.provider_id.as_str()).filter(|id| !id.is_empty()).map(Into::into);
            let claimed =
                Node { name: name.into(), labels: new.labels.iter().collect(), provider_id, ..Node::default() };
            let Some(other) = better_claimant(&claimed, class, classes) else { return Ok(()) };
            Cause::OtherCandidate(other.name.clone())
        }
        (None, None) => return Ok(()),
    };
    let owner = stamp.owner.as_ref().map_or("none", ClassName::as_str);
    let held = rights.map_or("none", Rights::as_str);
    let message = refusal(class.name.as_str(), cause.action().phrase(), name, owner, held, &cause.to_string());
    Err(Denied { cause, message })
}
