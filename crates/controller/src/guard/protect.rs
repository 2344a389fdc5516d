//! The policy of `metes protect`, which needs no class, controller or stamp.

use metes_api::{Enforcement, Pattern};
use metes_policy::pattern;

use super::{
    Policy, Probe, Rules,
    cel::{hole, rule, string},
};

/// The policy's name. It is the same in every release, so that a later one can undo it.
pub fn name(identity: &str) -> String {
    format!("{:016x}{}", metes_policy::stable_hash(identity), metes_api::keys::PROTECT_POLICY_SUFFIX)
}

/// A policy that lets `identity` delete only Nodes whose providerID matches one of `patterns`.
pub fn policy(identity: &str, patterns: &[Pattern]) -> Policy {
    let id = "variables.providerID";
    let allowed =
        format!("request.operation != 'DELETE' || ({id} != '' && {id}.matches({}))", string(&pattern::regex(patterns)));
    let message = format!(
        "metes: this CCM may not delete Node {}: its providerID does not match {}",
        hole("oldObject.metadata.name"),
        hole(&string(&pattern::quoted(patterns)))
    );
    let variables = vec![("providerID", "oldObject.?spec.?providerID.orValue('')".into())];
    let rules = Rules { variables, validations: vec![rule(&allowed, &message)] };
    Policy::new(&name(identity), Probe::Node, Enforcement::Enforce, &[identity], rules)
}
