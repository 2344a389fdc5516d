//! Catches the signals that end a command, or that `run` forwards to its CCM.

use anyhow::Result;
use futures::future::select_all;
use rustix::process::Signal;
use tokio::signal::unix::{self, SignalKind};

pub(crate) struct Signals(Vec<(Signal, unix::Signal)>);

impl Signals {
    pub(crate) fn catch(signals: &[Signal]) -> Result<Self> {
        let catch = |signal: &Signal| Ok((*signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
        signals.iter().map(catch).collect::<Result<_>>().map(Self)
    }

    pub(crate) fn catch_shutdown() -> Result<Self> {
        Self::catch(&[Signal::INT, Signal::TERM])
    }

    pub(crate) async fn next(&mut self) -> Signal {
        let waits = self.0.iter_mut().map(|(signal, stream)| {
            Box::pin(async {
                stream.recv().await;
                *signal
            })
        });
        select_all(waits).await.0
    }
}
