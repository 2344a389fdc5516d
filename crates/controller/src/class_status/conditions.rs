//! A class's status, as a pure function of what the controller has seen.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use kube::ResourceExt;
use metes_api::{CloudClass, CloudClassStatus, ConditionType, Reason};
use metes_client::heartbeat;
use metes_policy::{Class, Conflict, routes::NoRoutes};

/// The objects whose stamps name one class, and those that it waits for.
#[derive(Debug, Default)]
pub(crate) struct Tally {
    pub(crate) nodes: u32,
    pub(crate) pending_nodes: u32,
    pub(crate) services: u32,
    /// Whether any Node's stamp gives the class more rights than `Observe`.
    pub(crate) has_duty: bool,
    /// The running Nodes that it and another class both have a case for, as `metes assign` names them.
    pub(crate) contested: Vec<String>,
    /// The running Nodes that it would see, if their stamps could be written.
    pub(crate) unstampable: Vec<String>,
    /// Whether it has a load balancer, or may have made one that has no owner yet.
    pub(crate) has_load_balancer: bool,
}

pub(crate) struct Observed<'a> {
    pub(crate) tally: &'a Tally,
    pub(crate) routes: Result<(), NoRoutes>,
    pub(crate) guard_in_force: bool,
    pub(crate) guard_error: Option<&'a str>,
    /// An object that has yet to be stamped.
    pub(crate) unsynced: Option<&'a str>,
    /// An object whose stamp cannot be written.
    pub(crate) stuck: Option<&'a str>,
    pub(crate) heartbeat: Option<Timestamp>,
    pub(crate) now: Timestamp,
}

/// A condition's reason and message, if it is true or if it is false.
type Verdict = Result<(Reason, String), (Reason, String)>;

pub(crate) fn status(object: &CloudClass, class: &Class, seen: &Observed<'_>) -> CloudClassStatus {
    let accepted = match &class.conflict {
        None => Ok((Reason::Accepted, "It is in no conflict with an older class.".into())),
        Some(conflict @ Conflict::Delegation { .. }) => Err((Reason::InvalidDelegation, sentence(conflict))),
        Some(conflict) => Err((Reason::IdentityConflict, sentence(conflict))),
    };
    let programmed = match (seen.guard_in_force, seen.guard_error) {
        (true, _) => Ok((Reason::Programmed, "The guard is in force for it.".into())),
        (false, None) => Err((Reason::Pending, "The API server is loading the guard.".into())),
        (false, Some(error)) => Err((Reason::WriteFailed, error.chars().take(1024).collect())),
    };
    let synced = synced(object, class, seen);
    let ready = match [&accepted, &programmed, &synced].into_iter().find(|verdict| verdict.is_err()) {
        Some(obstacle) if !class.is_ready() => obstacle.clone(),
        _ => Ok((Reason::Ready, "It has been accepted, programmed and synced.".into())),
    };
    let routes = match &seen.routes {
        Ok(()) => Some(Ok((Reason::RoutesAllowed, "No other class's routes can overlap with its own.".into()))),
        Err(NoRoutes::Disabled) => None,
        Err(obstacle) => Some(Err((Reason::RouteConflict, sentence(obstacle)))),
    };

    let mut verdicts = vec![
        (ConditionType::Accepted, accepted),
        (ConditionType::Programmed, programmed),
        (ConditionType::Synced, synced),
        (ConditionType::Ready, ready),
    ];
    verdicts.extend(class.is_scoped().then(|| (ConditionType::Connected, connected(class, seen))));
    verdicts.extend(routes.map(|verdict| (ConditionType::RoutesAllowed, verdict)));
    let mut status = CloudClassStatus::default();
    (status.nodes, status.pending_nodes, status.services) =
        (seen.tally.nodes, seen.tally.pending_nodes, seen.tally.services);
    status.conditions =
        verdicts.into_iter().map(|(kind, verdict)| condition(object, kind, verdict, seen.now)).collect();
    status
}

