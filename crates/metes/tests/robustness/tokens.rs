//! ServiceAccount tokens in files that are rewritten, as a kubelet does for a pod.

use std::path::PathBuf;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::api::core::v1::ServiceAccount;
use kube::api::{Patch, PatchParams};
use kube::{Api, ResourceExt};
use metes_testbed::Cluster;
use serde_json::json;

use crate::accounts::Account;

/// The API server accepts a token for a minute after its expiry, and a client reads its file once a minute. So this is
/// about the shortest life with which a client that does read the file is never refused.
const LIFE: SignedDuration = SignedDuration::from_secs(5);

pub(crate) struct TokenFile {
    pub(crate) path: PathBuf,
    name: String,
    uid: String,
}

impl TokenFile {
    /// Makes the ServiceAccount of the class's CCM, and writes its first token.
    pub(crate) async fn new(cluster: &Cluster, account: Account) -> Self {
        let name = format!("ccm-{}", account.name);
        let object = Patch::Apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}}));
        let accounts = Api::<ServiceAccount>::namespaced(cluster.admin(), "kube-system");
        let uid = accounts.patch(&name, &PatchParams::apply("testbed"), &object).await.unwrap().uid().unwrap();
        let file = Self { path: cluster.dir().join(format!("token-{name}")), name, uid };
        file.renew(cluster);
        file
    }

    pub(crate) fn renew(&self, cluster: &Cluster) {
        // A reader must not find half a token.
        let partial = self.path.with_extension("partial");
        std::fs::write(&partial, cluster.token_until(&self.name, &self.uid, Timestamp::now() + LIFE)).unwrap();
        std::fs::rename(partial, &self.path).unwrap();
    }
}
