//! Applies the provider's description of a machine to its Node.

use std::net::IpAddr;

use metes_api::{is_reserved_key, keys};
use metes_client::wire::Taint;
use metes_policy::marks::{self, Mark};

use crate::{Address, AddressType, Error, Machine, Node, Result, is_reserved_label};

/// The labels for the instance type, the region and the zone, each in its stable and its beta form.
const TOPOLOGY: [[&str; 2]; 3] = [
    ["node.kubernetes.io/instance-type", "beta.kubernetes.io/instance-type"],
    ["topology.kubernetes.io/region", "failure-domain.beta.kubernetes.io/region"],
    ["topology.kubernetes.io/zone", "failure-domain.beta.kubernetes.io/zone"],
];

/// Sets the providerID and labels of `node`, and removes the uninitialized taint.
pub(super) fn initialize(node: &mut Node, machine: &Machine) -> Result<()> {
    // If the machine lacks the kubelet's IP address, the kubelet and the cloud disagree about which machine this is.
    if !machine.addresses.is_empty() {
        prefer_provided(node, machine.addresses.clone())?;
    }
    if node.provider_id.is_none() {
        if machine.provider_id.is_empty() {
            return Err(Error::new("the Node has no providerID, and the provider returned none for its machine"));
        }
        node.provider_id = Some(machine.provider_id.clone());
    }
    label(node, machine);
    node.lift_taint(keys::UNINITIALIZED_TAINT);
    Ok(())
}

pub(super) fn label(node: &mut Node, machine: &Machine) {
    for (keys, value) in TOPOLOGY.iter().zip([&machine.instance_type, &machine.region, &machine.zone]) {
        if let Some(value) = value.as_ref().filter(|value| !value.is_empty()) {
            node.labels.extend(keys.map(|key| (key.into(), value.clone())));
        }
    }
    add_extra_labels(node, machine, machine.keeps_labels);
}

/// Keeps the machine's taints on `node`. `class` is this CCM's class, if it has one.
pub(super) fn taint(node: &mut Node, machine: &Machine, class: Option<&str>) {
    let wanted: Vec<_> = machine.taints.iter().filter(|it| !is_reserved_key(&it.key)).map(Mark::from).collect();
    let (labels, present) = (node.labels.iter().collect(), Taint::by_id(&node.taints));
    let kept = marks::keep(keys::CCM_TAINT_PREFIX, class.unwrap_or_default(), &labels, &present, &wanted);
    Taint::change(&mut node.taints, &kept.marks);
    node.labels.retain(|key, _| !kept.records.contains_key(key));
    node.labels.extend(kept.records.into_iter().filter_map(|(key, value)| Some((key, value?))));
}

pub(super) fn add_extra_labels(node: &mut Node, machine: &Machine, overwrites: bool) {
    for (key, value) in machine.labels.iter().filter(|(key, _)| !is_reserved_label(key)) {
        if overwrites || !node.labels.contains_key(key) {
            node.labels.insert(key.clone(), value.clone());
        }
    }
}

/// The stable labels that are missing or differ from their beta forms, with the values that they should have.
pub(super) fn lagging_labels(node: &Node) -> impl Iterator<Item = (String, String)> {
    let lags = |[present, beta]: &[&str; 2]| node.label(beta).filter(|value| node.label(present) != Some(value));
    TOPOLOGY.iter().filter_map(move |keys| Some((keys[0].into(), lags(keys)?.into())))
}

pub(super) fn address(node: &mut Node, machine: &Machine) -> Result<()> {
    if machine.addresses.is_empty() {
        return Ok(());
    }
    let is_hostname = |address: &&Address| address.kind == AddressType::Hostname;
    let kept =
        node.addresses.iter().filter(is_hostname).filter(|_| !machine.addresses.iter().any(|it| is_hostname(&it)));
    let mut addresses = Vec::new();
    // The API server refuses duplicate addresses.
    for address in machine.addresses.iter().chain(kept) {
        if !addresses.contains(address) {
            addresses.push(address.clone());
        }
    }
    node.addresses = prefer_provided(node, addresses)?;
    Ok(())
}

