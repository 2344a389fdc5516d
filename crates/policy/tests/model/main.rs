//! A model check of claim, move and release. Every decision is made by the real functions of `metes-policy`; the API
//! server, the gateway's plumbing and the stock CCM are modeled. `docs/develop/assurance.md` says what that shows.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod check;
mod classes;
mod nodes;
mod services;
mod stock;
