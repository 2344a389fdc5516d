//! Runs a CCM as a child process, with its gateway and, where one is needed, a controller.

pub(crate) mod child_process;
pub(crate) mod controller;
pub(crate) mod gateway;
mod launcher;
mod lease;
mod ports;
pub(crate) mod session;
pub(crate) mod signals;
mod takeover;
