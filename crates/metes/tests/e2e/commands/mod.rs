//! The commands that inspect a cluster or assign its objects.

mod assign;
mod doctor;
mod explain;
mod plan;
mod plugin;
mod status;
