//! How a CCM must be launched. `run` applies [`edits()`] to its arguments, `inject` applies them to a container, and
//! `doctor` reports those that a workload lacks.

mod command_line;
mod duties;
mod edits;
pub(crate) mod presets;
pub(crate) mod workload;

pub(crate) use command_line::CommandLine;
pub(crate) use duties::{Duties, listed_controllers};
pub(crate) use edits::{Edit, Invocation, Placement, Purpose, edits};
