//! What metes knows about vendors' software: the presets in `vendors.yaml` and `load_balancers.yaml`.

use anyhow::Result;
use metes_policy::controllers::SECURE_PORT;
use serde::Deserialize;
use serde_json::{Value, json};

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Vendor {
    pub(crate) provider: String,
    #[serde(rename = "providerIDs")]
    pub(crate) provider_ids: Vec<String>,
    /// Whether the CCM can take part in discovery, because it rejects a Node whose machine is not in its cloud.
    #[serde(default = "yes")]
    pub(crate) discovers: bool,
    /// A substring of the CCM's image name, which identifies the vendor if the manifest has no `--cloud-provider`.
    image: Option<String>,
    /// The servers that listen in the CCM's process.
    #[serde(default = "library_servers")]
    pub(crate) servers: Vec<Server>,
    /// Whether the CCM can allocate pod CIDRs. It avoids only the CIDRs of the Nodes that it sees.
    #[serde(default)]
    pub(crate) ipam: bool,
    /// Whether the CCM deletes each load balancer of its cluster name whose Service it does not see.
    #[serde(default)]
    pub(crate) sweeps: bool,
    /// The CCM's likely user name when a distribution or a managed control plane runs it.
    #[serde(default = "usual_identity")]
    pub(crate) identity: String,
    /// The CCM's likely user names on the vendor's managed control plane. An RBAC binding for the first of them shows
    /// that the cluster has that control plane.
    #[serde(default, rename = "managedIdentities")]
    managed_identities: Vec<String>,
    /// A manual step or a warning that `inject` prints.
    pub(crate) caution: Option<String>,
    /// For the manual: the vendor's name, how far its CCM has been tested, and what else to know.
    #[serde(default)]
    pub(crate) manual: [String; 3],
}

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Setting {
    Flag(String),
    Env(String),
}

impl std::fmt::Display for Setting {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Flag(name) => write!(formatter, "--{name}"),
            Self::Env(name) => formatter.write_str(name),
        }
    }
}

#[derive(Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Server {
    /// The flag or variable that sets the server's port.
    pub(crate) setting: Setting,
    /// Whether that setting takes `HOST:PORT`, and not a port alone.
    #[serde(default)]
    pub(crate) is_address: bool,
    /// The flag that sets the server's host, if that is separate.
    pub(crate) host_flag: Option<String>,
    /// The default port. A server without one listens only where it is given a port.
    pub(crate) port: Option<u16>,
    /// A default port that only some builds have. Others may not even know the flag.
    pub(crate) possible_port: Option<u16>,
}

fn library_servers() -> Vec<Server> {
    let server = |flag: &str, host_flag: &str, port, possible_port| Server {
        setting: Setting::Flag(flag.into()),
        is_address: false,
        host_flag: Some(host_flag.into()),
        port,
        possible_port,
    };
    vec![
        server("secure-port", "bind-address", Some(SECURE_PORT), None),
        server("webhook-secure-port", "webhook-bind-address", None, Some(10260)),
    ]
}

fn usual_identity() -> String {
    "system:cloud-controller-manager".into()
}

/// A load balancer controller that is not a CCM, and can serve Services that have no `loadBalancerClass`.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct LoadBalancerController {
    pub(crate) name: String,
    /// A substring of the controller's image name. Absent if the container does not show which Services it serves.
    pub(crate) image: Option<String>,
    /// The setting that makes the controller serve Services at all.
    pub(crate) enabled_by: Option<Setting>,
    /// The setting that limits the controller to its own `loadBalancerClass`.
    pub(crate) limited_by: Option<Setting>,
    /// The field manager with which the controller writes addresses.
    pub(crate) manager: String,
    pub(crate) remedy: String,
}

pub(crate) fn load_balancer_controllers() -> Result<Vec<LoadBalancerController>> {
    Ok(serde_saphyr::from_str(include_str!("load_balancers.yaml"))?)
}

impl Vendor {
    /// The likely user names of a CCM that has no visible workload, given the users that RBAC bindings name.
    pub(crate) fn hidden_identities(&self, bound_users: &[String]) -> Vec<String> {
        let is_managed = self.managed_identities.first().is_some_and(|user| bound_users.contains(user));
        if is_managed { self.managed_identities.clone() } else { vec![self.identity.clone()] }
    }

    /// The spec of a class for this vendor, without identities. Any `provider_ids` replace the preset's patterns.
    pub(crate) fn class_spec(&self, provider_ids: &[String]) -> Value {
        let patterns = if provider_ids.is_empty() { &self.provider_ids } else { provider_ids };
        let mut spec = json!({"controller": {"provider": self.provider}, "nodes": {"providerIDs": patterns}});
        if !self.discovers {
            spec["nodes"]["discovery"] = "Disabled".into();
        }
        spec
    }
}

/// A note about a pattern without a wildcard, which is usually a mistake.
pub(crate) fn wildcard_note(patterns: &[String]) -> Option<String> {
    let exact = patterns.iter().find(|pattern| !pattern.contains('*'))?;
    Some(format!("the pattern {exact:?} has no *, so it matches only one providerID; the usual form is NAME://*"))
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

pub(crate) fn all() -> Result<Vec<Vendor>> {
    Ok(serde_saphyr::from_str(include_str!("vendors.yaml"))?)
}

/// The preset for `provider`. An unknown provider is assumed to write providerIDs of the form `PROVIDER://…`.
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
            ("rke2://node-1", "rke2"),
            ("talos://metal/10.0.0.9", ""),
        ] {
            let fits =
                |vendor: &Vendor| vendor.provider_ids.iter().any(|pattern| matches(&Pattern(pattern.clone()), id));
            let fitting: Vec<_> = all().unwrap().into_iter().filter(fits).map(|vendor| vendor.provider).collect();
            assert_eq!(fitting.join(" "), expected, "{id}");
        }
    }

    #[test]
    fn the_load_balancer_controllers_presets_are_valid() {
        assert_eq!(load_balancer_controllers().unwrap().len(), 3);
    }

    #[test]
    fn an_unknown_vendor_gets_its_name_as_its_scheme() {
        assert_eq!(preset("new").unwrap().provider_ids, ["new://*"]);
        assert!(preset("talos").unwrap().provider_ids.is_empty() && !preset("k3s").unwrap().discovers);
    }
}
