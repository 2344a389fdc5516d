//! The file as it is written. Every scalar is kept as its text, so that `007`, `1.10` and `no` stay what they were.

use std::collections::BTreeMap;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Document {
    pub(super) machines: Option<Vec<Machine>>,
    pub(super) address_pools: Option<Vec<Pool>>,
    pub(super) speaker: Option<Speaker>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Machine {
    pub(super) name: String,
    #[serde(rename = "providerID")]
    pub(super) provider_id: Option<String>,
    pub(super) instance_type: Option<String>,
    pub(super) region: Option<String>,
    pub(super) zone: Option<String>,
    pub(super) addresses: Option<Vec<Address>>,
    pub(super) labels: Option<BTreeMap<String, Option<String>>>,
    pub(super) taints: Option<Vec<Taint>>,
    pub(super) state: Option<String>,
    pub(super) bgp: Option<Bgp>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Taint {
    pub(super) key: String,
    pub(super) value: Option<String>,
    pub(super) effect: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Address {
    #[serde(rename = "type")]
    pub(super) kind: String,
    pub(super) address: String,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Bgp {
    #[serde(rename = "localASN")]
    pub(super) local_asn: String,
    pub(super) source_address: Option<String>,
    pub(super) peers: Option<Vec<Peer>>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Peer {
    pub(super) address: String,
    pub(super) asn: String,
    pub(super) multi_hop: Option<bool>,
    pub(super) password_secret: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Pool {
    pub(super) name: String,
    pub(super) addresses: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(super) struct Speaker {
    #[serde(rename = "type")]
    pub(super) kind: Option<String>,
    pub(super) namespace: Option<String>,
    pub(super) annotation_prefix: Option<String>,
    pub(super) password_in_annotation: Option<bool>,
}
