//! The commands that inspect a cluster or assign its objects.

mod assign;
mod doctor;
mod status;
