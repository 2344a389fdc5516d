//! `metes handover`.

mod check;
mod steps;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use check::Pair;
use kube::ResourceExt;
use metes_api::{ClassName, CloudClass, INJECTING, SERVING, Switch, keys};
use metes_policy::{Class, Classes, handover::Step};
use serde::Serialize;
use steps::Handover;

use crate::{
    cluster::{Cluster, Connection, Snapshot, find_class, heartbeat},
    findings::read_workloads,
    launch::workload::{Ccm, ccms},
    report::{Format, confirm, print},
    supervise::controller::is_running,
};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The CloudClass that gives up its Nodes and Services
    old: ClassName,
    /// The CloudClass that gets them. If it does not exist, it is created as a copy of OLD, which renames the class
    new: ClassName,
    /// Print what would happen, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Go on despite signs that the classes are different cloud accounts
    #[arg(long)]
    same_account: bool,
    /// Do not ask whether both CCMs use the same cloud account. metes asks only on a terminal
    #[arg(short, long)]
    yes: bool,
    /// How long each step may take
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = metes_client::duration)]
    timeout: Duration,
    /// Print the plan in this format
    #[arg(short, long, value_name = "FORMAT")]
    output: Option<Format>,
}

#[derive(Serialize)]
struct Plan {
    /// Whether the new class keeps the old class's CCM, so that the old class is deleted.
    renames: bool,
    nodes: Vec<String>,
    services: Vec<String>,
    /// What the user must do afterwards.
    next: Vec<String>,
}

/// The new class as the handover stores it.
fn successor(old: &CloudClass, existing: Option<&CloudClass>, args: &Args) -> Result<CloudClass> {
    let mut new = existing.cloned().unwrap_or_else(|| {
        let mut copy = CloudClass::new(args.new.as_str(), old.spec.clone());
        // The copy must not adopt what the old class has left alone.
        copy.spec.adopt_existing = false;
        copy.annotations_mut().extend(
            old.annotations().get_key_value(keys::SHARES_CREDENTIALS).map(|(key, value)| (key.clone(), value.clone())),
        );
        copy
    });
    ensure!(
        existing.is_some() || !old.annotations().contains_key(keys::CLOUD_CONFIG),
        "`metes run --hybrid-cloud` has created class {}, whose ServiceAccount has that name too; start a second such \
         command with --class {}, and run this command again",
        args.old,
        args.new
    );
    new.annotations_mut().remove(keys::HANDOVER);
    let names = &mut new.spec.former_names;
    names.extend(old.spec.former_names.iter().chain([&args.old]).cloned());
    names.retain(|name| *name != args.new);
    names.sort();
    names.dedup();
    Ok(new)
}

/// Every class as it is after the handover.
fn finished(snapshot: &Snapshot, new: &CloudClass, args: &Args) -> Classes {
    let mut objects: Vec<_> =
        snapshot.class_objects.iter().filter(|it| it.name_any() != new.name_any()).cloned().collect();
    for old in objects.iter_mut().filter(|it| it.name_any() == args.old.as_str()) {
        old.annotations_mut().insert(keys::HANDOVER.into(), Step::Services.as_str().into());
        old.spec.former_names.retain(|name| *name != args.new);
    }
    let classes = Classes::new(objects.iter().chain([new]), None).with_key(snapshot.classes.key().cloned());
    // A class that is not Ready attracts no Service, but the handover makes it Ready.
    classes.with_ready(&args.new, jiff::Timestamp::now())
}

fn next_steps(Pair { old, new, snapshot, .. }: &Pair<'_>, renames: bool, ccms: &[Ccm<'_>]) -> Vec<String> {
    let (was, name) = (&old.name, &new.name);
    let own: Vec<_> = ccms
        .iter()
        .filter(|ccm| ccm.class_in(&snapshot.classes).is_some_and(|it| [was, name].contains(&&it.name)))
        .collect();
    let mut steps = Vec::new();
    let stored = find_class(&snapshot.class_objects, name).ok();
    let is_serving = stored.and_then(|it| it.condition_named(SERVING)).is_some_and(|it| it.status == "True");
    match (renames, old.is_scoped()) {
        (true, _) if is_serving => {}
        (true, true) if new.spec.controller.injection == Switch::Enabled && !own.is_empty() => {
            let restarts = own.iter().filter_map(|ccm| ccm.restart_command()).collect::<Vec<_>>().join("; ");
            steps.push(format!(
                "Restart the CCM: kubectl wait --for=condition={INJECTING} cloudclass/{name}; {restarts}"
            ));
        }
        (true, true) => {
            steps.push(format!("Start the CCM again with --class {name}. Nothing serves the class until then."))
        }
        (true, false) => {}
        (false, _) => {
            if new.is_scoped() && !is_serving {
                steps.push(format!(
                    "No CCM of class {name} is working yet, and nothing serves the class until one is. Start it, and \
                     check with: metes explain class {name}"
                ));
            }
            if new.is_scoped() && new.spec.controller.routes == Switch::Enabled {
                steps.push(format!(
                    "If `metes run` has started the CCM of {name}, restart that command, so that it manages routes."
                ));
            }
            steps.push(format!(
                "Delete the workload of the old CCM, and only then run: kubectl delete cloudclass {was}"
            ));
        }
    }
    if !old.spec.controller.companions.is_empty() {
        steps.push(format!(
            "Restart each companion, with a gateway of class {name}. The companions serve nothing until then. If a \
             companion's webhook selects the label {}={was}, make it select {name} too.",
            metes_api::keys::CLASS
        ));
    }
    if old.spec.services.default && !new.spec.services.default {
        steps.push(format!("Set spec.services.default in class {name}, or new Services get no load balancer."));
    }
    steps.push(format!(
        "In git, remove class {was}, and give class {name} the field spec.formerNames: [{}]",
        metes_policy::list(&new.spec.former_names)
    ));
    steps
}

