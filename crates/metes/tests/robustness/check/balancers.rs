//! The rules for what clouds do to load balancers.

use std::collections::BTreeMap;

use jiff::Timestamp;

use super::history::Life;
use super::services::{belongs_to, is_due};
use super::{Breach, Evidence, Violation, backends};
use crate::accounts::{ACCOUNTS, Account, REMOVER};
use crate::setup::Setup;

/// One class's load balancer for one Service.
#[derive(Default)]
struct Balancer<'a> {
    since: Option<Timestamp>,
    deletions: usize,
    /// Its backends after the last change.
    nodes: &'a [serde_json::Value],
}

pub(super) fn check(evidence: &Evidence) -> Vec<Violation> {
    let history = &evidence.history;
    // The library's name for a load balancer, the native provider's, and the companion's.
    let names =
        |life: &Life| [format!("a{:.31}", life.uid.replace('-', "")), life.uid.clone(), format!("k8s-{}", life.uid)];
    let services: BTreeMap<_, _> =
        history.of("services").flat_map(|life| names(life).map(|name| (name, life))).collect();
    let (mut balancers, mut found) = (BTreeMap::<&str, BTreeMap<&str, Balancer>>::new(), Vec::new());
    for (cloud, change) in &evidence.changes {
        let at = change.at;
        let subject = change.service.trim_start_matches("default/");
        let mut report = |breach, text| found.push(Violation { breach, subject: subject.into(), at, text });
        let Some(life) = services.get(&change.name) else {
            report(Breach::ForeignBalancer, format!("{} has {}, which is no Service's", cloud.name, change.name));
            continue;
        };
        let clouds = balancers.entry(&life.uid).or_default();
        let mut existing = clouds.iter().filter(|(_, it)| it.since.is_some()).filter_map(|(it, _)| Account::named(it));
        let account = existing.find(|it| evidence.setup.home(*it) == *cloud);
        let account = account.unwrap_or_else(|| maker(evidence.setup, *cloud, life, at));
        let class = account.name;
        if change.effect == "Created" {
            if let Some((other, _)) = clouds.iter().find(|(_, balancer)| balancer.since.is_some()) {
                report(Breach::TwoBalancers, format!("{class} made a load balancer while {other} had one"));
            }
            if !life.until(at).any(|it| belongs_to(&it.object, account)) && !life.is_in_doubt(Timestamp::MIN, at) {
                report(Breach::ForeignBalancer, format!("{class} made a load balancer for it"));
            }
            clouds.entry(class).or_default().since = Some(at);
        }
        if change.effect == "Deleted" {
            let balancer = clouds.entry(class).or_default();
            balancer.deletions += 1;
            balancer.nodes = &[];
            if balancer.deletions > causes(life, account, at) {
                let was_damaged = life.until(at).any(|it| it.is_damaged && Some(it.answered) > balancer.since);
                let breach = if was_damaged { Breach::TakenForRelease } else { Breach::LostBalancer };
                report(breach, format!("the load balancer that {class} had made was deleted"));
            }
            found.extend(balancer.since.take().and_then(|since| leak(life, class, since, at)));
        } else if !account.is_direct() {
            let before = std::mem::replace(&mut clouds.entry(class).or_default().nodes, &change.nodes);
            backends::judge(history, account, before, change)
                .into_iter()
                .for_each(|(breach, text)| report(breach, text));
        }
    }
    for (uid, clouds) in balancers {
        found.extend(clouds.iter().filter_map(|(class, it)| leak(services[uid], class, it.since?, evidence.until)));
    }
    found
}

/// The class that has made a load balancer in this cloud. A cloud does not know which of two CCMs with one account calls
/// it, so that is the one of them that last owned the Service. The load balancer stays that class's until it is deleted.
fn maker(setup: Setup, cloud: Account, life: &Life, time: Timestamp) -> Account {
    let owner = |it: &super::Version| ACCOUNTS.into_iter().find(|account| it.object.owner() == Some(account.name));
    life.until(time).filter_map(owner).filter(|it| setup.home(*it) == cloud).last().unwrap_or(cloud)
}

/// How often `account` may have had cause to delete its load balancer by then. A CCM's cache may be of any age.
fn causes(life: &Life, account: Account, time: Timestamp) -> usize {
    let class = account.name;
    let steps = life.steps().filter(|(_, new)| new.received <= time);
    let due = |version: &super::Version| version.is_end || is_due(&version.object, class);
    // While the other class comes and goes, one request can lead to several releases.
    let begins = |old: &super::Version, new: &super::Version| {
        due(new) && (!due(old) || old.object.wants_load_balancer() && !new.object.wants_load_balancer())
            || due(new) && new.object.is_releasing() && !old.object.is_releasing()
    };
    let known =
        steps.filter(|(old, new)| (belongs_to(&old.object, account) && begins(old, new)) || new.follows_gap).count();
    known + usize::from(life.until(time).last().is_some_and(|last| life.is_in_doubt(last.received, time)))
}

fn leak(life: &Life, class: &str, from: Timestamp, to: Timestamp) -> Option<Violation> {
    let end = life.end().filter(|end| from < end.received && end.answered < to && !end.is_by(REMOVER))?;
    let text = format!("it went while {class} had its load balancer");
    Some(Violation { breach: Breach::Leak, subject: life.name.clone(), at: end.answered, text })
}
