//! A Service decision in full, for `metes explain`.

use metes_api::ClassName;

use super::{Decision, Service, Why, decide::Case};
use crate::{Class, Classes, Labels};

impl Decision {
    /// The number of the step that decided, as `docs/concepts/ownership.md` has it. 0 if the Service needs no owner.
    pub fn step(&self, service: &Service) -> u8 {
        match self.why {
            Why::NoLoadBalancer => 0,
            Why::Kept | Why::OwnerMissing | Why::Moving(_) | Why::TrialEnded => 1,
            Why::Restored | Why::NotRestored(..) | Why::Abandoned(_) => 1,
            Why::Refused(..) if service.stamp.is_some() => 1,
            Why::Classed | Why::Foreign => 2,
            Why::Refused(..) | Why::Tie(_) | Why::Copy { .. } if service.class.is_some() => 2,
            Why::Labelled | Why::Refused(..) => 3,
            Why::Preexisting(_) | Why::Adopted => 4,
            Why::Matched | Why::Default | Why::Tie(_) | Why::NoMatch | Why::Waiting(..) | Why::Copy { .. } => 5,
        }
    }

    /// Each class but the owner, with why it does not have `service`.
    pub fn losers(&self, service: &Service, namespace: &Labels, classes: &Classes) -> Vec<(ClassName, String)> {
        let case = Case { service, namespace, classes };
        let why = |class: &Class| match (case.eligible(class), case.matches(class), class.spec.services.default) {
            (Err(refusal), ..) => format!("it {refusal}"),
            (_, false, false) => "its rules do not match, and it is not the default".into(),
            _ if matches!(&self.why, Why::Tie(tied) if tied.contains(&class.name)) => {
                "its case is no better than another's".into()
            }
            (_, false, true) if self.why == Why::Matched => "it is the default, but another class's rules match".into(),
            _ if self.step(service) == 5 => format!("its priority of {} is lower", class.spec.priority),
            _ => format!("it would take it, but step {} decided", self.step(service)),
        };
        let others = classes.iter().filter(|class| self.stamp.as_ref().is_none_or(|stamp| stamp.owner != class.name));
        others.map(|class| (class.name.clone(), why(class))).collect()
    }
}
