//! metes against a real control plane and stock CCM processes. One binary, so that tests share control planes.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod adoption;
mod attestation;
mod commands;
mod controller;
mod findings;
mod gateway;
mod guard;
mod install;
mod inventory;
mod launch;
mod links;
mod ownership;
mod runbooks;
mod runtime;
mod security;
mod support;
mod vendor_software;
