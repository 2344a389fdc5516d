//! Copies of a Service that would take over the original's load balancer.
//!
//! Many vendors find a load balancer by a name or an ID in an annotation. A second class in the same account would take
//! over the original's load balancer, and delete it when the copy is deleted.

use super::{Decision, Service, Why};
use crate::Classes;

#[derive(PartialEq, Eq)]
enum Identifier {
    Id,
    Name,
}

/// Vendors' keys differ in their punctuation, as in `do-loadbalancer-name` and `load-balancer.hetzner.cloud/name`.
fn identifier(key: &str) -> Option<Identifier> {
    let letters = |text: &str| text.chars().filter(char::is_ascii_alphanumeric).collect::<String>().to_lowercase();
    let (domain, name) = key.split_once('/')?;
    let name = letters(name);
    let (stem, kind) = match name.strip_suffix("uuid").or(name.strip_suffix("id")) {
        Some(stem) => (stem, Identifier::Id),
        None => (name.strip_suffix("name").or(name.strip_suffix("label"))?, Identifier::Name),
    };
    let is_load_balancer = match stem {
        "" => letters(domain).starts_with("loadbalancer"),
        stem => ["balancer", "lb", "balancerexist", "balancercceadd"].iter().any(|end| stem.ends_with(end)),
    };
    is_load_balancer.then_some(kind)
}

/// Whether the annotation with this key holds the name or the ID of a load balancer.
pub fn names_load_balancer(key: &str) -> bool {
    identifier(key).is_some()
}

impl Service {
    /// The annotation's key, and the first of `others` with the same load balancer ID or, with `by_name`, name.
    fn sharing<'a>(&self, by_name: bool, mut others: impl Iterator<Item = &'a Self>) -> Option<(&str, &'a Self)> {
        let is_comparable = |(key, _): &(&str, &str)| by_name || identifier(key) == Some(Identifier::Id);
        let names: Vec<_> = self.balancer_names.iter().filter(is_comparable).collect();
        if names.is_empty() {
            return None;
        }
        others.find_map(|other| {
            let (key, _) = names.iter().find(|(key, value)| other.balancer_names.get(key) == Some(value))?;
            (other.uid != self.uid).then_some((*key, other))
        })
    }

    /// The first of `others` whose load balancer has the ID that this Service has in an annotation.
    pub fn original<'a>(&self, others: impl Iterator<Item = &'a Self>) -> Option<&'a Self> {
        self.sharing(false, others).map(|(_, other)| other)
    }
}

impl Decision {
    /// Refuses a Service that has never had an owner, if its annotations name the load balancer of one of `others`.
    ///
    /// Two accounts can use the same load balancer name, so a shared name counts only for a trial. The original's own
    /// class may own the copy, because some vendors share a load balancer that way. No class may own a copy that is
    /// being deleted, because its CCM would delete the original's load balancer.
    pub fn unless_copy<'a>(
        self,
        service: &Service,
        classes: &Classes,
        others: impl Iterator<Item = &'a Service>,
    ) -> Self {
        if service.stamp.is_some() || service.has_address || service.record(classes).is_some() {
            return self;
        }
        let shared = match self.stamp.as_ref().and_then(|stamp| classes.get(stamp.owner.as_str())) {
            _ if self.direct || matches!(self.why, Why::Foreign | Why::NoLoadBalancer) => None,
            _ if service.terminating => service.sharing(false, others.filter(|other| other.stamp.is_some())),
            Some(owner) if owner.is_scoped() => {
                let is_anothers =
                    |other: &&Service| other.stamp.as_ref().map_or(other.has_address, |it| it.owner != owner.name);
                service.sharing(owner.trial, others.filter(is_anothers))
            }
            _ => None,
        };
        shared.map_or(self, |(annotation, original)| {
            Self::nobody(Why::Copy { annotation: annotation.into(), original: original.reference().into() })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_name_or_id_of_the_load_balancer_itself_counts() {
        for (key, names_one) in [
            ("kubernetes.digitalocean.com/load-balancer-id", true),
            ("service.beta.kubernetes.io/do-loadbalancer-name", true),
            ("load-balancer.hetzner.cloud/name", true),
            ("loadbalancer.openstack.org/load-balancer-id", true),
            ("service.beta.kubernetes.io/linode-loadbalancer-nodebalancer-id", true),
            ("kubernetes.io/elb.id", true),
            ("loadbalancer.openstack.org/subnet-id", false),
            ("load-balancer.hetzner.cloud/hostname", false),
            ("service.beta.kubernetes.io/do-loadbalancer-certificate-id", false),
            ("app.kubernetes.io/name", false),
            ("id", false),
        ] {
            assert_eq!(names_load_balancer(key), names_one, "{key}");
        }
    }
}
