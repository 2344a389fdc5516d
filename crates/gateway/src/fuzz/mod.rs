//! Compares the gateway's parsers with Kubernetes' own, in `interop/cmd/wire`, on generated and on damaged input.
//!
//! `METES_FUZZ_TIMES` multiplies the number of cases, and `METES_FUZZ_SEED` sets the random seed.

mod damage;
pub(crate) mod go;
mod model;
mod requests;
mod wire;

use std::cell::Cell;

use proptest::{
    strategy::Strategy,
    test_runner::{Config, RngSeed, TestRunner},
};

fn variable(name: &str) -> u32 {
    std::env::var(name).map_or(1, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// Runs `property` on `cases` generated inputs. The property panics if it is violated, and returns whether the input
/// really exercised it. At least a tenth of the inputs must.
pub(crate) fn check<S: Strategy>(cases: u32, strategy: S, property: impl Fn(S::Value) -> bool) {
    let cases = cases * variable("METES_FUZZ_TIMES");
    let rng_seed = RngSeed::Fixed(variable("METES_FUZZ_SEED").into());
    let config = Config { cases, rng_seed, max_shrink_iters: 200, failure_persistence: None, ..Config::default() };
    let exercised = Cell::new(0);
    let outcome = TestRunner::new(config).run(&strategy, |case| {
        exercised.set(exercised.get() + u32::from(property(case)));
        Ok(())
    });
    outcome.unwrap_or_else(|error| panic!("{error}"));
    assert!(exercised.get() >= cases / 10, "only {} of {cases} cases tested anything", exercised.get());
}
