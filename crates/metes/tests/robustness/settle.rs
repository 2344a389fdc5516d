//! Invariant 2: once the faults have ended, every owner does its whole job.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Node, Service};
use kube::ResourceExt;
use kube::api::Patch;
use metes_testbed::{LoadBalancer, NodeExt, Route, ServiceExt};
use serde_json::json;

use crate::accidents::{GARBAGE, Subject};
use crate::accounts::{A, ACCOUNTS, Account, D, STUCK, TRUTH};
use crate::check::{Breach, Violation};
use crate::fleet::{self, Fleet, Health, Slot};
use crate::marks::{Mark, marks, records};
use crate::people::{self, CLASS_LABEL};
use crate::rig::{Rig, Role, attempt};
use crate::run::{PACE, Tally};
use crate::setup::Setup;

const NUDGE_PERIOD: Duration = Duration::from_secs(5);

/// Undoes the edits, lifts the budget, and waits for the system to finish. Returns what it has not finished in time.
pub(crate) async fn settle(rig: &Rig, fleet: &mut Fleet, patience: Duration, tally: &mut Tally) -> Vec<Violation> {
    let (began, mut nudged) = (Instant::now(), Instant::now());
    let mut last = None;
    let lifted = Setup { budget: 1000, ..rig.setup };
    loop {
        let mut open = Vec::new();
        for account in ACCOUNTS {
            let class = people::renew_class(rig, account).await.map(|class| class.data).unwrap_or_default();
            if class["spec"]["nodes"]["deletion"]["maxNodes"] != lifted.budget {
                people::edit_class(rig, account, lifted.class(account)["spec"].take()).await;
                open.push(unsettled(account.name, "the class is not as it began".into()));
            }
        }
        remove_damaged_ledgers(rig).await;
        fleet.mend(rig).await;
        fleet.tend(rig).await;
        open.extend(unfinished(rig, fleet).await.unwrap_or(vec![unsettled("", "the API server is silent".into())]));
        if open.is_empty() || began.elapsed() > patience {
            last.filter(|_| began.elapsed() > 2 * NUDGE_PERIOD).inspect(|last| println!("the last to settle: {last}"));
            return open;
        }
        last = Some(format!("{}: {}", open[0].subject, open[0].text));
        if nudged.elapsed() > NUDGE_PERIOD {
            nudged = Instant::now();
            tally.add("backoffs cut short", cut_backoffs(rig, &open).await);
        }
        tokio::time::sleep(PACE).await;
    }
}

/// A class whose record of deletions is unreadable deletes no Node, and its error tells a person to remove the record.
async fn remove_damaged_ledgers(rig: &Rig) {
    const LEDGER: &str = "metes.dev/deletions";
    let leases = Subject::Lease.api(rig);
    for lease in attempt(leases.list(&Default::default())).await.into_iter().flatten() {
        if lease.annotations().get(LEDGER).is_some_and(|it| it == GARBAGE) {
            let removal = Patch::Merge(json!({"metadata": {"annotations": {LEDGER: null}}}));
            attempt(leases.patch(&lease.name_any(), &Default::default(), &removal)).await;
        }
    }
}

/// A stock CCM waits up to five minutes after a failed sync. An annotation ends that, and is set only on a Service for
/// which a CCM has logged such a wait.
async fn cut_backoffs(rig: &Rig, open: &[Violation]) -> usize {
    let logs = ACCOUNTS.map(|account| rig.part(Role::Ccm(account)).log()).concat();
    let mut count = 0;
    for name in open.iter().map(|it| &it.subject).collect::<BTreeSet<_>>() {
        if logs.contains(&format!("default/{name} (retrying with exponential backoff)"))
            && let Some(service) = attempt(people::services(rig).get(name)).await
        {
            let nudge = json!({"metadata": {"annotations": {"test.example/nudge": service.resource_version()}}});
            count += usize::from(people::patch(rig, &service, nudge).await.is_some());
        }
    }
    count
}

