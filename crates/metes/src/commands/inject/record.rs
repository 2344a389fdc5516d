//! Records the changes of `inject` in an annotation on each object, so that they can be undone or made again.

use anyhow::{Result, ensure};
use json_patch::{Patch, PatchOperation, TestOperation};
use metes_api::keys;
use serde_json::{Value, json};

use super::Rewritten;

const ADDED: &str = "delete";

fn annotate(mut object: Value, undo: String) -> Value {
    json_patch::merge(&mut object, &json!({"metadata": {"annotations": {keys::UNDO: undo}}}));
    object
}

/// A JSON Patch from `new` to `old`. Each step tests its target first, so the patch fails if that was edited since.
fn undo_patch(new: &Value, old: &Value) -> Result<Patch> {
    let (mut steps, mut state) = (Vec::new(), new.clone());
    for step in json_patch::diff(new, old).0 {
        if let (PatchOperation::Remove(_) | PatchOperation::Replace(_), Some(value)) =
            (&step, state.pointer(step.path().as_str()))
        {
            // Test only the sidecar's name, so that the user can change its image.
            let (path, value) = match value.get("name") {
                Some(name) => (step.path().with_trailing_token("name"), name),
                None if value[0].get("name").is_some() && value.get(1).is_none() => {
                    (step.path().with_trailing_token("0").with_trailing_token("name"), &value[0]["name"])
                }
                None => (step.path().to_buf(), value),
            };
            steps.push(PatchOperation::Test(TestOperation { path, value: value.clone() }));
        }
        json_patch::patch(&mut state, std::slice::from_ref(&step))?;
        steps.push(step);
    }
    Ok(Patch(steps))
}

/// The rewritten manifest, with the undo annotation on each changed or added object.
pub(super) fn record(original: &[Value], rewritten: &Rewritten) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (old, new) in original.iter().zip(&rewritten.objects) {
        let undo = serde_json::to_string(&undo_patch(new, old)?)?;
        objects.push(if old == new { new.clone() } else { annotate(new.clone(), undo) });
    }
    // The class comes first, so that it exists when the gateway starts.
    let added = rewritten.added.iter().map(|object| annotate(object.clone(), ADDED.into()));
    let (classes, others): (Vec<_>, Vec<_>) = added.partition(|object| object["kind"] == "CloudClass");
    Ok([classes, objects, others].concat())
}

/// The manifest as it was before `inject`, and the class that `inject` had added, which the user may have edited.
pub(super) fn undo(objects: Vec<Value>) -> Result<(Vec<Value>, Option<Value>)> {
    let (mut originals, mut class) = (Vec::new(), None);
    for mut object in objects {
        let label = format!("{} {}", object["kind"], object["metadata"]["name"]);
        let annotations = object.pointer_mut("/metadata/annotations").and_then(Value::as_object_mut);
        let Some((Value::String(undo), others)) =
            annotations.and_then(|all| Some((all.remove(keys::UNDO)?, all.len())))
        else {
            originals.push(object);
            continue;
        };
        if others == 0 {
            json_patch::merge(&mut object, &json!({"metadata": {"annotations": null}}));
        }
        if undo == ADDED {
            class = class.or((object["kind"] == "CloudClass").then_some(object));
            continue;
        }
        // `inject` never writes copy or move steps, and copies could grow the object without bound.
        let is_unexpected = |step: &PatchOperation| matches!(step, PatchOperation::Copy(_) | PatchOperation::Move(_));
        let steps = serde_json::from_str::<Patch>(&undo).ok().filter(|steps| !steps.iter().any(is_unexpected));
        let is_undone = steps.is_some_and(|steps| json_patch::patch(&mut object, &steps).is_ok());
        ensure!(
            is_undone && object["metadata"].is_object(),
            "{label} has been edited where inject had changed it; start again from the vendor's original manifest"
        );
        originals.push(object);
    }
    Ok((originals, class))
}
