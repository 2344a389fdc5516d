//! The controller's main loop. It turns watch events into conditional writes.

mod reporting;
mod stamping;

use std::{
    collections::{BTreeMap, BTreeSet},
    convert::Infallible,
    sync::Arc,
    time::Duration,
};

use futures::StreamExt;
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::{
    Api, Client, ResourceExt,
    runtime::watcher::{Config, Event},
};
use metes_api::{ClassName, CloudClass, keys};
use metes_client::{
    Cache, ClassLease, Leadership, Namespace, OpenWatches, Recorder, Slim,
    heartbeat::{self, Heartbeat},
    watch as watch_all,
};
use metes_policy::{
    Classes, Labels, StampKey,
    node::{self, Node},
    service::{self, Service},
};
use stamping::{Lanes, Sent};
use tokio::{sync::watch, task::JoinSet, time::Instant};

use crate::{
    add_ons,
    attestation::{Attestations, Update},
    class_status::{Pulse, Survey, guarded, lacks_finalizer},
    guard::{Guarded, reconcile::Report},
    injection::{Observations, Target},
    inspection::{Inspection, Request},
    metrics::Metrics,
    ownership::{self, Index, Object, plan},
    writes::{Outcome, Write},
};

/// Classes from one file arrive moments apart. Deciding in between would give the first one Nodes that both match.
const NEW_CLASS_PAUSE: Duration = Duration::from_millis(300);
/// How long changed counts may wait to be written, so that a thousand joins do not cause a thousand status writes.
const COUNT_DELAY: Duration = Duration::from_secs(1);
/// How many classes get a progress-only status write per [`COUNT_DELAY`]. Each write's own event triggers another
/// reconcile, so without a limit these writes would crowd out the stamps while objects keep changing.
const PROGRESS_WRITES: usize = 5;
/// How often statuses are reconciled without an event, to notice heartbeats that have stopped.
const SURVEY_PERIOD: Duration = Duration::from_secs(5);
/// How many watches [`Engine::run`] opens. The controller is ready only while all of them are alive.
const WATCHES: usize = 5;

pub(crate) struct Wiring {
    pub(crate) client: Client,
    pub(crate) user: String,
    pub(crate) leadership: Leadership,
    pub(crate) events: Recorder,
    /// How long an object may wait for its CCM before that is reported.
    pub(crate) pending_warning: Duration,
    pub(crate) metrics: Metrics,
    pub(crate) ready: watch::Sender<bool>,
    pub(crate) wanted: watch::Sender<Option<Arc<[Guarded]>>>,
    pub(crate) reported: watch::Receiver<Option<Report>>,
    pub(crate) targets: watch::Sender<Option<Vec<Target>>>,
    pub(crate) observations: watch::Receiver<Observations>,
    pub(crate) add_ons: watch::Sender<Option<add_ons::Listed>>,
    pub(crate) placements: watch::Receiver<add_ons::Observation>,
    pub(crate) stamp_key: watch::Receiver<Option<StampKey>>,
    pub(crate) inspect: watch::Sender<Option<Request>>,
    pub(crate) inspection: watch::Receiver<Inspection>,
}

enum Finished {
    Object(Sent, Outcome),
    Class(String, Outcome),
}

pub(crate) struct Engine {
    wiring: Wiring,
    class_objects: Cache<CloudClass>,
    classes: Classes,
    /// For each class, the resourceVersion that the last write was based on.
    class_writes: BTreeMap<String, String>,
    unwritable_classes: BTreeSet<String>,
    namespaces: Cache<Labels>,
    leases: Cache<ClassLease>,
    objects: Index,
    attestations: Attestations,
    writes: JoinSet<Finished>,
    lanes: Lanes,
    paused_until: Option<Instant>,
    survey_at: Instant,
    report_at: Instant,
    recorded: reporting::Recorded,
    /// When progress may next be written, and how many rounds of it have been written.
    progress: (Instant, usize),
}

