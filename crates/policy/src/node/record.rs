//! A Node's second record: a signed copy of its protected labels, in a condition.
//!
//! `kubectl replace` drops labels and keeps the status. Restoring a backup or patching conditions does the opposite.

use metes_api::{ClassName, keys};

use super::{Node, Stamp, State};
use crate::{Classes, Labels, Sight, rights::Rights};

/// The prefix of a rights label's key in the record. Other keys are stored without their prefix.
const RIGHTS: &str = "rights/";
/// The class that is expected to claim the Node. Recording it in advance saves one write for each joining Node.
const EXPECTED_CLAIM: &str = "expected-claim";
/// Stands for the label `node.kubernetes.io/cloud-provider`. A joining Node that lost it could go to another account.
const PROVIDER: &str = "cloud-provider";
const SIGNATURE: &str = " signature=";
/// These labels are derived from the others, or are only informational.
const UNRECORDED: [&str; 3] = [keys::SEEN_ONLY_BY, keys::ATTESTATION_REFUSED, keys::ATTESTATION_DIGEST];

fn text(labels: &Labels, expected_claim: Option<&str>) -> String {
    let word = |(key, value): (&str, &str)| match key.strip_prefix(keys::RIGHTS_PREFIX) {
        Some(class) => Some(format!("{RIGHTS}{class}={value}")),
        None if key == keys::CLOUD_PROVIDER => Some(format!("{PROVIDER}={value}")),
        None => Some(format!("{}={value}", key.strip_prefix(keys::STAMP_PREFIX)?)),
    };
    let mut words: Vec<_> = labels.iter().filter(|(key, _)| !UNRECORDED.contains(key)).filter_map(word).collect();
    words.extend(expected_claim.map(|class| format!("{EXPECTED_CLAIM}={class}")));
    words.sort();
    words.join(" ")
}

/// The labels in a record's text, and the claim that it expects.
fn parse(text: &str) -> (Labels, Option<&str>) {
    let words = || text.split(' ').filter_map(|word| word.split_once('='));
    let key = |short: &str| match short.strip_prefix(RIGHTS) {
        Some(class) => format!("{}{class}", keys::RIGHTS_PREFIX),
        None if short == PROVIDER => keys::CLOUD_PROVIDER.into(),
        None => format!("{}{short}", keys::STAMP_PREFIX),
    };
    let labels = words().filter(|(short, _)| *short != EXPECTED_CLAIM).map(|(short, value)| (key(short), value));
    (labels.collect(), words().find(|(short, _)| *short == EXPECTED_CLAIM).map(|(_, class)| class))
}

/// How many times the Node with these labels has left an owner.
pub fn moves(labels: &Labels) -> u32 {
    labels.get(keys::MOVES).and_then(|count| count.parse().ok()).unwrap_or(0)
}

/// Whether `labels` hold an accidentally damaged version of the `recorded` stamp.
///
/// A complete stamp that differs for a valid reason is kept: a 0.1 controller moves Nodes without writing a record.
fn is_damaged(labels: &Labels, recorded: &Labels) -> bool {
    let (present, earlier) = (Stamp::read(labels.iter()), Stamp::read(recorded.iter()));
    let owner = labels.get(keys::OWNER);
    let is_given_back = owner.is_some() && recorded.get(keys::LENT_BY) == owner && labels.get(keys::LENT_BY).is_none();
    let is_asked_for =
        owner.is_some() && [keys::REQUESTED_CLASS, keys::ATTESTED_CLASS].iter().any(|it| labels.get(it) == owner);
    let has_other_owner = earlier.owner.is_some() && present.owner != earlier.owner && !is_asked_for;
    let lacks_a_class = (present.state, &present.owner) == (earlier.state, &earlier.owner)
        && earlier.rights.iter().any(|(class, _)| present.rights_of(class).is_none());
    !is_given_back && (!present.is_complete() || has_other_owner || lacks_a_class)
}

