//! Which addresses a Service gets.

use std::net::IpAddr;

use crate::pool::Pool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Family {
    IPv4,
    IPv6,
}

impl Family {
    fn has(self, address: &IpAddr) -> bool {
        address.is_ipv4() == (self == Self::IPv4)
    }
}

#[derive(Debug, Default)]
pub(crate) struct Request {
    /// The first family is required.
    pub(crate) families: Vec<Family>,
    pub(crate) needs_all_families: bool,
    pub(crate) pool: Option<String>,
    pub(crate) requested: Vec<IpAddr>,
    /// The Service's current addresses. It keeps them even if the file no longer has them, since it may be truncated.
    pub(crate) held: Vec<IpAddr>,
    /// The addresses that the Service's annotations say it had. They may have been copied from another Service.
    pub(crate) former: Vec<IpAddr>,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum AllocationError {
    NoSuchPool(String),
    WrongFamily(IpAddr),
    Outside(IpAddr),
    Taken(IpAddr),
    Empty(Family),
}

/// One address for each family. `is_taken` says whether another Service has an address.
pub(crate) fn allocate(
    request: &Request,
    pools: &[Pool],
    is_taken: impl Fn(IpAddr) -> bool,
) -> Result<Vec<IpAddr>, AllocationError> {
    let allowed: Vec<_> =
        pools.iter().filter(|pool| request.pool.as_ref().is_none_or(|name| *name == pool.name)).collect();
    let is_allowed = |address: &IpAddr| allowed.iter().any(|pool| pool.contains(*address));
    // A held address is given up only if it is in another pool than the requested one, and both pools exist.
    let may_keep = |address: &IpAddr| {
        allowed.is_empty() || is_allowed(address) || !pools.iter().any(|pool| pool.contains(*address))
    };
    let no_pool = || request.pool.clone().filter(|_| allowed.is_empty()).map(AllocationError::NoSuchPool);

    for (index, address) in request.requested.iter().enumerate() {
        let is_second = request.requested[..index].iter().any(|other| other.is_ipv4() == address.is_ipv4());
        if is_second || !request.families.iter().any(|family| family.has(address)) {
            return Err(AllocationError::WrongFamily(*address));
        }
    }
    let mut given = Vec::new();
    for (index, family) in request.families.iter().enumerate() {
        let held = request.held.iter().copied().find(|address| family.has(address) && may_keep(address));
        if let Some(requested) = request.requested.iter().copied().find(|address| family.has(address)) {
            match requested {
                _ if Some(requested) == held => {}
                _ if !is_allowed(&requested) => return Err(no_pool().unwrap_or(AllocationError::Outside(requested))),
                _ if is_taken(requested) => return Err(AllocationError::Taken(requested)),
                _ => {}
            }
            given.push(requested);
            continue;
        }
        // MetalLB takes both addresses of a Service from one pool, so the pool of the first address is tried first.
        let holds_first = |pool: &&&Pool| given.first().is_some_and(|first| pool.contains(*first));
        let ranges = allowed.iter().filter(holds_first).chain(&allowed).flat_map(|pool| &pool.ranges);
        let fresh = ranges.filter(|range| family.has(&range.first)).flat_map(|range| range.addresses());
        let former = request.former.iter().copied().filter(|address| family.has(address) && is_allowed(address));
        match held.or_else(|| former.chain(fresh).find(|address| !is_taken(*address))) {
            Some(address) => given.push(address),
            None if index == 0 || request.needs_all_families => {
                return Err(no_pool().unwrap_or(AllocationError::Empty(*family)));
            }
            None => {}
        }
    }
    Ok(given)
}

#[cfg(test)]
mod tests {
    use super::{AllocationError::*, Family::*, *};

    fn ips(text: &str) -> Vec<IpAddr> {
        text.split_whitespace().map(|ip| ip.parse().unwrap()).collect()
    }

    #[test]
    fn a_request_comes_first_then_what_it_has_then_the_first_free_address() {
        let pool = |name: &str, ranges: &[&str]| Pool {
            name: name.into(),
            ranges: ranges.iter().map(|range| range.parse().unwrap()).collect(),
        };
        let pools = [
            pool("a", &["192.0.2.0/31", "192.0.2.9"]),
            pool("wide", &["2001:db8:1::/48"]),
            pool("b", &["198.51.100.1-198.51.100.2", "2001:db8:2::1"]),
        ];
        let v4 = || Request { families: vec![IPv4], ..Request::default() };
        let dual = || Request { families: vec![IPv4, IPv6], ..Request::default() };
        let from = |name: &str, request| Request { pool: Some(name.into()), ..request };
        let one = |text| ips(text)[0];
        for (request, taken, expected) in [
            (v4(), "", Ok("192.0.2.0")),
            (v4(), "192.0.2.0 192.0.2.1", Ok("192.0.2.9")),
            (v4(), "192.0.2.0 192.0.2.1 192.0.2.9", Ok("198.51.100.1")),
            (from("a", v4()), "192.0.2.0 192.0.2.1 192.0.2.9", Err(Empty(IPv4))),
            (from("typo", v4()), "", Err(NoSuchPool("typo".into()))),
            (Request { families: vec![IPv6], ..v4() }, "2001:db8:1::", Ok("2001:db8:1::1")),
            (dual(), "", Ok("192.0.2.0 2001:db8:1::")),
            (Request { held: ips("198.51.100.2"), ..dual() }, "", Ok("198.51.100.2 2001:db8:2::1")),
            (from("a", dual()), "", Ok("192.0.2.0")),
            (from("a", Request { needs_all_families: true, ..dual() }), "", Err(Empty(IPv6))),
            (Request { held: ips("203.0.113.1 2001:db8:2::1"), ..v4() }, "", Ok("203.0.113.1")),
            (from("cut-off", Request { held: ips("203.0.113.1"), ..v4() }), "", Ok("203.0.113.1")),
            (from("a", Request { held: ips("203.0.113.1"), ..v4() }), "", Ok("203.0.113.1")),
            (from("b", Request { held: ips("192.0.2.1"), ..v4() }), "", Ok("198.51.100.1")),
            (Request { former: ips("192.0.2.9"), ..v4() }, "", Ok("192.0.2.9")),
            (Request { former: ips("192.0.2.9"), ..v4() }, "192.0.2.9", Ok("192.0.2.0")),
            (Request { former: ips("203.0.113.1"), ..v4() }, "", Ok("192.0.2.0")),
            (Request { requested: ips("192.0.2.9"), held: ips("192.0.2.0"), ..v4() }, "", Ok("192.0.2.9")),
            (Request { requested: ips("192.0.2.9"), ..v4() }, "192.0.2.9", Err(Taken(one("192.0.2.9")))),
            (Request { requested: ips("192.0.2.2"), ..v4() }, "", Err(Outside(one("192.0.2.2")))),
            (from("b", Request { requested: ips("192.0.2.9"), ..v4() }), "", Err(Outside(one("192.0.2.9")))),
            (Request { requested: ips("2001:db8:2::1"), ..v4() }, "", Err(WrongFamily(one("2001:db8:2::1")))),
            (Request { requested: ips("192.0.2.0 192.0.2.1"), ..dual() }, "", Err(WrongFamily(one("192.0.2.1")))),
        ] {
            assert_eq!(allocate(&request, &pools, |ip| ips(taken).contains(&ip)), expected.map(ips), "{request:?}");
        }
    }
}
