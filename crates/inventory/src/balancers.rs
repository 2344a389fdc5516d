//! Load balancers that are only addresses, handed to kube-vip or MetalLB to announce.
//!
//! The Services' status records who has which address, so there is no other state to store or to lose.

use std::{
    cell::LazyCell,
    collections::{HashMap, HashSet},
    net::IpAddr,
    sync::Arc,
    time::Duration,
};

use kube::ResourceExt;
use metes_api::keys;
use metes_ccm::{Balancer, Cluster, Error, LoadBalancers, Node, Result, Service, async_trait};
use parking_lot::Mutex;

use crate::{
    allocate::{AllocationError, Family, Request, allocate},
    handover::{self, Handover, load_balancer_ip},
    inventory::Current,
};

/// How soon a Service notices that an address has become free.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// The addresses that this process has assigned. A Service's status shows them late, and loses them if its type
/// changes.
#[derive(Default)]
pub(crate) struct Ledger {
    by_uid: HashMap<String, Vec<IpAddr>>,
    given: HashSet<IpAddr>,
}

impl Ledger {
    fn set(&mut self, uid: &str, addresses: &[IpAddr]) {
        self.by_uid.remove(uid).iter().flatten().for_each(|address| _ = self.given.remove(address));
        if !addresses.is_empty() {
            self.given.extend(addresses);
            self.by_uid.insert(uid.into(), addresses.into());
        }
    }
}

pub(crate) struct Pools {
    pub(crate) current: Current,
    pub(crate) cluster: Cluster,
    pub(crate) ledger: Mutex<Ledger>,
}

fn refused(message: String) -> Error {
    Error::new(message).reason("AddressRefused")
}

fn parse(field: &str, text: &str) -> Result<Vec<IpAddr>> {
    let invalid = || format!("{field} is {text:?}; give one IP address, or one of each family separated by a comma");
    handover::parse(text).ok_or_else(|| refused(invalid()))
}

fn read_request(service: &Service, handover: &Handover<'_>, held: Vec<IpAddr>, former: Vec<IpAddr>) -> Result<Request> {
    let (spec, annotation) = (service.spec.as_ref(), |key| service.annotations().get(key));
    let requests = [
        annotation(keys::ADDRESSES).map(|text| (keys::ADDRESSES, text)),
        load_balancer_ip(service).map(|text| ("spec.loadBalancerIP", text)),
        handover.request(),
    ];
    let requested = requests.into_iter().flatten().next().map_or(Ok(Vec::new()), |(field, text)| parse(field, text))?;
    // A speaker would announce spec.loadBalancerIP regardless of the annotation.
    if let Some(other) = load_balancer_ip(service).filter(|ip| !ip.parse().is_ok_and(|ip| requested.contains(&ip))) {
        let key = keys::ADDRESSES;
        return Err(refused(format!(
            "spec.loadBalancerIP is {other:?}, which {key} does not list; remove one of them"
        )));
    }
    let family = |name: &String| if name == "IPv6" { Family::IPv6 } else { Family::IPv4 };
    Ok(Request {
        families: spec
            .and_then(|spec| spec.ip_families.as_ref())
            .map_or(vec![Family::IPv4], |all| all.iter().map(family).collect()),
        needs_all_families: spec.and_then(|spec| spec.ip_family_policy.as_deref()) == Some("RequireDualStack"),
        pool: annotation(keys::ADDRESS_POOL).cloned(),
        requested,
        held,
        former,
    })
}

fn explain(refusal: AllocationError, request: &Request) -> Error {
    let pools = request.pool.as_ref().map_or("the address pools".into(), |name| format!("the address pool {name:?}"));
    match refusal {
        AllocationError::NoSuchPool(name) => {
            refused(format!("the inventory has no address pool {name:?}; correct {}", keys::ADDRESS_POOL))
        }
        AllocationError::WrongFamily(address) => refused(format!(
            "the Service requests {address}, but can have only one address of each family in its spec.ipFamilies; \
             change the request or the families"
        )),
        AllocationError::Outside(address) => {
            refused(format!("the Service requests {address}, which is not in {pools}; request an address from there"))
        }
        AllocationError::Taken(address) => refused(format!(
            "the Service requests {address}, which another Service has, and will wait until it is free"
        ))
        .retry_after(RETRY_AFTER),
        AllocationError::Empty(family) => {
            let message =
                format!("no {family:?} address is free in {pools}; add some to addressPools in the inventory");
            Error::new(message).reason("AddressPoolEmpty").retry_after(RETRY_AFTER)
        }
    }
}

#[async_trait]
impl LoadBalancers for Pools {
    async fn ensure(&self, service: &Service, _: &[Arc<Node>]) -> Result<Balancer> {
        let (inventory, uid) = (self.current.read().clone(), service.uid().unwrap_or_default());
        let handover = Handover::new(service, inventory.speaker.kind);
        let mut ledger = self.ledger.lock();
        let own = ledger.by_uid.get(&uid).cloned().unwrap_or_default();
        let is_anothers = |address: &IpAddr| ledger.given.contains(address) && !own.contains(address);
        let shown = LazyCell::new(|| {
            let all = self.cluster.load_balancer_addresses().into_iter();
            all.filter(|(_, holder)| **holder != *uid).map(|(address, _)| address).collect::<HashSet<_>>()
        });
        let is_taken = |address| is_anothers(&address) || shown.contains(&address);
        let (assigned, is_copy) = (handover.assigned(), handover.is_copy());
        let ingress = service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_ref());
        let mut held: Vec<IpAddr> =
            ingress.into_iter().flatten().filter_map(|it| it.ip.as_ref()?.parse().ok()).collect();
        // If two Services show the same address, it stays with the one that it was assigned to.
        let was_given = |address: &IpAddr| own.contains(address) || (!is_copy && assigned.contains(address));
        held.retain(|address| !is_anothers(address) && (was_given(address) || !is_taken(*address)));
        let allocated =
            read_request(service, &handover, held.clone(), [&own[..], &assigned].concat()).and_then(|request| {
                allocate(&request, &inventory.pools, is_taken).map_err(|refusal| explain(refusal, &request))
            });
        let kept = if own.is_empty() { &held } else { &own };
        let addresses = allocated.map_err(|error| match handover.request() {
            // The user wrote the speaker's annotation, so it is not changed.
            Some((key, text)) if handover::parse(text).is_some_and(|it| it != *kept) => error.context(format!(
                "kube-vip or MetalLB may still announce the address, because the annotation {key} lists it; correct or remove that annotation"
            )),
            _ if handover.is_stale(kept) => error.leaving(handover.give(kept)),
            _ => error,
        })?;
        ledger.set(&uid, &addresses);
        Ok(handover.give(&addresses))
    }

    async fn delete(&self, service: &Service) -> Result<()> {
        self.ledger.lock().set(&service.uid().unwrap_or_default(), &[]);
        Ok(())
    }

    fn leftovers(&self, service: &Service) -> Vec<String> {
        handover::leftovers(service)
    }

    fn has_backends(&self) -> bool {
        false
    }
}
