//! `metes run --hybrid-cloud`.

use metes_testbed::{Cloud, Cluster, Metes, NewNode, NewService, Process, ServiceExt, Signal, wait};
use serde_json::json;

use crate::support::*;

fn command(cloud: &Cloud, flags: &[&str]) -> Vec<String> {
    let own = ["run"].iter().chain(flags).chain(&["--"]).map(|word| word.to_string());
    own.chain(cloud.ccm_command()).chain(["--secure-port=0".into()]).collect()
}

fn hybrid(metes: &Metes, cloud: &Cloud, flags: &[&str]) -> Process {
    metes.spawn("hybrid", &metes.admin_kubeconfig(), &as_strs(&command(cloud, flags)))
}

#[tokio::test]
async fn two_commands_for_two_vendors_need_nothing_else() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "beta", "b").await);
    metes.join(NewNode::named("on-premises").untainted()).await;
    let runs = [hybrid(&metes, &a, &["--hybrid-cloud"]), hybrid(&metes, &b, &["--hybrid-cloud=true"])];
    for (cloud, class) in [(&a, "alpha"), (&b, "beta")] {
        cloud.add_machine(class).await;
        metes.join(NewNode::named(class)).await;
        metes.node_initialized(class, class).await;
        metes.create_service(NewService::named(class).class(format!("metes.dev/{class}"))).await;
        cloud.balances(class, &[class]).await;
    }
    metes.create_service(NewService::named("unclassed")).await;
    metes.service_where("unclassed", "addressed", |it| it.address().is_some()).await;
    assert_eq!((a.counts().await.created + b.counts().await.created, metes.nodes().await.len()), (3, 3));
    let update = metes.writes().into_iter().find(|write| write.verb == "update" && write.resource == "nodes").unwrap();
    assert_eq!(update.user, "system:serviceaccount:metes-system:ccm-alpha");

    assert_mentions(&metes.fails(&as_strs(&command(&a, &["--hybrid-cloud"]))).await, &["--class alpha"]);

    // Whichever leads, the other takes over, and the class lasts.
    let holder = metes.leader().await.unwrap();
    let leader = runs.iter().position(|run| run.is_holder(&holder)).unwrap();
    runs[leader].signal(Signal::TERM);
    runs[leader].wait().await;
    let (cloud, class) = [(&b, "beta"), (&a, "alpha")][leader];
    join_machine(&metes, cloud, "later").await;
    metes.node_initialized("later", class).await;
    assert_eq!(metes.classes().list(&Default::default()).await.unwrap().items.len(), 2);
}

#[tokio::test]
async fn a_second_account_takes_a_class_and_adopts_what_it_served() {
    let metes = Metes::new(BINARY, Cluster::fresh().await);
    let (first, second) = (Cloud::start(&metes, "alpha", "first").await, Cloud::start(&metes, "alpha", "second").await);
    let before = run_directly(&metes, &second, "before", &[]).await;
    metes.create_service(NewService::named("web")).await;
    let address =
        metes.service_where("web", "addressed", |it| it.address().is_some()).await.address().unwrap().to_owned();
    drop(before);

    let _first = hybrid(&metes, &first, &["--hybrid-cloud"]);
    wait::for_("its class", async || metes.classes().get_opt("alpha").await.is_ok_and(|it| it.is_some())).await;
    metes.condition("alpha", "Connected", "Connected").await;
    assert_mentions(&metes.ok(&["status"]).await, &["metes assign service/default/web"]);
    let refused = metes.fails(&as_strs(&command(&second, &["--hybrid-cloud"]))).await;
    assert_mentions(&refused, &["--class alpha"]);

    let _run = hybrid(
        &metes,
        &second,
        &["--hybrid-cloud", "--class=second", "--adopt", "--provider-id=alpha://*", "--provider-id=old://*"],
    );
    for (cloud, class) in [(&first, "alpha"), (&second, "second")] {
        wait::for_("its class", async || metes.classes().get_opt(class).await.unwrap().is_some()).await;
        metes.condition(class, "Ready", "Ready").await;
        join_machine(&metes, cloud, class).await;
        metes.node_initialized(class, class).await;
    }
    assert_eq!(second.balances("web", &["second"]).await.address, address);
    assert_eq!((first.counts().await.created, second.counts().await.created), (0, 1));
    assert_eq!(
        metes.classes().get("second").await.unwrap().data["spec"]["nodes"]["providerIDs"],
        json!(["alpha://*", "old://*"])
    );
}

#[tokio::test]
async fn too_few_rights_or_no_provider_change_nothing() {
    let metes = Metes::new(BINARY, Cluster::shared().await);
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    metes.grant_ccm("ccm").await;
    let (kubeconfig, earlier) = (metes.kubeconfig_as("ccm", &[]), metes.writes().len());
    let as_ccm = ["--kubeconfig", kubeconfig.to_str().unwrap()];
    for args in [as_strs(&command(&cloud, &["--hybrid-cloud"])), vec!["try", "--name=t", "--", "true"]] {
        assert_mentions(&metes.fails(&[&as_ccm[..], &args].concat()).await, &["ccm", "namespaces", "--kubeconfig"]);
    }
    assert_mentions(&metes.fails(&["run", "--hybrid-cloud", "--", "true"]).await, &["--cloud-provider"]);
    assert_mentions(&metes.fails(&["run", "--hybrid-cloud=false", "--", "true"]).await, &["--class"]);
    assert!(metes.writes()[earlier..].iter().all(|write| write.resource.ends_with("reviews")
        || write.resource == "clusterrolebindings" && write.name.starts_with("grant")));
}

#[tokio::test]
async fn routes_that_it_turns_off_come_back_with_the_command_in_its_warning() {
    let metes = metes().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    let args = [command(&cloud, &["--hybrid-cloud"]), vec!["--cluster-cidr=10.244.0.0/16".into()]].concat();
    let start = || metes.spawn("hybrid", &metes.admin_kubeconfig(), &as_strs(&args));
    let first = start();
    cloud.add_machine("w-1").await;
    metes.join(NewNode::named("w-1").ready().pod_cidr("10.244.1.0/24")).await;
    metes.node_initialized("w-1", "alpha").await;
    first.signal(Signal::TERM);
    first.wait().await;
    assert!(cloud.routes().await.is_empty());
    // A command that has ended says so, and its successor need not wait for its heartbeat to expire.
    let lease = get(&metes.admin(), "/apis/coordination.k8s.io/v1/namespaces/metes-system/leases/alpha.gateway").await;
    assert!(lease.ok()["spec"]["renewTime"].is_null());

    let log = first.log();
    let advice = log.split_once("kubectl ").unwrap().1.split(" class=").next().unwrap();
    kubectl(&metes, &as_strs(&shlex::split(advice).unwrap()), None).await;
    let _second = start();
    wait::for_("a route", async || cloud.routes().await.iter().any(|route| route.node == "w-1")).await;
}
