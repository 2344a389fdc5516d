//! The built-in provider, `metes ccm`.

mod bgp;
pub(crate) mod nodes;
mod pools;
