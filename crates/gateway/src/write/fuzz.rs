//! Compares the gateway's prediction of a patch's result with the result of the API server's own code.

use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

use super::body::{MERGE, Patch, Patched, STRATEGIC};
use crate::{
    fuzz::{
        check,
        go::{any_kind, ask, generate},
    },
    mask::{node, service},
    route::Kind,
    wire::Json,
};

/// The fields that decide whether a write is allowed.
const JUDGED: [&str; 13] = [
    "/metadata/labels",
    "/metadata/annotations",
    "/metadata/finalizers",
    "/spec/providerID",
    "/spec/taints",
    "/spec/podCIDRs",
    "/spec/type",
    "/spec/loadBalancerClass",
    "/status/addresses",
    "/status/conditions",
    "/status/loadBalancer",
    "/spec",
    "/status",
];

/// The parts of `object` that decide whether a write is allowed. Merged lists are sorted, since their order is free.
fn judged(kind: Kind, object: &Value) -> String {
    let mut object = object.clone();
    for list in ["/metadata/finalizers", "/spec/podCIDRs", "/status/addresses", "/status/conditions"] {
        if let Some(Value::Array(items)) = object.pointer_mut(list) {
            items.sort_by_key(|item| [&item["type"], &item["address"], item].map(Value::to_string));
        }
    }
    let it = Json::from_value(&object).unwrap();
    match kind {
        Kind::Node => format!("{:#?}", node::shape(&it, &it, &it)),
        Kind::Service => format!("{:#?}", service::facts(&it, &it, &it)),
    }
}

/// The object that has `value` at `pointer`, and nothing else.
fn only(pointer: &str, value: Value) -> Value {
    pointer.rsplit('/').filter(|name| !name.is_empty()).fold(value, |value, name| json!({name: value}))
}

fn foresee(media_type: &str, patch: &Value, object: &Value) -> Option<Patched> {
    Patch::parse(media_type, patch.to_string().as_bytes()).ok()?.on(&Json::from_value(object).unwrap()).ok()
}

/// Returns true if both the gateway and Go accept the patch.
fn assert_foreseen(kind: Kind, original: &Value, patch: &Value) -> bool {
    let question = json!({"op": "patch", "kind": format!("{kind:?}"), "original": original, "patch": patch});
    let (Some(foreseen), Ok(real)) = (foresee(STRATEGIC, patch, original), ask(question)) else { return false };
    assert_eq!(judged(kind, &foreseen.after), judged(kind, &real), "{patch}");
    true
}

#[test]
fn a_strategic_patch_that_go_makes_is_foreseen() {
    check(300, (any_kind(), any::<[u32; 2]>(), vec(select(&JUDGED[..]), 1..4)), |(kind, seeds, changed)| {
        let [original, donor] = seeds.map(|seed| generate(kind, seed));
        let mut other = original.clone();
        for field in changed {
            json_patch::merge(&mut other, &only(field, Value::Null));
            json_patch::merge(&mut other, &only(field, donor.pointer(field).cloned().unwrap_or_default()));
        }
        let patch = ask(json!({"op": "diff", "kind": format!("{kind:?}"), "original": original, "other": other}));
        assert!(assert_foreseen(kind, &original, &patch.unwrap()), "it was refused");
        other != original
    });
}

#[test]
fn a_strategic_patch_with_any_directive_is_foreseen_or_refused() {
    let fields = vec(select(&JUDGED[..]), 1..3);
    let directives = vec((0..9, proptest::bool::weighted(0.2), any::<Index>()), 2);
    check(600, (any_kind(), any::<[u32; 2]>(), fields, directives), |(kind, seeds, fields, directives)| {
        let [original, donor] = seeds.map(|seed| generate(kind, seed));
        let mut patch = json!({});
        for (field, (directive, deletes, index)) in fields.into_iter().zip(directives) {
            let (parent, name) = field.rsplit_once('/').unwrap();
            let Some(mut value) = donor.pointer(field).cloned() else { continue };
            let mut name = if deletes { format!("$deleteFromPrimitiveList/{name}") } else { name.to_owned() };
            match (directive, &mut value) {
                (0, _) => value = Value::Null,
                (1, Value::Object(fields)) => drop(fields.insert("$patch".into(), "replace".into())),
                (2, Value::Object(fields)) => drop(fields.insert("$patch".into(), "delete".into())),
                (3, Value::Object(fields)) => {
                    fields.insert("$retainKeys".into(), fields.keys().cloned().collect());
                }
                (1, Value::Array(items)) => items.push(json!({"$patch": "replace"})),
                (2, Value::Array(items)) if items[0].is_object() => index.get_mut(items)["$patch"] = "delete".into(),
                (4, Value::Array(_)) => name = format!("$setElementOrder/{name}"),
                (5, Value::Array(items)) => items.push(index.get(items).clone()),
                (6, Value::Array(items)) => items.clear(),
                _ => {}
            }
            let siblings = parent.split('/').skip(1).fold(&mut patch, |object, name| &mut object[name]);
            siblings[name] = value;
        }
        assert_foreseen(kind, &original, &patch)
    });
}

/// A JSON patch is sent on as a merge patch.
#[test]
fn the_merge_patch_for_a_json_patch_has_its_effect() {
    check(200, (any_kind(), any::<[u32; 2]>()), |(kind, seeds)| {
        let [mut original, other] = seeds.map(|seed| generate(kind, seed));
        let operations = json!(json_patch::diff(&original, &other));
        let patched = foresee("application/json-patch+json", &operations, &original).unwrap();
        assert_eq!((patched.media_type, &patched.after), (MERGE, &other));
        json_patch::merge(&mut original, &patched.patch);
        // To Go, null is the same as absent.
        let read = |it| ask(json!({"op": "patch", "kind": format!("{kind:?}"), "original": it, "patch": {}})).unwrap();
        assert_eq!(read(original), read(other));
        true
    });
}
