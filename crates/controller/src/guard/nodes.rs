//! The rights table as CEL: the counterpart of [`metes_policy::rights::check`].

use metes_api::keys::{CLAIMED_BY, OWNER, RIGHTS_PREFIX, SHUTDOWN_TAINT, UNINITIALIZED_TAINT};
use metes_policy::{
    node::IGNORE_LABELS,
    pattern,
    rights::{Action, Cause, Grant, Rights, STAMP_PREFIXES, TABLE, refusal},
};

use super::{
    Guarded, Rules,
    cel::{changes, hole, list, lookup, or_none, rule},
};

pub(super) fn rules(classes: &[Guarded]) -> Rules {
    let by_class = |text: fn(&[metes_api::Pattern]) -> String| {
        lookup(classes.iter().map(|class| (class.name.as_str(), text(&class.provider_ids))), "variables.class")
    };
    let prefixed = STAMP_PREFIXES.map(|prefix| format!("key.startsWith('{prefix}')")).join(" || ");
    let variables = vec![
        ("rights", format!("variables.oldLabels[?('{RIGHTS_PREFIX}' + variables.class)].orValue('')")),
        ("owner", format!("variables.oldLabels[?'{OWNER}'].orValue('')")),
        ("unclaimed", format!("variables.oldLabels[?'{CLAIMED_BY}'].orValue(variables.class) == variables.class")),
        (
            "changedLabels",
            "variables.oldLabels.filter(key, !(key in variables.newLabels)) + \
             variables.newLabels.filter(key, !(key in variables.oldLabels) || \
             variables.oldLabels[key] != variables.newLabels[key])"
                .into(),
        ),
        ("changedStamp", format!("variables.changedLabels.filter(key, {prefixed} || key in {})", list(IGNORE_LABELS))),
        ("oldTaints", "variables.old.?spec.?taints.orValue([])".into()),
        ("newTaints", "variables.new.?spec.?taints.orValue([])".into()),
        ("untainted", format!("!variables.newTaints.exists(taint, taint.key == '{UNINITIALIZED_TAINT}')")),
        ("setsProviderID", changes(&["spec.?providerID"])),
        (
            "initialises",
            format!(
                "variables.setsProviderID || (variables.untainted && \
                 variables.oldTaints.exists(taint, taint.key == '{UNINITIALIZED_TAINT}'))"
            ),
        ),
        (
            "claims",
            format!(
                "variables.initialises && !('{CLAIMED_BY}' in variables.oldLabels) && \
                 variables.newLabels[?'{CLAIMED_BY}'].orValue('') == variables.class"
            ),
        ),
    ];

    let message = |action: Action, cause: &str| {
        refusal(
            &hole("variables.class"),
            action.phrase(),
            &hole("variables.old.metadata.name"),
            &hole(&or_none("variables.owner")),
            &hole(&or_none("variables.rights")),
            cause,
        )
    };
    let mut validations: Vec<_> = (TABLE.iter())
        .map(|(action, _)| {
            // The grant comes first: for an owner it is cheap, and spares the comparison.
            let allowed = format!("{} || !({})", granted(*action), does(*action));
            rule(&allowed, &message(*action, &Cause::Lacks(*action).to_string()))
        })
        .collect();
    validations.push(rule(
        &format!("!variables.setsProviderID || variables.new.spec.providerID.matches({})", by_class(pattern::regex)),
        &message(Action::Initialize, &Cause::ProviderId(hole(&by_class(pattern::quoted))).to_string()),
    ));
    validations.push(rule(
        &format!(
            "variables.rights != '{}' || !variables.initialises || '{CLAIMED_BY}' in variables.newLabels",
            Rights::Claim.as_str()
        ),
        &message(Action::Initialize, &Cause::ClaimMissing.to_string()),
    ));
    Rules { variables, validations }
}

/// Whether the class's column allows `action`.
fn granted(action: Action) -> String {
    let conditions = [
        (Grant::Yes, ""),
        (Grant::Unclaimed, " && variables.unclaimed"),
        (Grant::Owner, " && variables.owner == variables.class"),
    ];
    let terms: Vec<_> = (conditions.into_iter())
        .map(|(grant, condition)| (action.columns(grant), condition))
        .filter(|(columns, _)| !columns.is_empty())
        .map(|(columns, condition)| {
            format!("(variables.rights in {}{condition})", list(columns.iter().map(|it| it.as_str())))
        })
        .collect();
    if terms.is_empty() { "false".into() } else { terms.join(" || ") }
}

/// Whether the request has the effect `action`.
fn does(action: Action) -> String {
    let taints =
        |keep: &str| format!("variables.oldTaints.filter(taint, {keep}) != variables.newTaints.filter(taint, {keep})");
    let conditions = |operator: &str| {
        let of = |object| {
            format!(
                "variables.{object}.?status.?conditions.orValue([]).filter(it, it.type {operator} 'NetworkUnavailable')"
            )
        };
        format!("{} != {}", of("old"), of("new"))
    };
    let is_shutdown = format!("taint.key == '{SHUTDOWN_TAINT}'");
    match action {
        Action::Create => "request.operation == 'CREATE'".into(),
        Action::Delete => "request.operation == 'DELETE'".into(),
        Action::Restamp => format!("variables.changedStamp.exists(key, !(key == '{CLAIMED_BY}' && variables.claims))"),
        Action::Initialize => "variables.initialises".into(),
        Action::MarkShutdown => format!("variables.newTaints.exists(taint, {is_shutdown}) && {}", taints(&is_shutdown)),
        Action::ClearShutdown => {
            format!(
                "variables.oldTaints.exists(taint, {is_shutdown}) && !variables.newTaints.exists(taint, {is_shutdown})"
            )
        }
        Action::Route => format!("{} || {}", changes(&["spec.?podCIDR", "spec.?podCIDRs"]), conditions("==")),
        Action::Describe => [
            format!("!(variables.rights in {})", list(Rights::COLUMNS.map(Rights::as_str))),
            "size(variables.changedLabels) > size(variables.changedStamp)".into(),
            taints(&format!("!({is_shutdown} || (variables.untainted && taint.key == '{UNINITIALIZED_TAINT}'))")),
            conditions("!="),
            changes(&DESCRIPTION),
        ]
        .join(" || "),
    }
}

/// The fields of a Node that no other row covers.
const DESCRIPTION: [&str; 17] = [
    "metadata.?annotations",
    "metadata.?finalizers",
    "metadata.?ownerReferences",
    "spec.?unschedulable",
    "spec.?configSource",
    "spec.?externalID",
    "status.?addresses",
    "status.?allocatable",
    "status.?capacity",
    "status.?config",
    "status.?daemonEndpoints",
    "status.?features",
    "status.?images",
    "status.?nodeInfo",
    "status.?runtimeHandlers",
    "status.?volumesAttached",
    "status.?volumesInUse",
];
