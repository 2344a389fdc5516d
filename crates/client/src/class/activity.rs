//! What a gateway or a native CCM reports about its CCM in each heartbeat.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use metes_policy::controllers::Skipped;
use tokio::sync::watch;

const WATCHES: &str = "watches-services";
const SERVING: &str = "serving";
const IDLE: &str = "idle";
const NODES_AT: &str = "nodes-at=";

/// What a CCM is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Activity {
    /// Whether the CCM has ever watched Services through its gateway.
    pub watches_services: bool,
    /// Whether the CCM is watching the cluster now.
    pub is_serving: bool,
    /// Whether the CCM has had no watch for so long that it cannot be reconnecting, as a standby replica has.
    pub is_idle: bool,
    /// The work that the CCM is known not to do.
    pub skipped: Vec<Skipped>,
}

impl Activity {
    /// Reads the words of a heartbeat, and the resourceVersion among them. Unknown words are ignored.
    pub(super) fn parse(words: &[&str]) -> (Self, u64) {
        let skipped = Skipped::ALL.into_iter().filter(|it| words.contains(&it.as_str())).collect();
        let nodes_at = words.iter().find_map(|word| word.strip_prefix(NODES_AT)?.parse().ok()).unwrap_or(0);
        let [watches_services, is_serving, is_idle] = [WATCHES, SERVING, IDLE].map(|word| words.contains(&word));
        (Self { watches_services, is_serving, is_idle, skipped }, nodes_at)
    }
}

/// Passes a CCM's activity to the task that writes the heartbeats.
#[derive(Clone, Default)]
pub struct Reporter {
    pub(super) activity: watch::Sender<Activity>,
    nodes_at: Arc<AtomicU64>,
}

impl Reporter {
    /// Changes the activity. A change is written at once.
    pub fn update(&self, change: impl FnOnce(&mut Activity)) {
        self.activity.send_if_modified(|activity| {
            let before = activity.clone();
            change(activity);
            *activity != before
        });
    }

    /// Follows the activity.
    pub fn subscribe(&self) -> watch::Receiver<Activity> {
        self.activity.subscribe()
    }

    /// Notes that the CCM has been sent its Nodes up to this resourceVersion. A handover waits for that.
    pub fn has_sent_nodes(&self, version: &str) {
        self.nodes_at.fetch_max(version.parse().unwrap_or(0), Relaxed);
    }

    pub(super) fn words(&self) -> String {
        let activity = self.activity.borrow();
        let flags = [
            activity.watches_services.then_some(WATCHES),
            activity.is_serving.then_some(SERVING),
            activity.is_idle.then_some(IDLE),
        ];
        let words: Vec<_> = flags.into_iter().flatten().chain(activity.skipped.iter().map(|it| it.as_str())).collect();
        format!("{NODES_AT}{} {}", self.nodes_at.load(Relaxed), words.join(" ")).trim_end().into()
    }
}
