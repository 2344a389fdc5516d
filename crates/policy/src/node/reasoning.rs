//! A Node decision in full, for `metes explain`.

use metes_api::{ClassName, keys};

use super::{Decision, Node, Why, decide::Case};
use crate::{Class, Classes};

impl Decision {
    /// The number of the step that decided, as `docs/concepts/ownership.md` has it.
    pub fn step(&self) -> u8 {
        match self.why {
            Why::Ignored(keys::EXCLUDE_NODE) => 1,
            Why::Requested | Why::RequestRefused(_) | Why::Attested | Why::AttestedInVain(_) => 2,
            Why::Ignored(_) => 3,
            Why::Kept | Why::Adopted => 4,
            Why::Provider | Why::UnknownProvider => 5,
            Why::Claimed => 6,
            Why::Matched => 7,
            Why::Offered => 8,
            Why::Tie(_) | Why::Unproven(_) | Why::NoMatch => 9,
        }
    }

    /// Each class but the owner, with why it does not have `node`.
    pub fn losers(&self, node: &Node, classes: &Classes) -> Vec<(ClassName, String)> {
        let case = Case::new(node, classes);
        let owner = self.stamp.owner.as_ref().and_then(|owner| classes.get(owner.as_str()));
        let why = |class: &Class| match (case.eligible(class), &self.why) {
            (Err(refusal), _) => format!("it {refusal}"),
            (_, Why::Offered) if self.stamp.rights_of(&class.name) == Some(crate::rights::Rights::Claim) => {
                "it is offered the Node, and its CCM has not claimed it".into()
            }
            _ if !case.matches(class) => "its rules do not match".into(),
            (_, Why::Matched) if owner.is_some_and(|owner| owner.spec.priority > class.spec.priority) => {
                format!("its rules match, but its priority of {} is lower", class.spec.priority)
            }
            (_, Why::Tie(tied)) if tied.contains(&class.name) => "its rules match no better than another's".into(),
            _ => format!("its rules match, but step {} decided", self.step()),
        };
        let others = classes.iter().filter(|class| Some(&class.name) != self.stamp.owner.as_ref());
        others.map(|class| (class.name.clone(), why(class))).collect()
    }
}
