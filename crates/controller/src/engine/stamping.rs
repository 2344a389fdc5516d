//! Reconciles one Node or Service, and handles the result of the write.

use std::time::Duration;

use jiff::Timestamp;
use metes_api::ClassName;
use metes_client::{Subject, log::node_or_service};
use metes_policy::{Finding, list, stable_hash};
use tokio::time::Instant;

use super::{
    Engine, Finished,
    reporting::{EVENT_PERIOD_SECONDS, with_page},
};
use crate::{
    WRITE_REFUSED,
    ownership::{
        Entry, Key, Kind, NextAction, Object,
        plan::{self, Plan, Step},
    },
    writes::{Outcome, Write},
};

/// How many objects are reconciled before the loop reads its watches again.
const BATCH: usize = 128;
const CONCURRENT_WRITES: usize = 16;
/// How long the retry of a hanging write is requeued for when its lane is full.
const LANE_WAIT: Duration = Duration::from_secs(5);

/// Writes in one lane never wait for those in another.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Lane {
    Nodes,
    Services,
    /// Retries of writes that took seconds to fail.
    Hanging,
}

/// How many writes are in flight, by [`Lane`].
pub(super) type Lanes = [usize; 3];

impl Lane {
    fn of(kind: Kind) -> Self {
        if kind == Kind::Node { Self::Nodes } else { Self::Services }
    }
}

pub(super) struct Sent {
    lane: Lane,
    at: Instant,
    key: Key,
    version: Box<str>,
    event: Option<(Subject, Finding)>,
    owner: Option<ClassName>,
    contenders: Box<[ClassName]>,
}

impl Engine {
    /// The kind of object to reconcile next: one with queued objects and with room for a write.
    pub(super) fn next_kind(&self) -> Option<Kind> {
        let is_due = |kind: &Kind| self.objects.has_work(*kind) && self.has_room(Lane::of(*kind));
        [Kind::Node, Kind::Service].into_iter().find(is_due)
    }

    fn has_room(&self, lane: Lane) -> bool {
        self.lanes[lane as usize] < CONCURRENT_WRITES
    }

    pub(super) fn stamp_batch(&mut self) {
        for _ in 0..BATCH {
            let Some(kind) = self.next_kind().filter(|_| self.wiring.leadership.is_held()) else { return };
            if let Some(key) = self.objects.pop(kind) {
                self.stamp(key);
            }
        }
    }

    /// `None` if the Node waits for its attestation, which will requeue it.
    fn plan(&self, entry: &Entry) -> Option<Plan> {
        let (waited, now) = (entry.waiting_since.map(|since| since.elapsed()), Timestamp::now());
        Some(match &entry.object {
            Object::Node(node) if self.attestations.is_awaited(node) => return None,
            Object::Node(node) => {
                plan::for_node(node, self.attestations.verdict(node), &self.classes, self.wiring.pending_warning, now)
            }
            Object::Service(service) => match self.namespaces.get(&service.namespace) {
                Some(namespace) => {
                    let (earlier, services) = (entry.earlier.as_deref(), self.objects.services());
                    plan::for_service(service, namespace, earlier, waited, services, &self.classes, now)
                }
                // A new Namespace's own event requeues the Service. A force-deleted Namespace must not block a class.
                None => {
                    Plan { step: Step::UpToDate(None), owner: None, contenders: Box::default(), requeue_after: None }
                }
            },
        })
    }

    fn stamp(&mut self, key: Key) {
        let Some(plan) = self.objects.get(&key).and_then(|entry| self.plan(entry)) else { return };
        let Some(entry) = self.objects.get_mut(&key) else { return };
        match plan.step {
            Step::Write(write, event) => self.send(key, write, event, plan.owner, plan.contenders),
            Step::UpToDate(warning) => {
                entry.attempts.reset();
                entry.earlier = None;
                self.settle(&key, plan.contenders, warning, "");
                if let Some(wait) = plan.requeue_after {
                    self.objects.requeue_after(key, wait);
                }
            }
        }
    }

