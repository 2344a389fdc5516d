//! The admission policies that hold a CCM to its rights.

mod agreement;
mod enforcement;
mod faults;
mod protect;
mod webhooks;
