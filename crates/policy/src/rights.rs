//! What a CCM may do to a Node. The gateway's check and the guard's CEL both come from [`TABLE`].

use std::{collections::BTreeMap, fmt};

use metes_api::{ClassName, Pattern, keys};

use crate::{
    node::{IGNORE_LABELS, Stamp},
    pattern,
};

/// A column of the table: what one class may do to one Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    /// Everything that a CCM does.
    All,
    /// Initialise and describe it.
    Initialize,
    /// Mark it as shut down, and delete it.
    Lifecycle,
    /// Initialise and describe it, until another class has claimed it.
    Claim,
    /// See it.
    Observe,
}

impl Rights {
    /// The columns, in the order of [`TABLE`].
    pub const COLUMNS: [Self; 5] = [Self::All, Self::Initialize, Self::Lifecycle, Self::Claim, Self::Observe];

    /// The value of the rights label.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::All => "All",
            Self::Initialize => "Initialize",
            Self::Lifecycle => "Lifecycle",
            Self::Claim => "Claim",
            Self::Observe => "Observe",
        }
    }

    pub(crate) fn parse(text: &str) -> Option<Self> {
        Self::COLUMNS.into_iter().find(|rights| rights.as_str() == text)
    }
}

/// A row of the table: one effect of a write.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Create a Node.
    Create,
    /// Delete it.
    Delete,
    /// Change the stamp, `requested-class` or an ignore label, other than by the class's own claim.
    Restamp,
    /// Set its providerID, or lift its uninitialized taint.
    Initialize,
    /// Set the shutdown taint.
    MarkShutdown,
    /// Lift the shutdown taint.
    ClearShutdown,
    /// Write `NetworkUnavailable` or pod CIDRs.
    Route,
    /// Write its addresses, labels, annotations, other taints, or anything else.
    Describe,
}

/// A cell of the table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Grant {
    /// Never.
    No,
    /// Always.
    Yes,
    /// While no other class has claimed the Node.
    Unclaimed,
    /// If the class is also the Node's owner.
    Owner,
}

/// The rights table. A write is refused for the first row that it needs and lacks.
pub const TABLE: [(Action, [Grant; 5]); 8] = {
    use Grant::{No, Owner, Unclaimed, Yes};
    [
        // All, Initialize, Lifecycle, Claim, Observe
        (Action::Create, [No, No, No, No, No]),
        (Action::Delete, [Yes, No, Yes, No, No]),
        (Action::Restamp, [No, No, No, No, No]),
        (Action::Initialize, [Yes, Yes, No, Unclaimed, No]),
        (Action::MarkShutdown, [Yes, No, Yes, No, No]),
        // An owner that loses `Lifecycle` while the machine is stopped must not leave the Node tainted for good.
        (Action::ClearShutdown, [Yes, Yes, Yes, No, No]),
        (Action::Route, [Owner, Owner, Owner, Owner, Owner]),
        (Action::Describe, [Yes, Yes, No, Unclaimed, No]),
    ]
};

impl Action {
    /// The action as a refusal words it, before "Node NAME".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Restamp => "change the ownership labels of",
            Self::Initialize => "initialise",
            Self::MarkShutdown => "set the shutdown taint on",
            Self::ClearShutdown => "lift the shutdown taint from",
            Self::Route => "write the pod CIDRs or NetworkUnavailable of",
            Self::Describe => "edit",
        }
    }

    /// The columns that have `grant` in this row.
    pub fn columns(self, grant: Grant) -> Vec<Rights> {
        let row = TABLE.iter().filter(|(action, _)| *action == self).flat_map(|(_, row)| row);
        row.zip(Rights::COLUMNS).filter_map(|(cell, rights)| (*cell == grant).then_some(rights)).collect()
    }

    /// The right that a refused class lacks, as a refusal words it.
    pub fn needs(self) -> String {
        let named = |grant| self.columns(grant).iter().map(|rights| rights.as_str()).collect::<Vec<_>>().join(" or ");
        match (named(Grant::Yes), named(Grant::Unclaimed)) {
            _ if !self.columns(Grant::Owner).is_empty() => "only its owner may".into(),
            (always, _) if always.is_empty() => "no CCM may".into(),
            (always, unclaimed) if unclaimed.is_empty() => format!("that needs the right {always}"),
            (always, unclaimed) => {
                format!("that needs the right {always}, or {unclaimed} before another class claims it")
            }
        }
    }
}

/// What the check reads of a Node before and after a write.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Shape {
    /// Its labels.
    pub labels: BTreeMap<String, String>,
    /// Its annotations.
    pub annotations: BTreeMap<String, String>,
    /// Its providerID; empty if it has none.
    pub provider_id: String,
    /// Its taints: key, value and effect.
    pub taints: Vec<[String; 3]>,
    /// Its pod CIDRs and its `NetworkUnavailable` condition, in any form that can be compared.
    pub network: Vec<String>,
    /// Its addresses, finalizers and other conditions, in any form that can be compared.
    pub rest: Vec<String>,
}

/// The prefixes of the labels that no CCM may write, beside [`IGNORE_LABELS`].
pub const STAMP_PREFIXES: [&str; 2] = [keys::STAMP_PREFIX, keys::RIGHTS_PREFIX];

fn is_protected(key: &str) -> bool {
    STAMP_PREFIXES.iter().any(|prefix| key.starts_with(prefix)) || IGNORE_LABELS.contains(&key)
}

