//! The BGP controller, which passes each machine's peers to the speaker. It finds the machine by the Node's name, so
//! that it also serves Nodes whose providerID another CCM has set.

mod kube_vip;
mod metal_lb;

use kube::Client;
use metes_ccm::{Existence, Node, NodeChange, NodeController, Result, async_trait};

use crate::inventory::{Current, SpeakerKind};

/// The label by which both speakers find a Node.
const HOSTNAME: &str = "kubernetes.io/hostname";

pub(crate) struct Peerings {
    pub(crate) current: Current,
    pub(crate) client: Client,
    /// Distinguishes this class's annotations from those of another class.
    pub(crate) writer: String,
}

#[async_trait]
impl NodeController for Peerings {
    async fn reconcile(&self, node: &Node) -> Result<NodeChange> {
        let inventory = self.current.read().clone();
        // A truncated file must not end any BGP session.
        let Some(machine) = inventory.machines.get(&node.name) else { return Ok(NodeChange::default()) };
        let peers = if machine.state == Existence::Gone { &[][..] } else { &machine.peers };
        let (speaker, mut change) = (&inventory.speaker, kube_vip::clear(node, &inventory.speaker, &self.writer));
        match speaker.kind {
            SpeakerKind::KubeVip => kube_vip::annotate(self, speaker, machine, peers, node, &mut change).await?,
            SpeakerKind::MetalLb => metal_lb::keep(&self.client, speaker, peers, node).await?,
        }
        Ok(change)
    }
}
