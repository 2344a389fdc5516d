//! The engine's look at one Node or Service, and what follows from its write.

use std::{
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher},
    time::Duration,
};

use jiff::Timestamp;
use metes_api::ClassName;
use metes_client::{Subject, backoff};
use metes_policy::{Finding, list};
use tokio::time::Instant;

use super::{CONCURRENT_WRITES, Engine, Finished};
use crate::{
    WRITE_REFUSED,
    objects::{Entry, Key, Object},
    plan::{self, Context, Plan, Step},
    writes::{Outcome, UNDONE, Write},
};

/// Objects to look at before the loop reads its watches again.
const BATCH: usize = 128;
/// No object needs more writes in a row than this, so after that something must be undoing them.
const MOST_WRITES: u8 = 4;
/// How often a write to one version may end in 404 or 409 before that counts as a refusal.
const MOST_CONFLICTS: u8 = 3;
/// How long a watch may take to show why a write conflicted.
const WATCH_LAG: Duration = Duration::from_secs(1);
/// Events expire after an hour, so a refusal that lasts is recorded again.
const REFUSAL_PERIOD_SECONDS: i64 = 1800;

/// A write to a Node or a Service.
pub(super) struct Sent {
    key: Key,
    version: Box<str>,
    event: Option<(Subject, Finding)>,
    contenders: Box<[ClassName]>,
}

impl Engine {
    pub(super) fn stamp_batch(&mut self) {
        for _ in 0..BATCH {
            if self.writes.len() >= CONCURRENT_WRITES || !self.wiring.leadership.is_held() {
                return;
            }
            let Some(key) = self.objects.pop() else { return };
            self.stamp(key);
        }
    }

    /// `None` if the object waits for something that will bring it back.
    fn plan(&self, entry: &Entry) -> Option<Plan> {
        let (waited, now) = (entry.waiting_since.map(|since| since.elapsed()), Timestamp::now());
        Some(match &entry.object {
            Object::Node(node) if self.proofs.is_awaited(node) => return None,
            Object::Node(node) => {
                let until_overdue = waited.map(|waited| self.wiring.pending_warning.saturating_sub(waited));
                plan::for_node(node, self.proofs.verdict(node), &self.classes, until_overdue, now)
            }
            Object::Service(service) => match self.namespaces.get(&service.namespace) {
                Some(namespace) => {
                    let (earlier, services) = (entry.earlier.as_deref(), self.objects.services());
                    plan::for_service(service, Context { namespace, earlier, waited, services }, &self.classes, now)
                }
                // A new namespace's own event brings it back. One that was removed by force must not hold up a class.
                None => Plan { step: Step::Rest(None), contenders: Box::default(), look_again: None },
            },
        })
    }

    fn stamp(&mut self, key: Key) {
        let Some(plan) = self.objects.get(&key).and_then(|entry| self.plan(entry)) else { return };
        let Some(entry) = self.objects.get_mut(&key) else { return };
        match plan.step {
            Step::Write(write, event) => {
                entry.written = true;
                if let Write::Service { .. } = write {
                    entry.waiting_since = entry.waiting_since.map(|_| Instant::now());
                }
                let event = event.filter(|_| !entry.stuck).map(|finding| (entry.subject(), finding));
                let sent = Sent { key, version: entry.version.clone(), event, contenders: plan.contenders };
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
            Step::Rest(warning) => {
                (entry.failures, entry.stored, entry.stuck, entry.earlier) = (0, 0, false, None);
                self.settle(&key, plan.contenders, warning, "");
                if let Some(wait) = plan.look_again {
                    self.objects.recheck_after(key, wait);
                }
            }
        }
    }

    /// Notes that no class need wait for the object's write, and records `warning` once for each `occasion`.
    fn settle(&mut self, key: &str, contenders: Box<[ClassName]>, warning: Option<Finding>, occasion: &str) {
        let Some(entry) = self.objects.get_mut(key) else { return };
        // Not before: a class that started while the stamp was on its way would have a partial view.
        entry.contenders = contenders;
        let hash = |it: &Finding| BuildHasherDefault::<DefaultHasher>::new().hash_one((&it.message, occasion));
        if std::mem::replace(&mut entry.warned, warning.as_ref().map(hash)) != entry.warned
            && let Some(warning) = warning
        {
            self.wiring.events.record(entry.subject(), warning, occasion);
        }
        if self.objects.settle(key) {
            self.survey_within(Duration::ZERO);
        }
    }

    pub(super) fn on_object_written(&mut self, Sent { key, version, event, contenders }: Sent, outcome: Outcome) {
        if let (Outcome::Stored(addresses), Some((subject, mut finding))) = (&outcome, event) {
            if !addresses.is_empty() {
                finding.message += &format!(" Its address is {}.", list(addresses));
            }
            tracing::info!("{key}: {}", finding.message);
            self.wiring.events.record(subject, finding, &version);
        }
        let Some(entry) = self.objects.get_mut(&key) else { return };
        let (error, is_refusal) = match outcome {
            Outcome::Stored(_) => {
                entry.stored = entry.stored.saturating_add(1);
                if entry.stored <= MOST_WRITES {
                    return;
                }
                // Each such write brings an event, which would lead to the next one at once.
                entry.backing_off = true;
                (UNDONE.to_owned(), true)
            }
            Outcome::Overtaken(_) if entry.version != version => return,
            Outcome::Overtaken(_) if entry.failures < MOST_CONFLICTS => {
                entry.failures += 1;
                return self.objects.recheck_after(key, WATCH_LAG);
            }
            Outcome::Overtaken(error) | Outcome::Refused(error) => (error, true),
            Outcome::Failed(error) => (error, false),
        };
        tracing::warn!("{key} could not be stamped, and will be retried: {error}");
        self.wiring.metrics.write_errors.inc();
        (entry.failures, entry.stuck) = (entry.failures.saturating_add(1), entry.stuck || is_refusal);
        let wait = backoff(entry.failures);
        if is_refusal {
            let error: String = error.chars().take(700).collect();
            let message = format!("The controller cannot stamp this object, and keeps trying. The cause: {error}");
            let occasion = (Timestamp::now().as_second() / REFUSAL_PERIOD_SECONDS).to_string();
            self.settle(
                &key,
                contenders,
                Some(Finding { reason: WRITE_REFUSED, message, needs_attention: true }),
                &occasion,
            );
        }
        self.objects.recheck_after(key, wait);
    }
}
