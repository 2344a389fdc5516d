//! The faults of a seed, and how each is injected.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::api::coordination::v1::Lease;
use kube::Api;
use metes_testbed::{Rng, Server, Signal, Trouble, wait};
use tokio::time::{sleep, timeout};

use crate::accidents::{self, Harm, Subject};
use crate::accounts::{A, ACCOUNTS, Account, B};
use crate::backup;
use crate::rig::{Part, Rig, Role, attempt};
use crate::run::Tally;

/// How many faults are in force at once.
const OVERLAP: usize = 3;
/// The shortest fault. A cloud call that was slower could outlive its killed caller and overtake the next one's.
const SHORTEST: u64 = 400;
const PATIENCE: Duration = Duration::from_secs(600);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Victim {
    Controller,
    Gateway,
    Ccm,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Kill(Victim),
    Pause(Victim),
    KillServer(Server),
    PauseServer(Server),
    Link(Trouble),
    Compaction,
    TwoLeaders,
    SlowCloud,
    FailingCloud,
    /// The cloud says that all its machines are gone.
    Amnesia,
    Accident(Subject, Harm),
    /// Accidents to Nodes and Services while no controller runs. A gateway and its CCM then start afresh.
    AccidentsUnattended,
    /// Accidents to Nodes and Services while a gateway is down.
    AccidentsUnseen,
    DeleteLease,
    /// An accident to the Lease with the key that signs the stamps.
    LoseKey,
    Restore,
}

/// With their names, and their weights beyond the first of each. What stops the whole cluster is rare, so that work goes on.
pub(crate) const KINDS: [(Kind, &str, usize); 39] = [
    (Kind::Kill(Victim::Controller), "kill a controller", 5),
    (Kind::Kill(Victim::Gateway), "kill a gateway", 7),
    (Kind::Kill(Victim::Ccm), "kill a CCM", 8),
    (Kind::KillServer(Server::Api), "kill the API server", 0),
    (Kind::KillServer(Server::Etcd), "kill etcd", 1),
    (Kind::Pause(Victim::Controller), "pause a controller", 5),
    (Kind::Pause(Victim::Gateway), "pause a gateway", 6),
    (Kind::Pause(Victim::Ccm), "pause a CCM", 6),
    (Kind::PauseServer(Server::Api), "pause the API server", 2),
    (Kind::PauseServer(Server::Etcd), "pause etcd", 2),
    (Kind::Link(Trouble::Down), "drop connections", 5),
    (Kind::Link(Trouble::Stall("")), "stall connections", 7),
    (Kind::Link(Trouble::LostAnswers), "lose answers to writes", 7),
    (Kind::Link(Trouble::Throttled), "429", 4),
    (Kind::Link(Trouble::ExpiredToken), "expired token", 4),
    (Kind::Compaction, "compaction and 410", 5),
    (Kind::TwoLeaders, "two leaders", 4),
    (Kind::SlowCloud, "slow cloud", 5),
    (Kind::FailingCloud, "failing cloud", 5),
    (Kind::Amnesia, "cloud denies its machines", 5),
    (Kind::Accident(Subject::Node, Harm::Replace), "replace a Node", 4),
    (Kind::Accident(Subject::Node, Harm::ForeignCondition), "overwrite a Node's conditions", 3),
    (Kind::Accident(Subject::Node, Harm::Drop), "drop a mark of a Node", 5),
    (Kind::Accident(Subject::Node, Harm::Garble), "garble a mark of a Node", 5),
    (Kind::Accident(Subject::Service, Harm::Replace), "replace a Service", 2),
    (Kind::Accident(Subject::Service, Harm::ForeignCondition), "overwrite a Service's conditions", 4),
    (Kind::Accident(Subject::Service, Harm::Drop), "drop a mark of a Service", 4),
    (Kind::Accident(Subject::Service, Harm::Garble), "garble a mark of a Service", 4),
    (Kind::Accident(Subject::Class, Harm::Replace), "replace a class", 1),
    (Kind::Accident(Subject::Class, Harm::ForeignCondition), "overwrite a class's conditions", 1),
    (Kind::Accident(Subject::Class, Harm::Drop), "drop a mark of a class", 1),
    (Kind::Accident(Subject::Class, Harm::Garble), "garble a mark of a class", 1),
    (Kind::Accident(Subject::Lease, Harm::Drop), "drop a mark of a Lease", 2),
    (Kind::Accident(Subject::Lease, Harm::Garble), "garble a mark of a Lease", 2),
    (Kind::AccidentsUnattended, "accidents with no controller", 3),
    (Kind::AccidentsUnseen, "accidents with a gateway down", 3),
    (Kind::DeleteLease, "delete a Lease", 1),
    (Kind::LoseKey, "lose the signing key", 1),
    (Kind::Restore, "restore a Service", 3),
];

