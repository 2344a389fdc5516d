//! Validates the parsed file, and builds the inventory from it.

use std::{collections::HashMap, net::IpAddr};

use metes_ccm::{Address, AddressType, Existence, Taint, TaintEffect};

use super::{
    names,
    place::{Fault, Place, Unique},
    written,
};
use crate::{
    inventory::{Inventory, Machine, Peer, SCHEME, Speaker, SpeakerKind},
    pool::{Pool, Range},
};

/// Each peer costs one object or six annotations.
const PEER_LIMIT: usize = 64;

struct Seen {
    names: Unique<String>,
    provider_ids: Unique<String>,
    ips: Unique<IpAddr>,
    hosts: Unique<String>,
}

pub(super) fn inventory(mut documents: Vec<written::Document>) -> Result<Inventory, Fault> {
    let count = documents.iter().flat_map(|document| &document.machines).map(Vec::len).sum();
    let speaker = speaker(&mut documents)?;
    let (mut machines, mut pools) = (HashMap::with_capacity(count), Vec::new());
    let [names, provider_ids, hosts] = [count, count, 0].map(Unique::with_capacity);
    let mut seen = Seen { names, provider_ids, hosts, ips: Unique::with_capacity(count) };
    let (mut pool_names, mut ranges) = (Unique::with_capacity(0), Vec::new());
    for (document, written) in documents.into_iter().enumerate() {
        for (index, written) in written.machines.into_iter().flatten().enumerate() {
            let place = Place { document, keys: "machines.#", items: [index, 0] };
            let (name, machine) = machine(written, place, speaker.kind, &mut seen)?;
            machines.insert(name, machine);
        }
        for (index, written) in written.address_pools.into_iter().flatten().enumerate() {
            let place = Place { document, keys: "addressPools.#.name", items: [index, 0] };
            let mut pool = Pool { name: written.name, ranges: Vec::new() };
            pool_names.add(pool.name.clone(), place)?;
            for (item, text) in written.addresses.iter().enumerate() {
                let place = place.within("addressPools.#.addresses.#", item);
                let range = place.check(text.parse())?;
                pool.ranges.push(range);
                ranges.push((range, place));
            }
            pools.push(pool);
        }
    }
    check_overlaps(ranges, &seen.ips)?;
    let provider_ids = seen.provider_ids.0.into_keys().filter(|id| !id.starts_with(SCHEME)).collect();
    Ok(Inventory { machines, provider_ids, pools, speaker })
}

fn check_overlaps(mut ranges: Vec<(Range, Place)>, machines: &Unique<IpAddr>) -> Result<(), Fault> {
    let order = |place: &Place| (place.document, place.items);
    ranges.sort_by_key(|(range, _)| *range);
    if let Some([one, other]) = ranges.array_windows().find(|[(one, _), (other, _)]| other.first <= one.last) {
        let (earlier, later) = if order(&one.1) < order(&other.1) { (one, other) } else { (other, one) };
        let problem = format!("{} overlaps {}; list each address only once", later.0, earlier.0);
        return Err(Fault { earlier: Some(earlier.1), ..later.1.fault(problem) });
    }
    let holder =
        |ip: &IpAddr| ranges.get(ranges.partition_point(|(range, _)| range.last < *ip)).filter(|it| it.0.first <= *ip);
    let pooled = machines.0.iter().filter_map(|(ip, place)| Some((ip, place, holder(ip)?)));
    match pooled.min_by_key(|(_, place, _)| order(place)) {
        Some((ip, machine, (_, pool))) => {
            let problem = format!("the range includes {ip}, which is a machine's address; leave it out of the pool");
            Err(Fault { earlier: Some(*machine), ..pool.fault(problem) })
        }
        None => Ok(()),
    }
}

fn speaker(documents: &mut [written::Document]) -> Result<Speaker, Fault> {
    let place = |document| Place { document, keys: "speaker", items: [0; 2] };
    let mut all =
        documents.iter_mut().enumerate().filter_map(|(at, document)| Some((place(at), document.speaker.take()?)));
    let (place, written) = all.next().unwrap_or((place(0), written::Speaker::default()));
    if let Some((second, _)) = all.next() {
        return Err(Fault { earlier: Some(place), ..second.fault("the field appears twice; remove one".into()) });
    }
    let kinds = [("kube-vip", SpeakerKind::KubeVip), ("MetalLB", SpeakerKind::MetalLb)];
    let kind = written.kind.map_or(Ok(SpeakerKind::KubeVip), |text| names::one_of(&text, &kinds));
    let kind = place.at("speaker.type").check(kind)?;
    let namespace = if kind == SpeakerKind::MetalLb { "metallb-system" } else { "kube-system" };
    let name = |keys, given: Option<String>, default: &str| {
        place.at(keys).check(names::object_name(given.unwrap_or(default.into())))
    };
    Ok(Speaker {
        kind,
        namespace: name("speaker.namespace", written.namespace, namespace)?,
        annotation_prefix: name("speaker.annotationPrefix", written.annotation_prefix, "bgp.metes.dev")?,
        password_in_annotation: written.password_in_annotation.unwrap_or_default(),
    })
}

