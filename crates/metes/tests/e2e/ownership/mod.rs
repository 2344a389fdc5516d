//! Which class gets a Node or a Service, and what its CCM then does with it.

mod accidents;
mod adoption;
mod classes;
mod delegation;
mod direct;
mod former_owner;
mod handover;
mod nodes;
mod pause;
mod restore;
mod routes;
mod services;
