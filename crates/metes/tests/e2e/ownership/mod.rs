//! Which class gets a Node or a Service, and what its CCM then does with it.

mod accidents;
mod classes;
mod delegation;
pub(crate) mod direct;
mod former_owner;
mod nodes;
mod routes;
mod services;
