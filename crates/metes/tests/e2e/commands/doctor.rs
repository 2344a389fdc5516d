//! `init`, `plan`, `explain`, `doctor`, metrics and logs.

use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, NodeExt, ServiceExt, identity, wait};
use serde_json::{Value, json};

use crate::{
    install::workloads::{inject, vendor_manifest},
    support::*,
};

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
    metes.node_where("w-1", "initialised", NodeExt::is_initialised).await;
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
    assert_mentions(
        &text,
        &["+ cloudclass/alpha", "nobody -> alpha: node/w-1", "Unclaimed: node/rack-1, service/default/web"],
    );
    assert!(!text.contains("would wait"), "an unowned Service holds up no class: {text}");
    assert!(metes.writes()[earlier..].iter().all(|write| write.user != "admin"));

    metes.ok(&["install", "--no-workloads"]).await;
    metes.start_controller(&[]).await;
    kubectl(&metes, &["apply", "-f", "-"], Some(&proposal)).await;
    let commands: Vec<_> = proposal.lines().filter_map(|line| line.strip_prefix("# metes ")).collect();
    assert_eq!(commands, ["assign service/default/web alpha", "assign node/rack-1 on-premises"]);
    for command in commands {
        metes.ok(&command.split(' ').collect::<Vec<_>>()).await;
    }
    metes.condition("alpha", "Ready", "Ready").await;
    assert_eq!(plan(&metes, &proposal, &[]).await, (0, "Nothing would change.\n".into()));
    assert_mentions(&metes.ok(&["init"]).await, &["already has its class"]);

    // A second account that keeps routes would delete those of a Node that may be its own.
    let spec =
        json!({"controller": {"identities": ["twin"], "routes": "Enabled"}, "nodes": {"providerIDs": ["alpha://*"]}});
    let twin =
        json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "twin"}, "spec": spec});
    assert_mentions(&plan(&metes, &twin.to_string(), &[]).await.1, &["twin would wait", "node/w-1"]);

    // A Service that already asks for a class moves the moment that class is there.
    patch_service(&metes, "web", labels("metes.dev/class", Some("b"))).await;
    let class = "apiVersion: metes.dev/v1alpha1\nkind: CloudClass\nmetadata: {name: b}\nspec:\n  controller: {identities: [b]}\n";
    let foreseen: Value = serde_json::from_str(&plan(&metes, class, &["-o", "json"]).await.1).unwrap();
    assert_eq!(
        foreseen["changes"],
        json!([{"object": "service/default/web", "from": "alpha", "to": "b", "addressChanges": true}])
    );
    kubectl(&metes, &["apply", "-f", "-"], Some(class)).await;
    metes.service_where("web", "releasing", |it| it.stamp() == Some(("alpha", "Releasing"))).await;

    let (code, error) = plan(&metes, &format!("{class}  nods: {{}}\n"), &[]).await;
    assert_eq!(code, 2);
    assert_mentions(&error, &["standard input:6", "did you mean nodes?"]);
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

#[tokio::test]
async fn explain_gives_the_step_the_losers_and_the_duties() {
    let metes = metes().await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.create_service(NewService::named("web")).await;
    let delegating = json!({"priority": 1, "nodes": {"delegations": [{"duty": "Initialize", "className": "talos"}]}});
    let default = json!({"services": {"default": true}});
    let classes = [
        ("talos", json!({})),
        ("a", with(class_for("alpha"), delegating)),
        ("low", class_for("alpha")),
        ("b", with(class_for("beta"), default)),
    ];
    metes.ready_classes(&classes).await;

    let node: Value = serde_json::from_str(&metes.ok(&["explain", "node/w-1", "-o", "json"]).await).unwrap();
    assert_eq!((&node["step"], &node["owner"], &node["stamped"]), (&json!(7), &json!("a"), &json!(true)));
    assert_eq!((&node["duties"]["initialize"], &node["duties"]["lifecycle"]), (&json!(["talos"]), &json!(["a"])));
    let text = metes.ok(&["explain", "node/w-1"]).await;
    let losers = [
        "b: it does not allow this providerID",
        "low: its rules match, but its priority of 0",
        "talos: its rules do not match",
    ];
    assert_mentions(&text, &[&losers[..], &["providerID: \"alpha://1\"", "Next: metes assign node/w-1"]].concat());
    assert!(!text.contains('\x1b'));
    assert_mentions(
        &metes.ok(&["explain", "service/default/web"]).await,
        &["is Owned", "Step 1", "load balancer: b", "a: its rules do not"],
    );
}

