//! The rules for Services as CEL: the counterpart of [`metes_policy::service::check_update`] and its siblings.

use metes_api::keys::{
    CLASS, CLEANUP_OWED_CONDITION, LOAD_BALANCER_CLASS_PREFIX, MOVE_APPROVED_CONDITION, OWNER_CONDITION_PREFIX,
    STOCK_FINALIZER,
};
use metes_policy::service::{CLEANUP_FINALIZERS, Cause, Phase, refusal};

use super::{
    Guarded, Rules,
    cel::{changes, hole, list, or_none, rule},
    class_is,
};

pub(super) fn rules(classes: &[Guarded]) -> Rules {
    let conditions = |object| format!("variables.{object}.?status.?conditions.orValue([])");
    let stamps = |object| {
        let owners = format!("filter(it, it.type.startsWith('{OWNER_CONDITION_PREFIX}'))");
        format!("{}.{owners}.map(it, [string(it.type), string(it.?reason.orValue(''))])", conditions(object))
    };
    let cleanup = |object| {
        format!(
            "variables.{object}.metadata.?finalizers.orValue([]).exists(name, {}.exists(known, name.startsWith(known))) || \
             {}.exists(it, it.type == '{CLEANUP_OWED_CONDITION}')",
            list(CLEANUP_FINALIZERS),
            conditions(object)
        )
    };
    let address = |object| format!("size(variables.{object}.?status.?loadBalancer.?ingress.orValue([])) > 0");
    let is_load_balancer = |object| format!("(variables.{object}.?spec.?type.orValue('') == 'LoadBalancer')");
    let label = |object| format!("variables.{object}Labels[?'{CLASS}']");

    let approvals = |object| {
        format!(
            "{}.filter(it, it.type == '{MOVE_APPROVED_CONDITION}').map(it, string(it.?message.orValue('')))",
            conditions(object)
        )
    };
    let (releasing, cleaned_up) = (Phase::Releasing.reason(), Phase::CleanedUp.reason());

    let variables = vec![
        ("oldStamps", stamps("old")),
        ("newStamps", stamps("new")),
        ("oldCleanup", cleanup("old")),
        ("newCleanup", cleanup("new")),
        (
            "owner",
            format!(
                "size(variables.oldStamps) > 0 ? variables.oldStamps[0][0].substring({}) : ''",
                OWNER_CONDITION_PREFIX.len()
            ),
        ),
        ("phase", "size(variables.oldStamps) > 0 ? variables.oldStamps[0][1] : ''".into()),
        ("releasing", format!("variables.phase in ['{releasing}', '{cleaned_up}']")),
        ("wanted", format!("{} && !has(variables.old.metadata.deletionTimestamp)", is_load_balancer("old"))),
        ("plain", format!("!{} && size(variables.oldStamps) == 0 && !variables.oldCleanup", is_load_balancer("old"))),
        (
            "fresh",
            format!(
                "size(variables.oldStamps) == 0 && !variables.old.?spec.?loadBalancerClass.hasValue() && !({}) && \
                 !variables.oldCleanup && {}.orValue('') == variables.class",
                address("old"),
                label("old")
            ),
        ),
        (
            "servesUnstamped",
            format!(
                "request.operation == 'UPDATE' && {} && !variables.plain && size(variables.oldStamps) == 0 && \
                 !variables.old.?spec.?loadBalancerClass.hasValue() && variables.oldLabels.all(key, \
                 !key.startsWith('{OWNER_CONDITION_PREFIX}') || key == '{OWNER_CONDITION_PREFIX}' + variables.class)",
                class_is(classes, |class| class.serves_unstamped)
            ),
        ),
        ("labelIsOwn", format!("{}.orValue(variables.class) == variables.class", label("new"))),
    ];

    let message = |cause| {
        refusal(
            &hole("variables.class"),
            &hole("{'CREATE': 'create', 'UPDATE': 'edit', 'DELETE': 'delete'}[request.operation]"),
            &hole("request.namespace + '/' + variables.old.metadata.name"),
            &hole(&or_none("variables.owner")),
            cause,
        )
    };
    let may_write = format!(
        "request.operation == 'CREATE' || variables.servesUnstamped || (variables.owner == variables.class && \
         (variables.phase != '{cleaned_up}' || (size(variables.newStamps) == 0 && !variables.newCleanup))) || \
         (!variables.newCleanup && (variables.plain || (variables.fresh && !({}))))",
        address("new")
    );
    let class = "variables.new.?spec.?loadBalancerClass.orValue('')";
    let keeps_class = format!(
        "request.operation == 'CREATE' ? variables.labelIsOwn && (!{class}.startsWith('{LOAD_BALANCER_CLASS_PREFIX}') || \
         {class} == '{LOAD_BALANCER_CLASS_PREFIX}' + variables.class) : \
         {} == {} && !({}) && (variables.labelIsOwn || {} == {})",
        is_load_balancer("old"),
        is_load_balancer("new"),
        changes(&["spec.?loadBalancerClass"]),
        label("old"),
        label("new"),
    );
    let keeps_stamp = format!(
        "variables.oldStamps == variables.newStamps || (!variables.newCleanup && (size(variables.newStamps) == 0 ? \
         variables.releasing || !variables.wanted : \
         variables.releasing && variables.wanted && variables.newStamps == [[string(variables.oldStamps[0][0]), '{cleaned_up}']]))"
    );
    let has_stock =
        |object| format!("variables.{object}.metadata.?finalizers.orValue([]).exists(it, it == '{STOCK_FINALIZER}')");
    let keeps_finalizer = format!(
        "request.operation != 'UPDATE' || !{} || {} || !variables.wanted || variables.releasing || \
         variables.old.spec.?loadBalancerClass.hasValue()",
        has_stock("old"),
        has_stock("new"),
    );
    let adds_no_record = format!(
        "variables.newLabels.all(key, !key.startsWith('{OWNER_CONDITION_PREFIX}') || (request.operation != 'CREATE' && \
         key in variables.oldLabels && variables.oldLabels[key] == variables.newLabels[key])) && {}.all(it, it in {})",
        approvals("new"),
        approvals("old"),
    );
    let validations = vec![
        rule(&may_write, &message(Cause::NotOwner)),
        rule(&keeps_class, &message(Cause::Reclass)),
        rule(&keeps_stamp, &message(Cause::Restamp)),
        rule(&adds_no_record, &message(Cause::Restamp)),
        rule(&keeps_finalizer, &message(Cause::CalledOff)),
    ];
    Rules { variables, validations }
}
