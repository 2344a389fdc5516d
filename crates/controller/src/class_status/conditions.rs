//! A class's status, as a pure function of what the controller has seen.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, Time};
use metes_api::{CloudClass, CloudClassStatus, ConditionType, INJECTING, Reason};
use metes_client::heartbeat;
use metes_policy::{Class, Conflict, routes::NoRoutes};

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

pub(crate) struct Observed<'a> {
    pub(crate) tally: &'a Tally,
    /// `None` if the class has no pods to watch.
    pub(crate) pods: Option<&'a Observation>,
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

/// A condition's reason and message: `Ok` if the condition is true, `Err` if it is false.
type Assessment = Result<(Reason, String), (Reason, String)>;

pub(crate) fn status(object: &CloudClass, class: &Class, seen: &Observed<'_>) -> CloudClassStatus {
    let accepted = match &class.conflict {
        None => Ok((Reason::Accepted, "The class does not conflict with any older class.".into())),
        Some(conflict @ Conflict::Delegation { .. }) => Err((Reason::InvalidDelegation, sentence(conflict))),
        Some(conflict) => Err((Reason::IdentityConflict, sentence(conflict))),
    };
    let programmed = match (seen.guard_in_force, seen.guard_error) {
        (true, _) => Ok((Reason::Programmed, "The guard's admission policies are in force for this class.".into())),
        (false, None) => {
            Err((Reason::Pending, "Waiting for the API server to load the guard's admission policies.".into()))
        }
        (false, Some(error)) => Err((Reason::WriteFailed, error.chars().take(1024).collect())),
    };
    let synced = synced(object, class, seen);
    let ready = match [&accepted, &programmed, &synced].into_iter().find(|assessment| assessment.is_err()) {
        Some(obstacle) if !class.is_ready() => obstacle.clone(),
        _ => Ok((Reason::Ready, "The class has been accepted, programmed and synced, so its CCM may run.".into())),
    };
    let routes = match &seen.routes {
        Ok(()) => {
            Some(Ok((Reason::RoutesAllowed, "The routes of this class cannot overlap with another class's.".into())))
        }
        Err(NoRoutes::Disabled) => None,
        Err(obstacle) => Some(Err((Reason::RouteConflict, sentence(obstacle)))),
    };

    let mut assessments = vec![
        (ConditionType::Accepted, accepted),
        (ConditionType::Programmed, programmed),
        (ConditionType::Synced, synced),
        (ConditionType::Ready, ready),
    ];
    assessments.extend(class.is_scoped().then(|| (ConditionType::Connected, connected(class, seen))));
    assessments.extend(routes.map(|assessment| (ConditionType::RoutesAllowed, assessment)));
    let mut status = CloudClassStatus::default();
    (status.nodes, status.pending_nodes, status.services) =
        (seen.tally.nodes, seen.tally.pending_nodes, seen.tally.services);
    status.conditions =
        assessments.into_iter().map(|(kind, assessment)| condition(object, kind, assessment, seen.now)).collect();
    if let Some(pods) = seen.pods {
        status.conditions.extend(pods.injecting.clone().map(|it| condition(object, INJECTING, it, seen.now)));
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
    old.pods_without_gateway == new.pods_without_gateway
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

/// Whether the class belongs to a `metes try` that sends no heartbeats, although its class is `Ready`.
pub(crate) fn is_silent_trial(class: &Class, seen: &Observed<'_>) -> bool {
    class.trial && seen.heartbeat.or(class.ready_since).is_some_and(|time| !heartbeat::is_fresh(time, seen.now))
}

fn connected(class: &Class, seen: &Observed<'_>) -> Assessment {
    let name = &class.name;
    if class.abandoned || is_silent_trial(class, seen) {
        let fix = format!("metes try --name {name} --cleanup -- CCM");
        Err((Reason::Abandoned, format!("The trial ended without cleaning up. To finish the cleanup, run: {fix}")))
    } else if seen.heartbeat.is_some_and(|time| heartbeat::is_fresh(time, seen.now)) {
        Ok((Reason::Connected, "A gateway or native CCM is running for this class.".into()))
    } else {
        let message = format!(
            "No gateway or native CCM is running for this class, so nothing serves its Nodes and Services. \
             Check its pods (kubectl get pods -A -l metes.dev/class={name}), or start the CCM again with \
             `metes run --class {name}` and the flags that it had before."
        );
        Err((Reason::NoHeartbeat, message))
    }
}

fn synced(object: &CloudClass, class: &Class, seen: &Observed<'_>) -> Assessment {
    // Once synced, stay synced. Editing another class or restarting the controller must not change this condition.
    let latched = class.is_ready()
        && object.is(ConditionType::Synced)
        && object
            .condition(ConditionType::Synced)
            .is_some_and(|it| it.observed_generation == object.metadata.generation);
    if let Some(waiting) = seen.unsynced.filter(|_| !latched) {
        return Err((Reason::Stamping, format!("The controller is still stamping objects, such as {waiting}.")));
    }
    // A CCM that starts without one of its running Nodes would remove that Node from its load balancers and routes.
    let needs_all_nodes = seen.tally.has_load_balancer || seen.routes != Err(NoRoutes::Disabled);
    let waits = needs_all_nodes && class.is_scoped() && !class.is_ready();
    let Tally { contested, unstampable, .. } = seen.tally;
    match (unstampable.first(), seen.stuck) {
        (Some(node), _) if waits => Err((
            Reason::Stamping,
            format!(
                "The controller cannot write the stamp of {node}. The CCM is kept waiting, because it would remove \
                 that Node from its load balancers and routes. Run `metes status` to see the cause."
            ),
        )),
        _ if waits && !contested.is_empty() => Err((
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
        )),
        (_, Some(stuck)) => Ok((
            Reason::Synced,
            format!("Stamping is done, but some writes fail, such as to {stuck}. Run `metes status` for the cause."),
        )),
        (_, None) => Ok((Reason::Synced, "All Nodes and Services are stamped.".into())),
    }
}

fn condition<R: ToString>(
    object: &CloudClass,
    kind: impl ToString,
    assessment: Result<(R, String), (R, String)>,
    now: Timestamp,
) -> Condition {
    let status = if assessment.is_ok() { "True" } else { "False" };
    let (Ok((reason, message)) | Err((reason, message))) = assessment;
    let (kind, mut present) = (kind.to_string(), object.status.iter().flat_map(|it| &it.conditions));
    let unchanged = present.find(|it| it.type_ == kind && it.status == status);
    Condition {
        type_: kind,
        status: status.into(),
        reason: reason.to_string(),
        message,
        observed_generation: object.metadata.generation,
        last_transition_time: unchanged.map_or(Time(now), |present| present.last_transition_time.clone()),
    }
}
