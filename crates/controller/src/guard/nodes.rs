//! The rights table as CEL: the counterpart of [`metes_policy::rights::check`].

use metes_api::{
    Pattern,
    keys::{
        CLAIMED_BY, CLOUD_PROVIDER, EVIDENCE, OWNER, REQUESTED_CLASS, RIGHTS_PREFIX, SHARED_IDENTITIES, SHUTDOWN_TAINT,
        STAMP_CONDITION, STATE, UNINITIALIZED_TAINT,
    },
};
use metes_policy::{
    node::IGNORE_LABELS,
    pattern,
    rights::{Action, CARRY_ANNOTATIONS, Cause, Grant, OWN_ANNOTATIONS, Rights, STAMP_PREFIXES, TABLE, refusal},
};
use serde_json::Value;

use super::{
    Guarded, Rules,
    cel::{USER, changed_keys, changes, changes_other_than, hole, list, lookup, or_none, rule, string},
    class_is,
};

pub(super) fn rules(classes: &[Guarded]) -> Rules {
    Rules { variables: variables(classes), validations: validations(classes) }
}

/// The text of the `providerIDs` of the class that the expression `class` names.
fn patterns(classes: &[Guarded], text: fn(&[Pattern]) -> String, class: &str) -> String {
    let limited = classes.iter().filter(|class| !class.provider_ids.is_empty());
    lookup(limited.map(|class| (class.name.as_str(), text(&class.provider_ids))), class)
}

fn variables(classes: &[Guarded]) -> Vec<(&'static str, String)> {
    let label = |key: &str, default: &str| format!("variables.oldLabels[?'{key}'].orValue({default})");
    let is_stamp = STAMP_PREFIXES.map(|prefix| format!("key.startsWith('{prefix}')")).join(" || ");
    let uninitialized = |taints| format!("variables.{taints}.exists(taint, taint.key == '{UNINITIALIZED_TAINT}')");
    let providers =
        classes.iter().filter_map(|class| Some((class.name.as_str(), class.initializes_unstamped.as_ref()?)));
    let free = format!(
        "variables.provider != '' && !{}.exists(key, key in variables.oldLabels) && {} == variables.class && \
         {} in [variables.class, variables.provider] && \
         !variables.old.?status.?conditions.orValue([]).exists(it, it.type == '{STAMP_CONDITION}')",
        list(IGNORE_LABELS.iter().chain([&STATE])),
        label(REQUESTED_CLASS, "variables.class"),
        label(CLOUD_PROVIDER, "variables.class"),
    );
    let prefixed = classes.iter().filter(|class| !class.annotation_prefixes.is_empty()).map(|class| {
        let prefixes = list(&class.annotation_prefixes);
        format!(
            "(variables.class == {} && {prefixes}.exists(prefix, key.startsWith(prefix)))",
            string(class.name.as_str())
        )
    });
    let prefixed = prefixed.chain(["false".into()]).collect::<Vec<_>>().join(" || ");
    vec![
        ("provider", lookup(providers, "variables.class")),
        ("direct", class_is(classes, |class| class.direct)),
        ("shared", format!("{USER} in {}", list(SHARED_IDENTITIES))),
        (
            "rights",
            format!(
                "variables.oldLabels[?('{RIGHTS_PREFIX}' + variables.class)].orValue({free} ? '{}' : '')",
                Rights::Claim.as_str()
            ),
        ),
        ("owner", label(OWNER, "''")),
        (
            "checker",
            format!(
                "variables.oldLabels.filter(key, key.startsWith('{RIGHTS_PREFIX}') && variables.oldLabels[key] == '{}')\
                 .map(key, key.substring({}))[?0].orValue('')",
                Rights::Lifecycle.as_str(),
                RIGHTS_PREFIX.len()
            ),
        ),
        ("providerID", "variables.new.?spec.?providerID.orValue('')".into()),
        ("setsProviderID", changes(&["spec.?providerID"])),
        ("fits", format!("variables.providerID.matches({})", patterns(classes, pattern::regex, "variables.class"))),
        ("oldTaints", "variables.old.?spec.?taints.orValue([])".into()),
        ("newTaints", "variables.new.?spec.?taints.orValue([])".into()),
        ("untainted", format!("!{}", uninitialized("newTaints"))),
        (
            "unclaimed",
            format!(
                "'{CLAIMED_BY}' in variables.oldLabels ? variables.oldLabels['{CLAIMED_BY}'] == variables.class : {} || \
                 (variables.direct && !variables.setsProviderID && variables.providerID != '' && variables.fits)",
                uninitialized("oldTaints")
            ),
        ),
        ("changedLabels", changed_keys("variables.oldLabels", "variables.newLabels")),
        ("changedStamp", format!("variables.changedLabels.filter(key, {is_stamp} || key in {})", list(IGNORE_LABELS))),
        ("oldAnnotations", "variables.old.metadata.?annotations.orValue({})".into()),
        ("newAnnotations", "variables.new.metadata.?annotations.orValue({})".into()),
        ("changedAnnotations", changed_keys("variables.oldAnnotations", "variables.newAnnotations")),
        ("prefixed", format!("variables.changedAnnotations.all(key, {prefixed})")),
        ("oldConditions", "variables.old.?status.?conditions.orValue([])".into()),
        ("newConditions", "variables.new.?status.?conditions.orValue([])".into()),
        ("initializes", format!("variables.setsProviderID || (variables.untainted && {})", uninitialized("oldTaints"))),
        (
            "claims",
            format!(
                "variables.initializes && !('{CLAIMED_BY}' in variables.oldLabels) && \
                 variables.newLabels[?'{CLAIMED_BY}'].orValue('') == variables.class"
            ),
        ),
    ]
}

