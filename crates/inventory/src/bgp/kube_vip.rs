//! Peers as the Node annotations that kube-vip reads when it is given `--annotations=PREFIX`.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, Client};
use metes_api::keys;
use metes_ccm::{AddressType, Error, Node, NodeChange, Result};

use crate::inventory::{Machine, Peer, Speaker};

const PASSWORD_KEY: &str = "password";

fn stem(prefix: &str) -> String {
    format!("{prefix}/bgp-peers-")
}

/// The change that removes every peer. What is still wanted is then put back, and so not written at all.
pub(super) fn clear(node: &Node, speaker: &Speaker, keeper: &str) -> NodeChange {
    let marks = node.annotations.iter().filter(|(_, value)| *value == keeper);
    let mut change = NodeChange::default();
    for prefix in
        marks.filter_map(|(key, _)| key.strip_suffix(keys::BGP_KEPT_BY_SUFFIX)).chain([&*speaker.annotation_prefix])
    {
        let (stem, mark) = (stem(prefix), format!("{prefix}{}", keys::BGP_KEPT_BY_SUFFIX));
        let keys = node.annotations.keys().filter(|key| key.starts_with(&stem) || **key == mark);
        change.annotations.extend(keys.map(|key| (key.clone(), None)));
    }
    change
}

async fn password(client: &Client, namespace: &str, name: &str) -> Result<String> {
    let context = format!("cannot read the BGP password from the Secret {namespace}/{name}");
    let secret = metes_client::timed(Api::<Secret>::namespaced(client.clone(), namespace).get(name)).await;
    let data = secret.map_err(|error| Error::from(error).context(&context))?.data.unwrap_or_default();
    let missing = || Error::new(format!("{context}: it has no key {PASSWORD_KEY}"));
    data.get(PASSWORD_KEY).map(|bytes| STANDARD.encode(&bytes.0)).ok_or_else(missing)
}

/// kube-vip reads them once, as soon as they are complete, so they are written together or not at all.
pub(super) async fn annotate(
    client: &Client,
    speaker: &Speaker,
    keeper: &str,
    machine: &Machine,
    peers: &[Peer],
    node: &Node,
    change: &mut NodeChange,
) -> Result<()> {
    // The file's check has made sure that the peers differ in nothing but their addresses.
    let Some(first) = peers.first() else { return Ok(()) };
    let internal = machine.addresses.iter().chain(&node.addresses).filter(|it| it.kind == AddressType::InternalIP);
    let own = internal.filter_map(|address| address.ip()).find(|ip| ip.is_ipv4() == first.address.is_ipv4());
    let Some(source) = first.source.or(own) else {
        change.annotations.clear();
        let message =
            "Its BGP peers wait for an InternalIP of their family, or for bgp.sourceAddress in the inventory.";
        change.warning = node.is_initialized().then(|| ("NoSourceAddress", message.into()));
        return Ok(());
    };
    let password = match &first.password_secret {
        Some(name) if speaker.password_in_annotation => Some(password(client, &speaker.namespace, name).await?),
        Some(_) => {
            let message = "kube-vip gets no BGP password, since it would have to stand in an annotation, which whoever \
                           can read Nodes can read. To allow that, set speaker.passwordInAnnotation in the inventory.";
            change.warning = Some(("PasswordWithheld", message.into()));
            None
        }
        None => None,
    };
    let prefix = &speaker.annotation_prefix;
    // Two classes that share a file must not overwrite each other's mark without end.
    let mark = format!("{prefix}{}", keys::BGP_KEPT_BY_SUFFIX);
    let first_keeper = node.annotations.get(&mark).map_or(keeper, String::as_str);
    change.annotations.insert(mark, Some(first_keeper.into()));
    for (index, peer) in peers.iter().enumerate() {
        let fields = [
            ("node-asn", Some(peer.local_asn.to_string())),
            ("peer-asn", Some(peer.asn.to_string())),
            ("peer-ip", Some(peer.address.to_string())),
            ("src-ip", Some(source.to_string())),
            ("peer-multi-hop", peer.multi_hop.then(|| "true".into())),
            ("bgp-pass", password.clone()),
        ];
        change.annotations.extend(fields.map(|(field, value)| (format!("{}{index}-{field}", stem(prefix)), value)));
    }
    Ok(())
}
