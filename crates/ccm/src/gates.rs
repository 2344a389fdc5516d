//! The feature gates of `k8s.io/cloud-provider` that this runtime honors. As upstream, all are off by default.

use std::str::FromStr;

/// Reconciles routes when a Node changes, and not on a timer.
pub(crate) const WATCH_BASED_ROUTES: &str = "CloudControllerManagerWatchBasedRoutesReconciliation";
/// Keeps a machine's extra labels on its Node after the Node is initialized.
pub(crate) const LABEL_RECONCILIATION: &str = "CloudNodeAdditionalLabelsReconciliation";
/// Lets a leader that could not renew its Lease in time carry on, if no other process has taken the Lease.
pub(crate) const LEADER_RECOVERY: &str = "LeaderElectionRecovery";

const HONORED: [&str; 3] = [WATCH_BASED_ROUTES, LABEL_RECONCILIATION, LEADER_RECOVERY];

/// One item of `--feature-gates`.
#[derive(Clone, Debug)]
pub(crate) struct Gate {
    pub(crate) name: String,
    /// `None` for a gate that has no effect here. It is accepted, because vendors' manifests set such gates.
    pub(crate) is_on: Option<bool>,
}

impl FromStr for Gate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (name, value) = text.split_once('=').unwrap_or((text, ""));
        let (name, value) = (name.trim(), value.trim());
        let is_on = match value {
            _ if !HONORED.contains(&name) => None,
            "true" | "True" | "TRUE" | "t" | "T" | "1" => Some(true),
            _ if metes_policy::is_false(value) => Some(false),
            _ => return Err(format!("write {name}=true or {name}=false")),
        };
        Ok(Self { name: name.into(), is_on })
    }
}