fn validations(classes: &[Guarded]) -> Vec<Value> {
    let refusing = |allowed: &str, cause: Cause| {
        let (class, node) = (hole("variables.class"), hole("variables.old.metadata.name"));
        let (owner, rights) = (hole(&or_none("variables.owner")), hole(&or_none("variables.rights")));
        rule(allowed, &refusal(&class, cause.action().phrase(), &node, &owner, &rights, &cause.to_string()))
    };
    let row = |(action, _): &(Action, _)| {
        let exempt = if action.is_ccm_only() { "" } else { "variables.shared || " };
        // Check the grant first: it is cheap for an owner, and short-circuits the comparison.
        refusing(&format!("{exempt}{} || !({})", granted(*action), does(*action)), Cause::Lacks(*action))
    };
    let fit = |class: &str| {
        refusing(
            &format!(
                "!variables.setsProviderID || variables.providerID.matches({})",
                patterns(classes, pattern::regex, class)
            ),
            Cause::ProviderId { patterns: hole(&patterns(classes, pattern::quoted, class)), of: hole(class) },
        )
    };
    let carries_claim = format!(
        "variables.rights != '{}' || variables.direct || !variables.initializes || '{CLAIMED_BY}' in variables.newLabels",
        Rights::Claim.as_str()
    );
    let further = [fit("variables.class"), fit("variables.checker"), refusing(&carries_claim, Cause::ClaimMissing)];
    TABLE.iter().map(row).chain(further).chain(pause(classes)).collect()
}

/// The counterpart of [`metes_policy::delete_lock::check_pause`], for a CCM that has no gateway.
fn pause(classes: &[Guarded]) -> Option<Value> {
    let paused: Vec<_> = classes.iter().filter(|class| class.paused).map(|class| class.name.as_str()).collect();
    let allowed =
        format!("request.operation != 'DELETE' || !(variables.class in {0} || variables.owner in {0})", list(&paused));
    let (class, node) = (hole("variables.class"), hole("variables.old.metadata.name"));
    let message =
        format!("metes: class {class} may not delete Node {node} while that class or the Node's owner is paused");
    (!paused.is_empty()).then(|| rule(&allowed, &message))
}

/// Whether the class's column allows `action`.
fn granted(action: Action) -> String {
    let conditions = [
        (Grant::Yes, ""),
        (Grant::Unclaimed, " && variables.unclaimed"),
        (Grant::Owner, " && variables.owner == variables.class"),
        (Grant::Prefixes, " && variables.prefixed"),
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

fn does(action: Action) -> String {
    let taints =
        |keep: &str| format!("variables.oldTaints.filter(taint, {keep}) != variables.newTaints.filter(taint, {keep})");
    let conditions = |operator: &str| {
        let of = |object| format!("variables.{object}Conditions.filter(it, it.type {operator} 'NetworkUnavailable')");
        format!("{} != {}", of("old"), of("new"))
    };
    let is_shutdown = format!("taint.key == '{SHUTDOWN_TAINT}'");
    match action {
        Action::Create => "request.operation == 'CREATE'".into(),
        Action::Delete => "request.operation == 'DELETE'".into(),
        // Removing the stamp's condition is allowed. It forges nothing, and any write that replaces the list does it.
        Action::Restamp => format!(
            "variables.changedStamp.exists(key, !(key == '{CLAIMED_BY}' && variables.claims)) || \
             variables.oldAnnotations[?'{EVIDENCE}'] != variables.newAnnotations[?'{EVIDENCE}'] || \
             variables.newConditions.exists(it, it.type == '{STAMP_CONDITION}' && \
             !variables.oldConditions.exists(was, was == it))"
        ),
        Action::Initialize => "variables.initializes".into(),
        Action::MarkShutdown => format!("variables.newTaints.exists(taint, {is_shutdown}) && {}", taints(&is_shutdown)),
        Action::ClearShutdown => {
            format!(
                "variables.oldTaints.exists(taint, {is_shutdown}) && !variables.newTaints.exists(taint, {is_shutdown})"
            )
        }
        Action::Route => format!("{} || {}", changes(&["spec.?podCIDR", "spec.?podCIDRs"]), conditions("==")),
        Action::Annotate => format!(
            "variables.oldAnnotations != variables.newAnnotations && \
             (variables.changedAnnotations.exists(key, key.contains('{OWN_ANNOTATIONS}')) || !({}))",
            CARRY_ANNOTATIONS.map(|carrier| format!("({})", does(carrier))).join(" || ")
        ),
        Action::Describe => [
            format!("!(variables.rights in {})", list(Rights::COLUMNS.map(Rights::as_str))),
            "size(variables.changedLabels) > size(variables.changedStamp)".into(),
            taints(&format!("!({is_shutdown} || (variables.untainted && taint.key == '{UNINITIALIZED_TAINT}'))")),
            conditions("!="),
            changes_other_than("metadata", &KNOWN_METADATA),
            changes_other_than("spec", &KNOWN_SPEC),
            changes_other_than("status", &KNOWN_STATUS),
        ]
        .join(" || "),
    }
}

// The fields that are checked above, or that the API server changes by itself. A change to any other field counts as
// `Describe`, so a field that a later Kubernetes adds is guarded too.
const KNOWN_METADATA: [&str; 5] = ["labels", "annotations", "generation", "managedFields", "resourceVersion"];
const KNOWN_SPEC: [&str; 4] = ["providerID", "taints", "podCIDR", "podCIDRs"];
const KNOWN_STATUS: [&str; 1] = ["conditions"];
