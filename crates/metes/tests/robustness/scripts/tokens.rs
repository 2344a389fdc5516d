//! Token renewal. In a random run, few processes live for as long as a token does.

use std::time::Duration;

use kube::api::Patch;
use metes_testbed::wait;
use serde_json::json;

use super::{play, web};
use crate::accounts::{A, B, N};
use crate::people::{CLASS_LABEL, services};
use crate::rig::Role;
use crate::setup::Setup;

#[tokio::test]
#[ignore = "waits more than a minute for a token to expire"]
async fn gateways_and_a_native_ccm_outlive_their_first_tokens() {
    play("tokens", Setup { tokens: true, elects: true, ..Setup::PLAIN }, async |stage| {
        let rig = stage.rig;
        let pids = || [Role::Gateway(A), Role::Gateway(B), Role::Ccm(N)].map(|role| rig.part(role).pid());
        let before = pids();
        let token = std::fs::read_to_string(rig.metes.dir().join("token-ccm-n")).unwrap();
        let client = rig.metes.client_with_token(&token);
        client.apiserver_version().await.unwrap();
        wait::within(Duration::from_secs(120), "the first tokens to expire", async || {
            matches!(client.apiserver_version().await, Err(kube::Error::Api(status)) if status.code == 401)
                .then_some(())
        })
        .await;

        for (from, to) in [(A, B), (B, N), (N, A)] {
            let label = Patch::Merge(json!({"metadata": {"labels": {CLASS_LABEL: to.name}}}));
            services(rig).patch(&web(from), &Default::default(), &label).await.unwrap();
        }
        stage.settle().await;
        assert_eq!(pids(), before, "a process has needed a restart");
    })
    .await;
}
