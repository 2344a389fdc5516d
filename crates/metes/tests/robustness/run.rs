//! One run from start to verdict.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::fmt::{self, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use jiff::{SignedDuration, Timestamp};
use metes_testbed::Rng;
use tokio::time::sleep;

use crate::accounts::ACCOUNTS;
use crate::check::{self, Evidence, History, Log, Violation};
use crate::fleet::Fleet;
use crate::rig::{Rig, Role};
use crate::setup::Setup;
use crate::{faults, people, settle, stuck};

/// The time between two rounds of the kubelets.
pub(crate) const PACE: Duration = Duration::from_millis(200);

/// How often each thing has happened.
#[derive(Default)]
pub(crate) struct Tally(BTreeMap<String, usize>);

impl Tally {
    pub(crate) fn add(&mut self, what: &str, count: usize) {
        *self.0.entry(what.into()).or_default() += count;
    }

    pub(crate) fn merge(&mut self, other: Self) {
        other.0.iter().for_each(|(what, count)| self.add(what, *count));
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|(what, count)| writeln!(formatter, "{count:>8}  {what}"))
    }
}

pub(crate) async fn run(seed: u64, faults: usize) -> Tally {
    println!("METES_SEEDS={seed} METES_FAULTS={faults} cargo test --test robustness long_run -- --ignored --nocapture");
    let (began, mut dice) = (Instant::now(), Rng::with_seed(seed));
    let rig = Rig::new(Setup::of(seed), Role::all()).await;
    let mut fleet = install(&rig).await;
    let (fault_dice, work_dice) = (dice.fork(), dice.fork());
    let script = async {
        await_classes(&rig).await;
        stuck::plant(&rig).await;
        let mut tally = beside(faults::inject_all(&rig, fault_dice, faults), work(&rig, &mut fleet, work_dice)).await;
        let calm = Timestamp::now();
        rig.note("the faults have ended".into());
        let settling = settle::settle(&rig, &mut fleet, rig.setup.patience, &mut tally);
        let unsettled = tokio::join!(Box::pin(stuck::welcome(&rig)), Box::pin(settling)).1;
        tally.add("seconds to settle", calm.duration_until(Timestamp::now()).as_secs().try_into().unwrap());
        (tally, calm, unsettled)
    };
    let (mut tally, calm, unsettled) = beside(script, rig.supervise()).await;

    let evidence = judge(&rig, &format!("seed-{seed}"), calm, unsettled).await;
    check::count(&evidence).into_iter().for_each(|(what, count)| tally.add(what, count));
    tally.add("seconds", began.elapsed().as_secs().try_into().unwrap());
    println!("seed {seed}, {:?}:\n{tally}", rig.setup);
    for done in ["writes of CCMs judged", "load balancers created"] {
        assert_ne!(tally.0[done], 0, "seed {seed} shows nothing: there were no {done}");
    }
    tally
}

/// Has the checker read all that has happened, and fails the test if it objects or if work is `unsettled`.
pub(crate) async fn judge(rig: &Rig, title: &str, calm: Timestamp, unsettled: Vec<Violation>) -> Evidence {
    let evidence = gather(rig, &mut Log::default(), calm).await;
    let violations: Vec<_> = check::violations(&evidence).into_iter().chain(unsettled).collect();
    if !violations.is_empty() {
        let report = report(rig, &evidence.history, &violations);
        panic!("{title} failed; its logs are in {}\n{report}", keep_logs(rig, title, &report));
    }
    evidence
}

/// Does `task` while `background` goes on.
pub(crate) fn beside<T>(
    task: impl Future<Output = T>,
    background: impl Future<Output = Infallible>,
) -> impl Future<Output = T> {
    // Nested, they would overflow a test thread's stack.
    let (task, background) = (Box::pin(task), Box::pin(background));
    async {
        tokio::select! {
            outcome = task => outcome,
            never = background => match never {},
        }
    }
}

/// Installs metes and the classes.
pub(crate) async fn install_metes(rig: &Rig) {
    rig.metes.ok(&["install", "--no-workloads"]).await;
    for account in ACCOUNTS {
        let class = serde_json::from_value(rig.setup.class(account)).unwrap();
        rig.metes.classes().create(&Default::default(), &class).await.unwrap();
    }
}