impl Engine {
    pub(crate) fn new(wiring: Wiring) -> Self {
        Self {
            attestations: Attestations::new(wiring.client.clone()),
            wiring,
            class_objects: Cache::default(),
            classes: Classes::default(),
            class_writes: BTreeMap::new(),
            unwritable_classes: BTreeSet::new(),
            namespaces: Cache::default(),
            leases: Cache::default(),
            objects: Index::default(),
            writes: JoinSet::new(),
            lanes: Lanes::default(),
            paused_until: None,
            survey_at: Instant::now(),
            report_at: Instant::now(),
            recorded: Default::default(),
            progress: (Instant::now(), 0),
        }
    }

    pub(crate) async fn run(mut self) -> Infallible {
        let (client, mut open) = OpenWatches::count(self.wiring.client.clone(), WATCHES);
        let mut classes = watch_all(Api::<CloudClass>::all(client.clone()), Config::default());
        let mut namespaces = watch_all(Api::<Slim<Namespace>>::all(client.clone()), Config::default());
        let mut nodes = watch_all(Api::<Slim<Node>>::all(client.clone()), Config::default());
        let mut services = watch_all(Api::<Slim<Service>>::all(client.clone()), Config::default());
        let of_classes = format!("{} in ({},{})", keys::HEARTBEAT.0, keys::HEARTBEAT.1, keys::DELETIONS_LEASE.1);
        let mut leases =
            watch_all(Api::<Lease>::namespaced(client, keys::NAMESPACE), Config::default().labels(&of_classes));
        let (mut was_active, mut knew_requests) = (false, true);
        loop {
            let listed = self.is_listed();
            self.wiring.ready.send_replace(listed && open.are_alive());
            let active = listed && self.wiring.leadership.is_held();
            if active && !was_active {
                // Another leader may have acted since these verdicts were reached.
                self.attestations.reopen_all();
                self.objects.resync_all();
                self.survey_within(Duration::ZERO);
            }
            was_active = active;
            if !std::mem::replace(&mut knew_requests, self.attestations.knows_requests()) && knew_requests {
                self.objects.resync_all();
            }
            let can_stamp = active
                && self.paused_until.is_none()
                && self.next_kind().is_some()
                && self.classes.key().is_some()
                && !self.awaits_finalizer();
            let can_verify = active && self.paused_until.is_none();
            if can_verify {
                self.attestations.start_jobs(&self.objects);
            }
            let attestation_due = self.attestations.next_due().filter(|_| can_verify);
            let timers = [Some(self.survey_at), self.paused_until, self.objects.next_timer(), attestation_due];
            let wake = timers.into_iter().flatten().min().unwrap_or(self.survey_at);
            tokio::select! {
                Some(event) = classes.next() => self.on_class(event),
                Some(event) = namespaces.next() => {
                    for name in self.namespaces.apply(event, |namespace| namespace.facts.0) {
                        self.objects.requeue_namespace(&name);
                    }
                }
                Some(event) = nodes.next() => {
                    if let Event::InitApply(node) | Event::Apply(node) = &event
                        && self.attestations.on_node(&node.metadata, &node.facts)
                    {
                        self.objects.requeue(ownership::key(&node.metadata));
                    }
                    if self.objects.on_node(event) {
                        self.survey_within(COUNT_DELAY);
                    }
                }
                update = self.attestations.next() => self.on_attestation(update),
                Some(event) = services.next() => {
                    if self.objects.on_service(event) {
                        self.survey_within(COUNT_DELAY);
                    }
                }
                Some(event) = leases.next() => {
                    self.leases.apply(event, |lease| ClassLease::read(&lease));
                    self.read_classes();
                    self.survey_within(COUNT_DELAY);
                }
                Some(Ok(finished)) = self.writes.join_next() => match finished {
                    Finished::Object(sent, outcome) => self.on_object_written(sent, outcome),
                    Finished::Class(name, outcome) => self.on_class_written(name, outcome),
                },
                Ok(()) = self.wiring.stamp_key.changed() => self.read_classes(),
                Ok(()) = self.wiring.reported.changed() => self.survey_within(Duration::ZERO),
                Ok(()) = self.wiring.observations.changed() => self.survey_within(Duration::ZERO),
                Ok(()) = self.wiring.placements.changed() => self.survey_within(Duration::ZERO),
                () = self.wiring.leadership.changed() => {}
                () = open.changed() => {}
                () = tokio::time::sleep_until(wake) => self.on_timer(),
                () = std::future::ready(()), if can_stamp => {
                    self.stamp_batch();
                    tokio::task::yield_now().await;
                }
            }
        }
    }

