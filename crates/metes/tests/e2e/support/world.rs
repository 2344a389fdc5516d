//! A healthy cluster of two clouds and a rack, with the names that the runbooks use.

use metes_testbed::{Cloud, Metes, NewNode, NewService, Process, Signal};
use serde_json::{Value, json};

use crate::support::*;

/// With these flags, `doctor` gives no CCM any time.
pub(crate) const IMPATIENT: &[&str] = &["--overdue-after=0s"];

pub(crate) struct World {
    // Fields drop in order, and the cluster must go last.
    pub(crate) ccms: Vec<Process>,
    pub(crate) aws: Cloud,
    pub(crate) hetzner: Cloud,
    /// The addresses of `web` and `api`.
    addresses: [String; 2],
    pub(crate) metes: Metes,
}

pub(crate) fn classes() -> [(&'static str, Value); 3] {
    let nodes = json!({"match": [{"name": "rack-*"}], "uninitializedTaint": "Remove"});
    let rack = json!({"controller": {"type": "None"}, "nodes": nodes});
    [("aws", default_for("alpha")), ("hetzner", class_for("beta")), ("on-premises", rack)]
}

pub(crate) fn run(metes: &Metes, class: &str, cloud: &Cloud, flags: &[&str]) -> Process {
    metes.run(class, cloud, &[&["--leader-elect=false"], flags].concat())
}

pub(crate) async fn stop(ccm: Process) {
    ccm.signal(Signal::TERM);
    ccm.wait().await;
}

/// Runs a script, expects success, and returns its output.
pub(crate) async fn sh(metes: &Metes, script: &str) -> String {
    let output = metes.shell(script).await;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    assert!(output.status.success(), "{script}\n{text}");
    text
}

impl World {
    /// `aws` serves `web` from `aws-1`, `hetzner` serves `api` from `hetzner-1`, and `on-premises` has `rack-1`.
    pub(crate) async fn start() -> Self {
        let metes = metes().await;
        let (aws, hetzner) =
            (Cloud::start(&metes, "alpha", "aws").await, Cloud::start(&metes, "beta", "hetzner").await);
        metes.ready_classes(&classes()).await;
        let (mut ccms, mut addresses) = (Vec::new(), Vec::new());
        metes.join(NewNode::named("rack-1").ready()).await;
        for (class, cloud, service) in [("aws", &aws, "web"), ("hetzner", &hetzner, "api")] {
            ccms.push(run(&metes, class, cloud, &[]));
            let node = format!("{class}-1");
            metes.join(NewNode::named(&node).provider_id(cloud.add_machine(&node).await.provider_id).ready()).await;
            metes.node_initialized(&node, class).await;
            metes.create_service(NewService::named(service).label("metes.dev/class", class)).await;
            addresses.push(wait_until_served(&metes, service, class, cloud).await);
        }
        let world = Self { ccms, aws, hetzner, addresses: addresses.try_into().unwrap(), metes };
        world.becomes_healthy("the start").await;
        world
    }

    pub(crate) async fn becomes_healthy(&self, after: &str) {
        doctor_until(&self.metes, IMPATIENT, &format!("health after {after}"), <[Value]>::is_empty).await;
    }

    /// Checks that `web` and `api` still have their first load balancers, and their Nodes as backends.
    pub(crate) async fn has_lost_nothing(&self) {
        let both = [("aws", &self.aws, "web"), ("hetzner", &self.hetzner, "api")];
        for ((class, cloud, service), address) in both.into_iter().zip(&self.addresses) {
            assert_eq!(wait_until_served(&self.metes, service, class, cloud).await, *address);
            metes_testbed::wait::for_(&format!("{class}-1 to be a backend"), async || {
                cloud.load_balancer("default", service).await.unwrap().backends.contains(&format!("{class}-1"))
            })
            .await;
        }
    }
}