    fn send(
        &mut self,
        key: Key,
        write: Write,
        event: Option<Finding>,
        owner: Option<ClassName>,
        contenders: Box<[ClassName]>,
    ) {
        let Some(entry) = self.objects.get_mut(&key) else { return };
        let lane = if entry.attempts.hangs() { Lane::Hanging } else { Lane::of(entry.kind()) };
        if lane == Lane::Hanging {
            entry.contenders = contenders.clone();
            if self.objects.settle(&key) {
                self.survey_within(Duration::ZERO);
            }
            if !self.has_room(lane) {
                return self.objects.requeue_after(key, LANE_WAIT);
            }
        }
        let Some(entry) = self.objects.get_mut(&key) else { return };
        let is_reminder = entry.waiting_since.is_some();
        if is_reminder {
            entry.waiting_since = Some(Instant::now());
        }
        let found = (!is_reminder).then(|| stable_hash(&format!("{:?}", entry.object)) as u32);
        entry.attempts.begin(found, Timestamp::now());
        entry.written = true;
        self.lanes[lane as usize] += 1;

        let event = event.filter(|_| !entry.attempts.is_stuck).map(|finding| (entry.subject(), finding));
        let sent = Sent { lane, at: Instant::now(), key, version: entry.version.clone(), event, owner, contenders };
        let (since, seconds) = (entry.queued_at, self.wiring.metrics.stamp_seconds.clone());
        let client = self.wiring.client.clone();
        self.writes.spawn(async move {
            let outcome = write.send(client, &sent.version).await;
            if let Outcome::Stored(_) = outcome {
                seconds.observe(since.elapsed().as_secs_f64());
            }
            Finished::Object(sent, outcome)
        });
    }

    /// Marks the object as synced, so that no class waits for it. Records `warning` once for each `occasion`.
    fn settle(&mut self, key: &str, contenders: Box<[ClassName]>, warning: Option<Finding>, occasion: &str) {
        let Some(entry) = self.objects.get_mut(key) else { return };
        // Update this only now. A class that became Ready while the stamp was in flight would have a partial view.
        entry.contenders = contenders;
        let hash = |it: &Finding| Entry::warning_digest(&it.message, occasion);
        if std::mem::replace(&mut entry.warned, warning.as_ref().map(hash)) != entry.warned
            && let Some(warning) = warning
        {
            self.wiring.events.record(entry.subject(), with_page(warning), occasion);
        }
        if self.objects.settle(key) {
            self.survey_within(Duration::ZERO);
        }
    }

    pub(super) fn on_object_written(&mut self, sent: Sent, outcome: Outcome) {
        let Sent { lane, at, key, version, event, owner, contenders } = sent;
        let (class, (node, service)) = (owner.as_ref().map(ClassName::as_str), node_or_service(&key));
        self.lanes[lane as usize] -= 1;
        if let (Outcome::Stored(addresses), Some((subject, mut finding))) = (&outcome, event) {
            if !addresses.is_empty() {
                finding.message += &format!(" Its address is {}.", list(addresses));
            }
            tracing::info!(class, node, service, reason = finding.reason, "{}", finding.message);
            self.wiring.events.record(subject, finding, &version);
        }
        let Some(entry) = self.objects.get_mut(&key) else { return };
        let was_stored = matches!(outcome, Outcome::Stored(_));
        let (error, wait) = match entry.attempts.end(outcome, at.elapsed(), entry.version != version) {
            NextAction::Await => return,
            NextAction::Requeue(wait) => return self.objects.requeue_after(key, wait),
            NextAction::Retry { cause, wait } => (cause, wait),
        };
        // Undoing a write causes an event, which would otherwise trigger the next write at once.
        entry.backing_off |= was_stored;
        tracing::warn!(class, node, service, error, "cannot write the stamp, and will retry");
        self.wiring.metrics.write_errors.inc();
        if entry.attempts.is_stuck {
            let error: String = error.chars().take(700).collect();
            let message = format!("The metes controller cannot write this object's stamp, and will retry: {error}");
            let occasion = (Timestamp::now().as_second() / EVENT_PERIOD_SECONDS).to_string();
            let warning = Finding { reason: WRITE_REFUSED, message, needs_attention: true };
            self.settle(&key, contenders, Some(warning), &occasion);
        }
        self.objects.requeue_after(key, wait);
    }
}
