//! The errors that keep a gateway from starting.

use std::path::PathBuf;

use metes_client::serving;

/// Why a gateway does not start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// These credentials may not serve the class.
    #[error(transparent)]
    IdentityError(#[from] serving::IdentityError),
    /// The kubeconfig, or the listener and certificate that it describes, could not be created.
    #[error("cannot write the CCM's kubeconfig to {}: {cause}; use a new file in a writable directory", path.display())]
    Kubeconfig {
        /// The file.
        path: PathBuf,
        /// What went wrong.
        cause: std::io::Error,
    },
    /// The port that the gateway used before its restart is still in use.
    #[error(
        "cannot listen on 127.0.0.1:{port}, the port in the running CCM's kubeconfig: {cause}. Stop the \
         process that uses that port. Otherwise delete {} and restart both the gateway and the CCM; in a \
         pod, delete the pod",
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
