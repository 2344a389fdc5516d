//! A Service's annotations: which are the user's requests, and what the speaker is told.

use std::net::IpAddr;

use kube::{Resource, ResourceExt};
use metes_api::keys;
use metes_ccm::{Balancer, Service};

use crate::inventory::SpeakerKind;

const KUBE_VIP: &str = "kube-vip.io/loadbalancerIPs";
const METAL_LB: &str = "metallb.io/loadBalancerIPs";

pub(crate) fn parse(text: &str) -> Option<Vec<IpAddr>> {
    text.split(',').map(|address| address.trim().parse().ok()).collect()
}

fn join(addresses: &[IpAddr]) -> String {
    addresses.iter().map(ToString::to_string).collect::<Vec<_>>().join(",")
}

pub(crate) fn load_balancer_ip(service: &Service) -> Option<&String> {
    service.spec.as_ref()?.load_balancer_ip.as_ref().filter(|ip| !ip.is_empty())
}

/// The speakers' annotations that still hold the value that this provider wrote.
fn own_annotations(service: &Service) -> impl Iterator<Item = &'static str> {
    let annotation = |key: &str| service.annotations().get(key);
    [KUBE_VIP, METAL_LB]
        .into_iter()
        .filter(move |key| annotation(key).is_some() && annotation(key) == annotation(keys::HANDED_OVER))
}

/// The annotations to remove when the load balancer is deleted.
pub(crate) fn leftovers(service: &Service) -> Vec<String> {
    let notes = [keys::ASSIGNED_ADDRESSES, keys::ASSIGNED_TO, keys::HANDED_OVER]
        .into_iter()
        .filter(|key| service.annotations().contains_key(*key));
    own_annotations(service).chain(notes).map(Into::into).collect()
}

/// A Service, and the annotation that its speaker reads.
pub(crate) struct Handover<'a> {
    service: &'a Service,
    key: &'static str,
}

impl<'a> Handover<'a> {
    pub(crate) fn new(service: &'a Service, speaker: SpeakerKind) -> Self {
        Self { service, key: if speaker == SpeakerKind::MetalLb { METAL_LB } else { KUBE_VIP } }
    }

    /// The addresses that were assigned to the Service, or to the Service that it was copied from.
    pub(crate) fn assigned(&self) -> Vec<IpAddr> {
        self.service.annotations().get(keys::ASSIGNED_ADDRESSES).and_then(|text| parse(text)).unwrap_or_default()
    }

    pub(crate) fn is_copy(&self) -> bool {
        self.service.annotations().get(keys::ASSIGNED_TO) != self.service.meta().uid.as_ref()
    }

    /// The speaker's annotation and its value, if the user has written it.
    pub(crate) fn request(&self) -> Option<(&'static str, &'a String)> {
        let text = self.service.annotations().get(self.key)?;
        own_annotations(self.service).all(|key| key != self.key).then_some((self.key, text))
    }

    /// The load balancer at `addresses`, with them in the annotation that the speaker reads.
    pub(crate) fn give(&self, addresses: &[IpAddr]) -> Balancer {
        let (mut balancer, text) = (Balancer::at(addresses.iter().copied()), join(addresses));
        let mut set = |key: &str, value: Option<&String>| balancer.annotations.insert(key.into(), value.cloned());
        own_annotations(self.service).chain([keys::HANDED_OVER]).for_each(|key| _ = set(key, None));
        if addresses.is_empty() {
            return balancer;
        }
        set(keys::ASSIGNED_ADDRESSES, Some(&text));
        set(keys::ASSIGNED_TO, self.service.meta().uid.as_ref());
        // MetalLB refuses a Service with both spec.loadBalancerIP and its annotation. A user's annotation is left
        // alone.
        let is_already_set = (self.key == METAL_LB && load_balancer_ip(self.service).is_some())
            || self.request().is_some_and(|(_, request)| parse(request).is_some_and(|it| it == addresses));
        if !is_already_set {
            set(self.key, Some(&text));
            set(keys::HANDED_OVER, Some(&text));
        }
        balancer
    }

    /// Whether an annotation of this provider gives the speaker other addresses than `kept`, as on a copied Service.
    pub(crate) fn is_stale(&self, kept: &[IpAddr]) -> bool {
        own_annotations(self.service).any(|key| parse(&self.service.annotations()[key]).is_none_or(|it| it != kept))
    }
}
