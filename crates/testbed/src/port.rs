//! Ports for servers that must be told their port.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};

/// A free TCP port on loopback, which no other test is given while this value lives.
#[derive(Debug)]
pub struct Port {
    number: u16,
    /// Holding the UDP port of the same number is a lock that works across processes.
    _lock: UdpSocket,
}

impl Port {
    /// Picks from below the ephemeral range, where no outgoing connection can take the port before its server does,
    /// and above the ports that `metes inject` gives out.
    pub fn reserve() -> Self {
        let reserve = |number| {
            let lock = UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            TcpListener::bind((Ipv4Addr::LOCALHOST, number)).ok()?;
            Some(Self { number, _lock: lock })
        };
        (30_000..32_768).find_map(reserve).expect("no free port on loopback")
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }
}
