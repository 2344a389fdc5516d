//! The errors of a gateway's start.

use std::path::PathBuf;

use metes_client::serving;

/// Why a gateway does not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The class is not for these credentials.
    #[error(transparent)]
    IdentityError(#[from] serving::IdentityError),
    /// The kubeconfig, or what it describes, could not be made.
    #[error("cannot write the CCM's kubeconfig to {}: {cause}; name a new file in a writable folder", path.display())]
    Kubeconfig {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: std::io::Error,
    },
    /// The port of the gateway's earlier run stays taken.
    #[error(
        "cannot listen on 127.0.0.1:{port}, the only port that a running CCM knows: {cause}. Stop the process that uses \
         that port. Or delete {} and restart both the gateway and the CCM; in a pod, delete the pod",
        state.display()
    )]
    Port {
        /// The port.
        port: u16,
        /// The file that holds the port.
        state: PathBuf,
        /// What went wrong.
        cause: std::io::Error,
    },
    /// The connection settings are unusable.
    #[error("cannot use the credentials: {}", metes_client::describe(.0))]
    Client(Box<kube::Error>),
}
