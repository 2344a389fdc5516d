//! A class's status, as a pure function of what the controller has seen.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use metes_api::{CloudClass, CloudClassStatus, ConditionType, INJECTING, PAUSED, PINNED, PauseReason, Reason, SERVING};
use metes_policy::{Class, Conflict, routes::NoRoutes};

use super::{Pulse, pins::Pins};
use crate::injection::Observation;

/// A summary of the objects whose stamps name one class, and of the objects that the class waits for.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) nodes: u32,
    pub(crate) pending_nodes: u32,
    pub(crate) services: u32,
    /// Whether any Node's stamp gives the class more rights than `Observe`.
    pub(crate) has_duty: bool,
    /// The running Nodes that both this class and another match, named as for `metes assign`.
    pub(crate) contested: Vec<String>,
    /// The running Nodes that the class would see if their stamps could be written.
    pub(crate) unstampable: Vec<String>,
    /// Whether the class has a load balancer, or may have created one whose Service has no owner yet.
    pub(crate) has_load_balancer: bool,
}

impl Tally {
    /// Whether any stamp still needs the class.
    pub(crate) fn is_in_use(&self) -> bool {
        self.has_duty || self.nodes > 0 || self.services > 0
    }
}

pub(crate) struct Observed<'a> {
    pub(crate) tally: &'a Tally,
    /// `None` if the class has no pods to watch.
    pub(crate) pods: Option<&'a Observation>,
    pub(crate) pins: Pins,
    pub(crate) routes: Result<(), NoRoutes>,
    pub(crate) guard_in_force: bool,
    pub(crate) guard_error: Option<&'a str>,
    /// An object that has yet to be stamped.
    pub(crate) unsynced: Option<&'a str>,
    /// An object whose stamp cannot be written.
    pub(crate) stuck: Option<&'a str>,
    /// A class that this class replaces, and that has yet to hand over all that it has.
    pub(crate) predecessor: Option<&'a Class>,
    pub(crate) pulse: Pulse<'a>,
}

#[derive(Clone)]
pub(super) struct Assessment {
    pub(super) status: &'static str,
    pub(super) reason: String,
    pub(super) message: String,
}

impl Assessment {
    pub(super) fn yes(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { status: "True", ..Self::no(reason, message) }
    }

    pub(super) fn no(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { status: "False", reason: reason.to_string(), message: message.into() }
    }
}

pub(crate) fn status(object: &CloudClass, class: &Class, seen: &Observed<'_>) -> CloudClassStatus {
    let accepted = match &class.conflict {
        None => Assessment::yes(Reason::Accepted, "The class does not conflict with any older class."),
        Some(conflict @ Conflict::Delegation { .. }) => Assessment::no(Reason::InvalidDelegation, sentence(conflict)),
        Some(conflict) => Assessment::no(Reason::IdentityConflict, sentence(conflict)),
    };
    let programmed = match (seen.guard_in_force, seen.guard_error) {
        (true, _) => Assessment::yes(Reason::Programmed, "The guard's admission policies are in force for this class."),
        (false, None) => {
            Assessment::no(Reason::Pending, "Waiting for the API server to load the guard's admission policies.")
        }
        (false, Some(error)) => Assessment::no(Reason::WriteFailed, String::from_iter(error.chars().take(1024))),
    };
    let (synced, serving) = (synced(object, class, seen), seen.pulse.serving(object, class));
    let ready = match [&accepted, &programmed, &synced].into_iter().find(|it| it.status == "False") {
        _ if class.is_replaced() => serving.clone(),
        Some(obstacle) if !class.is_ready() => obstacle.clone(),
        _ => Assessment::yes(Reason::Ready, "The class has been accepted, programmed and synced, so its CCM may run."),
    };
    let routes = match &seen.routes {
        Ok(()) => Some(Assessment::yes(
            Reason::RoutesAllowed,
            "The routes of this class cannot overlap with another class's.",
        )),
        Err(NoRoutes::Disabled) => None,
        Err(obstacle) => Some(Assessment::no(Reason::RouteConflict, sentence(obstacle))),
    };
    let injecting = seen.pods.and_then(|pods| pods.injecting.clone()).map(|outcome| match outcome {
        Ok((reason, message)) => Assessment::yes(reason, message),
        Err((reason, message)) => Assessment::no(reason, message),
    });
    let paused = match &class.paused {
        Some(why) => Assessment::yes(PauseReason::Paused, format!("The class is paused: {why:.500}")),
        None => Assessment::no(PauseReason::NotPaused, "The class is not paused."),
    };

    let assessments = [
        (ConditionType::Accepted.to_string(), Some(accepted)),
        (ConditionType::Programmed.to_string(), Some(programmed)),
        (ConditionType::Synced.to_string(), Some(synced)),
        (ConditionType::Ready.to_string(), Some(ready)),
        (ConditionType::Connected.to_string(), class.is_scoped().then(|| seen.pulse.connected(class))),
        (ConditionType::RoutesAllowed.to_string(), routes),
        (INJECTING.into(), injecting),
        (SERVING.into(), class.is_scoped().then_some(serving)),
        (PAUSED.into(), Some(paused)),
        (PINNED.into(), seen.pins.condition.clone()),
    ];
    let mut status = CloudClassStatus::default();
    (status.nodes, status.pending_nodes, status.services) =
        (seen.tally.nodes, seen.tally.pending_nodes, seen.tally.services);
    let present = assessments.into_iter().filter_map(|(kind, it)| Some(condition(object, kind, it?, seen.pulse.now)));
    status.conditions = present.collect();
    status.add_ons.clone_from(&seen.pins.in_force);
    if let Some(pods) = seen.pods {
        let earlier = || object.status.as_ref().map(|it| it.pods_without_gateway.clone());
        status.pods_without_gateway = pods.pods_without_gateway.clone().or_else(earlier).unwrap_or_default();
    }
    status
}

