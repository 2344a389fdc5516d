//! Which Nodes' evidence is verified when. The work is done off the loop, a few Nodes at a time, and a Node whose
//! evidence was refused waits longer each time.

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
/// Evidence is held only for so many waiting Nodes, and up to this size. The others' is read again in its turn.
const HELD: (usize, usize) = (64, 8 * 1024);
/// How soon evidence that is not valid yet gets another look.
const NOT_YET_RETRY: Duration = Duration::from_secs(10);
/// After so many jobs that settle nothing, about 3 s, a new Node is stamped without a verdict.
const PATIENCE: u8 = 6;

/// A Node that has no attestation, and has or had evidence or a certificate request.
#[derive(Default)]
struct Case {
    /// A hash of all that a verdict reads of the Node.
    inputs: u64,
    /// Empty until the Node has been seen, if its request came first.
    uid: Box<str>,
    has_evidence: bool,
    evidence: Option<String>,
    /// The serial number of the job that is verifying it.
    job: Option<u64>,
    /// Whether something has changed since that job began.
    overtaken: bool,
    not_before: Option<Instant>,
    failures: u8,
    /// Whether its first stamp need wait no longer.
    tried: bool,
    verdict: Option<Verdict>,
}

impl Case {
    /// Notes what came of a job. `failed`: it could not be finished.
    fn record(&mut self, verdict: Option<Verdict>, failed: bool, now: Instant) {
        let is_accepted = verdict.as_ref().is_some_and(|verdict| verdict.outcome.is_ok());
        let settles = is_accepted || !(failed || self.overtaken);
        if !settles || reason(verdict.as_ref()).is_some() {
            self.not_before = Some(now + backoff(self.failures));
            self.failures = self.failures.saturating_add(1);
        }
        self.tried |= settles || self.failures >= PATIENCE;
        self.verdict = verdict;
    }
}

struct Finished {
    key: Key,
    serial: u64,
    outcome: Result<Option<Verdict>, String>,
}

/// Something that [`Attestations::take_in`] must see.
pub(crate) struct News(Result<Finished, Change>);

pub(crate) struct Attestations {
    client: Client,
    sources: Sources,
    cases: BTreeMap<Key, Case>,
    /// When each case is next verified.
    due: Timers<Key>,
    jobs: JoinSet<Finished>,
    serial: u64,
    /// Jobs up to this one were begun with classes or keys that have changed since.
    outdated: u64,
    /// The name and UID of the Node that each instance attests, from the verdict on, so that no second one can get in
    /// before the label is written.
    holders: BTreeMap<Box<str>, (Key, Box<str>)>,
    hasher: RandomState,
}

impl Attestations {
    pub(crate) fn new(client: Client) -> Self {
        Self {
            sources: Sources::new(client.clone()),
            client,
            cases: BTreeMap::new(),
            due: Timers::default(),
            jobs: JoinSet::new(),
            serial: 0,
            outdated: 0,
            holders: BTreeMap::new(),
            hasher: RandomState::new(),
        }
    }

    /// Whether the certificate requests are listed, or not needed. Until then any new Node may have one.
    pub(crate) fn knows_requests(&self) -> bool {
        self.sources.knows_requests()
    }

    pub(crate) fn on_classes(&mut self, classes: &Classes) {
        self.sources.follow(classes);
        self.reopen_all();
    }

