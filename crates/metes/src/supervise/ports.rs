//! Finds out which of a CCM's ports are taken on this host, and finds free ones.

use std::net::{IpAddr, Ipv4Addr, SocketAddr, TcpListener};

use anyhow::{Context, Result};

use crate::launch::{Invocation, presets::Server};

/// The addresses on which `server` may listen, each with whether that is certain. A default port that only some builds
/// have is not certain.
pub(super) fn addresses(ccm: &Invocation, server: &Server) -> Vec<(SocketAddr, bool)> {
    let known = ccm.address(server);
    let host = known.map(|(host, _)| host).or(server.host_flag.as_ref().and_then(|flag| ccm.line.get(flag)));
    let host = host.and_then(|text| text.trim_matches(['[', ']']).parse::<IpAddr>().ok());
    let possible = server.possible_port.filter(|_| ccm.get(&server.setting).is_none());
    let ports = known.map(|(_, port)| (port, true)).into_iter().chain(possible.map(|port| (port, false)));
    ports.map(|(port, is_certain)| ((host.unwrap_or(Ipv4Addr::UNSPECIFIED.into()), port).into(), is_certain)).collect()
}

pub(super) fn is_taken(address: SocketAddr) -> bool {
    TcpListener::bind(address).is_err_and(|error| error.kind() == std::io::ErrorKind::AddrInUse)
}

pub(super) fn free_on(host: IpAddr) -> Result<u16> {
    let listener = TcpListener::bind((host, 0));
    let listener = listener.with_context(|| format!("the CCM cannot listen on {host}; correct its bind address"))?;
    Ok(listener.local_addr()?.port())
}
