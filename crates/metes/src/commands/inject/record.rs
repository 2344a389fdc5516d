//! What `inject` has changed, kept on each object so that it can be undone, and so done twice.

use anyhow::{Context, Result};
use json_patch::{Patch, PatchOperation, TestOperation};
use metes_api::keys;
use serde_json::{Value, json};

use super::rewrite::Rewritten;

const ADDED: &str = "delete";

fn annotate(mut object: Value, undo: String) -> Value {
    json_patch::merge(&mut object, &json!({"metadata": {"annotations": {keys::UNDO: undo}}}));
    object
}

/// Each step first tests its place, so that a later edit makes it fail and not remove something else.
fn undoing(new: &Value, old: &Value) -> Result<Patch> {
    let (mut steps, mut state) = (Vec::new(), new.clone());
    for step in json_patch::diff(new, old).0 {
        if let (PatchOperation::Remove(_) | PatchOperation::Replace(_), Some(value)) =
            (&step, state.pointer(step.path().as_str()))
        {
            // The sidecar is known by its name, so that its image can be changed.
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

/// The whole rewritten manifest, with the record of each change.
pub(super) fn record(original: &[Value], rewritten: &Rewritten) -> Result<Vec<Value>> {
    let mut objects = Vec::new();
    for (old, new) in original.iter().zip(&rewritten.objects) {
        objects.push(if old == new {
            new.clone()
        } else {
            annotate(new.clone(), serde_json::to_string(&undoing(new, old)?)?)
        });
    }
    objects.extend(rewritten.added.iter().map(|object| annotate(object.clone(), ADDED.into())));
    Ok(objects)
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
        let steps = serde_json::from_str::<Patch>(&undo).ok();
        // `inject` writes no others, and a copy could grow without bound.
        let steps = steps.filter(|steps| {
            !steps.iter().any(|step| matches!(step, PatchOperation::Copy(_) | PatchOperation::Move(_)))
        });
        let undone = steps
            .and_then(|steps| json_patch::patch(&mut object, &steps).ok())
            .filter(|()| object["metadata"].is_object());
        undone.with_context(|| {
            format!("{label} has been edited where inject had changed it; start again from the vendor's manifest")
        })?;
        originals.push(object);
    }
    Ok((originals, class))
}
