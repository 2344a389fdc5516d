//! A port for the CCM's own server that nothing else on the host has.

use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result};

use super::flags::CommandLine;

const FLAG: &str = "secure-port";
const STOCK: u16 = 10258;

/// Keeps other `metes run` commands off a TCP port that the CCM has yet to bind, by holding the UDP port of that number.
pub(super) struct Reservation(#[expect(dead_code, reason = "held until dropped")] UdpSocket);

fn reserve(address: IpAddr, port: u16) -> Option<(u16, Reservation)> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
    let port = socket.local_addr().ok()?.port();
    TcpListener::bind((address, port)).ok().map(|_| (port, Reservation(socket)))
}

pub(super) fn make_free(command: &mut CommandLine) -> Result<Option<Reservation>> {
    // A port of 0 is off, and what is no number is the CCM's to refuse.
    let Some(port) = command.get(FLAG).map_or(Some(STOCK), |text| text.parse().ok()).filter(|port| *port > 0) else {
        return Ok(None);
    };
    let address =
        command.get("bind-address").and_then(|text| text.parse().ok()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
    if let Some((_, reservation)) = reserve(address, port) {
        return Ok(Some(reservation));
    }
    let free = (0..16).find_map(|_| reserve(address, 0));
    let (free, reservation) = free.with_context(|| format!("no port is free on {address}; check --bind-address"))?;
    tracing::info!("port {port} is taken, so the CCM serves on port {free}");
    command.set(FLAG, &free.to_string(), "that port is taken");
    Ok(Some(reservation))
}
