//! The benchmarks, each beside a peer in the same run. `docs/reference/performance.md` has the method and the figures.

#![allow(clippy::unwrap_used, clippy::expect_used, clippy::panic, reason = "a benchmark stops at the first surprise")]

mod attest;
mod ccm;
mod chart;
mod churn;
mod commands;
mod controller;
mod distance;
mod fleet;
mod gateway;
mod guard;
mod load;
mod report;
mod scale;
mod sidecar;
mod silence;
mod stall;
mod stamp;
mod stock;
mod usage;
#[allow(dead_code, reason = "the end-to-end tests use the rest")]
#[path = "../../tests/e2e/links/wire.rs"]
mod wire;

use std::{
    path::PathBuf,
    time::{Duration, Instant},
};

use clap::Parser;

use crate::{fleet::Fleet, report::Report};

/// Measures metes on real control planes.
#[derive(Parser)]
struct Args {
    /// Run only these parts [default: all but attest, ccm, scale and churn, which take long]
    #[arg(long, value_delimiter = ',')]
    only: Vec<Part>,
    /// Run every part
    #[arg(long, conflicts_with = "only")]
    all: bool,
    /// How many Nodes the large cluster has. It has twice as many Services
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u16).range(100..=30_000))]
    nodes: u16,
    /// The joins a second at which the stamp is timed
    #[arg(long, value_delimiter = ',', default_value = "10,100")]
    rates: Vec<u32>,
    /// The numbers of Nodes for the part scale, in rising order
    #[arg(long, value_delimiter = ',', default_value = "500,5000,50000")]
    sizes: Vec<usize>,
    /// How long the part churn lasts
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// Measure this binary
    #[arg(long, value_name = "FILE", default_value = env!("CARGO_BIN_EXE_metes"), hide_default_value = true)]
    binary: PathBuf,
    /// Also draw the results that have a goal, as SVG
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Passed by `cargo bench`
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Part {
    Attest,
    Commands,
    Guard,
    Join,
    Controller,
    Gateway,
    /// The rows of gateway that count CPU time
    GatewayCpu,
    Stall,
    Stock,
    Stamp,
    Ccm,
    Lifecycle,
    Inventory,
    Silence,
    Bytes,
    FarPatch,
    SlowStatus,
    Scale,
    Churn,
}

impl Args {
    fn wants(&self, part: Part) -> bool {
        let is_long = [Part::Attest, Part::Ccm, Part::Scale, Part::Churn].contains(&part);
        self.all || self.only.contains(&part) || (self.only.is_empty() && !is_long)
    }
}

/// Says what comes next, and when.
fn progress(what: &str) {
    static BEGAN: std::sync::LazyLock<Instant> = std::sync::LazyLock::new(Instant::now);
    eprintln!("{:4} s  {what}", BEGAN.elapsed().as_secs());
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    let args = Args::parse();
    let (binary, mut report) = (&args.binary, Report::default());
    if args.wants(Part::Commands) {
        commands::start_up(binary, &mut report).await;
    }
    if args.wants(Part::Attest) {
        attest::joins(binary, &mut report).await;
    }
    if args.wants(Part::Guard) {
        guard::status_patches(binary, &mut report).await;
    }
    if args.wants(Part::Join) {
        stock::joins(binary, &mut report).await;
    }
    if args.wants(Part::Inventory) {
        ccm::inventory(binary, &mut report).await;
    }
    links(&args, &mut report).await;
    large_cluster(&args, &mut report).await;
    if args.wants(Part::Lifecycle) {
        ccm::lifecycle_beside_tuned(&mut report).await;
    }
    if args.wants(Part::Ccm) {
        ccm::beside_upstream(&mut report).await;
    }
    if args.wants(Part::Scale) {
        scale::grow(binary, &args.sizes, &mut report).await;
    }
    if args.wants(Part::Churn) {
        churn::churn(binary, Duration::from_secs(60 * args.minutes), &mut report).await;
    }
    progress("done");
    if let Some(file) = &args.chart {
        std::fs::write(file, chart::draw(&report)).expect("cannot write the chart");
    }
    report.print();
}

/// The parts with a slow or silent network.
async fn links(args: &Args, report: &mut Report) {
    if args.wants(Part::Silence) {
        silence::recoveries(&args.binary, report).await;
    }
    if args.wants(Part::FarPatch) {
        distance::far_patches(&args.binary, report).await;
    }
    if args.wants(Part::Bytes) || args.wants(Part::SlowStatus) {
        let cluster = distance::OneCloud::create(&args.binary, distance::NODES).await;
        if args.wants(Part::Bytes) {
            cluster.bytes_for_a_start(&args.binary, report).await;
        }
        if args.wants(Part::SlowStatus) {
            cluster.slow_status(report).await;
        }
    }
}

/// The parts that share one.
async fn large_cluster(args: &Args, report: &mut Report) {
    let parts =
        [Part::Controller, Part::Gateway, Part::GatewayCpu, Part::Stall, Part::Stock, Part::Commands, Part::Stamp];
    if !parts.into_iter().any(|part| args.wants(part)) {
        return;
    }
    let mut fleet = Fleet::create(&args.binary, args.nodes.into()).await;
    controller::stamp_and_restart(&mut fleet, report).await;
    if args.wants(Part::Gateway) {
        gateway::beside_its_peers(&fleet, report).await;
    } else if args.wants(Part::GatewayCpu) {
        gateway::cpu_alone(&fleet, report).await;
    }
    if args.wants(Part::Stall) {
        stall::stalled_watches(&fleet, report).await;
    }
    if args.wants(Part::Stock) {
        stock::memory(&fleet, report).await;
    }
    if args.wants(Part::Commands) {
        commands::reads(&fleet.metes, report).await;
    }
    // Last, since it adds Nodes.
    if args.wants(Part::Stamp) {
        stamp::at_rates(&fleet.metes, &args.rates, report).await;
    }
}
