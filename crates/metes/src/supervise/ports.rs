//! Ports for the CCM's own servers that nothing else on the host has.

use std::net::{IpAddr, Ipv4Addr, TcpListener, UdpSocket};

use anyhow::{Context, Result};

use super::help;
use crate::launch::command_line::CommandLine;

/// Each server's flags for its port and its address, and its stock port.
const SERVERS: [(&str, &str, u16); 2] =
    [("secure-port", "bind-address", 10258), ("webhook-secure-port", "webhook-bind-address", 10260)];

/// Keeps other `metes run` commands off a TCP port that the CCM has yet to bind, by holding the UDP port of that number.
pub(super) struct Reservation(#[expect(dead_code, reason = "held until dropped")] UdpSocket);

fn reserve(address: IpAddr, port: u16) -> Option<(u16, Reservation)> {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, port)).ok()?;
    let port = socket.local_addr().ok()?.port();
    TcpListener::bind((address, port)).ok().map(|_| (port, Reservation(socket)))
}

/// Some builds bind the webhook port only for a webhook, some always, and the oldest have no flag for it.
async fn may_need_webhook_port(command: &CommandLine) -> bool {
    let (flag, address_flag, stock) = SERVERS[1];
    let address =
        command.get(address_flag).and_then(|text| text.parse().ok()).unwrap_or(IpAddr::from(Ipv4Addr::LOCALHOST));
    command.get("webhooks").or(command.get(flag)).is_some()
        || (TcpListener::bind((address, stock)).is_err() && help::ask(command).await.contains(flag))
}

pub(super) async fn make_free(command: &mut CommandLine) -> Result<Vec<Reservation>> {
    let has_webhooks = may_need_webhook_port(command).await;
    let mut reservations = Vec::new();
    for (flag, address_flag, stock) in SERVERS.into_iter().take(1 + usize::from(has_webhooks)) {
        // A port of 0 is off, and what is no number is the CCM's to refuse.
        let Some(port) = command.get(flag).map_or(Some(stock), |text| text.parse().ok()).filter(|port| *port > 0)
        else {
            continue;
        };
        let address =
            command.get(address_flag).and_then(|text| text.parse().ok()).unwrap_or(Ipv4Addr::UNSPECIFIED.into());
        let found = reserve(address, port).or_else(|| (0..16).find_map(|_| reserve(address, 0)));
        let (free, reservation) =
            found.with_context(|| format!("no port is free on {address}; check --{address_flag}"))?;
        if free != port {
            tracing::info!("port {port} is taken, so the CCM serves on port {free}");
            command.set(flag, &free.to_string(), "that port is taken");
        }
        reservations.push(reservation);
    }
    Ok(reservations)
}
