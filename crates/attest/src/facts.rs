//! What evidence shows, and whether a class wants that.

use metes_api::Attestor;
use metes_policy::pattern;
use serde::{Deserialize, Serialize};

use crate::{EvidenceError, Reason, error::shown};

/// What verified evidence shows about a machine. A fact that it does not show is empty, and fits no pattern.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    pub(crate) subject: String,
    pub(crate) account: String,
    pub(crate) region: String,
    pub(crate) zone: String,
    pub(crate) instance: String,
}

impl Facts {
    /// The facts of a SPIFFE ID, if it is in `trust_domain`.
    pub(crate) fn of_spiffe_id(id: &str, trust_domain: &str) -> Result<Self, EvidenceError> {
        let parts = id.strip_prefix("spiffe://").and_then(|rest| rest.split_once('/'));
        let Some((_, path)) = parts.filter(|(domain, _)| *domain == trust_domain) else {
            return Err(Reason::WrongTrustDomain
                .because(format!("{} is no SPIFFE ID in the trust domain {trust_domain}", shown(id))));
        };
        // As the standard has it. With dots or escapes, an ID could fit a pattern for another path.
        let is_segment = |segment: &str| {
            !["", ".", ".."].contains(&segment)
                && segment.bytes().all(|it| it.is_ascii_alphanumeric() || b"._-".contains(&it))
        };
        if !path.split('/').all(is_segment) {
            return Err(Reason::Malformed.because(format!("the SPIFFE ID {} has an invalid path", shown(id))));
        }
        let instance = path.rsplit('/').next().unwrap_or_default().into();
        Ok(Self { subject: id.into(), account: trust_domain.into(), instance, ..Self::default() })
    }

    /// Each fact that it shows, by name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { subject, account, region, zone, instance } = self;
        [("subject", subject), ("account", account), ("region", region), ("zone", zone), ("instance", instance)]
            .into_iter()
            .filter_map(|(name, value)| (!value.is_empty()).then_some((name, value.as_str())))
    }

    fn get(&self, name: &str) -> Result<&str, EvidenceError> {
        let value = self.iter().find_map(|(candidate, value)| (candidate == name).then_some(value));
        value.ok_or_else(|| Reason::FactMismatch.because(format!("it shows no {name}, which the attestor asks for")))
    }

    /// Whether `wanted` accepts them, for a Node with this providerID.
    pub(crate) fn satisfy(&self, wanted: &Attestor, provider_id: Option<&str>) -> Result<(), EvidenceError> {
        let Attestor { subjects, accounts, regions, instances, .. } = wanted;
        let lists = [("subject", subjects), ("account", accounts), ("region", regions), ("instance", instances)];
        for (name, patterns) in lists.into_iter().filter(|(_, patterns)| !patterns.is_empty()) {
            let value = self.get(name)?;
            if !pattern::allows(patterns, value) {
                return Err(Reason::FactMismatch.because(format!(
                    "its {name} is {}, and {name}s allows {}",
                    shown(value),
                    pattern::quoted(patterns)
                )));
            }
        }
        let Some(template) = &wanted.provider_id else { return Ok(()) };
        // Split before it is filled in, so that a star in a fact stays text.
        let parts = template.split('*').map(|part| self.fill(part)).collect::<Result<Vec<_>, _>>()?;
        // One that is not set yet could be set to anything later. Once set, it cannot change.
        if provider_id.is_some_and(|id| pattern::matches_parts(parts.iter(), id)) {
            return Ok(());
        }
        Err(Reason::WrongProviderId.because(format!(
            "the Node's providerID is {}, and must be {}; register it with the kubelet's --provider-id",
            provider_id.map_or("not set".into(), shown),
            shown(parts.join("*"))
        )))
    }

    fn fill(&self, template: &str) -> Result<String, EvidenceError> {
        let pieces = template.split(['{', '}']).enumerate();
        pieces.map(|(index, piece)| if index % 2 == 0 { Ok(piece) } else { self.get(piece) }).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_fact_stays_text_in_a_provider_id() {
        let wanted = serde_json::from_value(json!({"providerID": "a://*/{instance}"})).unwrap();
        for (instance, id, expected) in [
            ("i-1", Some("a://z/i-1"), None),
            ("i-1", Some("a://z/i-2"), Some(Reason::WrongProviderId)),
            ("i-1", None, Some(Reason::WrongProviderId)),
            ("*", Some("a://z/i-2"), Some(Reason::WrongProviderId)),
            ("{subject}", Some("a://z/s"), Some(Reason::WrongProviderId)),
            ("", Some("a://z/"), Some(Reason::FactMismatch)),
        ] {
            let facts = Facts { subject: "s".into(), instance: instance.into(), ..Facts::default() };
            assert_eq!(facts.satisfy(&wanted, id).err().map(|it| it.reason), expected, "{instance} for {id:?}");
        }
    }

    #[test]
    fn a_spiffe_id_cannot_leave_its_domain_or_path() {
        assert_eq!(Facts::of_spiffe_id("spiffe://a.org/eu/w-1", "a.org").unwrap().instance, "w-1");
        for id in ["spiffe://a.org.evil/w", "spiffe://a.org@evil/w", "https://a.org/w", "spiffe://a.org"] {
            assert_eq!(Facts::of_spiffe_id(id, "a.org").unwrap_err().reason, Reason::WrongTrustDomain, "{id}");
        }
        for id in ["spiffe://a.org/eu/../us/w", "spiffe://a.org/eu/%2e", "spiffe://a.org/", "spiffe://a.org/w?x"] {
            assert_eq!(Facts::of_spiffe_id(id, "a.org").unwrap_err().reason, Reason::Malformed, "{id}");
        }
    }
}
