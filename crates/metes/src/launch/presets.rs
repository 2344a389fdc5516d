//! What metes knows about vendors' software: the presets in `vendors.yaml` and `load_balancers.yaml`.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
    sync::{LazyLock, OnceLock},
};

use anyhow::{Context, Result};
use metes_policy::controllers::{LeaderLease, SECURE_PORT};
use metes_yaml::{File, Limits};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    CommandLine,
    recognize::CCM_NAMES,
    workload::{ccms_named, has_image},
};

/// The presets of `--presets`, which take precedence over the built-in ones.
static USERS_PRESETS: OnceLock<Vec<Vendor>> = OnceLock::new();

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Vendor {
    pub(crate) provider: String,
    /// Whether no preset exists, so that everything here is assumed.
    #[serde(skip)]
    pub(crate) is_guess: bool,
    /// The repository from which the preset was read.
    pub(crate) source: Option<String>,
    #[serde(rename = "providerIDs")]
    pub(crate) provider_ids: Vec<String>,
    /// Whether the CCM can take part in discovery, because it rejects a Node whose machine is not in its cloud.
    #[serde(default = "yes")]
    pub(crate) discovers: bool,
    /// A providerID of each form. A test holds them against every vendor's patterns.
    #[serde(default)]
    pub(crate) examples: Vec<String>,
    /// Whether the CCM writes providerIDs without a scheme, for which no pattern is safe.
    #[serde(default, rename = "bareIDs")]
    pub(crate) has_bare_ids: bool,
    /// Whether the CCM initializes and deletes Nodes at all.
    #[serde(default = "yes")]
    pub(crate) instances: bool,
    /// Whether the CCM can manage routes.
    #[serde(default)]
    pub(crate) routes: bool,
    /// Whether the CCM accepts the flags of `k8s.io/cloud-provider` that metes sets.
    #[serde(default = "yes")]
    pub(crate) takes_flags: bool,
    /// The default Lease of the CCM's leader election as `NAMESPACE/NAME`, if that is not the library's.
    pub(crate) lease: Option<String>,
    /// The CCM's own finalizers on Services.
    #[serde(default)]
    pub(crate) finalizers: Vec<String>,
    /// The values of `loadBalancerClass` that the CCM serves.
    #[serde(default)]
    pub(crate) load_balancer_classes: Vec<String>,
    /// The annotations of a Service that name or identify its load balancer.
    #[serde(default)]
    pub(crate) load_balancer_annotations: Vec<String>,
    /// Parts of the CCM's image name, which identify the vendor if the manifest has no `--cloud-provider`.
    #[serde(default)]
    images: Vec<String>,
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
    /// Parts of the image names of the vendor's DaemonSets that work only on its own machines.
    #[serde(default)]
    pub(crate) add_ons: Vec<String>,
    /// The Node labels by which the vendor's add-ons skip a Node.
    #[serde(default)]
    pub(crate) foreign_labels: BTreeMap<String, String>,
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

#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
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
    /// The likely user names of a CCM that has no ServiceAccount, given the users that RBAC bindings name.
    pub(crate) fn hidden_identities(&self, bound_users: &BTreeSet<String>) -> Vec<String> {
        if self.managed_identities.first().is_some_and(|user| bound_users.contains(user)) {
            return self.managed_identities.clone();
        }
        // A ServiceAccount belongs to a workload, which would be visible.
        let is_likely = |user: &&String| {
            !user.starts_with("system:serviceaccount:") && CCM_NAMES.iter().any(|it| user.contains(it))
        };
        match Vec::from_iter(bound_users.iter().filter(is_likely))[..] {
            [only] => vec![only.clone()],
            _ => vec![self.identity.clone()],
        }
    }

    /// Whether `workload` is one of the vendor's add-ons. A CCM can share an image with one.
    pub(crate) fn has_add_on(&self, workload: &Value) -> bool {
        workload["kind"] == "DaemonSet"
            && self.add_ons.iter().any(|part| has_image(workload, part))
            && ccms_named(std::slice::from_ref(workload), |_| None).is_empty()
    }

    /// Whether one of the preset's patterns matches this providerID.
    pub(crate) fn writes(&self, id: &str) -> bool {
        self.provider_ids.iter().any(|it| metes_policy::pattern::matches(&metes_api::Pattern(it.clone()), id))
    }

    /// The spec of a class for this vendor, without identities. Any `provider_ids` replace the preset's patterns.
    pub(crate) fn class_spec(&self, provider_ids: &[String]) -> Value {
        let patterns = if provider_ids.is_empty() { &self.provider_ids } else { provider_ids };
        let mut spec = json!({"controller": {"provider": self.provider}, "nodes": {"providerIDs": patterns}});
        if !self.discovers || !self.instances {
            spec["nodes"]["discovery"] = "Disabled".into();
        }
        // A CCM that serves only load balancers owns no Node, so its backends are the other classes' Nodes.
        if !self.instances {
            spec["nodes"]["observe"] = json!({"classes": ["*"]});
        }
        if !self.load_balancer_classes.is_empty() {
            spec["services"]["loadBalancerClasses"] = self.load_balancer_classes.clone().into();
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
    // The registry and the tag say nothing about the vendor: anybody's image can be mirrored to `example.azurecr.io`.
    let is_registry = |part: &str| part.contains(['.', ':']) || part == "localhost";
    let path = image.split_once('/').filter(|(first, _)| is_registry(first)).map_or(image, |(_, path)| path);
    let (path, all) = (path.split([':', '@']).next().unwrap_or_default(), all()?);
    let by_part = all.iter().find(|vendor| vendor.images.iter().any(|part| path.contains(part)));
    let program = path.rsplit('/').next().unwrap_or_default();
    Ok(by_part.or_else(|| all.iter().find(|vendor| program.split('-').any(|word| word == vendor.provider))).cloned())
}

/// The vendor whose CCM writes such a providerID.
pub(crate) fn by_provider_id(id: &str) -> Result<Option<Vendor>> {
    match (all()?.into_iter().find(|vendor| vendor.writes(id)), id.split_once("://")) {
        (None, Some((scheme, _))) => preset(scheme).map(Some),
        (known, _) => Ok(known),
    }
}

/// The Leases with which a CCM that has this command line may lead. If the line names no provider, any preset may apply.
pub(crate) fn leases(line: &CommandLine) -> Result<Vec<LeaderLease>> {
    let mut leases = Vec::from_iter(line.lease());
    if leases == [LeaderLease::stock()] {
        let vendors = all()?.into_iter().filter(|vendor| line.provider().is_none_or(|name| name == vendor.provider));
        leases.extend(vendors.filter_map(|vendor| {
            let (namespace, name) = vendor.lease.as_deref()?.split_once('/')?;
            Some(LeaderLease { namespace: namespace.into(), name: name.into() })
        }));
    }
    Ok(leases)
}

fn yes() -> bool {
    true
}

pub(crate) fn all() -> Result<Vec<Vendor>> {
    static BUILT_IN: LazyLock<Result<Vec<Vendor>, String>> =
        LazyLock::new(|| serde_saphyr::from_str(include_str!("vendors.yaml")).map_err(|error| error.to_string()));
    let own = USERS_PRESETS.get().cloned().unwrap_or_default();
    let mut built_in = BUILT_IN.clone().map_err(anyhow::Error::msg)?;
    built_in.retain(|vendor| own.iter().all(|it| it.provider != vendor.provider));
    Ok([own, built_in].concat())
}

/// Reads the user's presets, for the rest of this process.
pub(crate) fn load(path: &Path) -> Result<()> {
    let source = std::fs::File::open(path).with_context(|| format!("--presets: cannot open {}", path.display()))?;
    let file = File::read(path.display().to_string(), source, Limits { mebibytes: 1, values: 50_000 })?;
    let lists = file.documents::<Option<Vec<Vendor>>>()?;
    USERS_PRESETS.get_or_init(|| lists.into_iter().flatten().flatten().collect());
    Ok(())
}

/// The preset for `provider`. An unknown provider is assumed to write providerIDs of the form `PROVIDER://…`.
pub(crate) fn preset(provider: &str) -> Result<Vendor> {
    match all()?.into_iter().find(|vendor| vendor.provider == provider) {
        Some(known) => Ok(known),
        None => {
            let assumed = json!({"provider": provider, "providerIDs": [format!("{provider}://*")]});
            Ok(Vendor { is_guess: true, ..serde_json::from_value(assumed)? })
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_providerid_fits_its_own_vendor_alone() {
        for (id, expected) in [
            ("aws:///eu-west-1a/i-0abc", "aws osc"),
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
            let fits = |vendor: &Vendor| vendor.writes(id);
            let fitting: Vec<_> = all().unwrap().into_iter().filter(fits).map(|vendor| vendor.provider).collect();
            assert_eq!(fitting.join(" "), expected, "{id}");
        }
    }

    #[test]
    fn every_preset_has_a_source_and_fits_its_own_examples_and_annotations() {
        let all = all().unwrap();
        assert!(all.len() > 30);
        for vendor in &all {
            assert!(vendor.source.is_some(), "{}", vendor.provider);
            assert_eq!(vendor.examples.is_empty(), vendor.provider_ids.is_empty(), "{}", vendor.provider);
            for id in &vendor.examples {
                assert_eq!(
                    by_provider_id(id).unwrap().unwrap().provider_ids.first(),
                    vendor.provider_ids.first(),
                    "{id}"
                );
            }
            for key in &vendor.load_balancer_annotations {
                assert!(metes_policy::service::names_load_balancer(key), "{key}");
            }
            for part in &vendor.images {
                assert_eq!(by_image(&format!("example.test/{part}:1")).unwrap().as_ref(), Some(vendor), "{part}");
            }
        }
    }

    #[test]
    fn a_mirrors_registry_and_a_tag_do_not_name_the_vendor() {
        for (image, expected) in [
            ("example.azurecr.io/digitalocean/digitalocean-cloud-controller-manager:v1", Some("digitalocean")),
            ("oci.example:5000/mirror/linode-ccm@sha256:0a", Some("linode")),
            ("aws.example/cloud-controller-manager:openstack", None),
        ] {
            assert_eq!(by_image(image).unwrap().map(|it| it.provider).as_deref(), expected, "{image}");
        }
    }

    #[test]
    fn a_ccms_lease_comes_from_its_flags_or_its_preset() {
        let names =
            |text| leases(&CommandLine::of_text(text)).unwrap().into_iter().map(|it| it.name).collect::<Vec<_>>();
        assert_eq!(names("ccm --cloud-provider=aws"), ["cloud-controller-manager"]);
        assert_eq!(names("ccm --leader-elect-resource-name mine"), ["mine"]);
        assert!(names("alibaba --v=2").contains(&"ccm".into()) && names("ccm --leader-elect=false").is_empty());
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