pub(crate) fn unsettled(subject: &str, text: String) -> Violation {
    Violation { breach: Breach::Unsettled, subject: subject.into(), at: jiff::Timestamp::now(), text }
}

/// What is not yet as it should be, or `None` if the API server does not answer.
async fn unfinished(rig: &Rig, fleet: &Fleet) -> Option<Vec<Violation>> {
    let nodes = attempt(fleet::nodes(rig).list(&Default::default())).await?.items;
    let mut services = attempt(people::services(rig).list(&Default::default())).await?.items;
    services.retain(|service| !service.name_any().starts_with(STUCK));
    let (mut balancers, mut routes) = (Vec::new(), Vec::new());
    for (account, cloud) in rig.clouds() {
        balancers.extend(cloud.load_balancers().await.into_iter().map(|it| (account, it)));
        routes.extend(cloud.routes().await.into_iter().map(|it| (account, it)));
    }
    // A Direct CCM balances onto any Node that has no exclusion label, and nobody can label the stuck Node.
    for (_, balancer) in balancers.iter_mut().filter(|(account, _)| account.name == D.name) {
        balancer.backends.retain(|name| name != STUCK);
    }
    balancers.retain(|(_, balancer)| !rig.abandoned.borrow().contains(&balancer.address));
    let mut open = Vec::new();
    for slot in &fleet.0 {
        let node = nodes.iter().find(|node| node.name_any() == slot.name);
        let fault = node_fault(rig.setup, slot, node).or_else(|| route_fault(rig.setup, slot, node, &routes));
        open.extend(fault.map(|text| unsettled(&slot.name, text)));
    }
    let name_of = |balancer: &LoadBalancer| balancer.service.trim_start_matches("default/").to_owned();
    let names = services.iter().map(ResourceExt::name_any).chain(balancers.iter().map(|(_, it)| name_of(it)));
    for name in names.collect::<BTreeSet<_>>() {
        let own: Vec<_> = balancers.iter().filter(|(_, it)| name_of(it) == name).collect();
        let service = services.iter().find(|service| service.name_any() == name);
        open.extend(service_fault(rig.setup, service, &own, &nodes).map(|text| unsettled(&name, text)));
    }
    // A damaged record that stayed would leave the object with one, and the next accident would be a loss.
    let damaged = nodes.iter().filter(|it| is_damaged(rig, it)).map(ResourceExt::name_any);
    let damaged = damaged.chain(services.iter().filter(|it| is_damaged(rig, it)).map(ResourceExt::name_any));
    open.extend(damaged.map(|name| unsettled(&name, "one of its two records is missing or damaged".into())));
    Some(open)
}

/// Whether an accident has left a Node or a Service with only one of its label and its condition, or with garbage in a mark.
fn is_damaged(rig: &Rig, object: &impl serde::Serialize) -> bool {
    let object = json!(object);
    let marks = marks(&object);
    let is_stamp =
        |key: &str| key.starts_with("owner.metes.dev/") || key.ends_with("/state") || key == "metes.dev/Stamp";
    let has_label = marks.iter().any(|mark| matches!(mark, Mark::Label(key) if is_stamp(key)));
    let has_condition = marks.iter().any(|mark| matches!(mark, Mark::Condition(kind) if is_stamp(kind)));
    rig.damage.lasts_on(&object) && (has_label != has_condition || records(&object).concat().contains(GARBAGE))
}

/// The route table of a Node's own cloud has its route, and no other table has.
fn route_fault(setup: Setup, slot: &Slot, node: Option<&Node>, routes: &[(Account, Route)]) -> Option<String> {
    let found = routes.iter().filter(|(_, route)| route.node == slot.name);
    let found: Vec<_> = found.map(|(cloud, route)| (cloud.name, &*route.cidr)).collect();
    let owner = node.and_then(|node| Account::named(node.owner()?)).filter(|it| setup.cluster_cidr(*it).is_some());
    let cidr = node.and_then(|node| node.spec.as_ref()?.pod_cidr.as_deref());
    let wanted = Vec::from_iter(owner.map(|owner| setup.home(owner).name).zip(cidr));
    (found != wanted).then(|| format!("routes: {found:?}, not {wanted:?}"))
}

