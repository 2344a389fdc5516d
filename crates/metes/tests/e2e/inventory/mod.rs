//! The built-in provider, `metes ccm`.

mod bgp;
mod nodes;
mod pools;
