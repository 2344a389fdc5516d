//! The API requests that the delete lock needs. The decisions are in [`metes_policy::delete_lock`].

use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::{Api, Client, ResourceExt, api::ListParams};
use metes_api::{ClassName, Deletion, keys};
use metes_policy::{
    Finding,
    delete_lock::{Candidate, Hold, Ledger, check_grace, check_pause},
    rights::{Action, Grant, Rights},
};
use tokio::sync::Mutex;

use super::serving::Serving;
use crate::{Bare, PAGE_SIZE, Recorder, Slim, Subject, code, list_pages, timed};

/// Why a deletion may not go ahead.
#[derive(Debug, thiserror::Error)]
pub enum DeleteError {
    /// A pause, the grace period or the budget forbids the deletion for now.
    #[error(transparent)]
    Held(#[from] Hold),
    /// A request to the API server failed.
    #[error("{}", crate::describe(.0))]
    Api(#[from] kube::Error),
    /// The record of earlier deletions cannot be read, so the budget is unknown.
    #[error(
        "the annotation {key} on the Lease {namespace}/{0} is damaged, so the delete budget is unknown; \
         remove the annotation to start a new budget",
        key = keys::DELETIONS,
        namespace = keys::NAMESPACE
    )]
    Damaged(String),
}

/// Reads the record of recent deletions from a class's deletions Lease, if there is one.
pub fn read_ledger(lease: &Lease) -> Result<Option<Ledger>, DeleteError> {
    let stored = lease.annotations().get(keys::DELETIONS).map(|text| serde_json::from_str(text));
    stored.transpose().map_err(|_| DeleteError::Damaged(lease.name_any()))
}

/// One class's delete lock.
pub struct DeleteLock {
    client: Client,
    class: ClassName,
    events: Recorder,
    /// Serializes this process's deletions, so that their writes to the ledger do not conflict.
    turn: Mutex<()>,
}

impl DeleteLock {
    /// Creates the lock for `class`.
    pub fn new(client: Client, class: ClassName, events: Recorder) -> Self {
        Self { client, class, events, turn: Mutex::new(()) }
    }

    /// Decides whether `node`, a Node of `owner`, may be deleted now, and unless `dry_run` charges it to the budget.
    ///
    /// The caller must use the Node's UID as a precondition of the deletion.
    pub async fn admit(
        &self,
        serving: &Serving,
        owner: Option<&ClassName>,
        mut node: Candidate,
        dry_run: bool,
    ) -> Result<(), DeleteError> {
        check_pause(&serving.classes, &self.class, owner)?;
        let rules = &serving.class.spec.nodes.deletion;
        let lease =
            timed(Api::<Lease>::namespaced(self.client.clone(), keys::NODE_LEASE_NAMESPACE).get_opt(&node.name))
                .await?;
        node.last_heartbeat = lease.and_then(|lease| lease.spec?.renew_time).map(|time| time.0);
        check_grace(rules, &node, Timestamp::now())?;
        if node.expected {
            return Ok(());
        }
        let _turn = self.turn.lock().await;
        let mut conflicts = 0;
        loop {
            match self.spend(rules, &node, dry_run).await {
                Err(DeleteError::Api(error)) if code(&error) == Some(409) && conflicts < 3 => conflicts += 1,
                outcome => return outcome,
            }
        }
    }

    async fn spend(&self, rules: &Deletion, node: &Candidate, dry_run: bool) -> Result<(), DeleteError> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), keys::NAMESPACE);
        let name = keys::deletions_lease(&self.class);
        let mut lease = timed(leases.get(&name)).await?;
        let stored = read_ledger(&lease)?;
        let mut ledger = match stored.clone().filter(|ledger| ledger.is_current(rules, Timestamp::now())) {
            Some(ledger) => ledger,
            None => Ledger::open(Timestamp::now(), self.count_nodes().await?),
        };
        let verdict = ledger.spend(&self.class, rules, node);
        if !dry_run && stored.as_ref() != Some(&ledger) {
            let text = serde_json::to_string(&ledger).map_err(kube::Error::SerdeError)?;
            lease.annotations_mut().insert(keys::DELETIONS.into(), text);
            timed(leases.replace(&name, &Default::default(), &lease)).await?;
            if let Err(hold) = &verdict {
                let message = format!(
                    "The delete lock stops class {} from deleting this Node, because {hold}. If the machine still \
                     exists, check the CCM's credentials. If it is gone, let the Node go now: kubectl delete node {}",
                    self.class, node.name
                );
                tracing::warn!(class = %self.class, node = node.name, "{message}");
                let subject = Subject { namespace: None, name: node.name.clone(), uid: node.uid.clone() };
                self.events.record(subject, Finding { reason: "DeletionHeld", message, needs_attention: true }, "");
            }
        }
        Ok(verdict?)
    }

    /// Counts the Nodes that the class may delete. The count in its status is stale while the controller is down.
    async fn count_nodes(&self) -> kube::Result<u32> {
        let nodes = Api::<Slim<Bare<Node>>>::all(self.client.clone());
        let may_delete: Vec<_> = Action::Delete.columns(Grant::Yes).into_iter().map(Rights::as_str).collect();
        let selector = format!("{} in ({})", keys::rights(&self.class), may_delete.join(","));
        let mut count = 0_u32;
        let params = ListParams::default().labels(&selector).limit(PAGE_SIZE);
        list_pages(&nodes, params, |_| count = count.saturating_add(1)).await?;
        Ok(count)
    }
}