/// Puts the kubelet's IP addresses first, and drops all other addresses of the same types.
fn prefer_provided(node: &Node, mut addresses: Vec<Address>) -> Result<Vec<Address>> {
    let Some(text) = node.annotations.get(keys::PROVIDED_NODE_IP) else { return Ok(addresses) };
    let refuse = |problem: &str| Error::new(format!("the kubelet's --node-ip is {text:?}, but {problem}"));
    let provided = match text.split(',').map(|ip| ip.trim().parse()).collect::<Result<Vec<IpAddr>, _>>() {
        Ok(one) if one.len() == 1 => one,
        Ok(two) if two.len() == 2 && two[0].is_ipv4() != two[1].is_ipv4() => two,
        _ => return Err(refuse("it must be one IP address, or one of each family")),
    };
    let mut first: Vec<Address> = Vec::new();
    for ip in provided {
        let count = first.len();
        first.extend(addresses.iter().filter(|it| it.address.parse() == Ok(ip)).cloned());
        if first.len() == count {
            return Err(refuse(&format!("the machine does not have {ip}; correct the flag or the machine")));
        }
    }
    addresses.retain(|address| first.iter().all(|it| it.kind != address.kind));
    first.append(&mut addresses);
    Ok(first)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn addresses(text: &str) -> Vec<Address> {
        let kind = |letter| match letter {
            "i" => AddressType::InternalIP,
            "e" => AddressType::ExternalIP,
            _ => AddressType::Hostname,
        };
        text.split_whitespace().map(|word| Address::new(kind(&word[..1]), &word[2..])).collect()
    }

    #[test]
    fn provided_ips_go_first_and_displace_their_types_and_the_host_name_stays() {
        let all = "i=10.0.0.1 i=10.0.0.2 i=fd00::1 e=192.0.2.1";
        for (provided, cloud, expected) in [
            (None, "", Ok("h=old i=10.9.9.9")),
            (None, "i=10.0.0.1 i=10.0.0.1", Ok("i=10.0.0.1 h=old")),
            (None, "h=new i=10.0.0.1", Ok("h=new i=10.0.0.1")),
            (Some("10.0.0.2"), all, Ok("i=10.0.0.2 e=192.0.2.1 h=old")),
            (Some("fd00:0::1,10.0.0.2"), all, Ok("i=fd00::1 i=10.0.0.2 e=192.0.2.1 h=old")),
            (Some("192.0.2.1"), all, Ok("e=192.0.2.1 i=10.0.0.1 i=10.0.0.2 i=fd00::1 h=old")),
            (Some("10.0.0.3"), all, Err("does not have 10.0.0.3")),
            (Some("10.0.0.1,10.0.0.2"), all, Err("one of each family")),
            (Some(""), all, Err("one IP address")),
        ] {
            let mut node = Node { addresses: addresses("h=old i=10.9.9.9"), ..Node::default() };
            node.annotations.extend(provided.map(|ips| (keys::PROVIDED_NODE_IP.into(), ips.into())));
            match (address(&mut node, &Machine { addresses: addresses(cloud), ..Machine::new("x://1") }), expected) {
                (Ok(()), Ok(expected)) => assert_eq!(node.addresses, addresses(expected)),
                (Err(error), Err(part)) => assert!(error.to_string().contains(part), "{error}"),
                other => panic!("{provided:?} with {cloud}: {other:?}"),
            }
        }
    }

    #[test]
    fn further_labels_leave_reserved_keys_and_the_nodes_own_values_alone() {
        let keys = ["own", "new", "notk8s.io/a", "k8s.io/a", "a.kubernetes.io/b", "metes.dev/ignore"];
        let mut machine =
            Machine { labels: keys.map(|key| (key.into(), "cloud".into())).into(), ..Machine::new("x://1") };
        let mut node = Node { labels: [("own".into(), "kubelet".into())].into(), ..Node::default() };
        // A machine with no addresses leaves them to the kubelet.
        node.annotations.insert(keys::PROVIDED_NODE_IP.into(), "10.0.0.1".into());
        initialize(&mut node, &machine).unwrap();
        let labels: Vec<_> = node.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
        assert_eq!(labels, ["new=cloud", "notk8s.io/a=cloud", "own=kubelet"]);
        machine.keeps_labels = true;
        label(&mut node, &machine);
        assert_eq!((node.label("own"), node.labels.len()), (Some("cloud"), 3));
    }
}
