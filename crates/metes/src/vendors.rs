//! The presets in `vendors.yaml`.

use anyhow::Result;
use serde::Deserialize;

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
}

fn yes() -> bool {
    true
}

fn all() -> Result<Vec<Vendor>> {
    Ok(serde_saphyr::from_str(include_str!("vendors.yaml"))?)
}

/// The preset for `provider`. An unknown one is taken to use its name as its scheme, as most do.
pub(crate) fn preset(provider: &str) -> Result<Vendor> {
    let guess = || Vendor { provider: provider.into(), provider_ids: vec![format!("{provider}://*")], discovers: true };
    Ok(all()?.into_iter().find(|vendor| vendor.provider == provider).unwrap_or_else(guess))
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
