//! Whether each class is in working order, and its CCM does the class's work.

use metes_api::{
    ClassName, CloudClass, ConditionType, Duty, Enforcement, InjectionReason, Reason, SERVING, ServingReason, Switch,
    keys,
};
use serde_json::json;

use super::{AllHoldings, Cluster, Holdings, Problem, handovers, marks, patch_class, resume};
use crate::{
    Class, Conflict,
    controllers::Skipped,
    list,
    node::{IGNORE_LABELS, is_excluded_by_choice},
    routes::{self, NoRoutes},
    service::Service,
};

/// The command that makes `class` delegate `duty` to `delegate`, or to no class, and keeps its other delegation.
pub fn duty_fix(class: &Class, duty: Duty, delegate: Option<&ClassName>) -> String {
    let others = class.spec.nodes.delegations.iter().filter(|it| it.duty != duty).map(|it| json!(it));
    let delegations: Vec<_> = others.chain(delegate.map(|name| json!({"duty": duty, "className": name}))).collect();
    patch_class(&class.name, json!({"nodes": {"delegations": delegations}}))
}

/// What a CCM does for `duty`, as words that follow "No CCM", and the name of the controller that does it.
pub fn duty_words(duty: Duty) -> (&'static str, &'static str) {
    match duty {
        Duty::Initialize => ("initializes this class's new Nodes", "cloud-node"),
        Duty::Lifecycle => ("deletes this class's dead Nodes", "cloud-node-lifecycle"),
    }
}

/// The command that a message ends with, as those of conditions do.
fn command_in(message: &str) -> Option<String> {
    let (_, command) = message.rsplit_once("un: ")?;
    ["metes ", "kubectl "].iter().any(|program| command.starts_with(program)).then(|| command.into())
}

struct Subject<'a> {
    object: &'a CloudClass,
    class: &'a Class,
    owned: &'a Holdings<'a>,
    cluster: &'a Cluster<'a>,
}

