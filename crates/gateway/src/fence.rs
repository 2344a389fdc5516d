//! Stops a gateway that was paused or disconnected from serving on a stale view of its class.
//!
//! `metes uninstall` waits until each gateway has acknowledged that it has stopped, or its heartbeat has expired. The
//! fence guarantees that a gateway with an expired heartbeat has stopped too.

use std::{convert::Infallible, time::Duration};

use kube::{Api, Client};
use metes_api::{ClassName, CloudClass};
use metes_client::{heartbeat, jitter, timed};
use tokio::{sync::watch, time::Instant};

/// The fence must close before the gateway's heartbeat expires.
const VALIDITY: Duration = heartbeat::VALIDITY.saturating_sub(heartbeat::PERIOD);
const RETRY: Duration = Duration::from_secs(1);

/// The time until which the class is assumed to exist.
#[derive(Clone)]
pub(crate) struct Fence(watch::Receiver<Instant>);

impl Fence {
    /// The fence, and the task that keeps it open for as long as the API server confirms the class.
    pub(crate) fn new(client: Client, class: ClassName) -> (Self, impl Future<Output = Infallible>) {
        let (sender, until) = watch::channel(Instant::now() + VALIDITY);
        let confirming = async move {
            let (classes, mut wait) = (Api::<CloudClass>::all(client), heartbeat::PERIOD);
            loop {
                tokio::time::sleep(wait).await;
                let asked = Instant::now();
                let exists = timed(classes.get_metadata(class.as_str())).await.is_ok();
                if exists {
                    sender.send_replace(asked + VALIDITY);
                }
                wait = if exists { heartbeat::PERIOD } else { jitter(RETRY) };
            }
        };
        (Self(until), confirming)
    }

    pub(crate) fn is_open(&self) -> bool {
        Instant::now() < *self.0.borrow()
    }

    /// Whether the fence is open, or opens within a few seconds, as it does just after an outage.
    pub(crate) async fn opens(mut self) -> bool {
        let opened = tokio::time::timeout(3 * RETRY, self.0.wait_for(|until| Instant::now() < *until));
        matches!(opened.await, Ok(Ok(_)))
    }
}
