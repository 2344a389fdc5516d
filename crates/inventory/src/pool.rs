//! Pools of addresses for load balancers.

use std::{fmt, net::IpAddr, str::FromStr};

use ipnet::{IpAddrRange, IpNet, Ipv4AddrRange, Ipv6AddrRange};

#[derive(Debug, PartialEq)]
pub(crate) struct Pool {
    pub(crate) name: String,
    pub(crate) ranges: Vec<Range>,
}

impl Pool {
    pub(crate) fn contains(&self, address: IpAddr) -> bool {
        self.ranges.iter().any(|range| (range.first..=range.last).contains(&address))
    }
}

/// Addresses of one family, from the first to the last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Range {
    pub(crate) first: IpAddr,
    pub(crate) last: IpAddr,
}

impl Range {
    pub(crate) fn addresses(self) -> impl Iterator<Item = IpAddr> {
        let all = match (self.first, self.last) {
            (IpAddr::V4(first), IpAddr::V4(last)) => Some(IpAddrRange::from(Ipv4AddrRange::new(first, last))),
            (IpAddr::V6(first), IpAddr::V6(last)) => Some(IpAddrRange::from(Ipv6AddrRange::new(first, last))),
            _ => None,
        };
        all.into_iter().flatten()
    }
}

impl FromStr for Range {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if let Ok(net) = text.trim().parse::<IpNet>() {
            // 192.0.2.20/28 may mean from .16 or from .20, and a wrong guess would hand out somebody else's addresses.
            let (block, first, last) = (net.trunc(), net.addr(), net.broadcast());
            if net != block {
                return Err(format!("{text:?} is not the start of its CIDR block; write {block}, or {first}-{last}"));
            }
            return Ok(Self { first, last });
        }
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse::<IpAddr>(), last.trim().parse::<IpAddr>()) {
            (Ok(first), Ok(last)) if first.is_ipv4() == last.is_ipv4() && first <= last => Ok(Self { first, last }),
            (Ok(_), Ok(_)) => Err(format!("{text:?} must go from a lower to a higher address of one family")),
            _ => Err(format!("{text:?} must be like 192.0.2.16/28, 192.0.2.16-192.0.2.20 or 192.0.2.16")),
        }
    }
}

impl fmt::Display for Range {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}-{}", self.first, self.last)
    }
}