    fn is_listed(&self) -> bool {
        self.objects.is_listed()
            && self.class_objects.is_listed()
            && self.namespaces.is_listed()
            && self.leases.is_listed()
    }

    fn survey_within(&mut self, delay: Duration) {
        self.survey_at = self.survey_at.min(Instant::now() + delay);
    }

    fn heartbeat(&self, class: &ClassName) -> Option<&Heartbeat> {
        self.leases.get(&keys::heartbeat_lease(class)).map(|lease| &lease.heartbeat)
    }

    /// Rebuilds the classes, and resyncs every object if anything that ownership depends on has changed.
    fn read_classes(&mut self) {
        if !self.class_objects.is_listed() {
            return;
        }
        let now = Timestamp::now();
        let classes = Classes::new(self.class_objects.values(), Some(&self.wiring.user))
            .with_key(self.wiring.stamp_key.borrow().clone())
            .with_watchers(|class| self.heartbeat(class).is_some_and(|it| it.watches_services(now)));
        if classes != self.classes {
            if classes.iter().any(|class| !class.is_ready() && self.classes.get(class.name.as_str()).is_none()) {
                self.paused_until = Some(Instant::now() + NEW_CLASS_PAUSE);
            }
            self.attestations.on_classes(&classes);
            self.classes = classes;
            self.objects.resync_all();
        }
    }

    fn on_class(&mut self, event: Event<CloudClass>) {
        self.class_objects.apply(event, |class| class);
        if !self.class_objects.is_listed() {
            return;
        }
        self.read_classes();
        let wanted = Some(self.class_objects.values().filter_map(|object| guarded(object, &self.classes)).collect());
        self.wiring.wanted.send_if_modified(|present| std::mem::replace(present, wanted) != *present);
        let targets = Some(self.classes.iter().filter_map(Target::of).collect());
        self.wiring.targets.send_if_modified(|present| std::mem::replace(present, targets) != *present);
        let listed = add_ons::listed(&self.classes);
        self.wiring.add_ons.send_if_modified(|present| std::mem::replace(present, listed) != *present);
        self.class_writes.retain(|name, _| self.class_objects.get(name).is_some());
        self.unwritable_classes.retain(|name| self.class_objects.get(name).is_some());
        self.survey_within(Duration::ZERO);
    }

    fn on_attestation(&mut self, update: Update) {
        let Some((key, verdict)) = self.attestations.apply(update, &self.objects) else { return };
        if let (Some(verdict), Some(entry)) = (verdict, self.objects.get_mut(&key))
            && matches!(&entry.object, Object::Node(node) if plan::should_record(&verdict, node, &self.classes))
        {
            let finding = verdict.finding();
            tracing::info!(node = &*key, reason = finding.reason, "{}", finding.message);
            self.wiring.metrics.count(&verdict);
            self.wiring.events.record(entry.subject(), finding, "");
        }
        self.objects.requeue(key);
    }

    fn on_timer(&mut self) {
        let now = Instant::now();
        self.paused_until.take_if(|until| *until <= now);
        self.objects.fire_timers(now);
        if self.survey_at <= now {
            self.survey_at = now + SURVEY_PERIOD.min(self.report_period());
            self.read_classes();
            self.attestations.sweep(&self.objects);
            let states = self.objects.iter().filter_map(|(_, entry)| self.state_of(&entry.object));
            self.wiring.metrics.update(self.wiring.leadership.is_held(), states, self.class_objects.values());
            let leads = self.is_listed() && self.wiring.leadership.is_held();
            if leads {
                self.write_classes();
            }
            self.report(leads);
        }
    }

