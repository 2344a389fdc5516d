//! What a CCM may do to a Node. The gateway's [`check`] and the guard's CEL both come from [`TABLE`].

mod check;

pub use check::{Cause, Denied, STAMP_PREFIXES, Shape, Write, check, is_claim, refusal};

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
    /// See it, and write the annotations that its class names.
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
    /// Change the stamp, `requested-class`, an ignore label or the evidence, other than by the class's own claim.
    Restamp,
    /// Set its providerID, or lift its uninitialized taint.
    Initialize,
    /// Set the shutdown taint.
    MarkShutdown,
    /// Lift the shutdown taint.
    ClearShutdown,
    /// Write `NetworkUnavailable` or pod CIDRs.
    Route,
    /// Write its addresses, labels, other taints, or anything else but annotations.
    Describe,
    /// Write its annotations, other than along with one of [`CARRY_ANNOTATIONS`].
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

/// The rights table. A write is refused for the first row that it needs and lacks.
pub const TABLE: [(Action, [Grant; 5]); 9] = {
    use Grant::{No, Owner, Prefixes, Unclaimed, Yes};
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
        (Action::Annotate, [Yes, Yes, No, Unclaimed, Prefixes]),
    ]
};

/// The actions whose write may change annotations too, with no right to [`Action::Annotate`].
///
/// The guard sees a write after the mutating webhooks, and cannot tell a webhook's annotation from the CCM's. A class
/// that may not annotate could otherwise do none of these in a cluster whose webhook annotates each Node update.
pub const CARRY_ANNOTATIONS: [Action; 3] = [Action::MarkShutdown, Action::ClearShutdown, Action::Route];

/// The keys of the annotations that metes reads contain this text. They always need the right to annotate.
pub const OWN_ANNOTATIONS: &str = "metes.dev/";

impl Action {
    /// The action as a refusal words it, before "Node NAME".
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Create => "create",
            Self::Delete => "delete",
            Self::Restamp => "change the ownership labels or evidence of",
            Self::Initialize => "initialise",
            Self::MarkShutdown => "set the shutdown taint on",
            Self::ClearShutdown => "lift the shutdown taint from",
            Self::Route => "write the pod CIDRs or NetworkUnavailable of",
            Self::Describe => "edit",
            Self::Annotate => "annotate",
        }
    }

    /// Whether kube-controller-manager never does it, so that it can be judged under an identity that the two share.
    pub fn is_ccm_only(self) -> bool {
        matches!(self, Self::Delete | Self::Restamp | Self::Initialize)
    }

    /// The columns that have `grant` in this row.
    pub fn columns(self, grant: Grant) -> Vec<Rights> {
        let row = TABLE.iter().filter(|(action, _)| *action == self).flat_map(|(_, row)| row);
        row.zip(Rights::COLUMNS).filter_map(|(cell, rights)| (*cell == grant).then_some(rights)).collect()
    }

    /// The right that a refused class lacks, as a refusal words it.
    pub fn needs(self) -> String {
        let conditions = [
            (Grant::Yes, ""),
            (Grant::Unclaimed, " before another class claims it"),
            (Grant::Prefixes, " within spec.nodes.observe.annotationPrefixes"),
        ];
        let named = |grant| self.columns(grant).iter().map(|rights| rights.as_str()).collect::<Vec<_>>().join(" or ");
        let ways = conditions.into_iter().filter(|(grant, _)| !self.columns(*grant).is_empty());
        match ways.map(|(grant, condition)| named(grant) + condition).collect::<Vec<_>>() {
            _ if !self.columns(Grant::Owner).is_empty() => "only its owner may".into(),
            ways if ways.is_empty() => "no CCM may".into(),
            ways => format!("that needs the right {}", ways.join(", or ")),
        }
    }
}
