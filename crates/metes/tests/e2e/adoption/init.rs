//! `metes init --in-place`, and what `plan` and `doctor` say about its classes.

use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, ServiceExt};
use serde_json::{Value, json};

use super::*;

/// Creates a CCM's Deployment, with a ServiceAccount of the same name.
async fn deploy(metes: &Metes, name: &str, container: Value) {
    let workload = deployment(json!({"serviceAccountName": name, "containers": [ccm(container)]}));
    kubectl(metes, &["apply", "-f", "-"], Some(&with(workload, json!({"metadata": {"name": name}})).to_string())).await;
}

async fn join(metes: &Metes, name: &str, id: &str) {
    metes.join(NewNode::named(name).provider_id(id).untainted()).await;
}

async fn findings(metes: &Metes, reason: &str) -> Vec<String> {
    doctor_findings(metes).await.into_iter().filter(|it| it.0 == reason).map(|it| it.1).collect()
}

#[tokio::test]
async fn the_proposed_classes_delegate_as_the_ccms_flags_say_and_a_duty_left_undone_is_reported() {
    let metes = injecting_metes(&[]).await;
    deploy(&metes, "talos", json!({"args": ["--cloud-provider=talos", "--controllers=cloud-node"]})).await;
    let alone = json_output(&metes, &["init", "--in-place"]).await;
    assert_eq!(alone["classes"][0]["spec"]["nodes"]["match"], json!([{"name": "*"}]));
    let flags =
        ["--controllers=cloud-node-lifecycle,route", "--cluster-cidr=10.8.0.0/16", "--use-service-account-credentials"];
    deploy(&metes, "hetzner", json!({"args": ["--cloud-provider=hcloud", flags[0], flags[1], flags[2]]})).await;
    join(&metes, "w-1", "hcloud://1").await;

    let proposal = metes.ok(&["init", "--in-place"]).await;
    assert_mentions(&proposal, &["guess", "kubectl rollout restart deployment/hetzner --namespace kube-system"]);
    let plan = metes.cli_with_input(&["plan", "-f", "-"], &proposal).await;
    assert_mentions(&String::from_utf8_lossy(&plan.stdout), &["class talos initializes", "routes", "node/w-1"]);
    kubectl(&metes, &["apply", "-f", "-"], Some(&proposal)).await;
    for class in ["hcloud", "talos"] {
        metes.condition(class, "Injecting", "Injecting").await;
    }
    metes.node_owned("w-1", "hcloud").await;
    let spec = metes.classes().get("hcloud").await.unwrap().data["spec"].take();
    assert_eq!(spec["nodes"]["delegations"], json!([{"duty": "Initialize", "className": "talos"}]));
    assert_eq!(spec["controller"]["routeCIDRs"], json!(["10.8.0.0/16"]));
    assert_eq!((&spec["adoptExisting"], &spec["services"]["moves"]), (&json!(true), &json!("RequireApproval")));
    assert!(can_i(&metes, "system:serviceaccount:kube-system:hetzner", &["delete", "nodes"]).await);
    metes.grant_ccm("system:serviceaccount:kube-system:talos").await;
    // No pod runs here, so each class lacks its heartbeat.
    doctor_until(&metes, &[], "the rest to be right", |all| all.iter().all(|it| it["reason"] == "NoHeartbeat")).await;

    let undelegated = json!({"spec": {"nodes": {"delegations": null}}});
    send(&metes.admin(), "PATCH", "/apis/metes.dev/v1alpha1/cloudclasses/hcloud", MERGE, undelegated).await.ok();
    let [finding] = &findings(&metes, "DutyNotPerformed").await[..] else { panic!("expected one finding") };
    assert!(metes.shell(finding.rsplit("run: ").next().unwrap()).await.status.success(), "{finding}");
    assert_eq!(findings(&metes, "DutyNotPerformed").await, [""; 0]);
}