impl Shape {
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
    /// It is created.
    Create,
    /// It becomes this.
    Update(&'a Shape),
    /// It is deleted.
    Delete,
}

/// Whether a write that turns `old` into `new` sets the providerID or lifts the uninitialized taint.
fn initialises(old: &Shape, new: &Shape) -> bool {
    old.provider_id != new.provider_id
        || (old.tainted(keys::UNINITIALIZED_TAINT) && !new.tainted(keys::UNINITIALIZED_TAINT))
}

/// Whether such a write is the Node's first claim, and so must carry the `claimed-by` label.
pub fn is_claim(old: &Shape, new: &Shape) -> bool {
    initialises(old, new) && !old.labels.contains_key(keys::CLAIMED_BY)
}

fn does(action: Action, class: &ClassName, old: &Shape, write: Write<'_>) -> bool {
    let new = match write {
        Write::Create => return action == Action::Create,
        Write::Delete => return action == Action::Delete,
        Write::Update(new) => new,
    };
    let mut changed_labels =
        old.labels.keys().chain(new.labels.keys()).filter(|key| old.labels.get(*key) != new.labels.get(*key));
    let shutdown = |key: &str| key == keys::SHUTDOWN_TAINT;
    match action {
        Action::Create | Action::Delete => false,
        Action::Restamp => {
            let claims = is_claim(old, new) && new.labels.get(keys::CLAIMED_BY).is_some_and(|by| by == class.as_str());
            changed_labels.any(|key| is_protected(key) && !(claims && key == keys::CLAIMED_BY))
        }
        Action::Initialize => initialises(old, new),
        Action::MarkShutdown => {
            new.tainted(keys::SHUTDOWN_TAINT) && old.taints_where(shutdown) != new.taints_where(shutdown)
        }
        Action::ClearShutdown => old.tainted(keys::SHUTDOWN_TAINT) && !new.tainted(keys::SHUTDOWN_TAINT),
        Action::Route => old.network != new.network,
        Action::Describe => {
            let lifted = !new.tainted(keys::UNINITIALIZED_TAINT);
            let other = |key: &str| !(shutdown(key) || (lifted && key == keys::UNINITIALIZED_TAINT));
            changed_labels.any(|key| !is_protected(key))
                || old.annotations != new.annotations
                || old.taints_where(other) != new.taints_where(other)
                || old.rest != new.rest
        }
    }
}

/// Why a write is refused.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The class lacks the right to this action.
    Lacks(Action),
    /// The providerID does not fit these patterns.
    ProviderId(String),
    /// With `Claim`, initialising without the label would let two classes both do it.
    ClaimMissing,
}

impl Cause {
    /// The action that is refused.
    pub fn action(&self) -> Action {
        match self {
            Self::Lacks(action) => *action,
            Self::ProviderId(_) | Self::ClaimMissing => Action::Initialize,
        }
    }
}

impl fmt::Display for Cause {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lacks(action) => formatter.write_str(&action.needs()),
            Self::ProviderId(patterns) => write!(formatter, "the providerID must fit {patterns}"),
            Self::ClaimMissing => formatter.write_str("the write carries no claim; run the CCM behind its gateway"),
        }
    }
}

/// The words of every refusal. The guard passes placeholders, and fills them in with CEL.
pub fn refusal(class: &str, phrase: &str, node: &str, owner: &str, rights: &str, cause: &str) -> String {
    format!("metes: class {class} may not {phrase} Node {node} (owner: {owner}; rights of {class}: {rights}): {cause}")
}

/// A write that the table does not allow.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Denied {
    /// Why.
    pub cause: Cause,
    message: String,
}

/// Judges `class`'s write to the Node `name`, which is `old` now. `provider_ids` are those that the class may set.
pub fn check(
    class: &ClassName,
    provider_ids: &[Pattern],
    name: &str,
    old: &Shape,
    write: Write<'_>,
) -> Result<(), Denied> {
    let stamp = old.stamp();
    let rights = stamp.rights_of(class);
    let granted = |row: &[Grant; 5]| {
        row.iter().zip(Rights::COLUMNS).any(|(grant, column)| {
            rights == Some(column)
                && match grant {
                    Grant::No => false,
                    Grant::Yes => true,
                    Grant::Unclaimed => old.labels.get(keys::CLAIMED_BY).is_none_or(|by| by == class.as_str()),
                    Grant::Owner => stamp.owner.as_ref() == Some(class),
                }
        })
    };
    // With no rights at all, a write is refused even if it changes only what `Shape` leaves out.
    let needed = |action| does(action, class, old, write) || (action == Action::Describe && rights.is_none());
    let lacking = TABLE.iter().find(|(action, row)| needed(*action) && !granted(row));
    let cause = match (lacking, write) {
        (Some((action, _)), _) => Cause::Lacks(*action),
        (None, Write::Update(new))
            if old.provider_id != new.provider_id && !pattern::allows(provider_ids, &new.provider_id) =>
        {
            Cause::ProviderId(pattern::quoted(provider_ids))
        }
        (None, Write::Update(new))
            if rights == Some(Rights::Claim) && initialises(old, new) && !new.labels.contains_key(keys::CLAIMED_BY) =>
        {
            Cause::ClaimMissing
        }
        _ => return Ok(()),
    };
    let owner = stamp.owner.as_ref().map_or("none", ClassName::as_str);
    let held = rights.map_or("none", Rights::as_str);
    let message = refusal(class.as_str(), cause.action().phrase(), name, owner, held, &cause.to_string());
    Err(Denied { cause, message })
}
