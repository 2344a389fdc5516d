//! etcd and kube-apiserver. Nothing here is tied to a tokio runtime, so a plane can pass from test to test.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Mutex, MutexGuard};
use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use kube::{Client, Config};
use serde_json::{Value, json};

use super::pki::Pki;
use super::{ADMIN, ADMIN_GROUPS, audit};
use crate::binaries::Binary;
use crate::watchdog::Scratch;
use crate::{Family, Port, Process, wait};

/// On a busy machine, with clients that keep calling, a restart can take more than a minute.
const START_PATIENCE: Duration = Duration::from_secs(300);

/// One of a control plane's two processes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Server {
    /// kube-apiserver.
    Api,
    /// etcd.
    Etcd,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Options {
    pub(super) unrestricted_nodes: bool,
    pub(super) recorded: bool,
    pub(super) mutating_policies: bool,
    /// Set for the control plane of a [`crate::Site`].
    pub(super) site: Option<Family>,
}

pub(super) struct ControlPlane {
    // Fields drop in order: processes before their ports and files.
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    api_port: Port,
    etcd_port: Port,
    peer_port: Port,
    pub(super) options: Options,
    pki: Pki,
    dir: Scratch,
}

impl ControlPlane {
    pub(super) async fn start(options: Options) -> Self {
        let (dir, pki) = (Scratch::new(), Pki::new());
        let site = options.site.map(|family| [family.site_address().to_string(), family.api_service().into()]);
        let hosts = site.iter().flatten().map(String::as_str).chain(["127.0.0.1", "localhost"]);
        let serving = pki.server(&hosts.collect::<Vec<_>>());
        dir.write("ca.crt", &pki.ca);
        dir.write("ca.key", pki.key());
        dir.write("serving.crt", serving.certificate);
        dir.write("serving.key", serving.key);
        let signing = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        dir.write("service-account.key", signing.serialize_pem());
        dir.write("service-account.pub", signing.public_key_pem());
        dir.write("audit-policy.json", audit::policy(options.recorded).to_string());

        let [api_port, etcd_port, peer_port] = [(); 3].map(|()| Port::reserve());
        let (api_server, etcd) = Default::default();
        let plane = Self { api_server, etcd, api_port, etcd_port, peer_port, options, pki, dir };
        plane.start_etcd().await;
        // With one write before the API server's caches begin, version 1 is too old for all of them.
        plane
            .ask_etcd("kv/put", json!({"key": BASE64_STANDARD.encode("testbed")}))
            .await
            .expect("cannot write to etcd");
        plane.start_api_server().await;
        plane
    }

    pub(super) async fn start_etcd(&self) {
        assert!(self.etcd.lock().unwrap().is_none(), "etcd is already running");
        let (clients, peers) = (self.etcd_url(), format!("http://127.0.0.1:{}", self.peer_port.number()));
        let mut command = Command::new(Binary::Etcd.path().await);
        command.current_dir(self.dir.path()).args([
            "--data-dir=etcd",
            "--unsafe-no-fsync",
            // The only member still waits for an election.
            "--heartbeat-interval=20",
            "--election-timeout=200",
            &format!("--listen-client-urls={clients}"),
            &format!("--advertise-client-urls={clients}"),
            &format!("--listen-peer-urls={peers}"),
            &format!("--initial-advertise-peer-urls={peers}"),
            &format!("--initial-cluster=default={peers}"),
        ]);
        let etcd = Process::spawn("etcd", command, self.dir.path()).quiet();
        // The API server would back off for a second if it came first.
        wait::for_("etcd to serve", async || {
            etcd.assert_running();
            etcd.log().contains("ready to serve client requests")
        })
        .await;
        *self.etcd.lock().unwrap() = Some(etcd);
    }

    pub(super) async fn start_api_server(&self) {
        assert!(self.api_server.lock().unwrap().is_none(), "the API server is already running");
        let mut command = Command::new(Binary::ApiServer.path().await);
        command.current_dir(self.dir.path()).args([
            &format!("--etcd-servers={}", self.etcd_url()),
            &format!("--secure-port={}", self.api_port.number()),
            "--cert-dir=.",
            "--tls-cert-file=serving.crt",
            "--tls-private-key-file=serving.key",
            "--client-ca-file=ca.crt",
            "--enable-bootstrap-token-auth",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-account-key-file=service-account.pub",
            "--service-account-signing-key-file=service-account.key",
            "--authorization-mode=Node,RBAC",
            &format!(
                "--enable-admission-plugins={}",
                if self.options.unrestricted_nodes { "" } else { "NodeRestriction" }
            ),
            "--audit-policy-file=audit-policy.json",
            "--audit-log-path=audit.log",
            // In megabytes. The log is read by offset, so it must not rotate.
            "--audit-log-maxsize=1000000",
        ]);
        if self.options.mutating_policies {
            command.args([
                "--feature-gates=MutatingAdmissionPolicy=true",
                "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
            ]);
        }
        match self.options.site {
            Some(family) => command.args(self.site_flags(family)),
            None => command.args([
                "--bind-address=127.0.0.1",
                "--advertise-address=127.0.0.1",
                "--endpoint-reconciler-type=none",
                "--service-cluster-ip-range=10.96.0.0/16,fd00:10:96::/108",
            ]),
        };
        let server = Process::spawn("kube-apiserver", command, self.dir.path()).quiet();

        let admin = self.client(ADMIN, ADMIN_GROUPS);
        // Readiness does not cover the system namespaces.
        for path in ["/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-node-lease"] {
            wait::within(START_PATIENCE, &format!("the API server to serve {path}"), async || {
                self.etcd.lock().unwrap().as_ref().expect("etcd is stopped").assert_running();
                server.assert_running();
                admin.request_text(http::Request::get(path).body(Vec::new()).unwrap()).await.ok()
            })
            .await;
        }
        *self.api_server.lock().unwrap() = Some(server);
    }

