//! Pure functions that decide who owns, sees and may change each object. There is no client, async code or clock.

pub mod add_ons;
mod classes;
pub mod controllers;
pub mod delete_lock;
pub mod findings;
pub mod handover;
mod labels;
pub mod marks;
pub mod node;
pub mod pattern;
pub mod placement;
pub mod rights;
pub mod routes;
pub mod service;
mod stamp_key;
mod text;

pub use classes::{Class, Classes, Conflict, Ineligible};
pub use labels::Labels;
pub use stamp_key::StampKey;
pub use text::{Finding, is_false, list, stable_hash};

/// The state of an object that waits for the controller to stamp it.
const UNSTAMPED: &str = "Unstamped";

/// Whether one class's CCM sees a Node or a Service, according to the object's records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sight {
    /// The class's CCM sees the object.
    Shown,
    /// A record says that the object does not belong to the class.
    Hidden,
    /// The object has no record. That is never a release, so a CCM that has seen the object keeps its view.
    Undecided,
}