/// Whether two statuses differ at most in their counts, and in which object they name as yet to be stamped.
pub(crate) fn is_progress(old: &CloudClassStatus, new: &CloudClassStatus) -> bool {
    let gist = |condition: &Condition| match condition.reason == Reason::Stamping.to_string() {
        true => Condition { message: String::new(), ..condition.clone() },
        false => condition.clone(),
    };
    old.conditions.iter().map(gist).eq(new.conditions.iter().map(gist))
}

/// An error's words, begun with a capital and ended with a full stop.
fn sentence(error: &impl std::fmt::Display) -> String {
    let mut text = format!("{error}.");
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    text
}

/// Whether the class is that of a `metes try` that has stopped sending heartbeats, or never began.
pub(crate) fn is_silent_trial(
    object: &CloudClass,
    class: &Class,
    heartbeat: Option<Timestamp>,
    now: Timestamp,
) -> bool {
    let last_sign = heartbeat.or(class.ready_since).or(object.creation_timestamp().map(|created| created.0));
    class.trial && last_sign.is_some_and(|time| !heartbeat::is_fresh(time, now))
}

fn connected(class: &Class, seen: &Observed<'_>) -> Verdict {
    let name = &class.name;
    if class.abandoned {
        Err((
            Reason::Abandoned,
            format!("Its trial ended without cleaning up. Finish that: metes try --name {name} --cleanup -- CCM"),
        ))
    } else if seen.heartbeat.is_some_and(|time| heartbeat::is_fresh(time, seen.now)) {
        Ok((Reason::Connected, "Its gateway or native CCM is running.".into()))
    } else {
        Err((
            Reason::NoHeartbeat,
            format!(
                "No gateway or native CCM is running. Look at its pods (kubectl get pods -A -l metes.dev/class={name}), or start one: metes run --class {name} -- CCM"
            ),
        ))
    }
}

fn synced(object: &CloudClass, class: &Class, seen: &Observed<'_>) -> Verdict {
    // Another class's edit, or a restart, is no news about this one.
    let latched = class.is_ready()
        && object.is(ConditionType::Synced)
        && object
            .condition(ConditionType::Synced)
            .is_some_and(|it| it.observed_generation == object.metadata.generation);
    if let Some(waiting) = seen.unsynced.filter(|_| !latched) {
        return Err((Reason::Stamping, format!("Some objects, such as {waiting}, have yet to be stamped.")));
    }
    // Starting without one of its running Nodes would take that Node out of its load balancers and routes.
    let needs_all_nodes = seen.tally.has_load_balancer || seen.routes != Err(NoRoutes::Disabled);
    let waits = needs_all_nodes && class.is_scoped() && !class.is_ready();
    let Tally { contested, unstampable, .. } = seen.tally;
    match (unstampable.first(), seen.stuck) {
        (Some(node), _) if waits => Err((
            Reason::Stamping,
            format!(
                "The stamp of {node} cannot be written, and without it the CCM would take that Node out of its load \
                 balancers and routes. `metes status` gives the cause."
            ),
        )),
        _ if waits && !contested.is_empty() => Err((
            Reason::AdoptionRequired,
            format!(
                "This class and another both match running Nodes ({} in all), and metes cannot tell whose they are. The \
                 CCM waits, since it would take them out of its load balancers and routes. Assign each to the class that \
                 has served it; if that is this one: metes assign {} {}",
                contested.len(),
                contested.iter().take(20).map(String::as_str).collect::<Vec<_>>().join(" "),
                class.name
            ),
        )),
        (_, Some(stuck)) => Ok((
            Reason::Synced,
            format!("Every object has been stamped that can be. A write to {stuck} is refused; see `metes status`."),
        )),
        (_, None) => Ok((Reason::Synced, "Every object has been stamped.".into())),
    }
}

fn condition(object: &CloudClass, kind: ConditionType, verdict: Verdict, now: Timestamp) -> Condition {
    let status = if verdict.is_ok() { "True" } else { "False" };
    let (Ok((reason, message)) | Err((reason, message))) = verdict;
    let unchanged = object.condition(kind).filter(|present| present.status == status);
    Condition {
        type_: kind.to_string(),
        status: status.into(),
        reason: reason.to_string(),
        message,
        observed_generation: object.metadata.generation,
        last_transition_time: unchanged.map_or(Time(now), |present| present.last_transition_time.clone()),
    }
}
