//! A validated inventory.

use std::{
    collections::{HashMap, HashSet},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use metes_ccm::{Address, Existence, Node, Taint};
use parking_lot::RwLock;

use crate::pool::Pool;

pub(crate) const SCHEME: &str = "inventory://";

/// The last good inventory.
pub(crate) type Current = Arc<RwLock<Arc<Inventory>>>;

/// The machines and address pools of a file. It displays as a count of them.
#[derive(Debug, PartialEq)]
pub struct Inventory {
    pub(crate) machines: HashMap<String, Machine>,
    pub(crate) provider_ids: HashSet<String>,
    pub(crate) pools: Vec<Pool>,
    pub(crate) speaker: Speaker,
}

#[derive(Debug, PartialEq)]
pub(crate) struct Machine {
    pub(crate) provider_id: String,
    pub(crate) instance_type: Option<String>,
    pub(crate) region: Option<String>,
    pub(crate) zone: Option<String>,
    pub(crate) addresses: Vec<Address>,
    pub(crate) labels: Vec<(String, String)>,
    pub(crate) taints: Vec<Taint>,
    pub(crate) state: Existence,
    pub(crate) peers: Vec<Peer>,
}

/// One BGP session of a machine.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Peer {
    pub(crate) local_asn: u32,
    pub(crate) source: Option<IpAddr>,
    pub(crate) address: IpAddr,
    pub(crate) asn: u32,
    pub(crate) multi_hop: bool,
    /// The name of a Secret in the speaker's namespace.
    pub(crate) password_secret: Option<String>,
}

/// The program that announces the addresses.
#[derive(Debug, PartialEq)]
pub(crate) struct Speaker {
    pub(crate) kind: SpeakerKind,
    pub(crate) namespace: String,
    pub(crate) annotation_prefix: String,
    pub(crate) password_in_annotation: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SpeakerKind {
    KubeVip,
    MetalLb,
}

impl Inventory {
    /// The Node's machine. A Node with the same name but another providerID belongs to another cloud.
    pub(crate) fn machine_of(&self, node: &Node) -> Option<&Machine> {
        self.machines
            .get(&node.name)
            .filter(|machine| node.provider_id.as_ref().is_none_or(|id| *id == machine.provider_id))
    }

    pub(crate) fn has_provider_id(&self, id: &str) -> bool {
        id.starts_with(SCHEME) || self.provider_ids.contains(id)
    }
}

impl Machine {
    pub(crate) fn describe(&self) -> metes_ccm::Machine {
        let mut machine = metes_ccm::Machine::new(&self.provider_id);
        machine.instance_type.clone_from(&self.instance_type);
        machine.region.clone_from(&self.region);
        machine.zone.clone_from(&self.zone);
        machine.addresses.clone_from(&self.addresses);
        machine.labels = self.labels.iter().cloned().collect();
        machine.taints.clone_from(&self.taints);
        // Users expect an edit of the file to reach the Node's labels.
        machine.keeps_labels = true;
        machine
    }
}

impl fmt::Display for Inventory {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let count = |state| self.machines.values().filter(|machine| machine.state == state).count();
        let [running, stopped, removed] = [Existence::Running, Existence::Stopped, Existence::Gone].map(count);
        let peers: usize = self.machines.values().map(|machine| machine.peers.len()).sum();
        write!(
            formatter,
            "machines: {running} Running, {stopped} Stopped, {removed} Removed; BGP peers: {peers}; address pools: {}",
            self.pools.len()
        )
    }
}
