//! How long each part is blind after its connections go silent, beside a stock CCM. All cases run at once, each on a
//! control plane of its own, since they only wait.

use std::{path::Path, time::Duration};

use futures::future::join_all;
use metes_testbed::{CONTROLLER_USER, Cloud, Cluster, Metes, NewNode, NodeExt, Process, identity, wait};

use crate::{
    fleet::{STOCK, class_for, installed},
    load::milliseconds,
    progress,
    report::{Goal, Report},
    sidecar::Sidecar,
    wire::{Silence, Speed, Wire},
};

const NODES: [&str; 2] = ["before", "after"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Part {
    Stock,
    Controller,
    Gateway,
    Runtime,
}

/// A cluster in which only `part` reaches the API server over the wire.
struct Case {
    part: Part,
    _processes: Vec<Process>,
    wire: Wire,
    cloud: Cloud,
    metes: Metes,
}

impl Case {
    async fn start(binary: &Path, part: Part) -> Self {
        let user = identity(STOCK);
        let metes = if part == Part::Stock {
            let plain = Metes::new(binary, Cluster::fresh().await);
            plain.grant_ccm(&user).await;
            plain
        } else {
            let mut metes = installed(binary).await;
            metes.start_controller(&[]).await;
            metes.ready_classes(&[(STOCK, class_for("alpha"))]).await;
            metes
        };
        let (cloud, wire) = (Cloud::start(&metes, "alpha", STOCK).await, Wire::start(&metes, Speed::default()).await);
        let mut case = Self { part, _processes: Vec::new(), wire, cloud, metes };
        let Self { wire, cloud, metes, .. } = &mut case;
        let kubeconfig = wire.kubeconfig_as(metes, if part == Part::Controller { CONTROLLER_USER } else { &user }, &[]);
        case._processes = match part {
            Part::Stock => vec![cloud.run_ccm(&kubeconfig, &[])],
            Part::Controller => {
                metes.stop_controller().await;
                vec![metes.spawn_with_health("controller", &kubeconfig, &["controller"])]
            }
            Part::Gateway => {
                let gateway = Sidecar::with_kubeconfig(binary, metes, STOCK, &kubeconfig).await;
                vec![cloud.run_ccm(&gateway.kubeconfig, &[]), gateway.process]
            }
            Part::Runtime => {
                let machine = |(number, name)| {
                    let address = format!("{{type: InternalIP, address: 10.0.0.1{number}}}");
                    format!("- {{name: {name}, providerID: 'alpha://{name}', addresses: [{address}]}}\n")
                };
                let machines: String = NODES.into_iter().enumerate().map(machine).collect();
                let file = metes.dir().join("inventory.yaml");
                std::fs::write(&file, format!("machines:\n{machines}")).unwrap();
                let flags = ["--class", STOCK, "--secure-port=0", "--leader-elect=false"];
                let args = [&["ccm", "--cloud-config", file.to_str().unwrap()], &flags[..]].concat();
                vec![metes.spawn("runtime", &kubeconfig, &args)]
            }
        };
        case.handle(NODES[0]).await;
        case
    }

    /// Adds a Node, and waits until the part has stamped or initialized it.
    async fn handle(&self, name: &str) {
        let id = match self.part {
            Part::Runtime => format!("alpha://{name}"),
            _ => self.cloud.add_machine(name).await.provider_id,
        };
        self.metes.create_node(NewNode::named(name).provider_id(id).ready()).await;
        wait::within(Duration::from_secs(600), &format!("the {:?} to handle a Node", self.part), async || {
            tokio::time::sleep(Duration::from_millis(75)).await;
            let node = self.metes.node(name).await?;
            (node.is_initialized() || (self.part == Part::Controller && node.owner().is_some())).then_some(())
        })
        .await;
    }
}

pub(crate) async fn recoveries(binary: &Path, report: &mut Report) {
    progress("silencing the connections of each part, and of a stock CCM");
    let parts = [Part::Stock, Part::Controller, Part::Gateway, Part::Runtime];
    let kinds = [(Silence::Dropped, "packets are dropped"), (Silence::Proxied, "a proxy goes silent")];
    let mut cases = Vec::new();
    // Eight control planes that start at once would starve each other.
    for _ in kinds {
        cases.push(join_all(parts.map(|part| Case::start(binary, part))).await);
    }
    let measure = async |case: &Case, kind| {
        // The worst case: the connection has just been heard from, so its next ping is furthest away.
        case.metes.set_ready(NODES[0], true).await;
        tokio::time::sleep(Duration::from_millis(200)).await;
        case.wire.silence(kind);
        milliseconds(case.handle(NODES[1])).await / 1e3
    };
    let by_kind =
        cases.iter().zip(kinds).map(|(cases, (kind, _))| join_all(cases.iter().map(move |it| measure(it, kind))));
    for (seconds, (_, kind)) in join_all(by_kind).await.into_iter().zip(kinds) {
        for (part, own) in parts.iter().zip(&seconds).skip(1) {
            let what = format!("{part:?}, working again after {kind}");
            report.samples(&what, "s", &[*own], Some(("a stock CCM", &seconds[..1])), Goal::Times(0.5));
        }
    }
}
