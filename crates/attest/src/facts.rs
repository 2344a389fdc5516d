//! What evidence shows, and whether an attestor allows that.

use metes_api::Attestor;
use metes_policy::pattern;
use serde::{Deserialize, Serialize};

use crate::{EvidenceError, Reason, error::shown};

/// What verified evidence shows about a machine. A fact that the evidence lacks is empty, and matches no pattern.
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
                .because(format!("{} is not a SPIFFE ID in the trust domain {trust_domain}", shown(id))));
        };
        // The SPIFFE standard's rule. With dot segments or escapes, an ID could match a pattern for another path.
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

    /// Each fact that is not empty, with its name.
    pub fn iter(&self) -> impl Iterator<Item = (&'static str, &str)> {
        let Self { subject, account, region, zone, instance } = self;
        [("subject", subject), ("account", account), ("region", region), ("zone", zone), ("instance", instance)]
            .into_iter()
            .filter_map(|(name, value)| (!value.is_empty()).then_some((name, value.as_str())))
    }

    fn get(&self, name: &str) -> Result<&str, EvidenceError> {
        let value = self.iter().find_map(|(candidate, value)| (candidate == name).then_some(value));
        value.ok_or_else(|| {
            Reason::FactMismatch.because(format!("the attestor needs the {name}, but the evidence has none"))
        })
    }

    /// Whether the attestor `wanted` allows these facts, for a Node with this providerID.
    pub(crate) fn satisfy(&self, wanted: &Attestor, provider_id: Option<&str>) -> Result<(), EvidenceError> {
        let Attestor { subjects, accounts, regions, instances, .. } = wanted;
        let lists = [("subject", subjects), ("account", accounts), ("region", regions), ("instance", instances)];
        for (name, patterns) in lists.into_iter().filter(|(_, patterns)| !patterns.is_empty()) {
            let value = self.get(name)?;
            if !pattern::allows(patterns, value) {
                return Err(Reason::FactMismatch.because(format!(
                    "the verified {name} is {}, but the attestor's {name}s allow only {}",
                    shown(value),
                    pattern::quoted(patterns)
                )));
            }
        }
        let Some(template) = &wanted.provider_id else { return Ok(()) };
        // Split before filling in the facts, so that a `*` in a fact is not a wildcard.
        let parts = template.split('*').map(|part| self.fill(part)).collect::<Result<Vec<_>, _>>()?;
        // An unset providerID is refused, because it could later be set to anything. Once set, it cannot change.
        if provider_id.is_some_and(|id| pattern::matches_parts(parts.iter(), id)) {
            return Ok(());
        }
        Err(Reason::WrongProviderId.because(format!(
            "the Node's providerID is {}, but must be {}; register the Node with the kubelet's --provider-id",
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
