//! Installing, upgrading and removing metes.

mod compatibility;
mod inject;
mod manual;
mod uninstall;
mod workloads;
