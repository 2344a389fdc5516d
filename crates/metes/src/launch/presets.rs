//! The presets in `vendors.yaml`.

use anyhow::Result;
use serde::Deserialize;
use serde_json::{Value, json};

use super::workload::{Ccm, items};

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vendor {
    /// The CCM's `--cloud-provider`.
    pub(crate) provider: String,
    #[serde(rename = "providerIDs")]
    pub(crate) provider_ids: Vec<String>,
    /// Whether it can be trusted to say no to a stranger's Node.
    #[serde(default = "yes")]
    pub(crate) discovers: bool,
    /// A part of its image's name, for a manifest that does not give the provider.
    image: Option<String>,
    /// What listens in its process.
    #[serde(default = "library_servers")]
    pub(crate) servers: Vec<Server>,
    /// Whether it has an IPAM controller, which learns which ranges are taken from the Nodes that it sees.
    #[serde(default)]
    pub(crate) ipam: bool,
    /// Whether it deletes each load balancer of its cluster name whose Service it does not see as one.
    #[serde(default)]
    pub(crate) sweeps: bool,
    /// What `inject` cannot put right.
    pub(crate) caution: Option<String>,
}

#[derive(Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
pub(crate) struct Server {
    pub(crate) flag: Option<String>,
    pub(crate) env: Option<String>,
    /// Its port unless it is told another. With none, it is moved only where a manifest sets it.
    pub(crate) port: Option<u16>,
    /// Whether the value is `HOST:PORT`.
    pub(crate) is_address: bool,
}

impl Server {
    /// The host and port on which it listens in `ccm`. `None` if it is off, or its port is unknown.
    pub(crate) fn address<'a>(&self, ccm: &'a Ccm<'_>) -> Option<(&'a str, u16)> {
        let variable =
            |name: &String| items(&ccm.container()["env"]).iter().find(|it| it["name"] == **name)?["value"].as_str();
        let given = self.flag.as_ref().and_then(|flag| ccm.line.get(flag)).or(self.env.as_ref().and_then(variable));
        let (host, port) = given
            .map(|text| text.rsplit_once(':').unwrap_or(("", text)))
            .map_or(("", self.port), |(host, port)| (host, port.parse().ok()));
        port.filter(|port| *port > 0).map(|port| (host, port))
    }
}

fn library_servers() -> Vec<Server> {
    let server = |flag: &str, port| Server { flag: Some(flag.into()), port, ..Server::default() };
    vec![server("secure-port", Some(10258)), server("webhook-secure-port", None)]
}

impl Vendor {
    /// The spec of a class for it, but for the identities. `provider_ids` replace its own, if there are any.
    pub(crate) fn class_spec(&self, provider_ids: &[String]) -> Value {
        let patterns = if provider_ids.is_empty() { &self.provider_ids } else { provider_ids };
        let mut spec = json!({"controller": {"provider": self.provider}, "nodes": {"providerIDs": patterns}});
        if !self.discovers {
            spec["nodes"]["discovery"] = "Disabled".into();
        }
        spec
    }
}

/// A note about a pattern that can fit only one providerID, which is seldom meant.
pub(crate) fn doubt_about(patterns: &[String]) -> Option<String> {
    let exact = patterns.iter().find(|pattern| !pattern.contains('*'))?;
    Some(format!("the pattern {exact:?} has no *, so it fits only exactly that providerID; the usual form is NAME://*"))
}

pub(crate) fn by_image(image: &str) -> Result<Option<Vendor>> {
    Ok(all()?.into_iter().find(|vendor| image.contains(vendor.image.as_ref().unwrap_or(&vendor.provider))))
}

/// The vendor whose CCM writes such a providerID.
pub(crate) fn by_provider_id(id: &str) -> Result<Option<Vendor>> {
    let fits = |vendor: &Vendor| {
        vendor.provider_ids.iter().any(|it| metes_policy::pattern::matches(&metes_api::Pattern(it.clone()), id))
    };
    match (all()?.into_iter().find(fits), id.split_once("://")) {
        (None, Some((scheme, _))) => preset(scheme).map(Some),
        (known, _) => Ok(known),
    }
}

fn yes() -> bool {
    true
}

fn all() -> Result<Vec<Vendor>> {
    Ok(serde_saphyr::from_str(include_str!("vendors.yaml"))?)
}

/// The preset for `provider`. An unknown one is taken to use its name as its scheme, as most do.
pub(crate) fn preset(provider: &str) -> Result<Vendor> {
    match all()?.into_iter().find(|vendor| vendor.provider == provider) {
        Some(known) => Ok(known),
        None => Ok(serde_json::from_value(json!({"provider": provider, "providerIDs": [format!("{provider}://*")]}))?),
    }
}

#[cfg(test)]
mod tests {
    use metes_api::Pattern;
    use metes_policy::pattern::matches;

    use super::*;

    #[test]
    fn each_providerid_fits_its_own_vendor_alone() {
        for (id, expected) in [
            ("aws:///eu-west-1a/i-0abc", "aws"),
            ("i-0abc", "aws"),
            ("azure:///subscriptions/s/resourceGroups/g/providers/Microsoft.Compute/virtualMachines/vm", "azure"),
            ("gce://project/us-east1-b/eu-1.i-2", "gce"),
            ("openstack:///4f0c", "openstack"),
            ("openstack://region/4f0c", "openstack"),
            ("vsphere://4f0c", "vsphere vsphere-paravirtual"),
            ("digitalocean://1", "digitalocean"),
            ("hcloud://bm-1", "hcloud"),
            ("hrobot://1", "hcloud"),
            ("packet://4f0c", "equinixmetal"),
            ("equinixmetal://4f0c", "equinixmetal"),
            ("vultr://4f0c", "vultr"),
            ("linode://1", "linode"),
            ("scaleway://baremetal/fr-par-2/4f0c", "scaleway"),
            ("ocid1.instance.oc1.iad.abc", "oci"),
            ("oci://ocid1.instance.oc1.iad.abc", "oci"),
            ("cn-hangzhou.i-bp1abc", "alibabacloud"),
            ("proxmox://lab/100", "proxmox"),
            ("k3s://node-1", "k3s"),
            ("talos://metal/10.0.0.9", ""),
        ] {
            let fits =
                |vendor: &Vendor| vendor.provider_ids.iter().any(|pattern| matches(&Pattern(pattern.clone()), id));
            let fitting: Vec<_> = all().unwrap().into_iter().filter(fits).map(|vendor| vendor.provider).collect();
            assert_eq!(fitting.join(" "), expected, "{id}");
        }
    }

    #[test]
    fn an_unknown_vendor_gets_its_name_as_its_scheme() {
        assert_eq!(preset("new").unwrap().provider_ids, ["new://*"]);
        assert!(preset("talos").unwrap().provider_ids.is_empty() && !preset("k3s").unwrap().discovers);
    }
}
