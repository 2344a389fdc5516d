//! Runs that follow a script, for what does not fit among random faults. The same checker judges them.

mod accidents;
mod backup;
mod reinstall;
mod stops;
mod tokens;
mod webhooks;

use std::time::Duration;

use jiff::Timestamp;
use metes_testbed::{NewService, Signal, wait};

use crate::accounts::{A, Account, B, Ccm, N};
use crate::faults::free_lease;
use crate::fleet::Fleet;
use crate::people::CLASS_LABEL;
use crate::rig::{Rig, Role};
use crate::run::{await_classes, beside, install, judge};
use crate::settle::settle;
use crate::setup::Setup;

const CONTROLLER: Role = Role::Controller(0);

/// A cluster at rest with one controller. Each of `a`, `b` and `n` has its anchor and a Service `web-<class>`, which asks for
/// it by label. `a` also has the Service `classed`, which asks by `loadBalancerClass`.
struct Stage<'a> {
    title: &'a str,
    rig: &'a Rig,
    fleet: Fleet,
    /// From when the checker expects new objects to be stamped in time.
    calm: Timestamp,
}

/// Sets the stage, plays the script, waits until all work is done, and has the checker judge.
async fn play(title: &str, setup: Setup, script: impl AsyncFnOnce(&mut Stage<'_>)) {
    // A script deletes no Node through a CCM, and has few faults after which a CCM would back off for long.
    let setup = Setup { patience: Duration::from_secs(75), ..setup };
    let rig = Rig::new(setup, Role::all().into_iter().filter(|role| *role != Role::Controller(1)).collect()).await;
    let mut stage = Stage { title, rig: &rig, fleet: install(&rig).await, calm: Timestamp::MAX };
    let playing = async {
        await_classes(&rig).await;
        for account in [A, B, N] {
            rig.metes.create_service(NewService::named(&web(account)).label(CLASS_LABEL, account.name)).await;
        }
        rig.metes.create_service(NewService::named("classed").class("metes.dev/a")).await;
        stage.settle().await;
        Box::pin(script(&mut stage)).await;
        stage.settle().await;
        judge(&rig, title, stage.calm, Vec::new()).await;
    };
    beside(playing, rig.supervise()).await;
}

fn web(account: Account) -> String {
    format!("web-{}", account.name)
}

impl Stage<'_> {
    /// Waits until all work is done, and fails the test with the checker's report if it is not.
    async fn settle(&mut self) {
        let unsettled =
            Box::pin(settle(self.rig, &mut self.fleet, self.rig.setup.patience, &mut Default::default())).await;
        if !unsettled.is_empty() {
            judge(self.rig, self.title, self.calm, unsettled).await;
        }
    }
}

/// Kills the process, and keeps it down.
async fn stop(rig: &Rig, role: Role) {
    rig.part(role).keep_down(true);
    wait::for_(&format!("{role} to end"), async || !rig.part(role).is_running()).await;
    if role == CONTROLLER {
        free_lease(rig).await;
    }
}

/// Restarts a class's CCM and its gateway, and waits until the CCM has acted on its first lists: it has synced the Service
/// `witness`, and has been through its routes.
async fn restart(rig: &Rig, account: Account, witness: &str) {
    let roles = [Role::Gateway(account), Role::Ccm(account)];
    let roles = &roles[usize::from(account.ccm != Ccm::Stock)..];
    for role in roles {
        stop(rig, *role).await;
    }
    let before = rig.cloud(account).calls().await.len();
    roles.iter().for_each(|role| rig.part(*role).keep_down(false));
    wait::for_(&format!("the CCM of {} to work again", account.name), async || {
        let calls = rig.cloud(account).calls().await.split_off(before);
        let since_sync = calls.iter().skip_while(|call| call.subject != format!("default/{witness}"));
        since_sync.filter(|call| call.op == "ListRoutes").count() >= 2
    })
    .await;
}

/// Has the supervisor start a fresh process.
fn kill(rig: &Rig, role: Role) {
    rig.part(role).signal(Signal::KILL);
}
