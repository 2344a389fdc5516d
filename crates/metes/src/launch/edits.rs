//! The changes that a CCM's flags and environment need, so that it runs behind its gateway and beside other CCMs.

use metes_api::ClassName;
use metes_policy::controllers::LeaderLease;

use super::{
    CommandLine, Duties,
    command_line::LEASE_FLAGS,
    presets::{Server, Setting},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Gateway,
    Routes,
    Duties,
    Lease,
    Port,
}

impl Purpose {
    pub(crate) fn why(self) -> &'static str {
        match self {
            Self::Gateway => "every client in the CCM must go through the gateway",
            Self::Routes => "the class may not manage routes",
            Self::Duties => "the CCM may run only the controllers that its class has a duty for",
            Self::Lease => "the CCM needs a Lease that it may write and that no other CCM uses",
            Self::Port => "the CCM needs a port that no other process on its host uses",
        }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Edit {
    pub(crate) setting: Setting,
    /// `None` removes the setting.
    pub(crate) value: Option<String>,
    pub(crate) purpose: Purpose,
}

impl std::fmt::Display for Edit {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match &self.value {
            Some(value) => write!(formatter, "set {}={value}", self.setting),
            None => write!(formatter, "remove {}", self.setting),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Invocation {
    pub(crate) line: CommandLine,
    pub(crate) environment: Vec<(String, String)>,
}

impl Invocation {
    pub(crate) fn get(&self, setting: &Setting) -> Option<&str> {
        match setting {
            Setting::Flag(name) => self.line.get(name),
            Setting::Env(name) => self.environment.iter().rfind(|(key, _)| key == name).map(|(_, value)| &**value),
        }
    }

    pub(crate) fn apply(&mut self, Edit { setting, value, .. }: &Edit) {
        match setting {
            Setting::Flag(name) => self.line.set(name, value.as_deref()),
            Setting::Env(name) => {
                self.environment.retain(|(key, _)| key != name);
                self.environment.extend(value.clone().map(|value| (name.clone(), value)));
            }
        }
    }

    /// The host and the port on which `server` listens. `None` if the server is off, or its port is unknown.
    pub(crate) fn address(&self, server: &Server) -> Option<(&str, u16)> {
        let given = self.get(&server.setting).map(|text| text.rsplit_once(':').unwrap_or(("", text)));
        let (host, port) = given.map_or(("", server.port), |(host, port)| (host, port.parse().ok()));
        let host = server.host_flag.as_ref().and_then(|flag| self.line.get(flag)).unwrap_or(host);
        port.filter(|port| *port > 0).map(|port| (host, port))
    }
}

/// The settings that depend on where the CCM runs.
#[derive(Default)]
pub(crate) struct Placement<'a> {
    /// The path of the gateway's kubeconfig, as the CCM sees it.
    pub(crate) kubeconfig: &'a str,
    /// Whether the CCM keeps a Lease that the user chose. Upstream's default Lease is always replaced.
    pub(crate) keeps_lease: bool,
    /// The servers that need another port, each with its new port.
    pub(crate) ports: &'a [(&'a Server, u16)],
    /// The controller names that this build of the CCM accepts. If empty, upstream's current names are assumed.
    pub(crate) controller_names: &'a [String],
}