/// Whether two statuses differ only in their counts, or in the unstamped object that they give as an example.
pub(crate) fn is_progress(old: &CloudClassStatus, new: &CloudClassStatus) -> bool {
    let comparable = |condition: &Condition| match condition.reason == Reason::Stamping.to_string() {
        true => Condition { message: String::new(), ..condition.clone() },
        false => condition.clone(),
    };
    (&old.pods_without_gateway, &old.add_ons) == (&new.pods_without_gateway, &new.add_ons)
        && old.conditions.iter().map(comparable).eq(new.conditions.iter().map(comparable))
}

/// Formats an error as a sentence, with a capital letter and a period.
fn sentence(error: &impl std::fmt::Display) -> String {
    let mut text = format!("{error}.");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

fn synced(object: &CloudClass, class: &Class, seen: &Observed<'_>) -> Assessment {
    // Once synced, stay synced. Editing another class or restarting the controller must not change this condition.
    let latched = class.is_ready()
        && object.is(ConditionType::Synced)
        && object
            .condition(ConditionType::Synced)
            .is_some_and(|it| it.observed_generation == object.metadata.generation);
    if let Some(waiting) = seen.unsynced.filter(|_| !latched) {
        return Assessment::no(
            Reason::Stamping,
            format!("The controller is still stamping objects, such as {waiting}."),
        );
    }
    if let Some(former) = seen.predecessor.filter(|_| !class.is_ready()) {
        let message = format!("The CCM is kept waiting until class {} has handed over all its objects.", former.name);
        return Assessment::no(Reason::Stamping, message);
    }
    // A CCM that starts without one of its running Nodes would remove that Node from its load balancers and routes.
    let needs_all_nodes = seen.tally.has_load_balancer || seen.routes != Err(NoRoutes::Disabled);
    // A companion may serve Ingresses, of which metes knows nothing. A speaker has no backends to lose.
    let has_balancer =
        !class.companions.is_empty() && class.companion_kind() == metes_policy::service::Viewer::Balancer;
    let waits = ((needs_all_nodes && class.is_scoped()) || has_balancer) && !class.is_ready();
    let Tally { contested, unstampable, .. } = seen.tally;
    match (unstampable.first(), seen.stuck) {
        (Some(node), _) if waits => Assessment::no(
            Reason::Stamping,
            format!(
                "The controller cannot write the stamp of {node}. The CCM is kept waiting, because it would remove \
                 that Node from its load balancers and routes. Run `metes status` to see the cause."
            ),
        ),
        _ if waits && !contested.is_empty() => Assessment::no(
            Reason::AdoptionRequired,
            format!(
                "This class and another class both match running Nodes ({} in all), and metes cannot tell which \
                 CCM has served them. The CCM is kept waiting, because it would remove them from its load \
                 balancers and routes. Assign each Node to the class that has served it. If that is this class, \
                 run: metes assign {} {}",
                contested.len(),
                contested.iter().take(20).map(String::as_str).collect::<Vec<_>>().join(" "),
                class.name
            ),
        ),
        (_, Some(stuck)) => Assessment::yes(
            Reason::Synced,
            format!("Stamping is done, but some writes fail, such as to {stuck}. Run `metes status` for the cause."),
        ),
        (_, None) => Assessment::yes(Reason::Synced, "All Nodes and Services are stamped."),
    }
}

fn condition(object: &CloudClass, kind: String, assessment: Assessment, now: Timestamp) -> Condition {
    let Assessment { status, reason, message } = assessment;
    let unchanged = object.condition_named(&kind).filter(|present| present.status == status);
    Condition {
        type_: kind,
        status: status.into(),
        reason,
        message,
        observed_generation: object.metadata.generation,
        last_transition_time: unchanged.map_or(Time(now), |present| present.last_transition_time.clone()),
    }
}