async fn findings(metes: &Metes) -> Vec<(String, String)> {
    let output = metes.cli(&["doctor", "-o", "json"]).await;
    let found: Vec<Value> = serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)));
    assert_eq!(output.status.success(), found.is_empty());
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    found.iter().map(|it| (text(&it["reason"]), format!("{}: {}", text(&it["object"]), text(&it["message"])))).collect()
}

#[track_caller]
fn assert_found(found: &[(String, String)], reason: &str, parts: &[&str]) {
    let is_it = |(kind, text): &(String, String)| kind == reason && parts.iter().all(|part| text.contains(part));
    assert!(found.iter().any(is_it), "no {reason} with {parts:?} in {found:#?}");
}

#[tokio::test]
async fn orphan() {
    let metes = metes().await;
    metes.join(NewNode::named("alive").untainted()).await;
    metes.heartbeat("alive").await;
    metes.ready_classes(&[("metal", json!({"controller": {"type": "None"}}))]).await;
    assert_eq!(findings(&metes).await, []);

    let watching = metes.spawn("status", &metes.admin_kubeconfig(), &["status", "--watch"]);
    watching.wait_for_log("Nodes: 1 Unclaimed").await;
    metes.join(NewNode::named("orphan-1").untainted()).await;
    watching.wait_for_log("kubectl delete node orphan-1").await;
    assert_found(&findings(&metes).await, "Orphan", &["kubectl delete node orphan-1"]);
    assert!(metes.node("orphan-1").await.is_some());
}

fn deployment(name: &str, container: Value) -> String {
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [with(json!({"name": name}), container)]}});
    let spec = json!({"selector": {"matchLabels": {"app": name}}, "template": template});
    json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name, "namespace": "kube-system"}, "spec": spec}).to_string()
}

#[tokio::test]
async fn metallb_too() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    let cloud = Cloud::start(&metes, "alpha", "os").await;
    metes.ready_classes(&[("os", json!({"services": {"default": true}}))]).await;
    let _ccm = metes.run("os", &cloud, &[]);
    for service in [NewService::named("web"), NewService::named("classed").class("metes.dev/os")] {
        metes.create_service(service).await;
    }
    let address = cloud.balances("classed", &[]).await.address;
    metes.service_where("web", "addressed", |it| it.address().is_some()).await;
    metes.condition("os", "Connected", "Connected").await;
    assert_eq!(findings(&metes).await, []);

    // It is seen by its workload before it has written, and by its writes where it has none.
    kubectl(
        &metes,
        &["create", "-f", "-"],
        Some(&deployment("metallb", json!({"image": "example.com/metallb/controller:1"}))),
    )
    .await;
    let by_workload = findings(&metes).await;
    kubectl(&metes, &["delete", "deployment", "metallb", "-n", "kube-system"], None).await;
    let written = json!({"status": {"loadBalancer": {"ingress": [{"ip": "192.0.2.9"}]}}});
    send(
        &metes.admin(),
        "PATCH",
        "/api/v1/namespaces/default/services/web/status?fieldManager=controller",
        MERGE,
        written,
    )
    .await
    .ok();
    assert_eq!((by_workload.len(), &findings(&metes).await), (1, &by_workload));
    assert_found(
        &by_workload,
        "SecondWriter",
        &["service/default/web: MetalLB", "loadBalancerClass: metes.dev/os", "--lb-class"],
    );
    metes.service_where("classed", "addressed", |it| it.address() == Some(&address)).await;
}

#[tokio::test]
async fn doctor_finds_each_kind_of_trouble() {
    let mut metes = Metes::start(BINARY, Cluster::without_node_restriction().await).await;
    let stock = vendor_manifest(&Cloud::start(&metes, "alpha", "a").await);
    for manifest in [
        stock.clone(),
        stock.replace(
            "name: cloud-controller-manager\n  namespace: kube-system\nspec",
            "name: second\n  namespace: kube-system\nspec",
        ),
    ] {
        kubectl(&metes, &["apply", "-f", "-"], Some(&manifest)).await;
    }
    let ranges = ["--allocate-node-cidrs", "--cluster-cidr=10.0.0.0/8"];
    for (class, provider) in [("v1", "vsphere"), ("v2", "vsphere"), ("g", "gce")] {
        let container =
            json!({"image": "example.com/ccm", "args": [format!("--cloud-provider={provider}"), ranges[0], ranges[1]]});
        kubectl(
            &metes,
            &["apply", "-f", "-"],
            Some(&inject(&metes, &deployment("ccm", container), &["--class", class]).await),
        )
        .await;
        metes.condition(class, "Ready", "Ready").await;
    }
    metes.stop_controller().await;
    kubectl(&metes, &["delete", "validatingadmissionpolicybindings", "nodes.guard.metes.dev"], None).await;
    kubectl(&metes, &["annotate", "--overwrite", "crd", "cloudclasses.metes.dev", "metes.dev/version=99.0.0"], None)
        .await;

    let unguarded = async || {
        Some(findings(&metes).await).filter(|found| found.iter().any(|(reason, _)| reason == "GuardNotInForce"))
    };
    let found = wait::until("the guard to lapse", unguarded).await;
    assert_found(&found, "NodeRestrictionOff", &["--enable-admission-plugins"]);
    assert_found(&found, "NotRunning", &["metes controller"]);
    assert_found(&found, "NoClass", &["deployment/kube-system/second", "metes init"]);
    for shared in [
        "identity, system:serviceaccount:kube-system:cloud-controller-manager",
        "Lease, kube-system/",
        "host port, 10258",
    ] {
        assert_found(&found, "Collision", &["deployment/kube-system/second", shared, "metes inject"]);
    }
    assert_found(&found, "NoHeartbeat", &["cloudclass/g"]);
    assert_found(&found, "UnsafeRoutes", &["ccm-v2", "routeTable"]);
    assert_found(&found, "UnsafeIPAM", &["ccm-g", "--cluster-cidr"]);
    assert_found(&found, "UnsafeCleanup", &["ccm-v2", "--cluster-name"]);
    assert_found(&found, "VersionSkew", &["99.0.0", "metes install"]);
}

