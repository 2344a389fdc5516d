//! How a CCM must be started.

pub(crate) mod command_line;
pub(crate) mod presets;
pub(crate) mod workload;