fn machine(
    written: written::Machine,
    place: Place,
    speaker: SpeakerKind,
    seen: &mut Seen,
) -> Result<(String, Machine), Fault> {
    let name = place.at("machines.#.name").check(names::object_name(written.name))?;
    seen.names.add(name.clone(), place.at("machines.#.name"))?;
    let provider_id = written.provider_id.map_or_else(|| Ok(format!("{SCHEME}{name}")), names::provider_id);
    let provider_id = place.at("machines.#.providerID").check(provider_id)?;
    seen.provider_ids.add(provider_id.clone(), place.at("machines.#.providerID"))?;

    let states = [("Running", Existence::Running), ("Stopped", Existence::Stopped), ("Removed", Existence::Gone)];
    let state = written.state.map_or(Ok(Existence::Running), |text| names::one_of(&text, &states));
    let value = |keys, text: Option<String>| place.at(keys).check(text.map(names::label_value).transpose());
    let label = |(key, value): (String, Option<String>)| {
        names::label_key(&key)?;
        let value = names::label_value(value.unwrap_or_default()).map_err(|problem| format!("{key}: {problem}"))?;
        Ok((key, value))
    };
    let addresses = written.addresses.iter().flatten().enumerate().map(|(item, it)| address(it, place, item, seen));
    let machine = Machine {
        provider_id,
        instance_type: value("machines.#.instanceType", written.instance_type)?,
        region: value("machines.#.region", written.region)?,
        zone: value("machines.#.zone", written.zone)?,
        addresses: addresses.collect::<Result<_, _>>()?,
        labels: place.at("machines.#.labels").check(written.labels.into_iter().flatten().map(label).collect())?,
        taints: taints(written.taints.unwrap_or_default(), place)?,
        state: place.at("machines.#.state").check(state)?,
        peers: written.bgp.map_or(Ok(Vec::new()), |bgp| peers(bgp, place, speaker))?,
    };
    Ok((name, machine))
}

fn taints(written: Vec<written::Taint>, place: Place) -> Result<Vec<Taint>, Fault> {
    use TaintEffect::*;
    let effects = [("NoSchedule", NoSchedule), ("PreferNoSchedule", PreferNoSchedule), ("NoExecute", NoExecute)];
    let (mut taints, mut ids) = (Vec::new(), std::collections::HashSet::new());
    for (item, written::Taint { key, value, effect }) in written.into_iter().enumerate() {
        let at = |keys| place.within(keys, item);
        at("machines.#.taints.#.key").check(names::taint_key(&key))?;
        let value = at("machines.#.taints.#.value").check(names::label_value(value.unwrap_or_default()))?;
        let effect = at("machines.#.taints.#.effect").check(names::one_of(&effect, &effects))?;
        let id = format!("{key}:{effect:?}");
        if !ids.insert(id.clone()) {
            return Err(at("machines.#.taints.#.key").fault(format!("{id} appears twice; change or remove one")));
        }
        taints.push(Taint::new(key, value, effect));
    }
    Ok(taints)
}

fn address(written: &written::Address, place: Place, item: usize, seen: &mut Seen) -> Result<Address, Fault> {
    use AddressType::*;
    let kinds = [
        ("InternalIP", InternalIP),
        ("ExternalIP", ExternalIP),
        ("Hostname", Hostname),
        ("InternalDNS", InternalDNS),
        ("ExternalDNS", ExternalDNS),
    ];
    let kind = place.within("machines.#.addresses.#.type", item).check(names::one_of(&written.kind, &kinds))?;
    let place = place.within("machines.#.addresses.#.address", item);
    if matches!(kind, InternalIP | ExternalIP) {
        let ip = place.check(names::ip(&written.address))?;
        seen.ips.add(ip, place)?;
        return Ok(Address::new(kind, ip.to_string()));
    }
    let host = place.check(names::host_name(written.address.trim()))?;
    seen.hosts.add(host.to_ascii_lowercase(), place)?;
    Ok(Address::new(kind, host))
}

fn peers(bgp: written::Bgp, place: Place, speaker: SpeakerKind) -> Result<Vec<Peer>, Fault> {
    let local_asn = place.at("machines.#.bgp.localASN").check(names::asn(&bgp.local_asn))?;
    let source =
        place.at("machines.#.bgp.sourceAddress").check(bgp.source_address.as_deref().map(names::ip).transpose())?;
    let mut peers = Vec::<Peer>::with_capacity(bgp.peers.as_ref().map_or(0, Vec::len));
    for (item, written) in bgp.peers.into_iter().flatten().enumerate() {
        let at = |keys| place.within(keys, item);
        let secret = written.password_secret.map(names::object_name).transpose();
        let peer = Peer {
            local_asn,
            source,
            address: at("machines.#.bgp.peers.#.address").check(names::ip(&written.address))?,
            asn: at("machines.#.bgp.peers.#.asn").check(names::asn(&written.asn))?,
            multi_hop: written.multi_hop.unwrap_or_default(),
            password_secret: at("machines.#.bgp.peers.#.passwordSecret").check(secret)?,
        };
        let is_like = |first: &Peer| *first == Peer { address: first.address, ..peer.clone() };
        let problem = match peers.first() {
            _ if peers.len() == PEER_LIMIT => format!("a machine can have at most {PEER_LIMIT} peers"),
            _ if peers.iter().any(|other| other.address == peer.address) => {
                format!("{} appears twice; change or remove one", peer.address)
            }
            Some(first) if speaker == SpeakerKind::KubeVip && !is_like(first) => {
                "kube-vip gives every peer the first one's asn, multiHop and passwordSecret; make them the same, or \
                 set speaker.type to MetalLB"
                    .into()
            }
            _ => {
                peers.push(peer);
                continue;
            }
        };
        return Err(at("machines.#.bgp.peers.#").fault(problem));
    }
    Ok(peers)
}