    /// The object's kind, owner and state, as `metes status` shows them.
    fn state_of(&self, object: &Object) -> Option<(&'static str, Option<ClassName>, &'static str)> {
        match object {
            Object::Node(node) => {
                let stamp = node::Stamp::read(node.labels.iter());
                Some(("Node", stamp.owner.clone(), stamp.state_name()))
            }
            Object::Service(it) => {
                let namespace = self.namespaces.get(&it.namespace).filter(|_| it.is_relevant())?;
                let (classes, services) = (&self.classes, self.objects.services());
                let decide = || service::decide(it, namespace, classes).unless_copy(it, classes, services);
                Some(("Service", it.stamp.as_ref().map(|stamp| stamp.owner.clone()), it.state_name(decide)))
            }
        }
    }

    fn write_classes(&mut self) {
        let survey = Survey::new(&self.classes, &self.objects, self.wiring.reported.borrow().clone())
            .with_workloads(self.wiring.observations.borrow().clone(), self.wiring.placements.borrow().clone());
        let (silence, grace) = (Heartbeat::default(), self.wiring.pending_warning.min(heartbeat::VALIDITY));
        let needed = self.class_objects.values().filter_map(|object| {
            let (name, version) = (object.name_any(), object.resource_version().unwrap_or_default());
            let class = name.parse().ok()?;
            let pulse = Pulse { heartbeat: self.heartbeat(&class).unwrap_or(&silence), grace, now: Timestamp::now() };
            let ledger = self.leases.get(&keys::deletions_lease(&class)).and_then(|lease| lease.ledger.as_ref());
            let must_pause = ledger.is_some_and(|it| it.as_ref().is_ok_and(|ledger| ledger.pauses));
            let is_unwritten = self.class_writes.get(&name) != Some(&version);
            Some((name, version, is_unwritten.then(|| survey.next_write(object, pulse, must_pause))??))
        });
        let (mut progress, mut writes): (Vec<_>, Vec<_>) =
            needed.partition(|(.., write)| matches!(write, Write::ClassStatus { is_progress: true, .. }));
        let (due, turn) = self.progress;
        if due <= Instant::now() && !progress.is_empty() {
            let (first, count) = (turn * PROGRESS_WRITES % progress.len(), progress.len().min(PROGRESS_WRITES));
            progress.rotate_left(first);
            writes.extend(progress.drain(..count));
            self.progress = (Instant::now() + COUNT_DELAY, turn + 1);
        }
        if !progress.is_empty() {
            self.survey_at = self.survey_at.min(self.progress.0);
        }
        for (name, version, write) in writes {
            self.class_writes.insert(name.clone(), version.clone());
            let client = self.wiring.client.clone();
            self.writes.spawn(async move { Finished::Class(name, write.send(client, &version).await) });
        }
    }

    fn on_class_written(&mut self, name: String, outcome: Outcome) {
        match &outcome {
            Outcome::Stored(_) => {
                self.unwritable_classes.remove(&name);
                return;
            }
            Outcome::Conflict(_) => {}
            Outcome::Refused(error) | Outcome::Failed(error) => {
                tracing::warn!(class = name, error, "cannot update the CloudClass, and will retry");
                self.wiring.metrics.write_errors.inc();
            }
        }
        self.class_writes.remove(&name);
        self.unwritable_classes.extend(matches!(outcome, Outcome::Refused(_)).then_some(name));
        self.survey_within(COUNT_DELAY);
    }

    /// Whether stamping must wait for a class's finalizer. A class whose write is refused must not block the others.
    fn awaits_finalizer(&self) -> bool {
        self.class_objects.values().any(|it| lacks_finalizer(it) && !self.unwritable_classes.contains(&it.name_any()))
    }
}