#[tokio::test]
async fn a_pattern_comes_from_the_nodes_and_a_class_that_would_lose_nodes_is_not_injected() {
    let metes = Metes::new(BINARY, Cluster::with_mutating_policies().await);
    let propose = async |flags: &[&str]| json_output(&metes, &[&["init", "--in-place"], flags].concat()).await;
    deploy(&metes, "ccm", json!({"args": ["--cloud-provider=newcloud"]})).await;
    join(&metes, "w-1", "nc://1").await;
    let guessed = propose(&[]).await;
    assert_eq!(guessed["classes"][0]["spec"]["nodes"]["providerIDs"], json!(["nc://*"]));
    assert_eq!(guessed["classes"][0]["spec"]["controller"]["injection"], "Enabled");
    assert_mentions(&guessed["notes"].to_string(), &["guess", "nc://1"]);

    let presets = metes.dir().join("presets.yaml");
    std::fs::write(&presets, "- {provider: newcloud, providerIDs: ['nc://*', 'old://*']}").unwrap();
    let known = propose(&["--presets", presets.to_str().unwrap()]).await;
    assert_eq!(known["classes"][0]["spec"]["nodes"]["providerIDs"], json!(["nc://*", "old://*"]));
    assert!(!known["notes"].to_string().contains("guess"));
    std::fs::write(&presets, "- provider: newcloud\n  providerIds: []").unwrap();
    assert_mentions(
        &metes.fails(&["init", "--presets", presets.to_str().unwrap()]).await,
        &["presets.yaml", "providerIds"],
    );

    kubectl(&metes, &["delete", "node", "w-1"], None).await;
    deploy(&metes, "ccm", json!({"args": ["--cloud-provider=huaweicloud"]})).await;
    join(&metes, "w-2", "4f0c2a1e-7b3d-4c5a-9e8f-0123456789ab").await;
    let bare = propose(&[]).await;
    assert_eq!(bare["classes"][0]["spec"]["controller"]["injection"], Value::Null);
    assert_eq!(bare["commands"], json!(["metes assign node/w-2 huaweicloud"]));

    // Two CCMs with one ServiceAccount would act as one class.
    kubectl(&metes, &["delete", "node", "w-2"], None).await;
    let twin = with(
        deployment(json!({"serviceAccountName": "ccm", "containers": [ccm(json!({}))]})),
        json!({"metadata": {"name": "twin"}}),
    );
    kubectl(&metes, &["apply", "-f", "-"], Some(&twin.to_string())).await;
    let shared = propose(&[]).await;
    assert!(shared["classes"].as_array().unwrap().iter().all(|it| it["spec"]["controller"]["injection"].is_null()));
    assert_mentions(&shared["notes"].to_string(), &["deployment/kube-system/twin", "ServiceAccount"]);
}

#[tokio::test]
async fn a_hidden_ccms_identity_comes_from_the_role_bindings() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    join(&metes, "w-1", "hcloud://1").await;
    let lease = json!({"metadata": {"name": "cloud-controller-manager"}});
    send(&metes.admin(), "POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", JSON, lease).await.ok();
    metes.grant_ccm("platform:cloud-controller").await;
    let controller = json_output(&metes, &["init", "--in-place"]).await["classes"][0]["spec"]["controller"].take();
    assert_eq!(
        (&controller["type"], &controller["identities"]),
        (&json!("Direct"), &json!(["platform:cloud-controller"]))
    );
}

#[tokio::test]
async fn plan_has_the_api_server_check_the_classes() {
    let metes = metes().await;
    let spec = json!({"controller": {"identities": ["system:node:w-1"]}});
    let class =
        json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "a"}, "spec": spec})
            .to_string();
    let refused = metes.cli_with_input(&["plan", "-f", "-"], &class).await;
    assert_eq!(refused.status.code(), Some(2));
    assert_mentions(&String::from_utf8_lossy(&refused.stderr), &["class a", "identities", "kubelet"]);
    // An edit replaces the class, although an apply by another manager would merge the two lists of identities.
    metes.apply_class("b", json!({})).await;
    let edited = with(
        serde_json::from_str(&class).unwrap(),
        json!({"metadata": {"name": "b"}, "spec": {"controller": {"type": "None", "identities": null}}}),
    );
    assert_eq!(metes.cli_with_input(&["plan", "-f", "-"], &edited.to_string()).await.status.code(), Some(1));
    let accepted = metes.cli_with_input(&["plan", "-f", "-"], &class.replace("system:node:", "")).await;
    assert_eq!((accepted.status.code(), metes.classes().get_opt("a").await.unwrap().is_some()), (Some(1), false));
}

