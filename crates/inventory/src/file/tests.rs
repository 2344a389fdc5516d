use std::io::Read;

use metes_ccm::Existence;

use crate::Inventory;

const CLEAN: &str = r#"machines:
- name: rack1-a
  providerID: metal://rack1-a
  instanceType: r650
  region: fra
  zone: "1.10"
  addresses: [{type: InternalIP, address: 10.0.0.11}, {type: ExternalIP, address: "2001:db8::b"}]
  labels: {rack: "1", gpu: "no", row: "007", spare: ""}
  state: Running
  bgp: {localASN: 65000, peers: [{address: 10.0.0.1, asn: 65530}]}
- name: "0123"
  state: Removed
addressPools:
- {name: public, addresses: [192.0.2.16/28]}
- {name: rest, addresses: [198.51.100.1-198.51.100.9, "2001:db8:1::/64"]}
"#;

fn read(text: impl AsRef<[u8]>) -> Result<Inventory, String> {
    super::read("f".into(), text.as_ref()).map_err(|error| error.to_string())
}

#[test]
fn a_clean_file_gives_each_value_as_it_is_written() {
    let inventory = read(CLEAN).unwrap();
    let (first, second) = (inventory.machines["rack1-a"].describe(), &inventory.machines["0123"]);
    let labels: Vec<_> = first.labels.iter().map(|(key, value)| format!("{key}={value}")).collect();
    assert_eq!(labels, ["gpu=no", "rack=1", "row=007", "spare="]);
    assert_eq!((first.provider_id.as_str(), first.zone.as_deref()), ("metal://rack1-a", Some("1.10")));
    assert_eq!((second.provider_id.as_str(), second.state), ("inventory://0123", Existence::Gone));
    assert_eq!(inventory.pools[0].ranges[0].to_string(), "192.0.2.16-192.0.2.31");
    assert_eq!(inventory.to_string(), "machines: 1 Running, 0 Stopped, 1 Removed; BGP peers: 1; address pools: 2");
}

#[test]
fn files_as_people_save_them_read_as_clean_ones() {
    let json = r#"{"machines": [{"name": "rack1-a", "providerID": "metal:\/\/rack1-a", "instanceType": "r650", "region": "fra",
        "zone": "1.10", "labels": {"rack": 1, "gpu": "no", "row": "007", "spare": null}, "state": null,
        "addresses": [{"type": "InternalIP", "address": "10.0.0.11"}, {"type": "ExternalIP", "address": "2001:db8::b"}],
        "bgp": {"localASN": "65000", "peers": [{"address": "10.0.0.1", "asn": 65530}]}}, {"name": "0123", "state": "Removed"}],
        "addressPools": [{"name": "public", "addresses": ["192.0.2.16/28"]},
        {"name": "rest", "addresses": ["198.51.100.1-198.51.100.9", "2001:db8:1::/64"]}]}"#;
    let utf16: Vec<_> = format!("\u{feff}{CLEAN}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let texts = [
        CLEAN.replace('\n', "\r\n"),
        format!("\u{feff}{CLEAN}"),
        format!("# racks\n---\n---\n{CLEAN}---\n# the end\n"),
        CLEAN.replace("addressPools:", "---\n\u{feff}addressPools:"),
        CLEAN.replace("Running", "running").replace("Removed", "REMOVED").replace("InternalIP", "internalIp"),
        ["\"1\"", "\"no\"", "\"007\"", "\"0123\"", "\"1.10\"", "\"\""]
            .iter()
            .fold(CLEAN.into(), |text: String, quoted| text.replace(quoted, quoted.trim_matches('"'))),
        CLEAN.replace("2001:db8::b", "2001:0DB8:0::B").replace("1-198", "1 - 198"),
        CLEAN.replace("  instanceType: r650\n  region: fra\n", "  <<: &usual {instanceType: r650, region: fra}\n"),
        format!("{CLEAN}speaker: {{type: Kube-VIP}}"),
        json.into(),
        json.replace("        ", "\t"),
    ];
    for variant in texts.into_iter().map(String::into_bytes).chain([utf16]) {
        assert_eq!(read(&variant), read(CLEAN), "{}", String::from_utf8_lossy(&variant));
    }
}

