//! Schedules the verification of Nodes' evidence. Jobs run outside the main loop, a few at a time, and a Node whose
//! evidence was refused is retried with a backoff.

mod job;
mod keys;
mod requests;
mod sources;

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    time::Duration,
};

use job::Job;
use kube::{Client, api::ObjectMeta};
use metes_api::keys::{ATTESTED_INSTANCE, CLAIMED_BY, EVIDENCE, OWNER, REQUESTED_CLASS, STATE};
use metes_attest::{Reason, Verdict};
use metes_client::{Timers, backoff};
use metes_policy::{Classes, node::Node};
use sources::{Change, Sources};
use tokio::{task::JoinSet, time::Instant};

use crate::ownership::{Index, Key};

const CONCURRENT_JOBS: usize = 4;
/// Evidence is cached only for this many queued Nodes, and only up to this size. Otherwise the job reads it again.
const CACHED_NODES: usize = 64;
const CACHED_BYTES: usize = 8 * 1024;
/// How soon evidence that is not valid yet is verified again.
const NOT_YET_RETRY: Duration = Duration::from_secs(10);
/// After this many inconclusive jobs, which take about 3 s, a new Node is stamped without a verdict.
const MAX_INCONCLUSIVE: u8 = 6;

/// The verification state of an unattested Node that has, or once had, evidence or a CSR.
#[derive(Default)]
struct Case {
    /// A hash of every field of the Node that the verdict depends on.
    inputs: u64,
    /// Empty if the Node's CSR was seen before the Node.
    uid: Box<str>,
    has_evidence: bool,
    evidence: Option<String>,
    /// The serial number of the job that is verifying the Node.
    job: Option<u64>,
    /// Whether the inputs have changed since that job began.
    inputs_changed: bool,
    not_before: Option<Instant>,
    failures: u8,
    /// Whether the Node's first stamp may now be written, with or without a verdict.
    may_stamp: bool,
    verdict: Option<Verdict>,
}

impl Case {
    /// Records the result of a job. `failed` means that the job could not be completed.
    fn record(&mut self, verdict: Option<Verdict>, failed: bool, now: Instant) {
        let is_accepted = verdict.as_ref().is_some_and(|verdict| verdict.outcome.is_ok());
        let is_conclusive = is_accepted || !(failed || self.inputs_changed);
        if !is_conclusive || reason(verdict.as_ref()).is_some() {
            self.not_before = Some(now + backoff(self.failures));
            self.failures = self.failures.saturating_add(1);
        }
        self.may_stamp |= is_conclusive || self.failures >= MAX_INCONCLUSIVE;
        self.verdict = verdict;
    }
}

struct Finished {
    key: Key,
    serial: u64,
    outcome: Result<Option<Verdict>, String>,
}

pub(crate) struct Update(Result<Finished, Change>);

pub(crate) struct Attestations {
    sources: Sources,
    cases: BTreeMap<Key, Case>,
    /// When each case is next verified.
    due: Timers<Key>,
    jobs: JoinSet<Finished>,
    serial: u64,
    /// Jobs up to this serial number were started with classes or keys that have since changed.
    outdated: u64,
    /// The name and UID of the Node that each instance has attested. It is set as soon as there is a verdict, so that a
    /// second Node cannot use the instance before the label is written.
    holders: BTreeMap<Box<str>, (Key, Box<str>)>,
    hasher: RandomState,
}