/// What a fault has to itself while it lasts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Target {
    Process(Role),
    Link(Role),
    Cloud(Account),
    ControlPlane,
    /// An accident is one write, which can come at any time.
    Nothing,
}

struct Fault {
    kind: Kind,
    name: &'static str,
    targets: Vec<Target>,
    duration: Duration,
    /// Whether a killed leader's Lease is left to expire, which takes 15 s.
    keeps_lease: bool,
    dice: Rng,
}

/// One of each kind, and the rest by weight, in any order.
fn schedule(rig: &Rig, dice: &mut Rng, count: usize) -> Vec<Fault> {
    let weighted: Vec<_> = KINDS.iter().flat_map(|kind| std::iter::repeat_n(kind, kind.2)).collect();
    let mut kinds: Vec<_> =
        KINDS.iter().chain(std::iter::repeat_with(|| *dice.choice(&weighted).unwrap())).take(count).collect();
    dice.shuffle(&mut kinds);
    let is_long = count > KINDS.len();
    let fault = |&(kind, name, _): &(Kind, &'static str, usize)| {
        let mut part = |fits: &dyn Fn(&Part) -> bool| {
            dice.choice(rig.parts.iter().filter(|part| fits(part)).collect::<Vec<_>>()).unwrap().role
        };
        let controllers = [0, 1].map(Role::Controller).map(|it| [Target::Process(it), Target::Link(it)]).concat();
        let targets = match kind {
            Kind::Kill(victim) | Kind::Pause(victim) => vec![Target::Process(part(&|it| victim.is(it.role)))],
            Kind::KillServer(_) | Kind::PauseServer(_) => vec![Target::ControlPlane],
            Kind::Link(_) => vec![Target::Link(part(&|it| it.link.is_some()))],
            Kind::Compaction => vec![Target::Link(part(&|it| it.link.is_some())), Target::ControlPlane],
            Kind::TwoLeaders => controllers,
            // Only a running controller knows the key. If that one ended too, two records would be lost at once.
            Kind::LoseKey => [controllers, vec![Target::ControlPlane]].concat(),
            Kind::AccidentsUnattended => {
                let account = dice.choice([A, B]).unwrap();
                let roles = [Role::Gateway(account), Role::Ccm(account), Role::Controller(0), Role::Controller(1)];
                roles.map(Target::Process).into()
            }
            Kind::AccidentsUnseen => vec![Target::Process(part(&|it| Victim::Gateway.is(it.role)))],
            Kind::Accident(..) | Kind::DeleteLease | Kind::Restore => vec![Target::Nothing],
            Kind::SlowCloud | Kind::FailingCloud | Kind::Amnesia => {
                vec![Target::Cloud(rig.setup.home(dice.choice(ACCOUNTS).unwrap()))]
            }
        };
        let millis = match dice.u8(..100) {
            // Longer than a leader's Lease, and than the limit on a request of metes' own.
            0 if is_long => dice.u64(16_000..20_000),
            1..8 => dice.u64(3_000..7_000),
            _ => dice.u64(SHORTEST..2_500),
        };
        Fault {
            kind,
            name,
            targets,
            duration: Duration::from_millis(millis),
            keeps_lease: is_long && dice.u8(..4) == 0,
            dice: dice.fork(),
        }
    };
    kinds.into_iter().map(fault).collect()
}

