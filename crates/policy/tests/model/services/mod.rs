//! One Service and two classes with stock CCMs, while people move, retype, replace, restore and delete it.

mod api;
mod world;

use world::{NO_LATE_DELETE, NO_LOSS, ONE_BALANCER, ONE_WRITER, Off, explorer};

use crate::check::{Budget, ENDS};

const BUDGET: Budget = Budget { edits: 2, faults: 1 };

#[test]
fn a_service_never_has_two_holders_and_every_release_ends() {
    explorer(None, BUDGET.or_from_env()).assert_sound();
}

#[test]
fn each_property_fails_without_its_protection() {
    for (off, property) in [
        (Off::WriteCheck, ONE_WRITER),
        (Off::Mask, ONE_BALANCER),
        (Off::Releasing, ONE_BALANCER),
        (Off::ConditionalStamp, ONE_BALANCER),
        (Off::ReleaseShown, ENDS),
        (Off::TypoCheck, NO_LOSS),
        (Off::SecondRecord, NO_LOSS),
        (Off::CleanedUp, NO_LATE_DELETE),
    ] {
        explorer(Some(off), BUDGET).assert_breaks(property);
    }
}

/// The assumptions of the model are needed. The first two leaks happen to a stock CCM without metes too.
#[test]
fn the_stated_limits_are_real() {
    explorer(Some(Off::FinalizerBackBeforeDelete), BUDGET).assert_breaks(ENDS);
    explorer(Some(Off::OneCleanupPerLag), Budget { edits: 3, faults: 1 }).assert_breaks(ENDS);
    explorer(Some(Off::StampedBeforeRetype), Budget { edits: 3, faults: 0 }).assert_breaks(ENDS);
    explorer(Some(Off::PromptCalls), BUDGET).assert_breaks(NO_LATE_DELETE);
    explorer(Some(Off::NoRetypeInOneAccount), BUDGET).assert_breaks(NO_LATE_DELETE);
}
