//! A client that keeps sending requests through a load balancer.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use jiff::Timestamp;
use tokio::task::JoinHandle;

use crate::health::http_get_at;
use crate::wait;

const INTERVAL: Duration = Duration::from_millis(25);
const TIMEOUT: Duration = Duration::from_secs(10);
/// Enough successes in a row to have reached every backend several times.
const STREAK: usize = 20;

#[derive(Default)]
struct Tally {
    succeeded: usize,
    streak: usize,
    failures: Vec<Timestamp>,
}

/// Sends 40 requests a second, each on a new connection and with no retry, until it is dropped.
pub struct Traffic {
    tally: Arc<Mutex<Tally>>,
    client: JoinHandle<()>,
}

impl Traffic {
    /// Waits until the load balancer at this IP address serves on port 80. Counts requests from then on.
    pub async fn start(address: &str) -> Self {
        let (target, tally) = (SocketAddr::new(address.parse().unwrap(), 80), Arc::<Mutex<Tally>>::default());
        let traffic = Self { client: tokio::spawn(send(target, tally.clone())), tally };
        wait::for_(&format!("{address} to serve"), async || traffic.tally.lock().unwrap().streak >= STREAK).await;
        *traffic.tally.lock().unwrap() = Tally::default();
        traffic
    }

    /// Waits for a few more requests. Returns how many have succeeded so far, and when each of the others failed.
    pub async fn outcome(&self) -> (usize, Vec<Timestamp>) {
        let read = || {
            let tally = self.tally.lock().unwrap();
            (tally.succeeded, tally.failures.clone())
        };
        let total = |(succeeded, failures): &(usize, Vec<_>)| succeeded + failures.len();
        let before = total(&read());
        wait::until("more requests", async || Some(read()).filter(|now| total(now) >= before + STREAK)).await
    }
}

async fn send(target: SocketAddr, tally: Arc<Mutex<Tally>>) {
    let mut ticks = tokio::time::interval(INTERVAL);
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        let reply = tokio::time::timeout(TIMEOUT, http_get_at(target, "/")).await;
        let mut tally = tally.lock().unwrap();
        if matches!(reply, Ok(Some((200, _)))) {
            tally.succeeded += 1;
            tally.streak += 1;
        } else {
            tally.streak = 0;
            tally.failures.push(Timestamp::now());
        }
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.client.abort();
    }
}