impl Victim {
    fn is(self, role: Role) -> bool {
        matches!(
            (self, role),
            (Self::Controller, Role::Controller(_))
                | (Self::Gateway, Role::Gateway(_) | Role::CompanionGateway)
                | (Self::Ccm, Role::Ccm(_) | Role::Companion)
        )
    }
}

/// Injects so many faults, and returns when the last has ended.
pub(crate) async fn inject_all(rig: &Rig, mut dice: Rng, count: usize) -> Tally {
    let (busy, tally) = (RefCell::new(Vec::new()), RefCell::new(Tally::default()));
    let restarts = Cell::new(false);
    let one = async |fault: Fault| {
        // A restart of the API server is long, and a fault that began and ended within it would meet no work.
        let is_free = || !restarts.get() && fault.targets.iter().all(|target| !busy.borrow().contains(target));
        wait::within(PATIENCE, "the last fault there to end", async || is_free().then_some(())).await;
        busy.borrow_mut().extend(fault.targets.iter().copied().filter(|target| *target != Target::Nothing));
        let text = format!("{} ({})", fault.name, fault.targets[0]);
        rig.note(format!("begins: {text}"));
        let is_restart = fault.kind == Kind::KillServer(Server::Api);
        restarts.set(is_restart);
        let has_hit = inject(rig, &fault).await;
        restarts.set(restarts.get() && !is_restart);
        rig.note(format!("ends: {text}"));
        busy.borrow_mut().retain(|target| !fault.targets.contains(target));
        tally.borrow_mut().add(if has_hit { "faults" } else { "faults that met nothing" }, 1);
        tally.borrow_mut().add(&format!("fault: {}", fault.name), has_hit.into());
    };
    stream::iter(schedule(rig, &mut dice, count)).for_each_concurrent(OVERLAP, one).await;
    tally.into_inner()
}

impl std::fmt::Display for Target {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Process(role) | Self::Link(role) => role.fmt(formatter),
            Self::Cloud(account) => write!(formatter, "cloud-{}", account.name),
            Self::ControlPlane => formatter.write_str("control plane"),
            Self::Nothing => formatter.write_str("any object"),
        }
    }
}