/// The edits that `ccm` still needs in order to serve `class`.
pub(crate) fn edits(class: &ClassName, duties: &Duties, ccm: &Invocation, placement: &Placement<'_>) -> Vec<Edit> {
    let flag = |name: &str| Setting::Flag(name.into());
    // `k8s.io/cloud-provider` reads only the flag, and some vendors' own clients read only the variable.
    let mut wanted = vec![
        (Setting::Env("KUBECONFIG".into()), Some(placement.kubeconfig.to_owned()), Purpose::Gateway),
        (flag("kubeconfig"), Some(placement.kubeconfig.to_owned()), Purpose::Gateway),
        (flag("master"), None, Purpose::Gateway),
    ];
    if duties.routes.is_err() && !ccm.line.is_off("configure-cloud-routes") {
        wanted.push((flag("configure-cloud-routes"), Some("false".into()), Purpose::Routes));
    }
    let given = ccm.line.list("controllers");
    let controllers = duties.controllers(&given, placement.controller_names);
    if controllers != given {
        let purpose = if duties.needs_names() { Purpose::Duties } else { Purpose::Routes };
        wanted.push((flag("controllers"), Some(controllers.join(",")), purpose));
    }
    if ccm.line.lease().is_some_and(|lease| lease == LeaderLease::stock() || !placement.keeps_lease) {
        let LeaderLease { namespace, name } = LeaderLease::of_class(class);
        wanted.extend(
            LEASE_FLAGS.into_iter().zip([namespace, name]).map(|(it, to)| (flag(it), Some(to), Purpose::Lease)),
        );
    }
    for (server, port) in placement.ports {
        let host = ccm.address(server).map_or("", |(host, _)| host);
        let value = if server.is_address { format!("{host}:{port}") } else { port.to_string() };
        wanted.push((server.setting.clone(), Some(value), Purpose::Port));
    }
    // Repeated --controllers flags accumulate, so the last value alone does not show whether an edit is needed.
    wanted.retain(|(setting, value, _)| ccm.get(setting) != value.as_deref() || *setting == flag("controllers"));
    wanted.into_iter().map(|(setting, value, purpose)| Edit { setting, value, purpose }).collect()
}

#[cfg(test)]
mod tests {
    use metes_policy::Classes;
    use serde_json::json;

    use super::{super::presets::preset, *};

    #[test]
    fn a_ccm_gets_the_edits_that_it_lacks_and_then_needs_no_more() {
        let delegating = json!({"controller": {}, "nodes": {"delegations": [{"duty": "Lifecycle", "className": "b"}]}});
        let (routing, vendor) = (json!({"controller": {"routes": "Enabled"}}), preset("hcloud").unwrap());
        let ports: Vec<_> = vendor.servers.iter().zip(11_000..).step_by(2).collect();
        let routes_off = "set --configure-cloud-routes=false";
        let own_lease = "set --leader-elect-resource-namespace=metes-system, set --leader-elect-resource-name=a.leader";
        for (spec, flags, ports, expected) in [
            (json!({"controller": {}}), "--master=x", &[][..], format!("remove --master, {routes_off}, {own_lease}")),
            (routing.clone(), "--leader-elect-resource-name=mine", &[], String::new()),
            (routing.clone(), "--leader-elect-resource-name=cloud-controller-manager", &[], own_lease.into()),
            (
                delegating,
                "--leader-elect=false",
                &[],
                format!("{routes_off}, set --controllers=*,-cloud-node-lifecycle-controller"),
            ),
            (routing, "--leader-elect=0", &ports, "set --secure-port=11000, set HCLOUD_METRICS_ADDRESS=:11002".into()),
        ] {
            let classes = Classes::new(
                [&serde_json::from_value(json!({"metadata": {"name": "a"}, "spec": spec})).unwrap()],
                None,
            );
            let mut ccm = Invocation { line: CommandLine(vec!["ccm".into(), flags.into()]), environment: Vec::new() };
            let class = classes.get("a").unwrap();
            let duties = Duties::of(class, &classes, &ccm.line);
            let placement = Placement { kubeconfig: "K", keeps_lease: true, ports, ..Placement::default() };
            let needed = edits(&class.name, &duties, &ccm, &placement);
            let shown: Vec<_> = needed.iter().map(ToString::to_string).collect();
            assert_eq!(shown[..2], ["set KUBECONFIG=K", "set --kubeconfig=K"]);
            assert_eq!(shown[2..].join(", "), expected);
            needed.iter().for_each(|edit| ccm.apply(edit));
            assert_eq!(edits(&class.name, &duties, &ccm, &placement), []);
        }
    }
}
