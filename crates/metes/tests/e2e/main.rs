//! metes against a real control plane and stock CCM processes. One binary, so that tests share control planes.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod accidents;
mod attest;
mod classes;
mod commands;
mod compatibility;
mod controller;
mod deletion;
mod differential;
mod direct;
mod duties;
mod former_owner;
mod gateway_reads;
mod gateway_writes;
mod guard;
mod guard_agreement;
mod guard_faults;
mod habits;
mod hybrid;
mod insight;
mod install;
mod inventory;
mod inventory_bgp;
mod inventory_pools;
mod manual;
mod moves;
mod native;
mod native_calls;
mod nodes;
mod pod;
mod protect;
mod routes;
mod run;
mod security;
mod services;
mod stalls;
mod support;
mod trial;
mod trial_safety;
mod uninstall;
