//! Installing, upgrading and removing metes.

mod compatibility;
mod manual;
mod uninstall;
pub(crate) mod workloads;
