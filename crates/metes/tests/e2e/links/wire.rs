//! A TCP relay to the API server that can be slow or go silent. TLS and HTTP/2 pass through it untouched.
//!
//! The benchmarks use this file too.

use std::{
    net::SocketAddr,
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use metes_testbed::Cluster;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    sync::{mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep_until},
};

#[derive(Clone, Copy, Debug)]
pub(crate) enum Silence {
    /// The client's packets are dropped, so not even TCP answers.
    Dropped,
    /// A proxy has lost its backend, and still answers TCP keepalives.
    Proxied,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Speed {
    pub(crate) round_trip: Duration,
    /// Shared by all connections, in each direction. `None` is unlimited.
    pub(crate) bits_per_second: Option<f64>,
}

pub(crate) struct Wire {
    address: SocketAddr,
    state: Arc<State>,
    _relay: JoinSet<()>,
}

struct State {
    speed: Speed,
    silence: watch::Sender<Silence>,
    refuses: AtomicBool,
    to_server: Direction,
    to_client: Direction,
}

#[derive(Default)]
struct Direction {
    bytes: AtomicUsize,
    busy_until: Mutex<Option<Instant>>,
}

impl Wire {
    pub(crate) async fn start(cluster: &Cluster, speed: Speed) -> Self {
        let server: SocketAddr = cluster.url().trim_start_matches("https://").parse().unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (refuses, to_server, to_client) = Default::default();
        let state =
            Arc::new(State { speed, silence: watch::Sender::new(Silence::Proxied), refuses, to_server, to_client });
        let (address, shared, mut relay) = (listener.local_addr().unwrap(), state.clone(), JoinSet::new());
        relay.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((client, _)) = listener.accept().await {
                if !shared.refuses.load(Relaxed) {
                    connections.spawn(carry(client, server, shared.clone()));
                }
            }
        });
        Self { address, state, _relay: relay }
    }

    /// A kubeconfig that goes through this wire.
    pub(crate) fn kubeconfig_as(&self, cluster: &Cluster, user: &str, groups: &[&str]) -> PathBuf {
        let file = cluster.kubeconfig_as(user, groups);
        let text = std::fs::read_to_string(&file).unwrap();
        std::fs::write(&file, text.replace(&cluster.url(), &format!("https://{}", self.address))).unwrap();
        file
    }

    /// Silences the open connections for good. New ones are not affected.
    pub(crate) fn silence(&self, kind: Silence) {
        self.state.silence.send_replace(kind);
    }

    /// Whether new connections are closed at once.
    pub(crate) fn refuse(&self, refuses: bool) {
        self.state.refuses.store(refuses, Relaxed);
    }

    /// The bytes so far, in both directions.
    pub(crate) fn bytes(&self) -> usize {
        self.state.to_server.bytes.load(Relaxed) + self.state.to_client.bytes.load(Relaxed)
    }
}

async fn carry(mut client: TcpStream, server: SocketAddr, state: Arc<State>) -> std::io::Result<()> {
    let mut silence = state.silence.subscribe();
    let mut server = TcpStream::connect(server).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
    tokio::select! {
        ended = pump(from_client, to_server, state.speed, &state.to_server) => return ended,
        ended = pump(from_server, to_client, state.speed, &state.to_client) => return ended,
        _ = silence.changed() => {}
    }
    if matches!(*silence.borrow(), Silence::Dropped) {
        drop_packets(&client);
    }
    std::future::pending().await
}

/// Has the kernel discard what arrives for this one socket. Unlike a firewall rule, that needs no privileges.
#[cfg(target_os = "linux")]
fn drop_packets(socket: &TcpStream) {
    const RETURN: u16 = 0x06;
    let keep_no_bytes = socket2::SockFilter::new(RETURN, 0, 0, 0);
    socket2::SockRef::from(socket).attach_filter(&[keep_no_bytes]).expect("cannot attach a socket filter");
}

#[cfg(not(target_os = "linux"))]
fn drop_packets(_: &TcpStream) {
    panic!("dropping packets needs Linux");
}

async fn pump(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, speed: Speed, way: &Direction) -> std::io::Result<()> {
    // Reading a little ahead keeps the timer's granularity from lowering the rate.
    const AHEAD: Duration = Duration::from_millis(20);
    let (sender, mut in_flight) = mpsc::channel(256);
    let read = async move {
        let mut buffer = vec![0; 16 << 10];
        while let Ok(size @ 1..) = from.read(&mut buffer).await {
            way.bytes.fetch_add(size, Relaxed);
            let takes = Duration::from_secs_f64(speed.bits_per_second.map_or(0.0, |rate| 8.0 * size as f64 / rate));
            let sent = {
                let (mut busy_until, now) = (way.busy_until.lock().unwrap(), Instant::now());
                let begins = busy_until.map_or(now, |until| until.max(now));
                *busy_until.insert(begins + takes)
            };
            let _ = sender.send((sent + speed.round_trip / 2, buffer[..size].to_vec())).await;
            wait_until(sent - AHEAD).await;
        }
        Ok(())
    };
    let write = async {
        while let Some((arrives, data)) = in_flight.recv().await {
            wait_until(arrives).await;
            to.write_all(&data).await?;
        }
        Ok(())
    };
    tokio::try_join!(read, write).map(drop)
}

/// A timer takes up to a millisecond even for a time that has passed.
async fn wait_until(time: Instant) {
    if Instant::now() < time {
        sleep_until(time).await;
    }
}
