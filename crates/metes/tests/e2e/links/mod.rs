//! The way to the API server: slow and silent networks, proxies, and credentials.

mod kubeconfigs;
mod round_trips;
mod silence;
mod volume;
mod wire;