    /// Tells whether the Node's case was closed, so that it may need a look although it seems unchanged.
    pub(crate) fn on_node(&mut self, metadata: &ObjectMeta, node: &Node) -> bool {
        let evidence = metadata.annotations.as_ref().and_then(|annotations| annotations.get(EVIDENCE));
        let is_attested = node.attested().is_some();
        if let Some(instance) = node.labels.get(ATTESTED_INSTANCE).filter(|_| is_attested) {
            self.holders.insert(instance.into(), (Key::from(&*node.name), node.uid.clone()));
        }
        // A case outlives its evidence, or removing that would end the Node's wait.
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
            case.evidence = evidence.filter(|text| self.due.count() < HELD.0 && text.len() <= HELD.1).cloned();
            self.reopen(key);
        }
        false
    }

    /// Has the Node verified again, as soon as it may be.
    fn reopen(&mut self, key: Key) {
        let Some(case) = self.cases.get_mut(&key) else { return };
        // A refusal that is out of date is not worth writing, least of all in a race with the Node's next attempt.
        case.verdict.take_if(|verdict| verdict.outcome.is_err());
        case.overtaken = case.job.is_some();
        let due = Instant::now().max(case.not_before.unwrap_or_else(Instant::now));
        if case.job.is_none() {
            self.due.set(key, due);
        }
    }

    /// Drops every verdict that is not written yet, and has every case verified again.
    pub(crate) fn reopen_all(&mut self) {
        self.outdated = self.serial;
        self.cases.values_mut().for_each(|case| (case.verdict, case.tried) = (None, false));
        self.reopen_where(|_| true);
    }

    fn reopen_where(&mut self, wanted: impl Fn(&Case) -> bool) {
        let keys: Vec<_> = self.cases.iter().filter(|(_, case)| wanted(case)).map(|(key, _)| key.clone()).collect();
        keys.into_iter().for_each(|key| self.reopen(key));
    }

    /// Forgets the Nodes that are gone, and so frees their instances.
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

    /// Whether a new Node's first stamp should wait a moment for its first verdict, which may overrule its own word.
    pub(crate) fn is_awaited(&self, node: &Node) -> bool {
        self.sources.has_attestors()
            && node.labels.get(STATE).is_none()
            && node.attested().is_none()
            && (!self.knows_requests() || self.cases.get(&*node.name).is_some_and(|case| !case.tried))
    }

    /// What should be recorded on the Node.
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
            // The end of their list reopens it.
            if case.has_evidence && !self.sources.knows_config_maps() {
                continue;
            }
            self.serial += 1;
            (case.uid, case.job, case.overtaken) = (node.uid.clone(), Some(self.serial), false);
            let job = Job {
                client: self.client.clone(),
                verifier: self.sources.verifier(),
                node: node.clone(),
                has_evidence: case.has_evidence,
                evidence: case.evidence.take(),
                requests: self.sources.requests(&key).cloned().collect(),
            };
            let serial = self.serial;
            self.jobs.spawn(async move { Finished { key, serial, outcome: job.run().await } });
        }
    }

    /// Loses nothing if it is cancelled.
    pub(crate) async fn next(&mut self) -> News {
        tokio::select! {
            Some(Ok(finished)) = self.jobs.join_next() => News(Ok(finished)),
            change = self.sources.next() => News(Err(change)),
        }
    }

    /// Returns the Node that needs a look, and its verdict if it has got one.
    pub(crate) fn take_in(&mut self, news: News, objects: &Index) -> Option<(Key, Option<Verdict>)> {
        match news.0 {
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

    fn on_finished(
        &mut self,
        Finished { key, serial, outcome }: Finished,
        objects: &Index,
    ) -> Option<(Key, Option<Verdict>)> {
        let case = self.cases.get_mut(&key).filter(|case| case.job == Some(serial))?;
        case.job = None;
        if serial <= self.outdated {
            self.reopen(key);
            return None;
        }
        let failed = outcome
            .as_ref()
            .inspect_err(|error| {
                tracing::warn!(node = &*key, error, "cannot verify the Node's evidence, and will retry")
            })
            .is_err();
        let mut verdict = outcome.ok().flatten();
        // Keys that are on their first way here are not missing. Their server's answer reopens it.
        if reason(verdict.as_ref()) == Some(Reason::TrustUnavailable) && self.sources.is_fetching() {
            case.not_before = Some(Instant::now() + backoff(0));
            if case.overtaken {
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
        if failed || case.overtaken {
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
    fn a_first_stamp_waits_out_a_few_jobs_that_settle_nothing() {
        let jobs_until_tried = |failed, overtaken| {
            let mut case = Case { overtaken, ..Case::default() };
            (1..100).find(|_| {
                case.record(None, failed, Instant::now());
                case.tried
            })
        };
        assert_eq!(jobs_until_tried(false, false), Some(1));
        assert_eq!([jobs_until_tried(true, false), jobs_until_tried(false, true)], [Some(PATIENCE); 2]);
    }
}
