//! Helpers that generate CEL. Text from users must reach an expression only through [`string`].

use serde_json::{Value, json};

/// The API user who makes the request.
pub(super) const USER: &str = "request.userInfo.?username.orValue('')";

/// Quotes `text` as a CEL string literal, escaping whatever needs it.
pub fn string(text: &str) -> String {
    let mut literal = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => literal.extend(['\\', character]),
            ' '..='~' => literal.push(character),
            _ => literal.push_str(&format!("\\U{:08x}", u32::from(character))),
        }
    }
    literal + "\""
}

/// A list of string literals.
pub fn list(items: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    format!("[{}]", items.into_iter().map(|item| string(item.as_ref())).collect::<Vec<_>>().join(", "))
}

/// The value for the expression `key` in a map of string literals, or the empty string.
pub(crate) fn lookup(entries: impl IntoIterator<Item = (impl AsRef<str>, impl AsRef<str>)>, key: &str) -> String {
    let entries: Vec<_> = entries
        .into_iter()
        .map(|(key, value)| format!("{}: {}", string(key.as_ref()), string(value.as_ref())))
        .collect();
    if entries.is_empty() { "''".into() } else { format!("{{{}}}[?{key}].orValue('')", entries.join(", ")) }
}

/// Whether an update changes any of these fields, each a path of optional selections such as `spec.?taints`.
pub(super) fn changes(fields: &[&str]) -> String {
    let changed = |field| format!("variables.old.?{field} != variables.new.?{field}");
    fields.iter().map(changed).collect::<Vec<_>>().join(" || ")
}

/// Whether an update changes any field of `part`, such as `spec`, other than those in `known`.
pub(super) fn changes_other_than(part: &str, known: &[&str]) -> String {
    let [old, new] = ["old", "new"].map(|object| format!("variables.{object}.?{part}.orValue({{}})"));
    let known = list(known);
    format!(
        "{old}.exists(key, !(key in {known}) && !(key in {new})) || \
         {new}.exists(key, !(key in {known}) && (!(key in {old}) || {old}[key] != {new}[key]))"
    )
}

/// The keys whose values differ between two maps.
pub(super) fn changed_keys(old: &str, new: &str) -> String {
    format!("{old}.filter(key, !(key in {new})) + {new}.filter(key, !(key in {old}) || {old}[key] != {new}[key])")
}

/// Rewrites `expression` so that it reads its variables without their declared types.
///
/// Before Kubernetes 1.34, each evaluation looks the types up in a map that all policies share. If a policy is compiled
/// at that moment, the API server crashes.
pub(crate) fn untyped(expression: &str) -> String {
    let mut escaped = false;
    let is_delimiter = |character| {
        let is_quote = character == '"' && !escaped;
        escaped = character == '\\' && !escaped;
        is_quote
    };
    // Every other part is the inside of a string literal.
    let part = |(index, text): (usize, &str)| match index % 2 {
        0 => text.replace("variables.", "dyn(variables)."),
        _ => text.into(),
    };
    expression.split(is_delimiter).enumerate().map(part).collect::<Vec<_>>().join("\"")
}

const HOLE: char = '\0';

/// A placeholder in a message, which the API server fills with the value of `expression`.
pub(super) fn hole(expression: &str) -> String {
    format!("{HOLE}{expression}{HOLE}")
}

/// A validation that refuses a request unless `expression` holds. `message` may have [`hole`]s, but no user text.
pub(super) fn rule(expression: &str, message: &str) -> Value {
    let parts = message.split(HOLE).enumerate();
    let parts: Vec<_> =
        parts.map(|(index, part)| if index % 2 == 0 { string(part) } else { format!("({part})") }).collect();
    json!({
        "expression": untyped(expression),
        "messageExpression": untyped(&parts.join(" + ")),
        "message": "metes: the CCM's class does not have the right to make this write",
        // The default is 422, which would suggest that the object is invalid.
        "reason": "Forbidden",
    })
}

/// `text`, or "none" where it is empty.
pub(super) fn or_none(text: &str) -> String {
    format!("{text} == '' ? 'none' : {text}")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::guard::{policies, protect};

    #[test]
    fn no_policy_reads_a_variable_by_its_type() {
        for policy in policies(&[]).into_iter().chain([protect::policy("ccm", &[])]) {
            let text = policy.objects[0].to_string();
            assert!(text.contains("dyn(variables).") && !text.contains("variables."), "{text}");
        }
    }

    #[test]
    fn users_text_is_not_taken_for_a_variable() {
        for text in ["variables.a", "\"variables.a", "variables.a\\", "\\\"variables.a\"\\\\"].map(string) {
            assert_eq!(untyped(&format!("{text} == variables.b")), format!("{text} == dyn(variables).b"));
        }
    }
}