/// Tells whether the fault met a running process, a request or a call.
async fn inject(rig: &Rig, fault: &Fault) -> bool {
    let (lasts, dice) = (sleep(fault.duration), fault.dice.clone());
    match (fault.kind, fault.targets[0]) {
        (Kind::Kill(_), Target::Process(role)) => {
            let part = rig.part(role);
            let (was_running, pid) = (part.is_running(), part.pid());
            part.keep_down(true);
            lasts.await;
            if was_running && !fault.keeps_lease && holds_lease(rig, pid).await {
                free_lease(rig).await;
            }
            part.keep_down(false);
            was_running
        }
        (Kind::Pause(_), Target::Process(role)) => {
            let part = rig.part(role);
            let was_running = part.is_running();
            part.signal(Signal::STOP);
            lasts.await;
            part.signal(Signal::CONT);
            was_running
        }
        (Kind::KillServer(server), _) => {
            rig.metes.kill(server);
            rig.api_deaths.borrow_mut().extend((server == Server::Api).then(Timestamp::now));
            rig.metes.restart(server).await;
            true
        }
        (Kind::PauseServer(server), _) => {
            rig.metes.signal(server, Signal::STOP);
            lasts.await;
            rig.metes.signal(server, Signal::CONT);
            true
        }
        (Kind::Link(trouble), Target::Link(role)) => {
            let link = rig.part(role).link.as_ref().unwrap();
            let before = link.hits();
            link.set(Some(trouble));
            lasts.await;
            link.set(None);
            link.hits() > before
        }
        (Kind::Compaction, Target::Link(role)) => {
            let compacted = attempt(rig.metes.compact()).await.is_some();
            rig.part(role).link.as_ref().unwrap().outdate_watches();
            compacted
        }
        (Kind::TwoLeaders, _) => two_leaders(rig, fault.duration).await,
        (Kind::Accident(subject, harm), _) => accidents::strike(rig, subject, harm, dice).await,
        (Kind::AccidentsUnattended, Target::Process(Role::Gateway(account))) => {
            let controllers = [0, 1].map(|number| rig.part(Role::Controller(number)));
            controllers.iter().for_each(|part| part.keep_down(true));
            let has_hit = several_accidents(rig, dice).await;
            for role in [Role::Gateway(account), Role::Ccm(account)] {
                rig.part(role).signal(Signal::KILL);
            }
            // Long enough for the CCM to start, and to act on its first list.
            tokio::join!(lasts, sleep(Duration::from_millis(1_500)));
            free_lease(rig).await;
            controllers.iter().for_each(|part| part.keep_down(false));
            has_hit
        }
        (Kind::AccidentsUnseen, Target::Process(role)) => {
            rig.part(role).keep_down(true);
            let has_hit = tokio::join!(several_accidents(rig, dice), lasts).0;
            rig.part(role).keep_down(false);
            has_hit
        }
        (Kind::DeleteLease, _) => accidents::delete_lease(rig, dice).await,
        (Kind::LoseKey, _) => leader(rig).await.is_some() && accidents::lose_key(rig, dice).await,
        (Kind::Restore, _) => backup::restore_a_service(rig, dice).await,
        (kind, Target::Cloud(account)) => {
            let cloud = rig.cloud(account);
            let set = async |on: bool| match kind {
                Kind::SlowCloud => cloud.set_latency(Duration::from_millis(u64::from(on) * SHORTEST / 2)).await,
                Kind::FailingCloud => cloud.set_failing(on).await,
                _ => cloud.set_amnesia(on).await,
            };
            let before = cloud.calls().await.len();
            set(true).await;
            lasts.await;
            set(false).await;
            cloud.calls().await.len() > before
        }
        (kind, target) => panic!("{kind:?} does not apply to {target}"),
    }
}

/// Two accidents to Nodes and two to Services. Tells whether any of them happened.
async fn several_accidents(rig: &Rig, mut dice: Rng) -> bool {
    let mut has_hit = false;
    for subject in [Subject::Node, Subject::Service].repeat(2) {
        has_hit |= accidents::strike(rig, subject, dice.choice(Harm::ALL).unwrap(), dice.fork()).await;
    }
    has_hit
}

/// Whether the controllers' Lease names the process with this ID.
async fn holds_lease(rig: &Rig, pid: Option<u32>) -> bool {
    let lease = attempt(Api::<Lease>::namespaced(rig.person.clone(), "metes-system").get("controller")).await;
    let holder = lease.and_then(|lease| lease.spec?.holder_identity);
    holder.zip(pid).is_some_and(|(holder, pid)| holder.contains(&format!("_{pid}_")))
}

/// The running controller that holds the Lease.
async fn leader(rig: &Rig) -> Option<&Part> {
    for part in rig.parts.iter().filter(|part| matches!(part.role, Role::Controller(_)) && part.is_running()) {
        if holds_lease(rig, part.pid()).await {
            return Some(part);
        }
    }
    None
}

pub(crate) async fn free_lease(rig: &Rig) {
    attempt(Api::<Lease>::namespaced(rig.person.clone(), "metes-system").delete("controller", &Default::default()))
        .await;
}

/// The leader acts for 10 s on its last renewal, so it goes on while it cannot see that the other has its Lease.
async fn two_leaders(rig: &Rig, duration: Duration) -> bool {
    let leader_other_than = async |excluded: Option<Role>| {
        let found = async || leader(rig).await.filter(|part| Some(part.role) != excluded);
        timeout(Duration::from_secs(4), wait::within(PATIENCE, "a leader", found)).await.ok()
    };
    let Some(first) = leader_other_than(None).await else { return false };
    let link = first.link.as_ref().unwrap();
    link.set(Some(Trouble::Stall("/leases/controller")));
    free_lease(rig).await;
    let both_led = leader_other_than(Some(first.role)).await.is_some() && first.is_running();
    sleep(duration).await;
    link.set(None);
    both_led
}
