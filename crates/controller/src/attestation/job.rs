//! The verification of one Node.

use std::sync::Arc;

use kube::{Api, Client};
use metes_api::keys;
use metes_attest::{Request, Verdict, Verifier};
use metes_client::{Slim, describe, merge_patch, timed};
use metes_policy::node::Node;
use serde_json::json;

use crate::wire::SigningRequest;

pub(super) struct Job {
    pub(super) client: Client,
    pub(super) verifier: Arc<Verifier>,
    pub(super) node: Node,
    pub(super) has_evidence: bool,
    /// The Node's evidence, if it was cached. Otherwise the job reads it again.
    pub(super) evidence: Option<String>,
    pub(super) requests: Vec<Request>,
}

impl Job {
    pub(super) async fn run(self) -> Result<Option<Verdict>, String> {
        let Self { client, verifier, node, has_evidence, mut evidence, requests } = self;
        if has_evidence && evidence.is_none() {
            let read = timed(Api::<Slim<Node>>::all(client.clone()).get_opt(&node.name)).await;
            let same = read.map_err(|error| describe(&error))?.filter(|read| read.facts.uid == node.uid);
            let Some(read) = same else { return Ok(None) };
            evidence = read.metadata.annotations.and_then(|mut annotations| annotations.remove(keys::EVIDENCE));
        }
        let uid = node.uid.to_string();
        let verify = move || verifier.verify(&node, evidence.as_deref(), &requests, jiff::Timestamp::now());
        let verdict = tokio::task::spawn_blocking(verify).await.map_err(|error| error.to_string())?;

        // Mark the CSR as used before the Node is attested, so that a restart cannot let it attest a second Node.
        let spends = verdict.iter().flat_map(|verdict| &verdict.outcome).flat_map(|attestation| &attestation.spends);
        for request in spends.filter(|request| request.spent_on.is_none()) {
            let mark = json!({"resourceVersion": request.version, "annotations": {keys::ATTESTED_NODE: uid}});
            let (api, name) = (Api::<SigningRequest>::all(client.clone()), &request.name);
            timed(merge_patch(&api, name, json!({"metadata": mark})))
                .await
                .map_err(|error| format!("cannot mark the CertificateSigningRequest as used: {}", describe(&error)))?;
        }
        Ok(verdict)
    }
}
