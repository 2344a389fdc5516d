//! The large cluster: Nodes and twice as many Services, shared among 50 classes.

use std::path::{Path, PathBuf};

use futures::{StreamExt, stream};
use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService};
use serde_json::{Value, json};

use crate::{load, progress};

pub(crate) const CLASSES: usize = 50;
/// Owns a tenth of the Nodes, which are machines of [`Fleet::cloud`], and no Service.
pub(crate) const STOCK: &str = "stock";
/// Owns a share and observes the rest, so its gateway lists every object and has to mask nearly every one.
pub(crate) const WIDE: &str = "class-0";
/// One of the Nodes that [`WIDE`] owns.
pub(crate) const SAMPLE: &str = "node-0";
/// Requests at once, to keep the API server busy.
pub(crate) const CONCURRENCY: usize = 8;

pub(crate) struct Fleet {
    pub(crate) cloud: Cloud,
    pub(crate) metes: Metes,
    pub(crate) binary: PathBuf,
    pub(crate) nodes: usize,
}

/// A new cluster with metes installed, and no controller yet.
pub(crate) async fn installed(binary: &Path) -> Metes {
    let metes = Metes::new(binary, Cluster::fresh().await);
    metes.ok(&["install", "--no-workloads"]).await;
    metes
}

/// The spec of a class that owns the Nodes of one vendor.
pub(crate) fn class_for(vendor: &str) -> Value {
    json!({"nodes": {"providerIDs": [format!("{vendor}://*")]}})
}

/// A Node that a CCM has initialized.
pub(crate) fn working_node(number: usize, provider_id: &str, address: &str) -> NewNode {
    let node = NewNode::named(&format!("node-{number}")).provider_id(provider_id).address(address);
    node.pod_cidr(format!("10.{}.{}.0/24", number / 256 % 256, number % 256)).realistic().untainted().ready()
}

impl Fleet {
    /// Nothing is stamped yet.
    pub(crate) async fn create(binary: &Path, nodes: usize) -> Self {
        progress(&format!("creating {nodes} Nodes, {} Services and {CLASSES} classes", 2 * nodes));
        let metes = installed(binary).await;
        let (cloud, admin) = (Cloud::start(&metes, "alpha", STOCK).await, metes.admin());
        let class = |number: usize| format!("class-{}", number % (CLASSES - 1));
        let create = async |number: usize| {
            let node = if number % 10 == 9 {
                let machine = cloud.add_machine(&format!("node-{number}")).await;
                working_node(number, &machine.provider_id, &machine.address)
            } else {
                working_node(number, &format!("{}://{number}", class(number)), "192.0.2.1")
            };
            load::create(&admin, "/api/v1/nodes", serde_json::to_vec(&node.build()).unwrap()).await;
            for half in ["a", "b"] {
                let service = NewService::named(&format!("service-{number}-{half}")).label("app", half);
                let mut service = service.class(format!("metes.dev/{}", class(number))).build();
                service.finalizers_mut().push("metes.dev/cleanup".into());
                load::create(&admin, "/api/v1/namespaces/default/services", serde_json::to_vec(&service).unwrap())
                    .await;
            }
        };
        stream::iter(0..nodes).for_each_concurrent(CONCURRENCY, create).await;

        metes.apply_class(STOCK, class_for("alpha")).await;
        for name in (0..CLASSES - 1).map(class) {
            let mut spec = class_for(&name);
            if name == WIDE {
                spec["nodes"]["observe"] = json!({"classes": ["*"]});
            }
            metes.apply_class(&name, spec).await;
        }
        Self { cloud, metes, binary: binary.into(), nodes }
    }
}