#[test]
fn an_error_names_the_line_the_field_and_the_fix() {
    let second = |fields: &str| CLEAN.replace("  state: Removed", &format!("  {fields}"));
    let peers = |more: &str| CLEAN.replace("asn: 65530}", &format!("asn: 65530}}, {more}"));
    for (text, expected) in [
        (
            CLEAN.replace("\"0123\"", "rack1-a"),
            "f:11: machines[1].name: rack1-a appears twice; change or remove one (see line 2)",
        ),
        (second("providerID: metal://rack1-a"), "f:12: machines[1].providerID: metal://rack1-a appears twice"),
        (
            CLEAN.replace("metal://rack1-a", "inventory://0123"),
            "f:11: machines[1].providerID: inventory://0123 appears twice",
        ),
        (
            second("addresses: [{type: InternalIP, address: '2001:db8:0::b'}]"),
            "f:12: machines[1].addresses[0].address: 2001:db8::b appears",
        ),
        (
            format!("---\n---\n{CLEAN}---\nmachines: [{{name: rack1-a}}]"),
            "f:19: machines[0].name: rack1-a appears twice",
        ),
        (
            CLEAN.replace("198.51.100.1-198.51.100.9", "192.0.2.0-192.0.2.16"),
            "f:15: addressPools[1].addresses[0]: 192.0.2.0-192.0.2.16 overlaps",
        ),
        (
            CLEAN.replace("192.0.2.16/28", "10.0.0.0/24"),
            "f:14: addressPools[0].addresses[0]: the range includes 10.0.0.11",
        ),
        (CLEAN.replace("name: rest", "name: public"), "f:15: addressPools[1].name: public appears twice"),
        (CLEAN.replace(".16/28", ".20/28"), "write 192.0.2.16/28, or 192.0.2.20-192.0.2.31"),
        (
            CLEAN.replace("100.1-", "100.10-"),
            "f:15: addressPools[1].addresses[0]: \"198.51.100.10-198.51.100.9\" must go from a lower",
        ),
        (format!("{CLEAN}---\n- name: b"), "f:17: the value must be a mapping"),
        (second("limit: 1"), "f:12: unknown field `limit`"),
        (second("addresses: [10.0.0.1]"), "f:12: machines[1].addresses[0]: the value must be a mapping"),
        (second("addresses:\n    type: InternalIP"), "f:13: machines[1].addresses: the value must be a list"),
        (second("zone: [a, b]"), "f:12: machines[1].zone: the value must be a single value"),
        (format!("{CLEAN}---\nmachines:\n- a\n---\nmachines: []"), "f:18: machines[0]: the value must be a mapping"),
        (second("stat: Removed"), "f:12: unknown field `stat`"),
        (CLEAN.replace("localASN", "localAsn"), "f:10: unknown field `localAsn`"),
        (CLEAN.replace("- name: \"0123\"\n ", "-"), "f:11: missing field `name`"),
        (second("state: Remove"), "f:12: machines[1].state: \"Remove\" must be one of Running, Stopped, Removed"),
        (second("state: Running\n  state: Removed"), "f:13: duplicate mapping key `state` is not allowed"),
        (CLEAN.replace("\"0123\"", "Rack_2"), "f:11: machines[1].name: \"Rack_2\" must be"),
        (
            second("zone: Frankfurt am Main"),
            "f:12: machines[1].zone: \"Frankfurt am Main\" becomes the value of a label",
        ),
        (second("labels: {node-role.kubernetes.io/worker: ''}"), "f:12: machines[1].labels: no CCM may set the label"),
        (
            second("taints: [{key: node.kubernetes.io/unschedulable, effect: NoSchedule}]"),
            "f:12: machines[1].taints[0].key",
        ),
        (second("taints: [{key: gpu, effect: Never}]"), "f:12: machines[1].taints[0].effect: \"Never\" must be one of"),
        (second("taints: [{key: a, effect: NoExecute}, {key: a, effect: noexecute}]"), "a:NoExecute appears twice"),
        (second("labels: {'a,b': c}"), "f:12: machines[1].labels: \"a,b\" is not a valid label key"),
        (
            CLEAN.replace("10.0.0.11", "10.0.0.11/24"),
            "f:7: machines[0].addresses[0].address: \"10.0.0.11/24\" must be an IP address",
        ),
        (CLEAN.replace("65000", "4294967296"), "f:10: machines[0].bgp.localASN"),
        (peers("{address: 10.0.0.1, asn: 65530}"), "f:10: machines[0].bgp.peers[1]: 10.0.0.1 appears twice"),
        (
            peers("{address: 10.0.0.2, asn: 65531}"),
            "f:10: machines[0].bgp.peers[1]: kube-vip gives every peer the first one's asn",
        ),
        (format!("{CLEAN}speaker: {{type: bird}}"), "f:16: speaker.type: \"bird\" must be one of kube-vip, MetalLB"),
        ("# nothing yet\n".into(), "f: the file is empty"),
    ] {
        let error = read(&text).unwrap_err();
        assert!(error.contains(expected), "{expected:?} is not in: {error}");
    }
    assert!(read(peers("{address: 10.0.0.2, asn: 65531}") + "speaker: {type: metallb}").is_ok());
}

#[test]
fn a_file_cut_off_anywhere_never_has_a_machine_removed_that_the_whole_file_has_not() {
    let mut read_at_all = 0;
    for inventory in (0..CLEAN.len()).filter_map(|length| read(&CLEAN[..length]).ok()) {
        assert!(inventory.machines.iter().all(|(name, machine)| machine.state != Existence::Gone || name == "0123"));
        read_at_all += 1;
    }
    assert!(read_at_all > 20);
}

#[test]
fn an_endless_file_is_refused() {
    let error = super::read("f".into(), CLEAN.as_bytes().chain(std::io::repeat(b'#'))).unwrap_err();
    assert_eq!(error.to_string(), "f is over the limit of 64 MiB; split it");
}
