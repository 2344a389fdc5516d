//! Applies a JSON patch as the API server does, within its limits.

use http::StatusCode;
use serde_json::Value;

use crate::rejection::{Rejection, Result};

/// The API server's own limit on the operations of a JSON patch, and on what they may copy.
const OPERATION_LIMIT: usize = 10_000;
const COPY_LIMIT: usize = 3 << 20;
const DEPTH_LIMIT: usize = 64;

pub(super) fn apply_operations(object: &mut Value, operations: &json_patch::Patch) -> Result<()> {
    let too_large = || {
        Rejection::new(StatusCode::PAYLOAD_TOO_LARGE, "the JSON patch has too many operations, or copies too much data")
    };
    if operations.len() > OPERATION_LIMIT {
        return Err(too_large());
    }
    let mut copied = 0;
    for operation in operations.iter() {
        // Repeatedly copying or moving a value into itself would exhaust the memory or the stack.
        let (from, path) = match operation {
            json_patch::PatchOperation::Copy(copy) => (Some(&copy.from), &copy.path),
            json_patch::PatchOperation::Move(moved) => (Some(&moved.from), &moved.path),
            other => (None, &other.path().to_buf()),
        };
        if let Some(value) = from.and_then(|from| object.pointer(from.as_str())) {
            copied += value.to_string().len();
            if copied > COPY_LIMIT || depth(value) + path.count() > DEPTH_LIMIT {
                return Err(too_large());
            }
        } else if path.count() > DEPTH_LIMIT {
            return Err(too_large());
        }
        // The API server treats a missing member as null, so it can be tested and replaced.
        if matches!(operation, json_patch::PatchOperation::Replace(_))
            || matches!(operation, json_patch::PatchOperation::Test(test) if test.value.is_null())
        {
            let parent = path.split_back().and_then(|(parent, key)| Some((object.pointer_mut(parent.as_str())?, key)));
            if let Some((Value::Object(fields), key)) = parent
                && !fields.contains_key(&*key.decoded())
            {
                if let json_patch::PatchOperation::Replace(replace) = operation {
                    fields.insert(key.decoded().into(), replace.value.clone());
                }
                continue;
            }
        }
        json_patch::patch_unsafe(object, std::slice::from_ref(operation)).map_err(|error| {
            Rejection::new(StatusCode::UNPROCESSABLE_ENTITY, format!("cannot apply the JSON patch: {}", error.kind))
        })?;
    }
    Ok(())
}

fn depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(depth).max().unwrap_or(0),
        _ => 0,
    }
}
