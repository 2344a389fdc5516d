//! `metes init` and `metes plan`.

use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt};
use serde_json::{Value, json};

use crate::support::*;

async fn plan_as_json(metes: &Metes, classes: &str) -> Value {
    serde_json::from_str(&plan(metes, classes, &["-o", "json"]).await.1).unwrap()
}

async fn plan(metes: &Metes, classes: &str, flags: &[&str]) -> (i32, String) {
    let output = metes.cli_with_input(&[&["plan", "-f", "-"], flags].concat(), classes).await;
    (output.status.code().unwrap(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn init_and_plan_work_before_anything_is_installed_and_foresee_what_happens() {
    let mut metes = Metes::new(BINARY, Cluster::fresh().await);
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    kubectl(&metes, &["create", "-f", "-"], Some(&vendor_manifest(&cloud))).await;
    let ccm = run_directly(&metes, &cloud, "ccm", &[]).await;
    join_machine(&metes, &cloud, "w-1").await;
    metes.create_service(NewService::named("web")).await;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.node_where("w-1", "initialized", NodeExt::is_initialized).await;
    drop(ccm);
    metes.join(NewNode::named("rack-1").ready().untainted()).await;

    let earlier = metes.writes().len();
    let proposal = metes.ok(&["init"]).await;
    assert_mentions(
        &proposal,
        &["metes inject --class alpha", "system:serviceaccount:kube-system:cloud-controller-manager"],
    );
    let (code, text) = plan(&metes, &proposal, &[]).await;
    assert_eq!(code, 1);
    assert_mentions(&text, &["cloudclass/alpha", "node/w-1", "node/rack-1", "service/default/web"]);
    let foreseen = plan_as_json(&metes, &proposal).await;
    assert_eq!(foreseen["classes"]["alpha"], "new");
    assert_eq!(
        foreseen["changes"],
        json!([{"object": "node/w-1", "from": "nobody", "to": "alpha", "addressChanges": false}])
    );
    assert_eq!(foreseen["unclaimed"], json!(["node/rack-1", "service/default/web"]));
    assert_eq!(foreseen["warnings"], json!([]), "an unowned Service holds up no class");
    assert!(metes.writes()[earlier..].iter().all(|write| write.user != "admin" || write.dry_run || write.code == 404));

    metes.ok(&["install", "--no-workloads"]).await;
    metes.start_controller(&[]).await;
    kubectl(&metes, &["apply", "-f", "-"], Some(&proposal)).await;
    let commands: Vec<_> = proposal.lines().filter_map(|line| line.strip_prefix("# metes ")).collect();
    assert_eq!(commands, ["assign service/default/web alpha", "assign node/rack-1 on-premises"]);
    for command in commands {
        metes.ok(&command.split(' ').collect::<Vec<_>>()).await;
    }
    metes.condition("alpha", "Ready", "Ready").await;
    assert_eq!(plan(&metes, &proposal, &[]).await.0, 0);
    let left = json_output(&metes, &["init"]).await;
    assert_eq!((&left["classes"], &left["commands"]), (&json!([]), &json!([])));

    // A second account that keeps routes would delete those of a Node that may be its own.
    let spec =
        json!({"controller": {"identities": ["twin"], "routes": "Enabled"}, "nodes": {"providerIDs": ["alpha://*"]}});
    let twin =
        json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "twin"}, "spec": spec});
    assert_mentions(&plan_as_json(&metes, &twin.to_string()).await["warnings"].to_string(), &["twin", "node/w-1"]);

    // A Service that already asks for a class moves the moment that class is there.
    patch_service(&metes, "web", labels("metes.dev/class", Some("b"))).await;
    let class = "apiVersion: metes.dev/v1alpha1\nkind: CloudClass\nmetadata: {name: b}\nspec:\n  controller: {identities: [b]}\n";
    let foreseen = plan_as_json(&metes, class).await;
    assert_eq!(
        foreseen["changes"],
        json!([{"object": "service/default/web", "from": "alpha", "to": "b", "addressChanges": true}])
    );
    kubectl(&metes, &["apply", "-f", "-"], Some(class)).await;
    metes.service_where("web", "releasing", |it| it.stamp() == Some(("alpha", "Releasing"))).await;

    let (code, error) = plan(&metes, &format!("{class}  nods: {{}}\n"), &[]).await;
    assert_eq!(code, 2);
    assert_mentions(&error, &[":6", "nods", "nodes"]);
}

#[tokio::test]
async fn init_proposes_a_direct_class_for_a_ccm_that_it_cannot_see() {
    let metes = Metes::new(BINARY, Cluster::shared().await);
    metes.join(NewNode::named("w-1").provider_id("hrobot://1").untainted()).await;
    let lease = json!({"metadata": {"name": "cloud-controller-manager"}});
    send(&metes.admin(), "POST", "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases", JSON, lease).await.ok();
    let proposal: Value = serde_json::from_str(&metes.ok(&["init", "-o", "json"]).await).unwrap();
    let controller = &proposal["classes"][0]["spec"]["controller"];
    assert_eq!(
        [&controller["provider"], &controller["type"], &controller["enforcement"]],
        ["hcloud", "Direct", "Audit"]
    );
}
