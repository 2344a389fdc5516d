//! metes as pods under real kubelets, from the image that users get. These tests need root.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

mod adoption;
mod day_zero;
mod examples;
mod isolation;
mod support;
mod traffic;
mod vendor_software;
