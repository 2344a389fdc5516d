//! Prints the problems of a cluster.

use std::collections::BTreeSet;

use metes_policy::findings::Problem;

use super::Tone;

const SHOWN: usize = 5;

/// The problems, grouped by reason. Without `all`, each group is cut short so that it does not bury the others.
pub(crate) fn text(found: &[Problem], all: bool) -> String {
    let (mut text, mut seen) = (String::new(), BTreeSet::new());
    for Problem { reason, page, .. } in found.iter().filter(|item| seen.insert(&item.reason)) {
        text += &format!("  {} (see {page})\n", Tone::Warning.paint(reason));
        let mut group = found.iter().filter(|item| item.reason == *reason);
        for item in group.by_ref().take(if all { usize::MAX } else { SHOWN }) {
            text += &format!("    {}: {}\n", item.object, item.message);
            text.extend(item.fix.iter().map(|fix| format!("      Fix: {fix}\n")));
        }
        if let more @ 1.. = group.count() {
            text += &format!("    and {more} more that are {reason}; --all lists them\n");
        }
    }
    text
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_thousand_problems_of_one_reason_stay_legible() {
        let problem =
            |number| Problem::new(format!("node/n-{number}"), "PendingOverdue", "text").with_fix("mend".to_owned());
        let found: Vec<_> = (0..1000).map(problem).collect();
        let short = text(&found, false);
        assert!(
            short.contains("findings.md#pendingoverdue") && short.contains("Fix: mend") && short.contains("995 more")
        );
        assert_eq!((short.lines().count(), text(&found, true).lines().count()), (12, 2001));
    }
}
