//! The library for CCMs in Rust.

mod differential;
mod native;
mod provider_calls;
