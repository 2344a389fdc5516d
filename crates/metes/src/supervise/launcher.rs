//! Starts a CCM as a child process, with the edits that it needs on this host.

use std::{ffi::OsStr, fs::File, net::SocketAddr, time::Duration};

use anyhow::Result;
use metes_api::ClassName;
use metes_gateway::Serving;
use metes_policy::{controllers::Skipped, routes::NoRoutes};

use super::{ChildProcess, lease, ports};
use crate::{
    cluster::Cluster,
    launch::{
        CommandLine, Duties, Invocation, Placement, edits, listed_controllers,
        presets::{self, Server},
    },
};

const HELP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) struct Launcher {
    class: ClassName,
    pub(super) given: Invocation,
    pub(super) duties: Duties,
    servers: Vec<Server>,
    kubeconfig: String,
    keeps_lease: bool,
    /// Whether the CCM's flags ask for routes that it will not get. A trial never gets them, as its manual says.
    loses_routes: bool,
}

pub(super) struct Launched {
    pub(super) process: ChildProcess,
    pub(super) skipped: Vec<Skipped>,
    /// The addresses on which the CCM may listen. All were free when it started.
    addresses: Vec<SocketAddr>,
}

impl Launched {
    /// Whether another process has bound one of the CCM's ports. Only meaningful after the CCM has exited.
    pub(super) fn lost_a_port(&self) -> bool {
        self.addresses.iter().copied().any(ports::is_taken)
    }
}

impl Launcher {
    pub(super) async fn new(
        cluster: &Cluster,
        serving: &Serving,
        line: CommandLine,
        kubeconfig: String,
    ) -> Result<Self> {
        let (class, duties) = (serving.class.name.clone(), Duties::of(&serving.class, &serving.classes, &line));
        if let (Err(why), Some(range)) = (&duties.routes, line.route_range()) {
            let patch = serde_json::json!({"spec": {"controller": {"routes": "Enabled"}}});
            let fix = (*why == NoRoutes::Disabled && !serving.class.trial).then(|| {
                format!(
                    ". To turn routes on, run this and restart the CCM: kubectl patch cloudclass {class} --type merge \
                     -p '{patch}'"
                )
            });
            tracing::warn!(%class, "the CCM will manage no routes in {range}, because {why}{}", fix.unwrap_or_default());
        }
        let servers = presets::preset(line.provider().unwrap_or_default())?.servers;
        let keeps_lease = lease::may_keep(&line, cluster, &class).await;
        let variables =
            std::env::vars_os().filter_map(|(key, value)| Some((key.into_string().ok()?, value.into_string().ok()?)));
        let loses_routes = duties.routes.is_err() && line.route_range().is_some() && !serving.class.trial;
        let given = Invocation { line, environment: variables.collect() };
        Ok(Self { class, given, duties, servers, kubeconfig, keeps_lease, loses_routes })
    }

    fn placement(&self) -> Placement<'_> {
        Placement { kubeconfig: &self.kubeconfig, keeps_lease: self.keeps_lease, ..Placement::default() }
    }

    /// What the CCM prints for `--help`. Builds differ in their flags and controller names.
    async fn help(&self) -> Result<String> {
        // A program that ignores --help runs until the timeout, so it gets the same edits as a real start.
        let mut ccm = self.given.clone();
        edits(&self.class, &self.duties, &self.given, &self.placement()).iter().for_each(|edit| ccm.apply(edit));
        ccm.line.set("help", Some("true"));
        let output = tempfile::NamedTempFile::new()?;
        let _ = tokio::time::timeout(HELP_TIMEOUT, spawn(&ccm, Some(output.as_file()))?.child.wait()).await;
        Ok(String::from_utf8_lossy(&std::fs::read(output)?).into_owned())
    }

    pub(super) async fn launch(&self) -> Result<Launched> {
        let (mut moved, mut addresses) = (Vec::new(), Vec::new());
        for server in &self.servers {
            let wanted = ports::addresses(&self.given, server);
            match wanted.iter().find(|(address, _)| ports::is_taken(*address)) {
                None => addresses.extend(wanted.iter().map(|(address, _)| *address)),
                Some((taken, is_certain))
                    if *is_certain || self.help().await?.contains(&server.setting.to_string()) =>
                {
                    let free = ports::free_on(taken.ip())?;
                    tracing::info!(class = %self.class, "port {} is taken, so the CCM will use port {free}", taken.port());
                    moved.push((server, free));
                    addresses.push((taken.ip(), free).into());
                }
                Some(_) => {}
            }
        }
        let names = if self.duties.needs_names() { listed_controllers(&self.help().await?) } else { Vec::new() };
        let placement = Placement { ports: &moved, controller_names: &names, ..self.placement() };
        let mut ccm = self.given.clone();
        for edit in edits(&self.class, &self.duties, &self.given, &placement) {
            if let Some(given) = self.given.get(&edit.setting) {
                tracing::info!(class = %self.class, given, "metes will {edit}, because {}", edit.purpose.why());
            }
            ccm.apply(&edit);
        }
        let process = spawn(&ccm, None)?;
        tracing::info!(class = %self.class, pid = process.child.id(), "started the CCM");
        let mut skipped = Skipped::by_controllers(&ccm.line.list("controllers"));
        skipped.extend(self.loses_routes.then_some(Skipped::Routes));
        Ok(Launched { process, skipped, addresses })
    }
}

fn spawn(ccm: &Invocation, output: Option<&File>) -> Result<ChildProcess> {
    let environment: Vec<_> = ccm.environment.iter().map(|(key, value)| (key.as_str(), OsStr::new(value))).collect();
    ChildProcess::spawn(&ccm.line.0, &environment, output)
}
