//! A `kill -9` at each write in turn of a claim and of a move, before and after that write arrives.

use std::cell::Cell;

use kube::api::Patch;
use metes_testbed::{Moment, NewService, wait};
use serde_json::json;

use super::{CONTROLLER, Stage, kill, play, stop, web};
use crate::accounts::{A, Account, B, N};
use crate::fleet::{NAMES, Origin};
use crate::people::{CLASS_LABEL, services};
use crate::rig::{Rig, Role};
use crate::setup::Setup;

#[derive(Clone, Copy, Debug)]
enum Act {
    /// A Node joins that only discovery can place, and this class finds it.
    Claim(Account),
    /// A served Service of the first class is labeled for the second.
    Move(Account, Account),
}

const SHARED: Setup = Setup { shared: true, ..Setup::PLAIN };

#[tokio::test]
async fn at_each_write_of_a_claim() {
    each_write("claim", Setup::PLAIN, &[(Act::Claim(A), CONTROLLER), (Act::Claim(A), Role::Gateway(A))]).await;
}

#[tokio::test]
async fn at_each_write_of_a_release_within_one_account() {
    each_write("release", SHARED, &[(Act::Move(A, B), CONTROLLER), (Act::Move(A, B), Role::Gateway(A))]).await;
}

#[tokio::test]
#[ignore = "takes minutes, since a stock CCM waits 5 s after each failed write"]
async fn at_each_write_of_the_other_moves_and_claims() {
    each_write("shared-move", SHARED, &[(Act::Move(A, B), Role::Gateway(B))]).await;
    let moves = [CONTROLLER, Role::Gateway(A), Role::Gateway(B)].map(|role| (Act::Move(A, B), role));
    let native = [Act::Claim(N), Act::Move(A, N), Act::Move(N, A)].map(|act| (act, Role::Ccm(N)));
    each_write("moves", Setup::PLAIN, &[moves, native].concat()).await;
}

async fn each_write(title: &str, setup: Setup, cases: &[(Act, Role)]) {
    play(title, setup, async |stage| {
        let mut round = 0;
        for &(act, victim) in cases {
            let mut stops = Vec::new();
            'writes: for write in 0.. {
                for moment in [Moment::Before, Moment::After] {
                    round += 1;
                    let Some(line) = once(stage, act, victim, round, write, moment).await else { break 'writes };
                    stops.push(format!("{moment:?} {line}"));
                }
            }
            println!("{title}: {victim} was killed {} times: {stops:?}", stops.len());
            assert!(stops.len() >= 2, "{victim} made no write in {act:?}");
        }
    })
    .await;
}

/// Plays the act on a new object, and kills `victim` at its write number `write` to that object. Returns that write, or
/// `None` if the act has ended with fewer.
async fn once(
    stage: &mut Stage<'_>,
    act: Act,
    victim: Role,
    round: usize,
    write: usize,
    moment: Moment,
) -> Option<String> {
    let rig = stage.rig;
    let name = match act {
        Act::Claim(_) => stage.fleet.vacate(rig, round % NAMES).await,
        Act::Move(from, _) => {
            let name = format!("moved-{round:03}");
            rig.metes.create_service(NewService::named(&name).label(CLASS_LABEL, from.name)).await;
            name
        }
    };
    stage.settle().await;

    let (link, paths) =
        (rig.part(victim).link.as_ref().unwrap(), [format!("/nodes/{name}"), format!("/services/{name}")]);
    link.stop_at(moment, move |line, succeeded| {
        let counts = |line: &str| paths.iter().any(|path| line.contains(path));
        counts(line) && succeeded.iter().filter(|it| counts(it)).count() == write
    });
    match act {
        Act::Claim(account) => stage.fleet.order(rig, round % NAMES, account, Origin::Unknown).await,
        Act::Move(_, to) => edit(rig, &name, json!({"labels": {CLASS_LABEL: to.name}})).await,
    }
    let has_ended = Cell::new(false);
    let settling = async {
        stage.settle().await;
        has_ended.set(true);
    };
    let killing = async {
        let outcome = async || link.stopped_at().map(Some).or(has_ended.get().then_some(None));
        let line = wait::within(rig.setup.patience * 2, "the write, or the end of the act", outcome).await;
        if let Some(line) = &line {
            rig.note(format!("{victim} is killed {moment:?} {line}"));
            stop(rig, victim).await;
        }
        link.resume();
        rig.part(victim).keep_down(false);
        line
    };
    let line = tokio::join!(settling, killing).1?;

    if let Role::Gateway(account) = victim {
        if rig.setup.shared {
            outlast_retries(rig, account).await;
        }
        // client-go waits twice as long after each broken watch, so the next round gets a fresh CCM.
        kill(rig, Role::Ccm(account));
    }
    Some(line)
}

async fn edit(rig: &Rig, service: &str, metadata: serde_json::Value) {
    services(rig).patch(service, &Default::default(), &Patch::Merge(json!({"metadata": metadata}))).await.unwrap();
}

/// Returns once the CCM has made the first retry of each sync that has failed so far, which is when a former owner does
/// its harm. The CCM's own `web` fails now, and so is retried after all of those.
async fn outlast_retries(rig: &Rig, account: Account) {
    let (cloud, ccm, witness) = (rig.cloud(account), rig.part(Role::Ccm(account)), web(account));
    let failures = || ccm.log().matches(&format!("{witness} (retrying")).count();
    let before = failures();
    cloud.set_failing(true).await;
    edit(rig, &witness, json!({"annotations": {"test.example/nudge": jiff::Timestamp::now().to_string()}})).await;
    wait::for_("the witness to fail", async || failures() > before).await;
    let subject = format!("default/{witness}");
    let calls = cloud.calls_about(&subject).await;
    cloud.set_failing(false).await;
    wait::for_("the witness to be retried", async || cloud.calls_about(&subject).await > calls).await;
}