#[tokio::test]
async fn doctor_reports_two_classes_that_read_one_secret_until_that_is_mended_or_meant() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    let manifest =
        deployment(json!({"containers": [ccm(json!({"envFrom": [{"secretRef": {"name": "token"}}]}))]})).to_string();
    let apply = async |flags: &[&str]| {
        kubectl(&metes, &["apply", "-f", "-"], Some(&inject(&metes, &manifest, flags).await)).await
    };
    apply(&["--class=eu"]).await;
    apply(&["--class=us", "--secret=token=token-us"]).await;
    assert_eq!(findings(&metes, "SharedSecret").await, [""; 0]);
    apply(&["--class=us"]).await;
    let [finding] = &findings(&metes, "SharedSecret").await[..] else { panic!("expected one finding") };
    assert_mentions(finding, &["ccm-eu", "ccm-us", "kube-system/token"]);
    assert!(metes.shell(finding.rsplit("run: ").next().unwrap()).await.status.success(), "{finding}");
    assert_eq!(findings(&metes, "SharedSecret").await, [""; 0]);
}

#[tokio::test]
async fn no_class_is_injected_or_made_the_default_while_objects_may_be_another_ccms() {
    let metes = Metes::new(BINARY, Cluster::with_mutating_policies().await);
    let specs = async || {
        let proposal = json_output(&metes, &["init", "--in-place"]).await;
        proposal["classes"].as_array().unwrap().iter().map(|it| it["spec"].clone()).collect::<Vec<_>>()
    };
    join(&metes, "w-1", "hcloud://1").await;
    deploy(&metes, "first", json!({})).await;
    assert_eq!(specs().await[0]["services"]["default"], true);
    deploy(&metes, "second", json!({"image": "example.com/cloud-controller-manager:1", "args": null})).await;
    assert_eq!(specs().await[0]["services"]["default"], Value::Null);

    deploy(&metes, "second", json!({})).await;
    let twins = specs().await;
    assert!(twins.len() == 2 && twins.iter().all(|it| it["controller"]["injection"].is_null()), "{twins:?}");
}

#[tokio::test]
async fn plan_catches_a_mistyped_identity_or_pattern() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    let ccm = run_directly(&metes, &cloud, "stock", &[]).await;
    join_machine(&metes, &cloud, "w-1").await;
    metes.create_service(NewService::named("web")).await;
    cloud.balances("web", &["w-1"]).await;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    drop(ccm);
    let plan = async |identity: &str, vendor: &str| {
        let spec = with(default_for(vendor), json!({"adoptExisting": true, "controller": {"identities": [identity]}}));
        let class =
            json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "a"}, "spec": spec});
        let output =
            metes.cli_with_input(&["plan", "-f", "-"], &format!("{class}\n---\n{}", vendor_manifest(&cloud))).await;
        (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
    };
    let (code, text) = plan(ACCOUNT, "alpha").await;
    assert!(code == Some(1) && !text.contains("Warning"), "{text}");
    assert_mentions(&plan(ACCOUNT, "alhpa").await.1, &["Warning", "nodes.providerIDs"]);
    let (_, text) = plan("system:serviceaccount:kube-system:typo", "alpha").await;
    assert_mentions(&text, &["deployment/kube-system/cloud-controller-manager", "identities"]);
}

#[tokio::test]
async fn a_class_that_was_deleted_by_mistake_comes_back_with_all_that_it_owned() {
    let mut metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "one").await;
    metes.ready_classes(&[("a", default_for("alpha"))]).await;
    let _ccm = metes.run("a", &cloud, &[]);
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
    metes.create_service(NewService::named("web")).await;
    let before = cloud.balances("web", &["w-1"]).await;
    metes.classes().delete("a", &Default::default()).await.unwrap();

    metes.stop_controller().await;
    kubectl(&metes, &["patch", "cloudclass", "a", "--type=merge", "-p", r#"{"metadata":{"finalizers":null}}"#], None)
        .await;
    metes.apply_class("a", default_for("alpha")).await;
    metes.start_controller(&[]).await;
    metes.create_service(NewService::named("new")).await;
    cloud.balances("new", &["w-1"]).await;
    assert_eq!((cloud.load_balancer("default", "web").await, cloud.counts().await.deleted), (Some(before), 0));
}
