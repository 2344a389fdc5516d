//! One Node and two accounts of one vendor, while people move and ignore it, drop its records and edit the classes.

mod api;
mod world;

use world::{IN_VIEW, NO_FOREIGN_DELETE, ONE_CLAIM, ONE_HOLDER, Off, STICKY, explorer};

use crate::check::{Budget, ENDS};

const BUDGET: Budget = Budget { edits: 2, faults: 1 };

#[test]
fn a_node_never_has_two_holders_and_every_claim_and_move_ends() {
    explorer("Scoped", None, BUDGET.or_from_env()).assert_sound();
}

#[test]
fn that_holds_beside_a_direct_ccm() {
    explorer("Direct", None, BUDGET.or_from_env()).assert_sound();
}

/// As with `enforcement: Audit`.
#[test]
fn gateways_alone_hold_scoped_ccms() {
    explorer("Scoped", Some(Off::Guard), BUDGET.or_from_env()).assert_sound();
}

#[test]
fn each_property_fails_without_its_protection() {
    for (b, off, property) in [
        ("Scoped", Off::RightsRemoved, ONE_HOLDER),
        ("Scoped", Off::ClaimLabel, ONE_CLAIM),
        ("Scoped", Off::ConditionalStamp, STICKY),
        ("Scoped", Off::GuardAndConditionalDelete, NO_FOREIGN_DELETE),
        ("Direct", Off::Guard, NO_FOREIGN_DELETE),
        ("Scoped", Off::SecondRecord, IN_VIEW),
        ("Scoped", Off::SecondRecord, STICKY),
        ("Scoped", Off::Discovery, ENDS),
    ] {
        explorer(b, Some(off), BUDGET).assert_breaks(property);
    }
}
