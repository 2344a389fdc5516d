//! The gateway's port, certificate and token, and the kubeconfig that holds them.

use std::{
    io::{self, Write},
    net::Ipv4Addr,
    path::{Path, PathBuf},
    sync::Arc,
};

use base64::{Engine, engine::general_purpose};
use metes_api::ClassName;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, pem::PemObject};
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

/// A CCM reads its kubeconfig once. So that it can go on after its sidecar restarts, these are kept beside that file.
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
}

impl Secrets {
    fn new(class: &ClassName, port: u16) -> io::Result<Self> {
        let mut random = [0; 32];
        aws_lc_rs::rand::fill(&mut random).map_err(|_| io::Error::other("no random numbers"))?;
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

/// The folder that `file` is in.
pub(crate) fn folder(file: &Path) -> &Path {
    file.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes a file that only its owner can read, and that no reader sees half written.
fn write_private(path: &Path, text: &str) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(folder(path))?;
    file.write_all(text.as_bytes())?;
    file.persist(path).map(drop).map_err(|failure| failure.error)
}

/// Refuses to replace a file that no gateway wrote, such as the user's own kubeconfig.
fn check_replaceable(kubeconfig: &Path) -> io::Result<()> {
    let present = std::fs::read(kubeconfig).unwrap_or_default();
    let ours =
        serde_json::from_slice::<serde_json::Value>(&present).is_ok_and(|it| it["clusters"][0]["name"] == "metes");
    if present.is_empty() || ours { Ok(()) } else { Err(io::Error::other("it exists, and no gateway wrote it")) }
}

async fn resume(state: &Path, class: &ClassName) -> Option<(Secrets, TcpListener)> {
    let secrets: Secrets = serde_json::from_slice(&std::fs::read(state).ok()?).ok()?;
    if secrets.class != *class || secrets.acceptor().is_err() {
        return None;
    }
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, secrets.port)).await.ok()?;
    Some((secrets, listener))
}

/// Listens on loopback, and writes `kubeconfig` for a CCM to get there.
pub(crate) async fn open(kubeconfig: &Path, class: &ClassName) -> io::Result<Endpoint> {
    check_replaceable(kubeconfig)?;
    let state = PathBuf::from(kubeconfig).with_added_extension("state");
    let (secrets, listener) = match resume(&state, class).await {
        Some(resumed) => resumed,
        None => {
            let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
            (Secrets::new(class, listener.local_addr()?.port())?, listener)
        }
    };
    write_private(&state, &serde_json::to_string(&secrets)?)?;
    write_private(kubeconfig, &secrets.kubeconfig())?;
    Ok(Endpoint { listener, tls: secrets.acceptor()?, token: secrets.token })
}
