//! Checks on what metes tells people, which hold however its sentences are worded.

use std::collections::BTreeSet;

// Some refusals have no reason and no identifier of their own. Tests take the words for those from the product.
pub(crate) use metes_policy::{Ineligible, rights::Action};

/// Whether `text` has `part` other than inside a longer word or number.
pub(crate) fn mentions(text: &str, part: &str) -> bool {
    let is_word = char::is_alphanumeric;
    text.match_indices(part).any(|(start, _)| {
        let joins_before = part.starts_with(is_word) && text[..start].ends_with(is_word);
        let joins_after = part.ends_with(is_word) && text[start + part.len()..].starts_with(is_word);
        !joins_before && !joins_after
    })
}

/// Give it identifiers, such as names, field paths, flags, commands and numbers, and never metes' own prose.
#[track_caller]
pub(crate) fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(mentions(text, part), "{part:?} is not in: {text}");
    }
}

/// Shows that different faults get different messages, and so that no single early check refuses them all.
#[track_caller]
pub(crate) fn assert_all_differ(messages: &[String]) {
    assert_eq!(messages.iter().collect::<BTreeSet<_>>().len(), messages.len(), "{messages:#?}");
}

/// The numbers in `text`, in their order.
pub(crate) fn numbers(text: &str) -> Vec<u64> {
    text.split(|it: char| !it.is_ascii_digit()).filter_map(|digits| digits.parse().ok()).collect()
}
