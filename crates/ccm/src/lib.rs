//! A runtime for Kubernetes cloud controller managers (CCMs): the counterpart of `k8s.io/cloud-provider`.
//!
//! Implement whichever of [`Instances`], [`LoadBalancers`], [`Routes`] and [`NodeController`] your cloud supports, and
//! pass them to [`main`]. The runtime provides the controllers, flags, leader election, health checks and metrics. With
//! `--class`, it serves only the Nodes and Services that metes has given to that class.
//!
//! ```no_run
//! use metes_ccm::{Existence, Instances, Machine, Node, Provider, Result, async_trait};
//!
//! struct Rack;
//!
//! #[async_trait]
//! impl Instances for Rack {
//!     async fn describe(&self, node: &Node) -> Result<Option<Machine>> {
//!         Ok(node.name.starts_with("rack-").then(|| Machine::new(format!("rack://{}", node.name))))
//!     }
//!
//!     async fn existence(&self, node: &Node) -> Result<Existence> {
//!         Ok(if node.name.starts_with("rack-") { Existence::Running } else { Existence::NotMine })
//!     }
//! }
//!
//! fn main() -> std::process::ExitCode {
//!     metes_ccm::main("rack", async |_cluster| Ok(Provider::new().instances(Rack)))
//! }
//! ```
//!
//! # What every call may assume
//!
//! Calls about different objects run concurrently, but a controller makes only one call at a time about each object. A
//! call that fails, panics or exceeds `--cloud-timeout` is retried later, so it must be safe to repeat and to cancel at
//! any `await`. It must not block the thread.

mod api;
mod cloud;
mod cluster;
mod controllers;
mod entry;
mod error;
mod events;
mod gates;
mod health;
mod leader;
mod metrics;
mod node;
mod options;
mod pace;
mod provider;
mod queue;
mod scope;
mod service;
mod start;
mod store;

pub use async_trait::async_trait;
pub use cluster::Cluster;
pub use entry::main;
pub use error::{Error, Result};
pub use ipnet::IpNet;
pub use k8s_openapi::api::core::v1::{LoadBalancerIngress, Service};
pub use metes_api::{Taint, TaintEffect};
pub use node::{Address, AddressType, Node, is_reserved_label};
pub use options::Options;
pub use provider::{
    Balancer, Existence, Instances, LoadBalancers, Machine, NodeChange, NodeController, Provider, Route, Routes,
};
pub use start::run;
pub use {kube, prometheus_client};