/// Installs metes and the classes, and joins the anchors.
pub(crate) async fn install(rig: &Rig) -> Fleet {
    install_metes(rig).await;
    let mut fleet = Fleet::new(rig);
    metes_testbed::wait::for_("the anchors to join", async || {
        fleet.tend(rig).await;
        rig.metes.nodes().await.len() == ACCOUNTS.len()
    })
    .await;
    fleet
}

pub(crate) async fn await_classes(rig: &Rig) {
    for account in ACCOUNTS {
        for condition in ["Programmed", "Ready"] {
            rig.metes.condition(account.name, condition, condition).await;
        }
    }
}

/// The life of the cluster. Each step has dice of its own, so that what it finds does not change the later ones.
pub(crate) async fn work(rig: &Rig, fleet: &mut Fleet, mut dice: Rng) -> Infallible {
    let (mut services, mut classes) = (dice.fork(), dice.fork());
    let machines = async {
        loop {
            for _ in 0..3 {
                fleet.stir(rig, dice.fork()).await;
            }
            tokio::join!(fleet.tend(rig), sleep(PACE));
        }
    };
    let services = async {
        loop {
            tokio::join!(people::stir_services(rig, services.fork()), sleep(PACE / 2));
        }
    };
    let classes = async {
        loop {
            tokio::join!(people::stir_classes(rig, classes.fork()), sleep(6 * PACE));
        }
    };
    beside(machines, beside(services, classes)).await
}

pub(crate) async fn gather(rig: &Rig, log: &mut Log, calm: Timestamp) -> Evidence {
    // The clouds first, so that the audit log has the cause of each change.
    let (mut changes, mut route_calls) = (Vec::new(), Vec::new());
    for (account, cloud) in rig.clouds() {
        changes.extend(cloud.changes().await.into_iter().map(|change| (account, change)));
        let calls = cloud.calls().await.into_iter();
        route_calls.extend(calls.filter(|call| call.op.ends_with("Route")).map(|call| (account, call)));
    }
    changes.sort_by_key(|(_, change)| change.at);
    let until = Timestamp::now();
    log.read(rig.metes.audit_events(log.events));
    Evidence {
        history: log.history(&rig.api_deaths.borrow()),
        changes,
        route_calls,
        lost_ledgers: rig.lost_ledgers.borrow().clone(),
        until,
        calm,
        setup: rig.setup,
    }
}

/// How many violations there are of each kind, and the first two of each, with the writes to its object and the faults that came before it.
pub(crate) fn report(rig: &Rig, history: &History, violations: &[Violation]) -> String {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    violations.iter().for_each(|violation| kinds.entry(violation.breach).or_default().push(violation));
    let counts: BTreeMap<_, _> = kinds.iter().map(|(breach, all)| (breach, all.len())).collect();
    let mut text = format!("violations: {counts:?}\n");
    for violation in kinds.values().flat_map(|all| all.iter().take(2)) {
        let last = |mut lines: Vec<(Timestamp, String)>, count: usize| {
            lines.retain(|(at, _)| *at <= violation.at + SignedDuration::from_millis(500));
            lines.sort();
            lines.split_off(lines.len().saturating_sub(count))
        };
        let mut lines = [last(history.story(&violation.subject), 14), last(rig.journal.borrow().clone(), 10)].concat();
        lines.sort();
        let Violation { breach, subject, at, text: what } = violation;
        writeln!(text, "\n{breach:?} (invariant {}) at {at:.3}: {subject}: {what}", breach.invariant()).unwrap();
        lines.iter().for_each(|(at, line)| writeln!(text, "  {} {line}", at.strftime("%T%.3f")).unwrap());
    }
    text
}

fn keep_logs(rig: &Rig, title: &str, report: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("robustness-{title}"));
    let _ = std::fs::remove_dir_all(&folder);
    std::fs::create_dir_all(&folder).unwrap();
    for entry in std::fs::read_dir(rig.metes.dir()).unwrap().flatten() {
        if entry.path().extension().is_some_and(|it| it == "log") {
            std::fs::copy(entry.path(), folder.join(entry.file_name())).unwrap();
        }
    }
    let audit: String = rig.metes.audit_events(0).iter().map(|event| format!("{event}\n")).collect();
    let journal: String = rig.journal.borrow().iter().map(|(at, line)| format!("{at:.3} {line}\n")).collect();
    std::fs::write(folder.join("audit.log"), audit).unwrap();
    std::fs::write(folder.join("journal.log"), journal).unwrap();
    std::fs::write(folder.join("report.log"), report).unwrap();
    folder.display().to_string()
}
