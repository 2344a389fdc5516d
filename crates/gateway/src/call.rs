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
    /// Set in a pod, where nothing may have changed the Lease in the CCM's flags.
    pub(crate) leader: Option<Leader>,
    pub(crate) state: watch::Receiver<ServingState>,
    pub(crate) fence: Fence,
    pub(crate) memory: Arc<Memory>,
    /// Receives each Service that the class may now release. `released` is notified after each release.
    pub(crate) withdrawn: mpsc::Sender<Withdrawn>,
    pub(crate) released: Arc<Notify>,
    pub(crate) lock: DeleteLock,
    pub(crate) events: Recorder,
    pub(crate) metrics: crate::metrics::Metrics,
    /// Whether the CCM has started to watch Services, which its service controller does once it leads.
    pub(crate) watching: watch::Sender<bool>,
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
