//! Code that the controller, the gateway and the runtime share for talking to the API server.

/// Reading from and writing to the API server.
mod api {
    pub mod add_ons;
    pub(crate) mod cache;
    pub(crate) mod credentials;
    pub mod endpoints;
    pub(crate) mod events;
    pub(crate) mod node_edits;
    pub(crate) mod request;
    pub(crate) mod slim;
    pub(crate) mod watch;
    pub mod wire;
}

/// What a process that serves one class needs: a gateway, or a native CCM.
mod class {
    mod activity;
    pub(crate) mod delete_lock;
    pub mod heartbeat;
    pub mod serving;
    pub(crate) mod signals;
    pub mod stamp_key;
}

/// The one client through which every part of metes reaches the API server.
mod connection {
    mod body;
    mod certificate;
    pub(crate) mod client;
    mod dial;
    mod gzip;
    pub(crate) mod open_watches;
    mod pool;
    pub(crate) mod progress;
    mod token_file;
}

/// What every long-running process needs.
mod process {
    pub mod admin;
    pub(crate) mod election;
    pub mod log;
    pub(crate) mod queue;
    pub(crate) mod time;
}

pub use api::{
    add_ons,
    cache::Cache,
    credentials::{NoCredentials, credentials, unreachable},
    endpoints,
    events::{Note, Recorder, Subject},
    node_edits::{change_taints, replacing_addresses},
    request::{PAGE_SIZE, as_manager, causes, code, describe, found, list_pages, merge_patch, whoami},
    slim::{Bare, Facts, Namespace, Slim},
    watch::watch,
    wire,
};
pub use class::{
    delete_lock::{DeleteError, DeleteLock, read_ledger},
    heartbeat, serving,
    signals::ClassLease,
    stamp_key,
};
pub use connection::{client::connect, open_watches::OpenWatches, progress::timed};
pub use process::{
    admin,
    election::{DEFAULT_TIMING, Election, Leadership, Timing, is_held, process_identity},
    log,
    queue::{Priority, Timers, WorkQueue},
    time::{backoff, backoff_up_to, duration, jitter},
};