fn node_fault(setup: Setup, slot: &Slot, node: Option<&Node>) -> Option<String> {
    let Some(node) = node else {
        return (slot.has_machine() && slot.health == Health::Ready).then(|| "it has not registered".into());
    };
    let truth = node.annotations().get(TRUTH).map(String::as_str);
    match (&slot.machine, truth) {
        (Some((account, machine)), _) => {
            let is_down = node.has_taint("node.cloudprovider.kubernetes.io/shutdown");
            // In a shared account, either class may have found the machine.
            let named = node.stamp("requested-class").or(node.owner()).filter(|it| setup.same_cloud(it, account.name));
            let holders = setup.holders(named.and_then(Account::named).unwrap_or(*account));
            let rights: Vec<_> = holders.iter().map(|(holder, _)| node.rights(holder.name)).collect();
            let found = (rights, node.is_initialized(), node.provider_id(), node.address(), is_down);
            let is_stopped = slot.health == Health::Stopped;
            let rights: Vec<_> = holders.iter().map(|(_, rights)| Some(*rights)).collect();
            let wanted = (rights, true, Some(&*machine.provider_id), Some(&*machine.address), is_stopped);
            (found != wanted).then(|| format!("rights, initialized, ID, address, shut down: {found:?}, not {wanted:?}"))
        }
        (None, Some(_)) => Some("its machine is gone, and it is still there".into()),
        (None, None) => (node.state() != Some("Unclaimed")).then(|| "it is no cloud's, and not Unclaimed".into()),
    }
}

fn service_fault(
    setup: Setup,
    service: Option<&Service>,
    balancers: &[&(Account, LoadBalancer)],
    nodes: &[Node],
) -> Option<String> {
    let Some(service) = service else { return Some(format!("it is gone, and these are leaked: {balancers:?}")) };
    let class = service.spec.as_ref()?.load_balancer_class.as_deref();
    let owner = service.stamp().map(|(owner, _)| owner);
    let default = ACCOUNTS.iter().find(|it| setup.class(**it)["spec"]["services"]["default"] == true).map(|it| it.name);
    let wanted =
        match class.map(|it| it.strip_prefix("metes.dev/")).or(service.labels().get(CLASS_LABEL).map(|it| Some(&**it)))
        {
            _ if service.metadata.deletion_timestamp.is_some() => return Some("it is still terminating".into()),
            _ if service.service_type() != "LoadBalancer" => None,
            Some(None) => None,
            Some(Some(asked)) => Account::named(asked).map(|it| it.name).or(owner),
            None => owner.or(default),
        };
    let is_backend = |node: &&Node| {
        let holders = node.owner().and_then(Account::named).map(|owner| setup.holders(owner)).unwrap_or_default();
        holders.iter().any(|(holder, _)| Some(holder.name) == wanted)
    };
    let backends: Vec<_> = nodes.iter().filter(is_backend).map(ResourceExt::name_any).collect();
    let found: Vec<_> =
        balancers.iter().map(|(account, it)| (account.name, Some(&*it.address), &it.backends)).collect();
    let found = (service.stamp(), service.finalizers().len(), service.address().is_some(), found);
    let balancer = wanted.and_then(Account::named).map(|owner| (setup.home(owner).name, service.address(), &backends));
    // The CCM adds its finalizer before it finds that a Service is its companion's.
    let is_companions = wanted == Some(A.name) && service.annotations().contains_key("example.com/external");
    let finalizers = wanted.iter().len() + usize::from(is_companions);
    let wanted = (wanted.map(|it| (it, "Owned")), finalizers, wanted.is_some(), Vec::from_iter(balancer));
    (found != wanted).then(|| format!("stamp, finalizers, address, load balancers: {found:?}, not {wanted:?}"))
}
