//! Detects a guard that is too large for the API server, and finds the class that contributes most.

use metes_policy::pattern;
use serde_json::Value;

use super::{Guarded, Policy, cel};

/// The most characters that the API server compiles in one CEL expression.
const LIMIT: usize = 100_000;

/// A field of a class that goes into the guard as text.
struct Field {
    path: &'static str,
    /// About how many characters the field takes in one expression.
    size: fn(&Guarded) -> usize,
    fix: &'static str,
}

const FIELDS: [Field; 3] = [
    Field {
        path: "spec.nodes.providerIDs",
        size: |class| cel::string(&pattern::regex(&class.provider_ids)).len(),
        fix: "Use fewer or shorter patterns in that field (* matches anything)",
    },
    Field {
        path: "spec.controller.identities",
        size: |class| cel::list(&class.identities).len(),
        fix: "Remove the identities that no CCM uses",
    },
    Field {
        path: "spec.nodes.observe.annotationPrefixes",
        size: |class| cel::list(&class.annotation_prefixes).len(),
        fix: "Use fewer or shorter prefixes in that field",
    },
];

/// Every string in a policy's spec is an expression or is short, and all of them are ASCII.
fn longest_string(value: &Value) -> usize {
    match value {
        Value::String(text) => text.len(),
        Value::Array(items) => items.iter().map(longest_string).max().unwrap_or(0),
        Value::Object(fields) => fields.values().map(longest_string).max().unwrap_or(0),
        _ => 0,
    }
}

pub(crate) fn check_size(classes: &[Guarded], policies: &[Policy]) -> Result<(), String> {
    let longest = policies.iter().map(|policy| longest_string(&policy.objects[0]["spec"])).max().unwrap_or(0);
    if longest <= LIMIT {
        return Ok(());
    }
    // An expression holds one field of all classes, so the field with the largest sum is the one that overflows.
    let field = FIELDS.iter().max_by_key(|field| classes.iter().map(field.size).sum::<usize>());
    let blame = field.and_then(|field| {
        let class = classes.iter().max_by_key(|class| (field.size)(class))?;
        Some(format!(
            " The largest part is {} of class {}, with {} characters. {}, or delete a class that you do not need.",
            field.path,
            class.name,
            (field.size)(class),
            field.fix
        ))
    });
    Err(format!(
        "The guard was not updated, because it would need a CEL expression of {longest} characters and the API server \
         allows {LIMIT}.{}",
        blame.unwrap_or_default()
    ))
}
