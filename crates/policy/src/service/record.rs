//! A Service's second record: a label that names its owner.
//!
//! Patching conditions or restoring a backup drops the owner condition and keeps the labels. `kubectl replace` does the
//! opposite. The record is a label because a CCM calls its cloud whenever an annotation changes.

use metes_api::{ClassName, keys};

use super::{Phase, Role, Service, Stamp};
use crate::{Classes, Labels, Sight, StampKey, stable_hash};

/// What an owner label says.
pub(super) struct Record {
    pub(super) owner: ClassName,
    /// Whether the label proves the owner. If not, it is only a request, which any editor of the namespace may make.
    pub(super) is_proof: bool,
}

impl Service {
    pub(super) fn owner_labels(&self) -> impl Iterator<Item = (&str, &str)> {
        self.labels.iter().filter(|(key, _)| key.starts_with(keys::OWNER_CONDITION_PREFIX))
    }

    /// The prefix of this Service's owner label value. It depends on the name, which a restore keeps and a copy
    /// changes.
    fn digest(&self) -> String {
        format!("{:016x}-", stable_hash(&self.key()))
    }

    /// Whether the Service has an owner label, its own or a copied one.
    pub fn has_owner_label(&self) -> bool {
        self.owner_labels().next().is_some()
    }

    /// Whether the Service was created from another Service's manifest, so that its finalizers are only copies.
    pub(super) fn is_copy(&self) -> bool {
        !self.has_address && self.has_owner_label() && self.owner_labels().all(|it| !it.1.starts_with(&self.digest()))
    }

    /// Whether a load balancer may exist. A restored Service has one but no address; a copy has only the finalizer.
    pub fn may_have_load_balancer(&self) -> bool {
        self.has_load_balancer() && !self.is_copy()
    }

    pub(super) fn record(&self, classes: &Classes) -> Option<Record> {
        let read = |(key, value): (&str, &str)| {
            let owner: ClassName = key.strip_prefix(keys::OWNER_CONDITION_PREFIX)?.parse().ok()?;
            let signature = value.strip_prefix(&self.digest())?;
            // An editor must not bypass allowedNamespaces by putting an old label back. No editor can write an address,
            // so an address shows that the owner really served the Service.
            let is_open = classes.get(owner.as_str()).is_some_and(|it| it.spec.services.allowed_namespaces.is_none());
            let is_proof = (is_open || self.has_address || self.terminating)
                && classes.key().is_some_and(|key| key.has_signed(&self.uid, owner.as_str(), signature));
            Some(Record { owner, is_proof })
        };
        self.owner_labels().filter_map(read).max_by_key(|record| record.is_proof)
    }

    /// The key and the value of the label that names `owner`.
    pub(super) fn owner_label(&self, owner: &ClassName, key: &StampKey) -> (String, String) {
        (keys::owner_condition(owner), self.digest() + &key.sign(&self.uid, owner.as_str()))
    }

    /// The Service's labels with this owner label and no other.
    pub fn labels_with_owner(&self, label: Option<&(String, String)>) -> Labels {
        let label = label.map(|(key, value)| (key.as_str(), value.as_str()));
        if self.owner_labels().eq(label) {
            return self.labels.clone();
        }
        self.labels.iter().filter(|(key, _)| !key.starts_with(keys::OWNER_CONDITION_PREFIX)).chain(label).collect()
    }

    /// Restores the stamp from the owner label, if the condition is lost and the label proves the owner.
    pub fn restore_stamp(&mut self, classes: &Classes) {
        if self.stamp.is_none() && self.is_relevant() {
            let proof = self.record(classes).filter(|record| record.is_proof);
            self.stamp = proof.map(|record| Stamp { owner: record.owner, phase: Phase::Owned });
        }
    }

    /// Restores `owner` from a gateway's memory, if both records are lost. A release also leaves no record, and the
    /// memory may predate it. So the Service must still have its address or finalizer, which a release removes.
    pub fn remember_owner(&mut self, owner: &ClassName) {
        if self.sight(owner) == Sight::Undecided && self.has_load_balancer() {
            self.stamp = Some(Stamp { owner: owner.clone(), phase: Phase::Owned });
        }
    }

    /// Whether the Service has the owner label of a class other than `class`.
    pub(super) fn is_labeled_for_another(&self, class: &ClassName) -> bool {
        self.owner_labels().any(|(key, _)| key != keys::owner_condition(class))
    }

    /// The Service with the conditions of its `earlier` version, if they were lost without a completed release.
    pub fn with_conditions_of(&self, earlier: &Self, classes: &Classes) -> Option<Self> {
        let stamp = earlier.stamp.as_ref().filter(|stamp| !stamp.is_releasing() || self.has_cleanup())?;
        let is_lost = self.stamp.is_none()
            && earlier.wants_load_balancer()
            && earlier.has_cleanup()
            && classes.get(stamp.owner.as_str()).is_some_and(|owner| owner.is_scoped())
            && self.record(classes).is_none_or(|record| !record.is_proof || record.owner == stamp.owner);
        let Self { stamp, owed, approved, .. } = earlier.clone();
        is_lost.then(|| Self { stamp, owed, approved, ..self.clone() })
    }

    /// Whether the CCM of `class` should have the Service in its cache. Restore the stamp first.
    pub fn sight(&self, class: &ClassName) -> Sight {
        match self.role(class) {
            Role::Owned | Role::Releasing | Role::Plain => Sight::Shown,
            Role::Foreign if self.stamp.is_some() => Sight::Hidden,
            // The cleanup has ended, and only another controller's finalizer keeps the Service.
            Role::Foreign if self.terminating && !self.has_load_balancer() => Sight::Hidden,
            Role::Foreign => Sight::Undecided,
        }
    }
}