impl Node {
    /// The Node's labels as they were before its stamp was damaged, if the controller signed the record.
    pub(super) fn restored_labels(&self, classes: &Classes) -> Option<Labels> {
        let (text, signature) = self.record.as_deref()?.rsplit_once(SIGNATURE)?;
        let (recorded, expected_claim) = parse(text);
        // A kubelet can put an older record of its own Node back.
        if moves(&recorded) < moves(&self.labels) {
            return None;
        }
        let mut restored = self.labels.clone();
        if restored.get(keys::MOVES) != recorded.get(keys::MOVES) {
            restored = restored.with(keys::MOVES, recorded.get(keys::MOVES));
        }
        let mut claim = recorded.get(keys::CLAIMED_BY);
        if is_damaged(&self.labels, &recorded) {
            claim = claim.or(expected_claim.filter(|_| !self.uninitialized));
            restored = restored.changed(&Stamp::read(recorded.iter()).changes(&restored));
            // Users set and remove the other labels, so those are restored only if they were lost with the stamp.
            let lost: Vec<_> = recorded.iter().filter(|(key, _)| restored.get(key).is_none()).collect();
            restored = restored.iter().chain(lost).collect();
        }
        let claim = claim.or(self.labels.get(keys::CLAIMED_BY));
        if restored.get(keys::CLAIMED_BY) != claim {
            restored = restored.with(keys::CLAIMED_BY, claim);
        }
        let is_signed = || classes.key().is_some_and(|key| key.has_signed(&self.uid, text, signature));
        (restored != self.labels && is_signed()).then_some(restored)
    }

    /// The record to write with `labels`, or `None` if the Node's current record already covers them.
    pub fn next_record(&self, labels: &Labels, classes: &Classes) -> Option<String> {
        let key = classes.key()?;
        let signed = |text: String| format!("{text}{SIGNATURE}{}", key.sign(&self.uid, &text));
        let is_stored = |record: &str| self.record.as_deref() == Some(record);
        let stamp = Stamp::read(labels.iter());
        let initializer = stamp.rights.iter().find(|(_, rights)| matches!(rights, Rights::All | Rights::Initialize));
        let expected = initializer.map(|(class, _)| class.as_str()).filter(|class| {
            self.uninitialized && stamp.claimed_by.is_none() && classes.get(class).is_some_and(|it| it.is_scoped())
        });
        let wanted = signed(text(labels, expected));
        let was_expected = |claim| is_stored(&signed(text(&labels.with(keys::CLAIMED_BY, None), Some(claim))));
        (!is_stored(&wanted) && !labels.get(keys::CLAIMED_BY).is_some_and(was_expected)).then_some(wanted)
    }

    /// Whether the Node has lost both its stamp and its second record, or never had either.
    pub fn has_no_record(&self) -> bool {
        self.record.is_none() && !Stamp::read(self.labels.iter()).is_complete()
    }

    /// Whether `class` sees the Node, and the labels to show if those are not the stored ones.
    ///
    /// `was_owner` is `Some` if the CCM has cached the Node. If both records are lost, the CCM then still sees the
    /// Node, and keeps its route and its place in load balancers.
    pub fn sight(&self, class: &ClassName, classes: &Classes, was_owner: Option<bool>) -> (Sight, Option<Labels>) {
        let restored = self.restored_labels(classes);
        let stamp = Stamp::read(restored.as_ref().unwrap_or(&self.labels).iter());
        match (stamp.rights_of(class), was_owner) {
            (None, _) if stamp.is_complete() => (Sight::Hidden, restored),
            (None, Some(was_owner)) => {
                let (owner, rights) = (was_owner.then(|| class.clone()), vec![(class.clone(), Rights::Observe)]);
                let stamp = Stamp { state: Some(State::Owned), owner, rights, ..Stamp::default() };
                (Sight::Shown, Some(self.labels.changed(&stamp.changes(&self.labels))))
            }
            (Some(_), _) => (Sight::Shown, restored),
            (None, None) => (Sight::Undecided, None),
        }
    }
}

/// The label selector that filters out the Nodes that only another class sees. A Node with no labels passes it, because
/// a watch reports a Node that stops matching as deleted.
pub fn selector(class: &ClassName, classes: &Classes) -> Option<String> {
    let others: Vec<_> = classes.iter().map(|it| it.name.as_str()).filter(|name| *name != class.as_str()).collect();
    (!others.is_empty()).then(|| format!("{} notin ({})", keys::SEEN_ONLY_BY, others.join(",")))
}
