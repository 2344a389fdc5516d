//! What is the same throughout a run, and the classes that follow from it.

use std::time::Duration;

use metes_testbed::{companion, identity};
use serde_json::{Value, json};

use crate::accounts::{A, Account, B, GRACE_SECONDS};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Setup {
    /// Whether the unclassed Services are the `Direct` CCM's. If not it runs no service controller, since it would serve
    /// them whoever owns them, and they move among the others by label.
    pub(crate) direct_serves: bool,
    /// Whether the CCM of `b` works in the cloud account of `a`.
    pub(crate) shared: bool,
    /// The duty that `b` delegates to `a`. That takes a shared account, or `a` would not find the machines.
    pub(crate) delegated: Option<&'static str>,
    /// Whether the CCMs keep routes. The `Direct` one never does.
    pub(crate) routes: bool,
    /// Whether the CCMs run their own leader election.
    pub(crate) elects: bool,
    /// Whether the gateways and the native CCM log in with short-lived tokens.
    pub(crate) tokens: bool,
    /// Whether `a` has a companion, which serves its annotated Services. That takes an account of its own.
    pub(crate) companion: bool,
    /// How many Nodes each class may delete until the faults end.
    pub(crate) budget: usize,
    /// How long work may stay undone once the faults have ended.
    pub(crate) patience: Duration,
}

impl Setup {
    pub(crate) const PLAIN: Self = Self {
        direct_serves: false,
        shared: false,
        delegated: None,
        routes: true,
        elects: false,
        tokens: false,
        companion: false,
        budget: 6,
        // After many failures a client-go watch waits up to a minute to try again.
        patience: Duration::from_secs(180),
    };

    /// Any eight seeds in a row have all eight setups.
    pub(crate) fn of(seed: u64) -> Self {
        let base = Self { direct_serves: seed.is_multiple_of(2), ..Self::PLAIN };
        match seed % 8 {
            1 => Self { shared: true, delegated: Some("Lifecycle"), ..base },
            2 | 3 => Self { elects: true, tokens: true, companion: true, ..base },
            4 => Self { shared: true, delegated: Some("Initialize"), tokens: true, ..base },
            5 => Self { shared: true, elects: true, ..base },
            6 => Self { routes: false, companion: true, ..base },
            7 => Self { shared: true, delegated: Some("Initialize"), routes: false, tokens: true, ..base },
            _ => Self { shared: true, ..base },
        }
    }

    /// The class after which the cloud account of `account` is named.
    pub(crate) fn home(self, account: Account) -> Account {
        if self.shared && account == B { A } else { account }
    }

    /// Whether the classes of these names work in one cloud account.
    pub(crate) fn same_cloud(self, one: &str, other: &str) -> bool {
        Account::named(one).zip(Account::named(other)).is_some_and(|(one, other)| self.home(one) == self.home(other))
    }

    /// The classes with a duty on a Node that `owner` has, and their rights.
    pub(crate) fn holders(self, owner: Account) -> Vec<(Account, &'static str)> {
        match self.delegated.filter(|_| owner == B) {
            Some("Lifecycle") => vec![(A, "Lifecycle"), (B, "Initialize")],
            Some(_) => vec![(A, "Initialize"), (B, "Lifecycle")],
            None => vec![(owner, "All")],
        }
    }

    /// The `--cluster-cidr` of its CCM, if that keeps routes. Two classes with one route table need ranges of their own.
    pub(crate) fn cluster_cidr(self, account: Account) -> Option<&'static str> {
        let range = match account {
            A if self.shared => "10.128.0.0/16",
            B if self.shared => "10.129.0.0/16",
            _ => "10.128.0.0/15",
        };
        (self.routes && !account.is_direct()).then_some(range)
    }

    /// A pod CIDR for a machine of `account`. No two numbers give the same.
    pub(crate) fn pod_cidr(account: Account, number: u16) -> String {
        let [high, low] = number.checked_mul(4).unwrap().to_be_bytes();
        format!("10.{}.{high}.{low}/30", if account == B { 129 } else { 128 })
    }

    /// Whether a Node of `owner` with this pod CIDR lies in the range of the class that shares its route table.
    pub(crate) fn is_in_other_range(self, owner: Account, cidr: &str) -> bool {
        self.shared && (owner == B) != cidr.starts_with("10.129.")
    }

    /// The class as it begins. As a merge patch, it undoes every edit.
    pub(crate) fn class(self, account: Account) -> Value {
        let direct = account.is_direct();
        let mut spec = json!({
            "priority": 0,
            "controller": {"type": if direct { "Direct" } else { "Scoped" }, "identities": [identity(account.name)]},
            "nodes": {
                "providerIDs": [format!("{}://*", account.vendor)],
                "discovery": "Enabled",
                "observe": null,
                "deletion": {"gracePeriodSeconds": GRACE_SECONDS, "maxNodes": self.budget, "periodSeconds": 86_400},
            },
            "services": {
                "default": if self.direct_serves { direct } else { account == A },
                "foreignNodes": if direct && self.direct_serves { "Exclude" } else { "Keep" },
            },
        });
        if let Some(range) = self.cluster_cidr(account) {
            spec["controller"]["routes"] = "Enabled".into();
            spec["controller"]["routeTable"] = self.home(account).name.into();
            spec["controller"]["routeCIDRs"] = json!([range]);
        }
        if self.companion && account == A {
            spec["controller"]["companions"] = json!([companion(A.name)]);
        }
        if let Some(duty) = self.delegated.filter(|_| account == B) {
            spec["nodes"]["delegations"] = json!([{"duty": duty, "className": A.name}]);
        }
        json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": account.name}, "spec": spec})
    }
}
