//! Findings, and helpers for text.

use std::fmt::Display;

use crate::Classes;

/// The reason for a decision, as an Event or `metes status` gives it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// One word in CamelCase, for programs.
    pub reason: &'static str,
    /// What was decided and why, and the fix if one is needed.
    pub message: String,
    /// Whether somebody should act.
    pub needs_attention: bool,
}

impl Finding {
    /// The finding, if somebody should act on it. If every class is a trial, unclaimed objects are expected.
    pub fn if_actionable(self, classes: &Classes) -> Option<Self> {
        (self.needs_attention && !(self.reason == "Unclaimed" && classes.are_only_trials())).then_some(self)
    }

    pub(crate) fn normal(reason: &'static str, message: String) -> Self {
        Self { reason, message, needs_attention: false }
    }

    pub(crate) fn warning(reason: &'static str, message: String) -> Self {
        Self { reason, message, needs_attention: true }
    }
}

/// The first few items with commas between them, and a count of the rest.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(8).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// Whether Go parses `text` as false. A stock CCM parses its flags and the exclusion label that way.
pub fn is_false(text: &str) -> bool {
    matches!(text, "false" | "False" | "FALSE" | "f" | "F" | "0")
}

/// FNV-1a, for names and ports that must be the same in every release. The standard library's hash may change.
pub fn stable_hash(text: &str) -> u64 {
    text.bytes().fold(0xcbf2_9ce4_8422_2325, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3))
}
