//! A Node as the API server stores it, and the writes to it.

use std::collections::BTreeMap;

use metes_api::keys::{self, CLAIMED_BY, UNINITIALIZED_TAINT};
use metes_policy::{
    node::Node,
    rights::{Shape, is_claim},
};

use crate::classes::Account;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(super) struct Stored {
    pub(super) labels: BTreeMap<String, String>,
    pub(super) provider_id: Option<Account>,
    pub(super) tainted: bool,
    pub(super) record: Option<String>,
}

/// What a CCM asks for. None names a version, so it may be as late as it likes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Request {
    /// Sets the providerID and leaves the taint, as Linode's does.
    SetProviderId,
    Initialize,
    Delete,
}

impl Stored {
    pub(super) fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub(super) fn rights(&self, account: Account) -> Option<&str> {
        self.label(&format!("{}{}", keys::RIGHTS_PREFIX, account.name()))
    }

    pub(super) fn owner(&self) -> Option<Account> {
        self.label(keys::OWNER).and_then(Account::named)
    }

    pub(super) fn relabeled(&self, changes: impl IntoIterator<Item = (String, Option<String>)>) -> Self {
        let mut next = self.clone();
        for (key, value) in changes {
            match value {
                Some(value) => next.labels.insert(key, value),
                None => next.labels.remove(&key),
            };
        }
        next
    }

    /// After a CCM's write, to which a gateway adds the claim.
    pub(super) fn written(&self, account: Account, request: Request, claims: bool) -> Self {
        let mut next = self.clone();
        next.provider_id.get_or_insert(account);
        if request == Request::Initialize {
            next.tainted = false;
            next.labels.insert("node.kubernetes.io/instance-type".into(), "small".into());
        }
        if claims && is_claim(&self.shape(), &next.shape()) {
            next.labels.insert(CLAIMED_BY.into(), account.name().into());
        }
        next
    }

    /// Both accounts' providerIDs have the same form.
    fn id(&self) -> Option<String> {
        self.provider_id.map(|account| format!("alpha://{}", account as usize))
    }

    pub(super) fn shape(&self) -> Shape {
        let mut shape = Shape::new(self.labels.clone(), Default::default(), self.id().unwrap_or_default());
        if self.tainted {
            shape.add_taint(UNINITIALIZED_TAINT.into(), "true".into(), "NoSchedule".into());
        }
        if self.record.is_some() {
            shape.add_condition(metes_api::keys::STAMP_CONDITION.into(), Default::default());
        }
        shape
    }

    pub(super) fn facts(&self) -> Node {
        Node {
            name: "w-1".into(),
            created: "2026-02-01T00:00:00Z".parse().ok(),
            labels: self.labels.iter().collect(),
            provider_id: self.id().map(Into::into),
            uninitialized: self.tainted,
            record: self.record.as_deref().map(Into::into),
            ..Node::default()
        }
    }
}
