//! Peers as the Node annotations that kube-vip reads when it is given `--annotations=PREFIX`.

use base64::{Engine, engine::general_purpose::STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use metes_api::keys;
use metes_ccm::{AddressType, Error, Node, NodeChange, Result};

use super::{HOSTNAME, Peerings};
use crate::inventory::{Machine, Peer, Speaker};

const PASSWORD_KEY: &str = "password";

fn stem(prefix: &str) -> String {
    format!("{prefix}/bgp-peers-")
}

/// The change that removes every peer. The caller adds back the wanted ones, so that those are not rewritten.
pub(super) fn clear(node: &Node, speaker: &Speaker, writer: &str) -> NodeChange {
    let marks = node.annotations.iter().filter(|(_, value)| *value == writer);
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

async fn password(client: &kube::Client, namespace: &str, name: &str) -> Result<String> {
    let context = format!("cannot read the BGP password from the Secret {namespace}/{name}");
    let secret = metes_client::timed(Api::<Secret>::namespaced(client.clone(), namespace).get(name)).await;
    let data = secret.map_err(|error| Error::from(error).context(&context))?.data.unwrap_or_default();
    let missing = || Error::new(format!("{context}: the Secret has no key {PASSWORD_KEY}"));
    data.get(PASSWORD_KEY).map(|bytes| STANDARD.encode(&bytes.0)).ok_or_else(missing)
}

/// kube-vip reads the annotations once, as soon as they are complete, so they are written together or not at all.
pub(super) async fn annotate(
    Peerings { client, writer, .. }: &Peerings,
    speaker: &Speaker,
    machine: &Machine,
    peers: &[Peer],
    node: &Node,
    change: &mut NodeChange,
) -> Result<()> {
    // The file check has ensured that the peers differ only in their addresses.
    let Some(first) = peers.first() else { return Ok(()) };
    let internal = machine.addresses.iter().chain(&node.addresses).filter(|it| it.kind == AddressType::InternalIP);
    let own = internal.filter_map(|address| address.ip()).find(|ip| ip.is_ipv4() == first.address.is_ipv4());
    let Some(source) = first.source.or(own) else {
        change.annotations.clear();
        let message = "The Node's BGP peers are not configured, because the Node has no InternalIP of their IP \
                       family. Add one, or set bgp.sourceAddress in the inventory.";
        change.warning = node.is_initialized().then(|| ("NoSourceAddress", message.into()));
        return Ok(());
    };
    // kube-vip is given one name, which it compares with both this label and the Node's name.
    if let Some(hostname) = node.labels.get(HOSTNAME).filter(|hostname| **hostname != node.name) {
        let message = format!(
            "kube-vip looks for its Node by the label {HOSTNAME}, which is {hostname} and not the Node's name. So \
             kube-vip will not find these BGP peers. Set that label to {}.",
            node.name
        );
        change.warning = Some(("HostnameMismatch", message));
    }
    let password = match &first.password_secret {
        Some(name) if speaker.password_in_annotation => Some(password(client, &speaker.namespace, name).await?),
        Some(_) => {
            let message = "kube-vip was not given the BGP password, because it needs the password in an annotation \
                           that anyone who can read Nodes can see. To allow that, set speaker.passwordInAnnotation \
                           in the inventory.";
            change.warning = Some(("PasswordWithheld", message.into()));
            None
        }
        None => None,
    };
    let prefix = &speaker.annotation_prefix;
    // Two classes that share a file must not keep overwriting each other's mark.
    let mark = format!("{prefix}{}", keys::BGP_KEPT_BY_SUFFIX);
    let first_writer = node.annotations.get(&mark).unwrap_or(writer);
    change.annotations.insert(mark, Some(first_writer.into()));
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
