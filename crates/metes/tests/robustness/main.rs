//! Seeded runs of several CCMs under faults, judged by a checker of its own. `docs/develop/assurance.md` describes them.

#![allow(clippy::unwrap_used, clippy::panic, reason = "helpers fail the test that calls them")]

mod accidents;
mod accounts;
mod backup;
mod check;
mod controls;
mod faults;
mod fleet;
mod marks;
mod people;
mod races;
mod rig;
mod run;
mod scripts;
mod settle;
mod setup;
mod stuck;
mod tokens;

use run::{Tally, run};

/// One fault of each kind.
const SHORT: usize = faults::KINDS.len();

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_short_run_with_moves_by_label() {
    run(1, SHORT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn a_short_run_in_which_the_direct_ccm_serves_services() {
    run(2, SHORT).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
#[ignore = "takes a quarter of an hour or more"]
async fn long_run() {
    let setting = |name, default: &str| std::env::var(name).unwrap_or(default.into());
    let (seeds, faults) = (setting("METES_SEEDS", "1-8"), setting("METES_FAULTS", "100"));
    let (first, last) = seeds.split_once('-').unwrap_or((&seeds, &seeds));
    let mut total = Tally::default();
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        total.merge(run(seed, faults.parse().unwrap()).await);
    }
    println!("in all:\n{total}");
}
