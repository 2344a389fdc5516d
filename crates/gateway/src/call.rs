//! What the handlers in `read` and `write` know about a request.

use std::{path::PathBuf, sync::Arc};

use bytes::Bytes;
use metes_api::ClassName;
use metes_client::{
    DeleteLock, Recorder,
    serving::{Serving, ServingState},
};
use tokio::sync::{Notify, mpsc, watch};

use crate::{
    activity::Watches,
    companion::{Caches, Targets},
    fence::Fence,
    leader::Leader,
    mask::{Memory, Withdrawn},
    route::{Query, Target},
    token::Accounts,
    upstream::Upstream,
    wire::Format,
};

pub(crate) struct Shared {
    pub(crate) client: kube::Client,
    pub(crate) class: ClassName,
    pub(crate) token: String,
    pub(crate) accounts: Accounts,
    /// Moves the CCM's leader election to the class's Lease. `None` if the CCM's flags already name that Lease.
    pub(crate) leader: Option<Leader>,
    pub(crate) state: watch::Receiver<ServingState>,
    pub(crate) fence: Fence,
    pub(crate) targets: Arc<Targets>,
    /// The label selectors that the gateway has added to a companion's lists.
    pub(crate) selectors: parking_lot::Mutex<Caches<Option<String>>>,
    pub(crate) memory: Arc<Memory>,
    /// Receives each Service that the class may now release. `released` is notified after each release.
    pub(crate) withdrawn: mpsc::Sender<Withdrawn>,
    pub(crate) released: Arc<Notify>,
    pub(crate) lock: DeleteLock,
    pub(crate) events: Recorder,
    pub(crate) metrics: crate::metrics::Metrics,
    pub(crate) watches: Watches,
    /// The directory in which a large protobuf list is buffered.
    pub(crate) scratch: PathBuf,
}

pub(crate) struct Call<'a> {
    pub(crate) shared: &'a Shared,
    pub(crate) serving: Arc<Serving>,
    pub(crate) upstream: Upstream<'a>,
    pub(crate) target: Target,
    pub(crate) query: Query,
    pub(crate) accept: Format,
    pub(crate) content_type: &'a str,
    pub(crate) body: Bytes,
}
