//! What the commands tell the user.

mod confirm;
pub(crate) mod findings;
mod output;
pub(crate) mod summary;

pub(crate) use confirm::confirm;
pub(crate) use output::{Format, Tone, print, table, yaml_documents};
