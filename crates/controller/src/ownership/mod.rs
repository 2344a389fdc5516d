//! The Nodes and Services that the controller knows, and the write that each needs.

mod attempts;
mod entry;
mod index;
pub(crate) mod plan;

pub(crate) use attempts::{Attempts, NextAction};
pub(crate) use entry::{Entry, Kind, Object};
pub(crate) use index::{Index, Key, key};
