//! How a Service's owner was chosen, and which classes could own the Service, as far as the objects show that.

use metes_api::{ClassName, keys};

use super::{Service, decide::Case};
use crate::{Class, Classes, Labels};

impl Service {
    /// Each thing that ties the Service to `owner`, the strongest first. `namespace` holds its namespace's labels.
    pub fn ties_to(&self, owner: &Class, namespace: &Labels, classes: &Classes) -> Vec<String> {
        let (case, rules) = (Case { service: self, namespace, classes }, &owner.spec.services);
        let names_owner = |name: &&str| case.meaning(name) == owner.name.as_str();
        let class =
            self.class.as_deref().filter(|it| self.metes_class().filter(names_owner).is_some() || owner.lists(it));
        let label = self.labels.get(keys::CLASS).filter(names_owner);
        let by_rules = self.class.is_none();
        let ties = [
            class.map(|class| format!("The Service has the loadBalancerClass {class}.")),
            label.map(|label| format!("The Service has the label {}={label}.", keys::CLASS)),
            case.matching_rule(owner).filter(|_| by_rules).map(|index| {
                format!("The Service matches spec.services.match[{index}]: {}", serde_json::json!(rules.matches[index]))
            }),
            (rules.default && by_rules).then(|| "The class has spec.services.default.".into()),
        ];
        ties.into_iter().flatten().collect()
    }

    /// Whether the `allowedNamespaces` of `class` cover the Service's namespace, which has these labels.
    pub fn is_allowed_in(&self, class: &Class, namespace: &Labels, classes: &Classes) -> bool {
        Case { service: self, namespace, classes }.allows_namespace(class)
    }

    /// The classes that could serve the Service if it were assigned to them.
    pub fn assignable_to<'a>(&self, namespace: &Labels, classes: &'a Classes) -> Vec<&'a ClassName> {
        let case = Case { service: self, namespace, classes };
        let could_serve = |class: &&Class| {
            class.has_ccm() && case.eligible(class).is_ok() && self.class.as_deref().is_none_or(|it| class.lists(it))
        };
        classes.iter().filter(could_serve).map(|class| &class.name).collect()
    }

    /// The class in the Service's label, if its `loadBalancerClass` leads to another `owner`, or to none.
    pub(crate) fn overruled_label(&self, owner: Option<&ClassName>, classes: &Classes) -> Option<&str> {
        let label = self.labels.get(keys::CLASS).filter(|_| self.class.is_some() && self.wants_load_balancer())?;
        (Some(classes.meaning(label, owner)) != owner.map(ClassName::as_str)).then_some(label)
    }
}