    fn site_flags(&self, family: Family) -> Vec<String> {
        let credential = self.pki.user("kube-apiserver", ADMIN_GROUPS);
        self.dir.write("kubelet-client.crt", credential.certificate);
        self.dir.write("kubelet-client.key", credential.key);
        // As on GKE, a pod with a system priority class needs a ResourceQuota that allows the class.
        let classes = ["system-node-critical", "system-cluster-critical"];
        let scope = json!({"scopeName": "PriorityClass", "operator": "In", "values": classes});
        let quota = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "ResourceQuotaConfiguration",
            "limitedResources": [{"resource": "pods", "matchScopes": [scope]}],
        });
        let admission = json!({
            "apiVersion": "apiserver.config.k8s.io/v1",
            "kind": "AdmissionConfiguration",
            "plugins": [{"name": "ResourceQuota", "configuration": quota}],
        });
        self.dir.write("admission.json", admission.to_string());
        vec![
            format!("--bind-address={}", family.site_address()),
            format!("--advertise-address={}", family.site_address()),
            format!("--service-cluster-ip-range={}", family.services()),
            "--admission-control-config-file=admission.json".into(),
            "--kubelet-client-certificate=kubelet-client.crt".into(),
            "--kubelet-client-key=kubelet-client.key".into(),
            "--kubelet-preferred-address-types=InternalIP".into(),
        ]
    }

    pub(super) fn process(&self, server: Server) -> MutexGuard<'_, Option<Process>> {
        if server == Server::Api { &self.api_server } else { &self.etcd }.lock().unwrap()
    }

    pub(super) fn is_running(&self) -> bool {
        [Server::Api, Server::Etcd].iter().all(|server| self.process(*server).as_ref().is_some_and(Process::is_running))
    }

    pub(super) async fn ask_etcd(&self, call: &str, argument: Value) -> kube::Result<Value> {
        let etcd = Client::try_from(Config::new(self.etcd_url().parse().unwrap()))?;
        etcd.request(http::Request::post(format!("/v3/{call}")).body(argument.to_string().into_bytes()).unwrap()).await
    }

    fn etcd_url(&self) -> String {
        format!("http://127.0.0.1:{}", self.etcd_port.number())
    }

    pub(super) fn file(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub(super) fn url(&self) -> String {
        let host = self.options.site.map_or(Ipv4Addr::LOCALHOST.into(), Family::site_address);
        format!("https://{}", SocketAddr::new(host, self.api_port.number()))
    }

    pub(super) fn client(&self, user: &str, groups: &[&str]) -> Client {
        Client::try_from(self.config(self.auth_info(user, groups))).expect("cannot make a client")
    }

    pub(super) fn config(&self, auth_info: Value) -> Config {
        let mut config = Config::new(self.url().parse().unwrap());
        config.root_cert = Some(vec![self.pki.ca_der.clone()]);
        config.auth_info = serde_json::from_value(auth_info).unwrap();
        config
    }

    pub(super) fn kubeconfig(&self, user: &str, groups: &[&str]) -> Value {
        let cluster = json!({"server": self.url(), "certificate-authority-data": BASE64_STANDARD.encode(&self.pki.ca)});
        json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "testbed",
            "contexts": [{"name": "testbed", "context": {"cluster": "testbed", "user": user}}],
            "clusters": [{"name": "testbed", "cluster": cluster}],
            "users": [{"name": user, "user": self.auth_info(user, groups)}],
        })
    }

    pub(super) fn auth_info(&self, user: &str, groups: &[&str]) -> Value {
        let credential = self.pki.user(user, groups);
        json!({
            "client-certificate-data": BASE64_STANDARD.encode(credential.certificate),
            "client-key-data": BASE64_STANDARD.encode(credential.key),
        })
    }
}
