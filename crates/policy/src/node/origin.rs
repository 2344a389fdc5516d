//! How a Node's owner was chosen, and which classes could own the Node, as far as the Node and the classes show that.

use metes_api::{ClassName, keys};

use super::{Node, decide::Case};
use crate::{Class, Classes, Ineligible, pattern};

impl Node {
    /// Each thing that ties the Node to `owner`, the strongest first.
    pub fn ties_to(&self, owner: &Class, classes: &Classes) -> Vec<String> {
        let (case, rules) = (Case::new(self, classes), &owner.spec.nodes);
        let names_owner = |key| case.named_by(key) == Some(owner.name.as_str());
        let provider = self.labels.get(keys::CLOUD_PROVIDER);
        let names_provider = provider.is_some() && provider == owner.spec.controller.provider.as_deref();
        let id = self.provider_id.as_deref();
        let matching = id.and_then(|id| rules.provider_ids.iter().find(|it| pattern::matches(it, id)));
        let ties = [
            names_owner(keys::REQUESTED_CLASS)
                .then(|| format!("The label {} requests the class.", keys::REQUESTED_CLASS)),
            (self.attested().is_some() && names_owner(keys::ATTESTED_CLASS))
                .then(|| "One of the class's spec.nodes.attestors has accepted the Node's evidence.".into()),
            (names_provider || names_owner(keys::CLOUD_PROVIDER))
                .then(|| format!("The Node has the label {}={}.", keys::CLOUD_PROVIDER, provider.unwrap_or_default())),
            case.matching_rule(owner).map(|index| {
                format!("The Node matches spec.nodes.match[{index}]: {}", serde_json::json!(rules.matches[index]))
            }),
            matching.map(|it| format!("The providerID matches the pattern {:?} in spec.nodes.providerIDs.", it.0)),
            names_owner(keys::CLAIMED_BY).then(|| match owner.spec.adopt_existing {
                true => "The class has adopted the Node, or its CCM has initialized the Node.".into(),
                false => "The class's CCM found the machine in its cloud, and initialized the Node.".into(),
            }),
        ];
        ties.into_iter().flatten().collect()
    }

    /// Whether the Node's providerID is one that `class`, and the class that checks its machines, may have.
    pub fn fits(&self, class: &Class, classes: &Classes) -> Result<(), Ineligible> {
        Case::new(self, classes).fits(class)
    }

    /// The classes to which `metes assign` could give the Node.
    pub fn assignable_to<'a>(&self, classes: &'a Classes) -> Vec<&'a ClassName> {
        let accepts = |class: &&Class| {
            let labels = self.labels.with(keys::REQUESTED_CLASS, Some(class.name.as_str()));
            let decision = super::decide(&Self { labels, ..self.clone() }, classes);
            !class.trial && !class.is_replaced() && decision.why == super::Why::Requested
        };
        classes.iter().filter(accepts).map(|class| &class.name).collect()
    }
}