impl Plan {
    fn new(pair: &Pair<'_>, ccms: &[Ccm<'_>]) -> Self {
        let Pair { old, new, snapshot, .. } = pair;
        let renames = old.spec.controller.identities.iter().all(|user| new.spec.controller.identities.contains(user));
        let nodes = snapshot.nodes.iter().filter(|it| it.labels.get(keys::OWNER) == Some(old.name.as_str()));
        let services = snapshot.services.iter().filter(|it| it.stamp.as_ref().is_some_and(|it| it.owner == old.name));
        Self {
            renames,
            nodes: nodes.map(|node| node.name.to_string()).collect(),
            services: services.map(|service| service.key()).collect(),
            next: next_steps(pair, renames, ccms),
        }
    }

    fn text(&self, Args { old, new, .. }: &Args) -> String {
        let (nodes, services) = (self.nodes.len(), self.services.len());
        let end = if self.renames { format!(", and class {old} is deleted") } else { String::new() };
        format!(
            "{nodes} Nodes and {services} Services go from class {old} to class {new}, with their load balancers and routes. The CCM of {old} is stopped first{end}.\n"
        )
    }

    fn next_text(&self) -> String {
        self.next.iter().enumerate().map(|(index, step)| format!("  {}. {step}\n", index + 1)).collect()
    }
}

fn bullets(lines: &[String]) -> String {
    let more = lines.len().checked_sub(10).filter(|more| *more > 0).map(|more| format!("\n  and {more} more"));
    lines.iter().take(10).map(|line| format!("\n  {line}")).chain(more).collect()
}

async fn check_processes(cluster: &Cluster, classes: [&Class; 2]) -> Result<()> {
    ensure!(is_running(&cluster.client).await?, "nothing was changed, because no metes controller is running");
    for Class { name, .. } in classes {
        ensure!(
            !heartbeat::read(cluster, name).await?.has_unnamed_process(jiff::Timestamp::now()),
            "nothing was changed, because the gateway or native CCM of class {name} is of release 0.1, which cannot take \
             part in a handover; upgrade it"
        );
    }
    Ok(())
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    let (cluster, Args { old, new, .. }) = (connection.open().await?, &args);
    ensure!(old != new, "give two different classes");
    let snapshot = Snapshot::read(&cluster, cluster.classes().await?).await?;
    let (classes, objects) = (&snapshot.classes, &snapshot.class_objects);
    if classes.get(old.as_str()).is_none() && classes.successor(old.as_str()) == Some(new) {
        eprintln!("Class {old} has already been handed over to class {new}.");
        return Ok(());
    }
    let (old_object, existing) = (find_class(objects, old)?, find_class(objects, new).ok());
    for (name, partner) in [(old, new), (new, old)] {
        let other = classes.successor(name.as_str()).filter(|successor| *successor != partner);
        ensure!(
            other.is_none(),
            "the name {name} is in spec.formerNames of class {}; use that class",
            classes.current_name(name.as_str())
        );
    }

    let wanted = successor(old_object, existing, &args)?;
    let after = finished(&snapshot, &wanted, &args);
    let pair = classes.get(old.as_str()).zip(after.get(new.as_str())).context("a class has an invalid name")?;
    let pair = Pair { old: pair.0, new: pair.1, after: &after, snapshot: &snapshot };
    let workloads = read_workloads(&cluster, classes).await?;
    let ccms = ccms(&workloads, classes);
    let (plan, obstacles) = (Plan::new(&pair, &ccms), pair.obstacles());
    ensure!(
        obstacles.is_empty(),
        "nothing was changed, because class {new} cannot replace {old}:{}",
        bullets(&obstacles)
    );
    // Once the Nodes have begun to move, stopping halfway is the greater harm.
    let has_begun = pair.old.handover.is_some();
    let doubts = if has_begun || args.same_account { Vec::new() } else { pair.doubts(&ccms) };
    ensure!(
        doubts.is_empty(),
        "nothing was changed, because {old} and {new} seem to be different cloud accounts:{}\nThe new CCM would replace \
         every load balancer, and delete the Nodes that are not Ready. To move to another account, use `metes assign`. \
         If it is the same account, add --same-account",
        bullets(&doubts)
    );
    check_processes(&cluster, [pair.old, pair.new]).await?;

    print(&args.output.map_or_else(|| Ok(plan.text(&args)), |format| format.render(&plan))?)?;
    if args.dry_run {
        eprintln!("Afterwards:\n{}Nothing was changed (--dry-run).", plan.next_text());
        return Ok(());
    }
    let question = format!("metes cannot see the CCMs' credentials. Does {new} use the same cloud account as {old}?");
    ensure!(plan.renames || has_begun || args.yes || confirm(&question)?, "nothing was changed");

    let handover = Handover { cluster: &cluster, old, new, timeout: args.timeout };
    handover.link(old_object, &wanted, existing.is_some()).await?;
    let rest = async {
        handover.stop_old_ccm().await?;
        if pair.old.spec.nodes.observe.is_some() {
            handover.copy_aliases().await?;
        }
        if pair.old.handover != Some(Step::Services) {
            handover.begin(Step::Nodes).await?;
            handover.await_nodes().await?;
            handover.begin(Step::Services).await?;
        }
        handover.await_services().await?;
        if plan.renames { handover.delete_old_class().await } else { Ok(()) }
    };
    rest.await.with_context(|| format!("the handover is unfinished, and nothing is lost; see `metes status`, and run `metes handover {old} {new}` again"))?;
    eprintln!("Done: class {new} has replaced class {old}. Next:\n{}", plan.next_text().trim_end());
    Ok(())
}
