//! The testbed keeps the promises that other tests rely on.

mod ccm;
mod cluster;
mod habits;
mod process;