impl Attestations {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            sources: Sources::new(client),
            cases: BTreeMap::new(),
            due: Timers::default(),
            jobs: JoinSet::new(),
            serial: 0,
            outdated: 0,
            holders: BTreeMap::new(),
            hasher: RandomState::new(),
        }
    }

    /// Whether the CSRs have been listed, or are not needed. Until then, any new Node may have one.
    pub(crate) fn knows_requests(&self) -> bool {
        self.sources.knows_requests()
    }

    pub(crate) fn on_classes(&mut self, classes: &Classes) {
        self.sources.follow(classes);
        self.reopen_all();
    }

    /// Returns true if the Node's case was closed. The Node must then be requeued, even if it looks unchanged.
    pub(crate) fn on_node(&mut self, metadata: &ObjectMeta, node: &Node) -> bool {
        let evidence = metadata.annotations.as_ref().and_then(|annotations| annotations.get(EVIDENCE));
        let is_attested = node.attested().is_some();
        if let Some(instance) = node.labels.get(ATTESTED_INSTANCE).filter(|_| is_attested) {
            self.holders.insert(instance.into(), (Key::from(&*node.name), node.uid.clone()));
        }
        // Keep the case when the evidence is removed, or a Node could reset its backoff that way.
        let has_case = self.cases.get(&*node.name).is_some_and(|case| case.uid == node.uid);
        if is_attested || !(has_case || evidence.is_some() || self.sources.requests(&node.name).next().is_some()) {
            let closed = self.cases.remove_entry(&*node.name);
            return closed.inspect(|(key, _)| self.due.cancel(key)).is_some();
        }
        let key = Key::from(&*node.name);
        let labels = [REQUESTED_CLASS, OWNER, CLAIMED_BY].map(|key| node.labels.get(key));
        let inputs = self.hasher.hash_one((&node.uid, evidence, &node.provider_id, node.uninitialized, labels));
        let case = self.cases.entry(key.clone()).or_default();
        if case.uid != node.uid {
            *case = Case { uid: node.uid.clone(), ..Case::default() };
        }
        if std::mem::replace(&mut case.inputs, inputs) != inputs {
            case.has_evidence = evidence.is_some();
            let fits = |text: &&String| self.due.count() < CACHED_NODES && text.len() <= CACHED_BYTES;
            case.evidence = evidence.filter(fits).cloned();
            self.reopen(key);
        }
        false
    }

    /// Schedules the Node to be verified again, as soon as its backoff allows.
    fn reopen(&mut self, key: Key) {
        let Some(case) = self.cases.get_mut(&key) else { return };
        // Do not write an outdated refusal. It could race with the Node's next attempt.
        case.verdict.take_if(|verdict| verdict.outcome.is_err());
        case.inputs_changed = case.job.is_some();
        let due = Instant::now().max(case.not_before.unwrap_or_else(Instant::now));
        if case.job.is_none() {
            self.due.set(key, due);
        }
    }

    /// Drops every unwritten verdict, and schedules every case to be verified again.
    pub(crate) fn reopen_all(&mut self) {
        self.outdated = self.serial;
        self.cases.values_mut().for_each(|case| (case.verdict, case.may_stamp) = (None, false));
        self.reopen_where(|_| true);
    }

    fn reopen_where(&mut self, wanted: impl Fn(&Case) -> bool) {
        let keys: Vec<_> = self.cases.iter().filter(|(_, case)| wanted(case)).map(|(key, _)| key.clone()).collect();
        keys.into_iter().for_each(|key| self.reopen(key));
    }

    /// Forgets deleted Nodes, which frees their instances for other Nodes.
    pub(crate) fn sweep(&mut self, objects: &Index) {
        for (key, _) in self.cases.extract_if(.., |key, _| objects.node(key).is_none()) {
            self.due.cancel(&key);
        }
        let held = self.holders.len();
        self.holders.retain(|_, holder| exists(holder, objects));
        if self.holders.len() < held {
            self.reopen_where(|case| reason(case.verdict.as_ref()) == Some(Reason::InstanceTaken));
        }
    }

    /// Whether a new Node's first stamp should wait for a verdict, which may override what its kubelet reports.
    pub(crate) fn is_awaited(&self, node: &Node) -> bool {
        self.sources.has_attestors()
            && node.labels.get(STATE).is_none()
            && node.attested().is_none()
            && (!self.knows_requests() || self.cases.get(&*node.name).is_some_and(|case| !case.may_stamp))
    }

    pub(crate) fn verdict(&self, node: &Node) -> Option<&Verdict> {
        self.cases.get(&*node.name)?.verdict.as_ref()
    }

    /// When [`Self::start_jobs`] has something to do.
    pub(crate) fn next_due(&self) -> Option<Instant> {
        self.due
            .next()
            .filter(|_| self.jobs.len() < CONCURRENT_JOBS && self.sources.has_attestors() && self.knows_requests())
    }

    pub(crate) fn start_jobs(&mut self, objects: &Index) {
        while self.next_due().is_some()
            && let Some(key) = self.due.pop_due(Instant::now())
        {
            let Some(case) = self.cases.get_mut(&key) else { continue };
            let Some(node) = objects.node(&key).filter(|node| node.attested().is_none()) else {
                self.cases.remove(&key);
                continue;
            };
            if case.verdict.as_ref().is_some_and(|verdict| verdict.outcome.is_ok()) {
                continue;
            }
            // The case is reopened once the ConfigMaps have been listed.
            if case.has_evidence && !self.sources.knows_config_maps() {
                continue;
            }
            self.serial += 1;
            (case.uid, case.job, case.inputs_changed) = (node.uid.clone(), Some(self.serial), false);
            let job = Job {
                client: self.sources.client.clone(),
                verifier: self.sources.verifier.clone(),
                node: node.clone(),
                has_evidence: case.has_evidence,
                evidence: case.evidence.take(),
                requests: self.sources.requests(&key).cloned().collect(),
            };
            let serial = self.serial;
            self.jobs.spawn(async move { Finished { key, serial, outcome: job.run().await } });
        }
    }

    /// Waits for a job to finish or a source to change. This is cancel safe.
    pub(crate) async fn next(&mut self) -> Update {
        tokio::select! {
            Some(Ok(finished)) = self.jobs.join_next() => Update(Ok(finished)),
            change = self.sources.next() => Update(Err(change)),
        }
    }

    /// Returns the Node to requeue, and its verdict if it has one.
    pub(crate) fn apply(&mut self, update: Update, objects: &Index) -> Option<(Key, Option<Verdict>)> {
        match update.0 {
            Ok(finished) => return self.on_finished(finished, objects),
            Err(Change::Trust) => self.reopen_all(),
            Err(Change::Requests(nodes)) => {
                for key in nodes.into_iter().map(Key::from) {
                    self.cases.entry(key.clone()).or_default();
                    self.reopen(key);
                }
            }
        }
        None
    }

    fn on_finished(&mut self, finished: Finished, objects: &Index) -> Option<(Key, Option<Verdict>)> {
        let Finished { key, serial, outcome } = finished;
        let case = self.cases.get_mut(&key).filter(|case| case.job == Some(serial))?;
        case.job = None;
        if serial <= self.outdated {
            self.reopen(key);
            return None;
        }
        let failed = outcome.is_err();
        if let Err(error) = &outcome {
            tracing::warn!(node = &*key, error, "cannot verify the Node's evidence, and will retry");
        }
        let mut verdict = outcome.ok().flatten();
        // Keys that are still being fetched for the first time are not missing. The response reopens the case.
        if reason(verdict.as_ref()) == Some(Reason::TrustUnavailable) && self.sources.is_fetching() {
            case.not_before = Some(Instant::now() + backoff(0));
            if case.inputs_changed {
                self.reopen(key);
            }
            return None;
        }
        if let Some(verdict) = &mut verdict
            && let Some(instance) = verdict.outcome.as_ref().ok().and_then(|it| it.instance.as_deref())
        {
            match self.holders.get(instance).filter(|holder| holder.1 != case.uid && exists(holder, objects)) {
                Some((holder, _)) => verdict.yield_to(holder),
                None => _ = self.holders.insert(instance.into(), (key.clone(), case.uid.clone())),
            }
        }
        let reason = reason(verdict.as_ref());
        case.record(verdict.clone(), failed, Instant::now());
        if reason == Some(Reason::UnknownKey) {
            self.sources.refresh_keys();
        }
        if failed || case.inputs_changed {
            self.reopen(key.clone());
        } else if reason == Some(Reason::NotYetValid) {
            self.due.set(key.clone(), Instant::now() + NOT_YET_RETRY);
        }
        Some((key, verdict))
    }
}

fn reason(verdict: Option<&Verdict>) -> Option<Reason> {
    Some(verdict?.outcome.as_ref().err()?.reason)
}

fn exists((name, uid): &(Key, Box<str>), objects: &Index) -> bool {
    objects.node(name).is_some_and(|node| node.uid == *uid)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_first_stamp_waits_for_only_a_few_inconclusive_jobs() {
        let jobs_until_stamp = |failed, inputs_changed| {
            let mut case = Case { inputs_changed, ..Case::default() };
            (1..100).find(|_| {
                case.record(None, failed, Instant::now());
                case.may_stamp
            })
        };
        assert_eq!(jobs_until_stamp(false, false), Some(1));
        assert_eq!([jobs_until_stamp(true, false), jobs_until_stamp(false, true)], [Some(MAX_INCONCLUSIVE); 2]);
    }
}
