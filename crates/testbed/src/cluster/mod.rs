//! A control plane in the hands of one test.

mod audit;
mod faults;
mod objects;
mod pki;
mod plane;
mod programs;
mod rbac;
mod reset;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use kube::Client;

pub use self::audit::Write;
pub use self::plane::Server;
use self::plane::{ControlPlane, Options};
use crate::Family;
use crate::watchdog::Scratch;

const ADMIN: &str = "admin";
const ADMIN_GROUPS: &[&str] = &["system:masters"];

/// Planes between tests. Their watchdogs end them with the test process.
static IDLE: Mutex<Vec<Arc<ControlPlane>>> = Mutex::new(Vec::new());

/// etcd and kube-apiserver, with RBAC, the Node authorizer and NodeRestriction, for one test alone.
///
/// Declare it before the processes that use it, so that they end before it goes to the next test.
pub struct Cluster {
    plane: Arc<ControlPlane>,
    admin: Client,
    scratch: Scratch,
    audit_start: u64,
    reusable: AtomicBool,
    kubeconfigs: AtomicUsize,
    clouds: AtomicUsize,
}

impl Cluster {
    /// Borrows an idle control plane, or starts one, and gives it back on drop.
    ///
    /// It has no Nodes, Services, Events, Leases, CloudClasses, admission policies, webhooks, grants or namespace
    /// labels of earlier tests. Anything else that they made, such as CRDs and namespaces, is still there.
    pub async fn shared() -> Self {
        Self::borrow(Options::default()).await
    }

    /// As [`Self::shared`], with another audit log: each write to a Node, its Lease, a Service or a class is there once
    /// when it arrives, and once with its answer.
    pub async fn recorded() -> Self {
        Self::borrow(Options { recorded: true, ..Options::default() }).await
    }

    async fn borrow(options: Options) -> Self {
        let idle = IDLE.lock().unwrap().extract_if(.., |plane| plane.options == options).next();
        let plane = match idle.filter(|plane| plane.is_running()) {
            Some(plane) => {
                reset::reset(&plane.client(ADMIN, ADMIN_GROUPS)).await;
                plane
            }
            None => Arc::new(ControlPlane::start(options).await),
        };
        Self::new(plane, true)
    }

    /// Starts a control plane that no other test has used or will use.
    pub async fn fresh() -> Self {
        Self::new(Arc::new(ControlPlane::start(Options::default()).await), false)
    }

    /// As [`Self::fresh`], with NodeRestriction off.
    pub async fn without_node_restriction() -> Self {
        Self::new(
            Arc::new(ControlPlane::start(Options { unrestricted_nodes: true, ..Options::default() }).await),
            false,
        )
    }

    /// As [`Self::fresh`], and serves MutatingAdmissionPolicy. Needs Kubernetes 1.34 or later.
    pub async fn with_mutating_policies() -> Self {
        Self::new(Arc::new(ControlPlane::start(Options { mutating_policies: true, ..Options::default() }).await), false)
    }

    /// As [`Self::with_mutating_policies`], on the bridge of a site. The calling thread must be in the site's network.
    pub(crate) async fn at_site(family: Family) -> Self {
        Self::new(
            Arc::new(
                ControlPlane::start(Options { site: Some(family), mutating_policies: true, ..Options::default() })
                    .await,
            ),
            false,
        )
    }

    pub(crate) fn site(&self) -> Option<Family> {
        self.plane.options.site
    }

    fn new(plane: Arc<ControlPlane>, reusable: bool) -> Self {
        Self {
            admin: plane.client(ADMIN, ADMIN_GROUPS),
            scratch: Scratch::new(),
            audit_start: audit::end(&plane),
            reusable: reusable.into(),
            kubeconfigs: 0.into(),
            clouds: 0.into(),
            plane,
        }
    }

    /// Keeps this control plane from later tests, after a change that a reset would not undo.
    pub fn discard(&self) {
        self.reusable.store(false, Relaxed);
    }

    /// A directory private to this test, removed with the cluster.
    pub fn dir(&self) -> &Path {
        self.scratch.path()
    }

    /// The API server's address, which is `https://127.0.0.1:<port>` outside a site.
    pub fn url(&self) -> String {
        self.plane.url()
    }

    /// The PEM file of the authority that signed the API server's certificate.
    pub fn ca_file(&self) -> PathBuf {
        self.plane.file("ca.crt")
    }

    /// A client for the user `admin` in the group `system:masters`.
    pub fn admin(&self) -> Client {
        self.admin.clone()
    }

    /// A kubeconfig for the same user as [`Self::admin`].
    pub fn admin_kubeconfig(&self) -> PathBuf {
        self.kubeconfig_as(ADMIN, ADMIN_GROUPS)
    }

    /// A client for any user, in up to two groups besides `system:authenticated`.
    pub fn client_as(&self, user: &str, groups: &[&str]) -> Client {
        self.plane.client(user, groups)
    }

    /// A self-contained kubeconfig for any user, in up to two groups besides `system:authenticated`.
    pub fn kubeconfig_as(&self, user: &str, groups: &[&str]) -> PathBuf {
        let name = format!("kubeconfig-{}", self.kubeconfigs.fetch_add(1, Relaxed));
        self.scratch.write(&name, self.plane.kubeconfig(user, groups).to_string())
    }

    /// A client with the identity of that Node's kubelet.
    pub fn kubelet(&self, node_name: &str) -> Client {
        self.client_as(&format!("system:node:{node_name}"), &["system:nodes"])
    }

    pub(crate) fn next_cloud_index(&self) -> usize {
        self.clouds.fetch_add(1, Relaxed)
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        if self.reusable.load(Relaxed) && !std::thread::panicking() {
            IDLE.lock().unwrap().push(self.plane.clone());
        }
    }
}
