//! The gateway's port, certificate and token, and the kubeconfig that holds them.

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use base64::{Engine, engine::general_purpose};
use metes_api::ClassName;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// How long a restarted gateway waits for its port to become free, and how often it retries.
const PORT_TIMEOUT: Duration = Duration::from_secs(15);
const PORT_RETRY: Duration = Duration::from_millis(100);

/// The files that the in-cluster configuration reads. A gateway writes them into the kubeconfig's folder.
pub const ACCOUNT_FILES: [&str; 3] = ["token", "ca.crt", "namespace"];

/// What the in-cluster configuration of the CCM's container says.
pub(crate) struct InCluster {
    pub(crate) port: u16,
    pub(crate) namespace: String,
}

/// Why a gateway does not start.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct StartError(pub(crate) String);

/// Stored beside the kubeconfig. A CCM reads that only once, so a restarted gateway must reuse these values.
#[derive(Serialize, Deserialize)]
struct Secrets {
    class: ClassName,
    port: u16,
    token: String,
    certificate: String,
    key: String,
}

pub(crate) struct Endpoint {
    pub(crate) listener: TcpListener,
    pub(crate) tls: TlsAcceptor,
    pub(crate) token: String,
    /// The file in which the gateway saves which objects belong to the class.
    pub(crate) memory_file: PathBuf,
}

impl Secrets {
    fn new(class: &ClassName, port: u16) -> io::Result<Self> {
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| io::Error::other("cannot generate a random token"))?;
        let made = rcgen::generate_simple_self_signed([Ipv4Addr::LOCALHOST.to_string()]).map_err(io::Error::other)?;
        Ok(Self {
            class: class.clone(),
            port,
            token: general_purpose::URL_SAFE_NO_PAD.encode(random),
            certificate: made.cert.pem(),
            key: made.signing_key.serialize_pem(),
        })
    }

    fn acceptor(&self) -> io::Result<TlsAcceptor> {
        let certificate = CertificateDer::from_pem_slice(self.certificate.as_bytes()).map_err(io::Error::other)?;
        let key = PrivateKeyDer::from_pem_slice(self.key.as_bytes()).map_err(io::Error::other)?;
        let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .and_then(|config| config.with_no_client_auth().with_single_cert(vec![certificate], key));
        Ok(Arc::new(config.map_err(io::Error::other)?).into())
    }

    fn kubeconfig(&self) -> String {
        let cluster = json!({
            "server": format!("https://{}:{}", Ipv4Addr::LOCALHOST, self.port),
            "certificate-authority-data": general_purpose::STANDARD.encode(&self.certificate),
        });
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "metes", "cluster": cluster}],
            "users": [{"name": "metes", "user": {"token": self.token}}],
            "contexts": [{"name": "metes", "context": {"cluster": "metes", "user": "metes"}}],
            "current-context": "metes",
        });
        format!("{config:#}\n")
    }
}

pub(crate) fn folder(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Atomically writes a file that only its owner can read.
pub(crate) fn write_private(path: &Path, content: impl AsRef<[u8]>) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder(path))?;
    file.write_all(content.as_ref())?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Refuses to replace a file that no gateway wrote, such as the user's own kubeconfig.
fn check_replaceable(kubeconfig: &Path) -> io::Result<()> {
    let present = std::fs::read(kubeconfig).unwrap_or_default();
    let ours =
        serde_json::from_slice::<serde_json::Value>(&present).is_ok_and(|it| it["clusters"][0]["name"] == "metes");
    if !present.is_empty() && !ours {
        return Err(io::Error::other("the file exists and was not written by a gateway, so it is not replaced"));
    }
    Ok(())
}

/// The secrets that an earlier gateway of `class` saved in the file `state`.
fn stored(state: &Path, class: &ClassName) -> Option<Secrets> {
    let secrets: Secrets = serde_json::from_slice(&std::fs::read(state).ok()?).ok()?;
    (secrets.class == *class && secrets.acceptor().is_ok()).then_some(secrets)
}

/// Listens on the port in the CCM's kubeconfig. On any other port the gateway would look healthy but serve nobody.
async fn listen_again(port: u16) -> io::Result<TcpListener> {
    let began = Instant::now();
    let mut has_warned = false;
    loop {
        match TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await {
            Err(error) if error.kind() == io::ErrorKind::AddrInUse && began.elapsed() < PORT_TIMEOUT => {}
            outcome => return outcome,
        }
        if !std::mem::replace(&mut has_warned, true) {
            tracing::warn!(port, "the port in the CCM's kubeconfig is in use; waiting up to {PORT_TIMEOUT:?} for it");
        }
        tokio::time::sleep(PORT_RETRY).await;
    }
}

/// Listens on loopback, and writes a `kubeconfig` that points the CCM to that port.
pub(crate) async fn open(
    kubeconfig: &Path,
    class: &ClassName,
    in_cluster: Option<&InCluster>,
) -> Result<Endpoint, StartError> {
    let unwritable = |cause: io::Error| {
        let path = kubeconfig.display();
        StartError(format!(
            "cannot write the CCM's kubeconfig to {path}: {cause}; use a new file in a writable directory"
        ))
    };
    check_replaceable(kubeconfig).map_err(unwritable)?;
    let [state, memory_file] = ["state", "owned"].map(|extension| kubeconfig.with_added_extension(extension));
    let (secrets, listener) = match stored(&state, class)
        .filter(|it| in_cluster.is_none_or(|given| given.port == it.port))
    {
        Some(secrets) => {
            let listener = listen_again(secrets.port).await.map_err(|cause| {
                let (port, state) = (secrets.port, state.display());
                StartError(format!(
                    "cannot listen on 127.0.0.1:{port}, the port in the running CCM's kubeconfig: {cause}. Stop the \
                     process that uses that port. Otherwise delete {state} and restart both the gateway and the CCM; \
                     in a pod, delete the pod"
                ))
            })?;
            (secrets, listener)
        }
        None => {
            // The memory file may be left from a gateway of another class, so it is emptied.
            write_private(&memory_file, []).map_err(unwritable)?;
            let listener = {
                let port = in_cluster.map_or(0, |it| it.port);
                listen_again(port).await.map_err(|cause| {
                    StartError(format!("cannot listen on 127.0.0.1:{port}: {cause}. Stop the process that uses that port, or restart the CCM's workload"))
                })?
            };
            let secrets = listener.local_addr().and_then(|address| Secrets::new(class, address.port()));
            (secrets.map_err(unwritable)?, listener)
        }
    };
    let save = || {
        write_private(&state, serde_json::to_string(&secrets)?)?;
        write_private(kubeconfig, secrets.kubeconfig())?;
        if let Some(InCluster { namespace, .. }) = in_cluster {
            for (name, content) in ACCOUNT_FILES.into_iter().zip([&secrets.token, &secrets.certificate, namespace]) {
                write_private(&folder(kubeconfig).join(name), content)?;
            }
        }
        secrets.acceptor()
    };
    Ok(Endpoint { listener, tls: save().map_err(unwritable)?, token: secrets.token, memory_file })
}
