//! Peers as MetalLB's `BGPPeer` objects, one for each Node and peer.

use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams, Patch, PatchParams},
};
use metes_api::keys;
use metes_ccm::{Error, Node, Result};
use metes_client::{found, timed};
use metes_policy::stable_hash;
use serde_json::{Value, json};

use super::HOSTNAME;
use crate::inventory::{Peer, Speaker};

fn hash(text: &str) -> String {
    format!("{:016x}", stable_hash(text))
}

fn object(speaker: &Speaker, peer: &Peer, node: &Node) -> Value {
    let hostname = node.labels.get(HOSTNAME).unwrap_or(&node.name);
    let mut spec = json!({
        "myASN": peer.local_asn,
        "peerASN": peer.asn,
        "peerAddress": peer.address,
        "nodeSelectors": [{"matchLabels": {HOSTNAME: hostname}}],
    });
    if let Some(source) = peer.source {
        spec["sourceAddress"] = json!(source);
    }
    if peer.multi_hop {
        spec["ebgpMultiHop"] = true.into();
    }
    if let Some(name) = &peer.password_secret {
        spec["passwordSecret"] = json!({"name": name, "namespace": speaker.namespace});
    }
    let stem: String = node.name.chars().take(40).collect();
    let name = format!("{}-{}", stem.trim_end_matches(['.', '-']), hash(&format!("{} {}", node.name, peer.address)));
    json!({
        "apiVersion": "metallb.io/v1beta2",
        "kind": "BGPPeer",
        "metadata": {
            "name": name,
            "labels": {keys::PEER_OF: hash(&node.name)},
            "annotations": {keys::APPLIED: hash(&format!("{} {spec}", node.uid))},
            // The garbage collector removes it with its Node.
            "ownerReferences": [{"apiVersion": "v1", "kind": "Node", "name": node.name, "uid": node.uid}],
        },
        "spec": spec,
    })
}

fn is_as_wanted(stored: &DynamicObject, wanted: &Value) -> bool {
    let mut fields = wanted["spec"].as_object().into_iter().flatten();
    let applied = stored.annotations().get(keys::APPLIED);
    applied.is_some_and(|hash| wanted["metadata"]["annotations"][keys::APPLIED] == **hash)
        && fields.all(|(field, value)| stored.data["spec"][field] == *value)
}

pub(super) async fn keep(client: &Client, speaker: &Speaker, peers: &[Peer], node: &Node) -> Result<()> {
    let kind =
        ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk("metallb.io", "v1beta2", "BGPPeer"), "bgppeers");
    let api = Api::<DynamicObject>::namespaced_with(client.clone(), &speaker.namespace, &kind);
    let failed =
        |error| Error::from(error).context(format!("cannot update the Node's BGPPeers in {}", speaker.namespace));
    let of_node = ListParams::default().labels(&keys::selector((keys::PEER_OF, &hash(&node.name))));
    let mut stored = match found(timed(api.list(&of_node)).await).map_err(failed)? {
        None if peers.is_empty() => return Ok(()),
        None => return Err(Error::new("there is no BGPPeer CRD; install MetalLB")),
        Some(list) => list.items,
    };
    for wanted in peers.iter().map(|peer| object(speaker, peer, node)) {
        let name = wanted["metadata"]["name"].as_str().unwrap_or_default();
        let present = stored.iter().position(|it| it.name_any() == name).map(|at| stored.swap_remove(at));
        if !present.is_some_and(|present| is_as_wanted(&present, &wanted)) {
            let apply = PatchParams::apply("metes-ccm").force();
            timed(api.patch(name, &apply, &Patch::Apply(&wanted))).await.map_err(failed)?;
        }
    }
    for stale in stored {
        found(timed(api.delete(&stale.name_any(), &Default::default())).await).map_err(failed)?;
    }
    Ok(())
}
