//! A real control plane, pretend clouds and stock cloud controller managers, all on loopback; or, with a [`Site`], real
//! kubelets too, in a network of their own.
//!
//! Start with [`Cluster::shared`] and [`Cloud::start`], and await outcomes with [`wait`].
//!
//! | Variable | Effect |
//! |---|---|
//! | `KUBEBUILDER_ASSETS`, `PATH` | searched for etcd and the Kubernetes binaries; what is missing is installed under `target/testbed` |
//! | `METES_TEST_KUBERNETES` | installs and uses this version of Kubernetes, such as `1.33.4`, whatever is on the path |
//! | `METES_TEST_CLOUD_PROVIDER` | builds the stock CCM on this version of `k8s.io/cloud-provider`, such as `0.34.4` |
//! | `METES_TEST_BINARY` | runs this `metes` in place of the one that was built, such as an earlier release's |
//! | `METES_TEST_IMAGE` | gives real kubelets this archive of the image `localhost/metes:test`, in place of building one |
//! | `METES_TEST_PATIENCE` | how many seconds a test waits for a condition before it fails; 60 by default |
//! | `METES_TEST_FROM_SOURCE` | if set, builds Kubernetes from its Go modules even where conda is at hand |

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "only tests use this crate: a helper that cannot do its job fails the test"
)]

mod aws;
mod binaries;
mod cloud;
mod cluster;
mod controller_rights;
mod health;
mod issuers;
mod link;
pub mod manual;
mod metes;
mod native;
mod node;
mod port;
mod process;
mod service;
mod site;
mod terminal;
pub mod wait;
mod watchdog;
mod webhook;

pub use aws::{Aws, Instance, Nlb};
pub use binaries::{helm, promtool};
pub use cloud::{Call, Change, Cloud, Counts, LoadBalancer, Machine, Route};
pub use cluster::{Cluster, Server, Write};
pub use controller_rights::CONTROLLER_USER;
pub use fastrand::Rng;
pub use health::http_get;
pub use issuers::{NewCertificate, Openssl, TrustDomain};
pub use link::{Link, Moment, Trouble};
pub use metes::{Metes, NodeExt, ServiceExt, companion, identity};
pub use native::{native_ccm, run_native};
pub use node::{NewNode, UNINITIALIZED_TAINT};
pub use port::Port;
pub use process::Process;
pub use rustix::process::Signal;
pub use service::NewService;
pub use site::{CCM_IMAGE, Family, Host, METES_IMAGE, Registry, Release, Site, Traffic, WEB_IMAGE};
pub use webhook::Webhook;
