//! Specs of the classes that many tests use.

use metes_testbed::Metes;
use serde_json::{Value, json};

use crate::support::*;

/// A class for one vendor's providerIDs, whose deletions the lock never holds, so that only ownership protects a Node.
pub(crate) fn class_for(vendor: &str) -> Value {
    let deletion = json!({"gracePeriodSeconds": 0, "maxNodes": 1000});
    json!({"nodes": {"providerIDs": [format!("{vendor}://*")], "deletion": deletion}})
}

/// [`class_for`], as the default class for Services.
pub(crate) fn default_for(vendor: &str) -> Value {
    with(class_for(vendor), json!({"services": {"default": true}}))
}

pub(crate) fn direct_class(vendor: &str) -> Value {
    with(class_for(vendor), json!({"controller": {"type": "Direct"}, "services": {"default": true}}))
}

/// Class `checker` has only `Lifecycle` on the Nodes of class `a`, and `a` has only `Observe`.
pub(crate) async fn split_duties(metes: &Metes) {
    let delegations =
        json!([{"duty": "Initialize", "className": "starter"}, {"duty": "Lifecycle", "className": "checker"}]);
    let owner = json!({"controller": {"routes": "Enabled"}, "nodes": {"delegations": delegations}});
    let helper = json!({"nodes": {"discovery": "Disabled"}});
    metes.ready_classes(&[("starter", helper.clone()), ("checker", helper)]).await;
    metes.ready_classes(&[("a", with(class_for("alpha"), owner))]).await;
}
