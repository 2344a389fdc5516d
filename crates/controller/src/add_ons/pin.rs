//! The MutatingAdmissionPolicy that adds the pin to an add-on's pod template, or takes it out again.
//!
//! A change at admission is part of every dry run, so a GitOps tool that compares by dry run sees no drift. The pin also
//! has no field manager, with which a later server-side apply of the chart could conflict.

use metes_api::{AddOn, keys};
use metes_policy::{add_ons::label, placement::TERMS};
use serde_json::{Value, json};

use crate::{
    guard::cel::{list, lookup},
    injection::mutation,
};

const POD: &str = "/spec/template/spec";
const REQUIRED: &str = "requiredDuringSchedulingIgnoredDuringExecution";

/// The workload of the request, as [`AddOn`] displays it.
const WORKLOAD: &str =
    "request.kind.kind.lowerAscii() + '/' + request.namespace + '/' + string(dyn(object).metadata.?name.orValue(''))";

fn add(path: &str, value: &str) -> String {
    format!("JSONPatch{{op: 'add', path: {path}, value: {value}}}")
}

fn remove(path: &str) -> String {
    format!("JSONPatch{{op: 'remove', path: {path}}}")
}

fn create_if_absent(field: &str, path: &str) -> String {
    format!("({field}.hasValue() ? [] : [{}])", add(&format!("'{path}'"), "{}"))
}

fn patches() -> [String; 2] {
    let pin = "{'key': string(variables.label), 'operator': 'DoesNotExist'}";
    let expressions = "term.?matchExpressions.orValue([])";
    let position = format!("{expressions}.map(it, string(it.key)).indexOf(string(variables.label))");
    let of_term = format!("'{POD}{TERMS}/' + string(index) + '/matchExpressions'");
    let mark = format!("'/metadata/labels/{}'", keys::PINNED.replace('/', "~1"));
    let (affinity, for_nodes) = (format!("{POD}/affinity"), format!("{POD}/affinity/nodeAffinity"));

    let first_term = [
        create_if_absent("variables.pod.?affinity", &affinity),
        create_if_absent("variables.pod.?affinity.?nodeAffinity", &for_nodes),
        format!(
            "[{}]",
            add(
                &format!("'{for_nodes}/{REQUIRED}'"),
                &format!("{{'nodeSelectorTerms': [{{'matchExpressions': [{pin}]}}]}}")
            )
        ),
    ];
    // An empty term selects no Node, and with the pin it would select nearly all.
    let each_term = format!(
        "variables.terms.transformList(index, term, {position} < 0 && size({expressions}) + \
         size(term.?matchFields.orValue([])) > 0, size({expressions}) == 0 ? {} : {})",
        add(&of_term, &format!("[{pin}]")),
        add(&format!("{of_term} + '/-'"), pin),
    );
    let pinning = format!(
        "{} + [{}] + (size(variables.terms) == 0 ? {} : {each_term})",
        create_if_absent("dyn(object).metadata.?labels", "/metadata/labels"),
        add(&mark, "'true'"),
        first_term.join(" + ")
    );

    let is_all_pin = format!(
        "size(variables.terms) == 1 && variables.terms.all(term, {position} == 0 && size({expressions}) == 1 && \
         !term.?matchFields.hasValue())"
    );
    let outermost = format!(
        "size(variables.pod.affinity.nodeAffinity) > 1 ? '{for_nodes}/{REQUIRED}' : \
         size(variables.pod.affinity) > 1 ? '{for_nodes}' : '{affinity}'"
    );
    let unpinning = format!(
        "(dyn(object).metadata.?labels[?'{}'].hasValue() ? [{}] : []) + ({is_all_pin} ? [{}] : \
         variables.terms.transformList(index, term, {position} >= 0, {}))",
        keys::PINNED,
        remove(&mark),
        remove(&format!("({outermost})")),
        remove(&format!("{of_term} + '/' + string({position})")),
    );
    [pinning, unpinning]
}

/// The spec of the policy that pins the workloads in `pinned`, and unpins those in `released`.
pub(super) fn spec(pinned: &[&AddOn], released: &[AddOn]) -> Value {
    let all = || pinned.iter().copied().chain(released);
    let variables = [
        ("workload", WORKLOAD.to_owned()),
        ("label", lookup(all().map(|it| (it.to_string(), label(it))), "variables.workload")),
        ("pod", "dyn(object).spec.template.spec".into()),
        ("terms", format!("variables.pod.?affinity.?nodeAffinity.?{REQUIRED}.?nodeSelectorTerms.orValue([])")),
    ];
    let [pinning, unpinning] = patches();
    let expression = format!(
        "variables.workload in {} ? ({unpinning}) : ({pinning})",
        list(released.iter().map(ToString::to_string))
    );
    let rule = json!({
        "apiGroups": ["apps"],
        "apiVersions": ["v1"],
        "operations": ["CREATE", "UPDATE"],
        "resources": ["daemonsets", "deployments", "statefulsets"],
        "scope": "Namespaced",
    });
    let condition = format!("{WORKLOAD} in {}", list(all().map(ToString::to_string)));
    mutation(all().map(|it| &*it.namespace).collect(), &[rule], ("is-an-add-on", &condition), &variables, &expression)
}