#[tokio::test]
async fn metrics_count_what_happened_and_json_logs_hold_no_token() {
    let metes = metes().await;
    let limits = json!({"nodes": {"deletion": {"maxNodes": 0}}});
    metes.ready_classes(&[("a", with(class_for("alpha"), limits))]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://1")).await;
    metes.node_owned("w-1", "a").await;
    let file = metes.dir().join("kubeconfig");
    let args = [
        "gateway",
        "--class=a",
        "--log-format=json",
        "--health-address=127.0.0.1:0",
        "--write-kubeconfig",
        file.to_str().unwrap(),
    ];
    let gateway = metes.spawn("gateway", &metes.kubeconfig_as(&identity("a"), &[]), &args);
    gateway.wait_for_log("serving class a").await;
    for args in [
        &["delete", "node", "w-1"][..],
        &["label", "node", "w-1", "metes.dev/ignore=x"],
        &["create", "token", "any", "--v=0"],
    ] {
        metes.kubectl(&[&["--kubeconfig", file.to_str().unwrap()], args].concat(), None).await;
    }

    let scrape = |process: &metes_testbed::Process| http_get(&health_address(process), "/metrics").unwrap().1;
    let refusals = [
        "held_deletes_total{class=\"a\",cause=\"Budget\"} 1",
        "refusals_total{class=\"a\",reason=\"MayNotRestamp\"} 1",
    ];
    assert_mentions(
        &scrape(&gateway),
        &[&refusals[..], &["request_duration_seconds_count{class=\"a\",method=\"DELETE\"} 1"]].concat(),
    );
    let counted = async || {
        Some(scrape(metes.controller()))
            .filter(|text| text.contains("metes_objects{kind=\"Node\",class=\"a\",state=\"Owned\"} 1"))
    };
    assert_mentions(
        &wait::until("the Node to be counted", counted).await,
        &["metes_stamp_duration_seconds_count 1", "metes_leader 1"],
    );

    let kubeconfig: Value = serde_json::from_slice(&std::fs::read(file).unwrap()).unwrap();
    let log = gateway.log();
    assert!(log.contains("/token") && !log.contains(kubeconfig["users"][0]["user"]["token"].as_str().unwrap()));
    assert!(
        log.lines().all(|line| serde_json::from_str::<Value>(line).is_ok_and(|entry| entry["message"].is_string()))
    );
}

#[tokio::test]
async fn it_works_as_a_kubectl_plugin_and_completes() {
    let metes = metes().await;
    std::os::unix::fs::symlink(BINARY, metes.dir().join("kubectl-metes")).unwrap();
    let plugin = async |args: &[&str]| {
        String::from_utf8(metes.shell(&format!("kubectl metes {}", args.join(" "))).await.stdout).unwrap()
    };
    assert_eq!(plugin(&["status"]).await, metes.ok(&["status"]).await);
    assert_mentions(&plugin(&["assign", "--help"]).await, &["metes assign"]);
    assert_mentions(&plugin(&["plan", "--help"]).await, &["Usage: kubectl metes plan"]);

    let script = metes.ok(&["completions", "bash"]).await
        + "\nCOMP_WORDS=(metes unin); COMP_CWORD=1; _metes metes unin metes; echo \"${COMPREPLY[@]}\"";
    let file = metes.dir().join("completion.bash");
    std::fs::write(&file, script).unwrap();
    assert_eq!(std::process::Command::new("bash").arg(file).output().unwrap().stdout, b"uninstall\n");
}