impl Subject<'_> {
    fn problem(&self, reason: &str, message: impl Into<String>) -> Problem {
        Problem::of_class(&self.class.name, reason, message)
    }

    fn condition_fix(&self, kind: ConditionType, reason: &str, message: &str) -> Option<String> {
        let name = &self.class.name;
        match (kind, &self.class.conflict) {
            _ if reason == Reason::Abandoned.to_string() => command_in(message),
            // The message's command gives the Nodes to this class, which is right only if its CCM has served them.
            _ if reason == Reason::AdoptionRequired.to_string() => {
                let command = command_in(message)?;
                Some(format!("{}CLASS  # CLASS has served these Nodes", command.strip_suffix(name.as_str())?))
            }
            (ConditionType::Accepted, Some(Conflict::Delegation { duty, .. })) => {
                Some(duty_fix(self.class, *duty, None))
            }
            (ConditionType::Accepted, _) => {
                let identities: Vec<_> = self.class.identities.iter().map(String::as_str).chain(["USER"]).collect();
                let patch = patch_class(name, json!({"controller": {"identities": identities}}));
                Some(format!("{patch}  # USER is the CCM's own API user"))
            }
            (ConditionType::RoutesAllowed, _) => Some(patch_class(name, json!({"controller": {"routes": "Disabled"}}))),
            _ => None,
        }
    }

    fn conditions(&self) -> Vec<Problem> {
        use ConditionType::{Accepted, Connected, Programmed, RoutesAllowed, Synced};
        let serving = self.object.condition_named(SERVING);
        let is = |reason: ServingReason| serving.is_some_and(|it| it.reason == reason.to_string());
        let mut found = Vec::new();
        for kind in
            [Accepted, Programmed, Synced, RoutesAllowed, Connected].into_iter().filter(|it| !self.object.is(*it))
        {
            let Some(condition) = self.object.condition(kind) else { continue };
            let fix = self.condition_fix(kind, &condition.reason, &condition.message);
            let is_fault = kind != Connected || !is(ServingReason::Interrupted);
            found.push(self.problem(&condition.reason, &condition.message).with_fix(fix).fault_if(is_fault));
        }
        let is_silent = self.object.is(Connected) && (is(ServingReason::NotServing) || is(ServingReason::Interrupted));
        found.extend(serving.filter(|_| is_silent).map(|it| {
            self.problem(&ServingReason::NotServing.to_string(), &it.message).fault_if(is(ServingReason::NotServing))
        }));
        found
    }

    fn pods(&self) -> Option<Problem> {
        let Some(injecting) = self.object.injecting() else {
            let pods = Some(&self.object.status.as_ref()?.pods_without_gateway).filter(|it| !it.is_empty())?;
            let message = format!(
                "These pods of the class's CCM have no gateway, and keep any pod that has one from leading: {}. Delete \
                 their workload, or give it a gateway. If they belong to another cloud account, give them a class of \
                 their own.",
                list(pods)
            );
            return Some(self.problem("NoGateway", message));
        };
        if injecting.reason == InjectionReason::Injecting.to_string() {
            return None;
        }
        if self.lacks_backends() {
            let caution = "The class owns load balancers but no Node, so behind a gateway its CCM would remove all \
                           their backends. First correct nodes.providerIDs, or assign the Nodes.";
            return Some(self.problem(&injecting.reason, format!("{caution} {}", injecting.message)));
        }
        Some(self.problem(&injecting.reason, &injecting.message).with_fix(command_in(&injecting.message)))
    }

    fn lacks_backends(&self) -> bool {
        self.cluster.nodes.is_some()
            && self.class.has_ccm()
            && self.owned.backends.is_empty()
            && self.owned.services.iter().any(|service| service.has_address && service.wants_load_balancer())
            && !self.cluster.skips(&self.class.name, Skipped::Backends)
    }

    fn backends(&self) -> Option<Problem> {
        if !self.lacks_backends() {
            return None;
        }
        let (name, key) = (&self.class.name, keys::EXCLUDE_FROM_LOAD_BALANCERS);
        let labeled = self.owned.nodes.iter().find_map(|node| {
            let ignoring = IGNORE_LABELS.into_iter().find(|key| node.labels.get(key).is_some());
            Some((&node.name, ignoring.or(is_excluded_by_choice(node.labels.get(key)).then_some(key))?))
        });
        let (cause, fix) = match labeled {
            Some((node, key)) => {
                (format!("its Nodes have labels such as {key}"), Some(format!("kubectl label node {node} {key}-")))
            }
            None if !self.owned.nodes.is_empty() => ("none of its Nodes is initialized".into(), None),
            None => (
                "it owns no Node. To use other classes' Nodes, list those classes in spec.nodes.observe".into(),
                Some(format!("metes assign node/NODE {name}  # NODE is a machine in that class's cloud")),
            ),
        };
        let services = list(self.owned.services.iter().map(|it| it.reference()));
        let message = format!("The load balancers of {services} have no backends, because {cause}.");
        Some(self.problem("NoBackends", message).with_fix(fix))
    }

    /// The work that the class needs, and that the heartbeat of the responsible CCM reports as turned off.
    fn duties(&self) -> Vec<Problem> {
        let (Self { class, owned, cluster, .. }, mut found) = (self, Vec::new());
        let mut report = |holder: &ClassName, work, is_needed: bool, (harm, controller): (&str, &str)| {
            if is_needed && cluster.skips(holder, work) {
                let message = format!(
                    "No CCM {harm}, because the CCM of class {holder} does not run the controller {controller}. Add \
                     that controller to its --controllers, or give the work to another class."
                );
                found.push(self.problem("DutyNotPerformed", message));
            }
        };
        let (has_nodes, initializer) = (!owned.nodes.is_empty(), class.holder(Duty::Initialize));
        let expects_nodes = has_nodes || !class.spec.nodes.provider_ids.is_empty();
        report(initializer, Skipped::Initialize, expects_nodes, duty_words(Duty::Initialize));
        report(class.holder(Duty::Lifecycle), Skipped::Lifecycle, has_nodes, duty_words(Duty::Lifecycle));
        // A vendor's own controller serves the Services that have the vendor's loadBalancerClass.
        let is_stock = |service: &&Service| service.class.is_none() || service.metes_class().is_some();
        report(
            &class.name,
            Skipped::Services,
            owned.services.iter().any(is_stock),
            ("serves this class's Services", "service"),
        );
        found
    }

    fn routes(&self) -> Option<Problem> {
        let (cause, fix) = match routes::check(self.class, None) {
            _ if !self.cluster.skips(&self.class.name, Skipped::Routes) => return None,
            // The condition RoutesAllowed reports that.
            Err(NoRoutes::Conflict(_)) => return None,
            Err(why) => (
                why.to_string(),
                Some(patch_class(&self.class.name, json!({"controller": {"routes": Switch::Enabled}}))),
            ),
            Ok(()) => ("the class did not allow that range when the CCM started".into(), None),
        };
        let message = format!(
            "The CCM has a --cluster-cidr, but metes has turned its routes off, because {cause}. Restart the CCM once \
             the class allows its routes. If you want no routes, give the CCM --configure-cloud-routes=false."
        );
        Some(self.problem("RoutesOff", message).with_fix(fix))
    }

    fn settings(&self) -> Vec<Problem> {
        let Class { name, spec, .. } = self.class;
        let mut found = Vec::new();
        if spec.controller.enforcement == Enforcement::Audit && self.class.has_ccm() {
            let message = "The class has enforcement: Audit, so the guard lets its CCM change and delete other classes' \
                           objects. Check the audit log for the guard's warnings, and then enforce the guard.";
            let fix = patch_class(name, json!({"controller": {"enforcement": Enforcement::Enforce}}));
            found.push(self.problem("NotEnforced", message).with_fix(fix));
        }
        let classes = self.cluster.classes;
        let (known, unknown): (Vec<_>, Vec<_>) = (spec.nodes.observe.iter().flat_map(|it| &it.classes))
            .partition(|name| *name == "*" || classes.get(classes.current_name(name)).is_some());
        if !unknown.is_empty() {
            let message = format!(
                "spec.nodes.observe.classes names {}, but there is no such class, so the CCM sees no Nodes of it.",
                list(unknown)
            );
            let observed: Vec<_> = known.into_iter().map(String::as_str).chain(["CLASS"]).collect();
            let fix = patch_class(name, json!({"nodes": {"observe": {"classes": observed}}}));
            found.push(self.problem("UnknownClass", message).with_fix(fix));
        }
        found
    }

    fn terminating(&self) -> Problem {
        let Self { class: Class { name, .. }, owned, .. } = self;
        let nodes = owned.nodes.iter().map(|node| node.reference());
        let objects: Vec<_> = owned.services.iter().map(|it| it.reference()).chain(nodes).collect();
        let mut message = format!(
            "The class is being deleted, and stays until no object needs it. It still has {}. Delete those objects, or \
             move them with `metes assign`. A handover keeps them all, under a new name.",
            if objects.is_empty() { "duties on other classes' Nodes".into() } else { list(objects) }
        );
        if !owned.services.is_empty() {
            message += &format!(
                " If its CCM is permanently gone, this command lets deleted Services disappear, but leaves their load \
                 balancers in the cloud: {}",
                patch_class(name, json!({"controller": {"type": "None", "identities": null}}))
            );
        }
        self.problem("Terminating", message).with_fix(format!("metes handover {name} NEW  # NEW is a new class name"))
    }

    fn deletions(&self) -> Vec<Problem> {
        let Self { class: Class { name, spec, paused, .. }, cluster, .. } = self;
        let ledger = match cluster.signals.get(name).and_then(|signals| signals.ledger.as_ref()) {
            Some(Err(error)) => {
                let (lease, key) = (keys::deletions_lease(name), keys::DELETIONS);
                let fix = format!("kubectl annotate lease {lease} --namespace {} {key}-", keys::NAMESPACE);
                return vec![self.problem("DeletionHeld", error).with_fix(fix)];
            }
            Some(Ok(ledger)) => Some(ledger).filter(|it| it.is_current(&spec.nodes.deletion, cluster.now)),
            None => None,
        };
        let mut found = Vec::new();
        let cause = paused.as_deref().or(ledger.filter(|it| it.pauses).map(|_| crate::delete_lock::EXHAUSTED));
        found.extend(cause.map(|cause| {
            let message = format!("The class is paused ({cause}), so none of its Nodes is deleted, and nothing moves.");
            self.problem("Paused", message.replace(char::is_control, " ")).with_fix(resume(name))
        }));
        // A Node that is Ready again, or that somebody else has deleted, no longer waits.
        let silent = cluster.nodes.iter().flatten().filter(|node| !node.ready).map(|node| &*node.name);
        let held: Vec<_> = silent.filter(|node| ledger.is_some_and(|it| it.held.iter().any(|it| it == node))).collect();
        found.extend(ledger.filter(|_| !held.is_empty()).map(|ledger| {
            let end = match ledger.pauses || paused.is_some() {
                true => "the class is resumed".into(),
                false => format!("{:.0}", ledger.end(&spec.nodes.deletion)),
            };
            let fix = format!("kubectl delete node {}", held.join(" "));
            let message = format!(
                "The CCM has used its budget of {} deletions (spec.nodes.deletion.maxNodes), so metes holds back the \
                 deletion of {} until {end}. First check the CCM's credentials, because a failed login makes every \
                 machine look deleted. If the machines are really gone, let the Nodes go now: {fix}",
                ledger.spent,
                list(&held)
            );
            self.problem("DeletionHeld", message).with_fix(fix)
        }));
        found
    }

    fn problems(&self) -> Vec<Problem> {
        if self.class.is_replaced() {
            return [handovers::replaced(self.class, self.owned, self.cluster.classes)]
                .into_iter()
                .chain(self.deletions())
                .collect();
        }
        let single = [self.pods(), self.backends(), self.routes(), self.class.terminating.then(|| self.terminating())];
        let lists = [
            self.conditions(),
            single.into_iter().flatten().collect(),
            self.duties(),
            self.settings(),
            self.deletions(),
            marks::of_class(self.object, self.class),
        ];
        lists.concat()
    }
}

pub(super) fn check(cluster: &Cluster<'_>, holdings: &AllHoldings<'_>) -> Vec<Problem> {
    let mut found = Vec::new();
    if let Some(message) = cluster.classes.doubt_about_defaults() {
        let fix = patch_class("CLASS", json!({"services": {"default": false}}));
        found.push(Problem::new("cloudclasses", "SeveralDefaults", message).with_fix(fix));
    }
    found.extend(handovers::shared_names(cluster.classes));
    found.extend(marks::disputes(cluster.classes));
    let nothing = Holdings::default();
    for object in cluster.objects.iter().copied() {
        let Some(class) = object.metadata.name.as_deref().and_then(|name| cluster.classes.get(name)) else { continue };
        found.extend(
            Subject { object, class, owned: holdings.get(&class.name).unwrap_or(&nothing), cluster }.problems(),
        );
    }
    found
}
