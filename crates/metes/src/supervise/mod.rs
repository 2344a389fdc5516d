//! Runs a CCM as a child process, with its gateway and, where one is needed, a controller.

mod child_process;
pub(crate) mod controller;
pub(crate) mod gateway;
mod launcher;
mod lease;
mod ports;
mod session;
mod signals;
mod takeover;

pub(crate) use child_process::{ChildProcess, Helper, check_program};
pub(crate) use controller::Embedded;
pub(crate) use session::{Session, exit_code, killed_by};
pub(crate) use signals::Signals;
