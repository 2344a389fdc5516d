//! Asks for confirmation before a harmful step.

use std::io::{IsTerminal, Write, stderr, stdin};

use anyhow::{Context, Result};

/// Asks `question` on the terminal, and tells whether the answer was yes.
///
/// Without a terminal nobody could answer, so this returns true at once and scripts keep working.
pub(crate) fn confirm(question: &str) -> Result<bool> {
    if !(stdin().is_terminal() && stderr().is_terminal()) {
        return Ok(true);
    }
    write!(stderr(), "{question} [y/N] ").context("cannot write to the terminal")?;
    let mut answer = String::new();
    stdin().read_line(&mut answer).context("cannot read from the terminal; pass --yes to skip the question")?;
    Ok(["y", "yes"].iter().any(|yes| answer.trim().eq_ignore_ascii_case(yes)))
}
