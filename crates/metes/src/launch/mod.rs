//! How a CCM must be launched. `run` applies [`edits`] to its arguments, `inject` applies them to a container, and
//! `doctor` reports those that a workload lacks.

pub(crate) mod command_line;
pub(crate) mod duties;
pub(crate) mod edits;
pub(crate) mod presets;
pub(crate) mod workload;
