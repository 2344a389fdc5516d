//! What a CCM may do to a Node. The gateway's [`check`] and the guard's CEL both come from [`TABLE`].

mod check;

pub use check::{Cause, Denied, STAMP_PREFIXES, Shape, Write, check, is_claim, refusal};

/// A column of the table: what one class may do to one Node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rights {
    /// Everything that a CCM does.
    All,
    /// Initialize and edit the Node.
    Initialize,
    /// Set the shutdown taint, and delete the Node.
    Lifecycle,
    /// Initialize and edit the Node, until another class has claimed it.
    Claim,
    /// See the Node, and write the annotations in the class's `annotationPrefixes`.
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
    /// Delete a Node.
    Delete,
    /// Change the stamp, `requested-class`, an ignore label or the evidence, other than by the class's own claim.
    Restamp,
    /// Set the providerID, or remove the uninitialized taint.
    Initialize,
    /// Set the shutdown taint.
    MarkShutdown,
    /// Remove the shutdown taint.
    ClearShutdown,
    /// Write `NetworkUnavailable` or pod CIDRs.
    Route,
    /// Write addresses, labels, other taints, or any other field except annotations.
    Describe,
    /// Write annotations, except as part of one of [`CARRY_ANNOTATIONS`].
    Annotate,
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
    /// Within the class's `annotationPrefixes`.
    Prefixes,
}

/// The rights table. A refusal names the first row that the write needs and the class lacks.
pub const TABLE: [(Action, [Grant; 5]); 9] = {
    use Grant::{No, Owner, Prefixes, Unclaimed, Yes};
    [
        // All, Initialize, Lifecycle, Claim, Observe
        (Action::Create, [No, No, No, No, No]),
        (Action::Delete, [Yes, No, Yes, No, No]),
        (Action::Restamp, [No, No, No, No, No]),
        (Action::Initialize, [Yes, Yes, No, Unclaimed, No]),
        (Action::MarkShutdown, [Yes, No, Yes, No, No]),
        // An owner that loses `Lifecycle` while the machine is stopped must not leave the Node tainted forever.
        (Action::ClearShutdown, [Yes, Yes, Yes, No, No]),
        (Action::Route, [Owner, Owner, Owner, Owner, Owner]),
        (Action::Describe, [Yes, Yes, No, Unclaimed, No]),
        (Action::Annotate, [Yes, Yes, No, Unclaimed, Prefixes]),
    ]
};

/// The actions whose write may also change annotations, without the right to [`Action::Annotate`].
///
/// The guard sees a write after the mutating webhooks, and cannot tell a webhook's annotation from the CCM's. Without
/// this exception, a webhook that annotates every Node update would block these actions.
pub const CARRY_ANNOTATIONS: [Action; 3] = [Action::MarkShutdown, Action::ClearShutdown, Action::Route];

/// The keys of the annotations that metes reads contain this text. Writing one always needs the right to annotate.
pub const OWN_ANNOTATIONS: &str = "metes.dev/";

impl Action {
    /// The verb for the action in a refusal, where "Node NAME" follows it.
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Restamp => "change the ownership labels or evidence of",
            Self::Initialize => "initialize",
            Self::MarkShutdown => "set the shutdown taint on",
            Self::ClearShutdown => "remove the shutdown taint from",
            Self::Route => "write the pod CIDRs or NetworkUnavailable of",
            Self::Describe => "edit",
            Self::Annotate => "annotate",
        }
    }

    /// Whether kube-controller-manager never does this, so that the guard can check it even under a shared identity.
    pub fn is_ccm_only(self) -> bool {
        matches!(self, Self::Delete | Self::Restamp | Self::Initialize)
    }

    /// The columns that have `grant` in this row.
    pub fn columns(self, grant: Grant) -> Vec<Rights> {
        let row = TABLE.iter().filter(|(action, _)| *action == self).flat_map(|(_, row)| row);
        row.zip(Rights::COLUMNS).filter_map(|(cell, rights)| (*cell == grant).then_some(rights)).collect()
    }

    /// The part of a refusal that names the missing right.
    pub fn needs(self) -> String {
        let conditions = [
            (Grant::Yes, ""),
            (Grant::Unclaimed, " before another class claims the Node"),
            (Grant::Prefixes, " within spec.nodes.observe.annotationPrefixes"),
        ];
        let named = |grant| self.columns(grant).iter().map(|rights| rights.as_str()).collect::<Vec<_>>().join(" or ");
        let ways = conditions.into_iter().filter(|(grant, _)| !self.columns(*grant).is_empty());
        match ways.map(|(grant, condition)| named(grant) + condition).collect::<Vec<_>>() {
            _ if !self.columns(Grant::Owner).is_empty() => "only the Node's owner may do this".into(),
            ways if ways.is_empty() => "no CCM may do this".into(),
            ways => format!("this needs the right {}", ways.join(", or ")),
        }
    }
}
