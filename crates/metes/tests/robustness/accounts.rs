//! The classes of a run, and the names by which the checker knows who did what.

use metes_testbed::{companion, identity};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Ccm {
    /// A stock CCM with a gateway beside it.
    Stock,
    /// A stock CCM that only the guard holds.
    Direct,
    /// A CCM on `metes-ccm`, which needs no gateway.
    Native,
}

/// A class and its CCM. Each has a cloud account of its own, unless the run's `Setup` has `b` share that of `a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Account {
    pub(crate) name: &'static str,
    pub(crate) vendor: &'static str,
    pub(crate) ccm: Ccm,
}

pub(crate) const A: Account = Account { name: "a", vendor: "alpha", ccm: Ccm::Stock };
pub(crate) const B: Account = Account { name: "b", vendor: "alpha", ccm: Ccm::Stock };
pub(crate) const D: Account = Account { name: "d", vendor: "beta", ccm: Ccm::Direct };
pub(crate) const N: Account = Account { name: "n", vendor: "alpha", ccm: Ccm::Native };
/// All but the `Direct` one have the same vendor, so only discovery or a label tells their Nodes apart.
pub(crate) const ACCOUNTS: [Account; 4] = [A, B, D, N];

pub(crate) const GRACE_SECONDS: i64 = 2;
pub(crate) const STAMP: &str = "metes.node-restriction.kubernetes.io";
/// The annotation in which each Node says whose machine it really is. metes does not read it.
pub(crate) const TRUTH: &str = "test.example/account";
/// The annotation in which a restored Service says who owned it when the backup was taken. metes does not read it.
pub(crate) const OWNER_AT_BACKUP: &str = "test.example/owner-at-backup";
/// The annotation that a mutating webhook adds to each update of a Node, whoever makes it.
pub(crate) const SEEN_BY_WEBHOOK: &str = "test.example/seen-by-webhook";
/// The names of the objects that metes cannot stamp begin with this.
pub(crate) const STUCK: &str = "stuck";

/// The API users of the controllers begin with this.
pub(crate) const CONTROLLER: &str = "controller-";
/// The API user of the tools that know nothing of metes. What it does to a stamp is an accident, and never a request.
pub(crate) const STRANGER: &str = "stranger";
/// The API user that ends metes' work on purpose: it runs `metes uninstall`, or empties the cluster before a restore.
pub(crate) const REMOVER: &str = "remover";

impl Account {
    pub(crate) fn named(name: &str) -> Option<Self> {
        ACCOUNTS.into_iter().find(|account| account.name == name)
    }

    pub(crate) fn of_user(user: &str) -> Option<Self> {
        ACCOUNTS.into_iter().find(|account| [identity(account.name), companion(account.name)].contains(&user.into()))
    }

    pub(crate) fn is_direct(self) -> bool {
        self.ccm == Ccm::Direct
    }

    /// Its Node that is there from the start, and never fails.
    pub(crate) fn anchor(self) -> String {
        format!("anchor-{}", self.name)
    }
}
