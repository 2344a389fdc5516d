//! How a CCM must be launched. `run` applies [`edits()`] to its arguments, `inject` applies them to a container, and
//! `doctor` reports those that a workload lacks. A pod also gains a [`sidecar`], offline or at admission.

pub(crate) mod admission;
mod command_line;
pub(crate) mod companions;
pub(crate) mod credentials;
mod duties;
mod edits;
pub(crate) mod in_place;
pub(crate) mod presets;
pub(crate) mod recognize;
pub(crate) mod resources;
pub(crate) mod sidecar;
pub(crate) mod workload;

pub(crate) use command_line::CommandLine;
pub(crate) use duties::{Duties, listed_controllers, performs};
pub(crate) use edits::{Edit, Invocation, Placement, Purpose, edits};
