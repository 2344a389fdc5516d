//! The unmodified AWS CCM, for two accounts, against moto.

#![allow(clippy::unwrap_used, reason = "helpers fail the test that calls them")]

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Service;
use kube::{Api, ResourceExt};
use metes_testbed::{Aws, Cloud, Cluster, Instance, Metes, NewNode, NewService, Nlb, NodeExt, Process, identity, wait};
use serde_json::json;

const SHUTDOWN: &str = "node.cloudprovider.kubernetes.io/shutdown";

struct Account {
    name: &'static str,
    aws: Aws,
    /// Their Nodes have the same names.
    instances: [Instance; 3],
}

impl Account {
    async fn start(cluster: &Cluster, name: &'static str, zone: &str) -> Self {
        let aws = Aws::start(cluster, name, zone).await;
        let instances = [aws.run_instance().await, aws.run_instance().await, aws.run_instance().await];
        Self { name, aws, instances }
    }

    async fn two(cluster: &Cluster) -> [Self; 2] {
        tokio::join!(Self::start(cluster, "prod", "us-east-1a"), Self::start(cluster, "lab", "us-east-1b")).into()
    }

    /// With a service account per controller, as AWS's manifest has it.
    fn run_under(&self, metes: &Metes) -> Process {
        let ccm = self.aws.ccm_command();
        let mut args = vec!["run", "--class", self.name, "--"];
        args.extend(ccm.iter().map(String::as_str).chain(["--secure-port=0", "--use-service-account-credentials"]));
        metes.spawn(&format!("run-{}", self.name), &metes.kubeconfig_as(&identity(self.name), &[]), &args)
    }
}

/// Two AWS accounts, another vendor and a machine on the premises. No Node is Ready, so each CCM would delete any that
/// it saw and could not find.
struct Mixed {
    _ccms: [Process; 3],
    cloud: Cloud,
    accounts: [Account; 2],
    metes: Metes,
}

impl Mixed {
    async fn start() -> Self {
        let metes = Metes::start(env!("CARGO_BIN_EXE_metes"), Cluster::shared().await).await;
        let accounts = Account::two(&metes).await;
        let cloud = Cloud::start(&metes, "alpha", "other").await;
        let class = |ids: &str| json!({"nodes": {"providerIDs": [ids], "deletion": {"gracePeriodSeconds": 0}}});
        let nodes = json!({"match": [{"name": "metal-*"}], "uninitializedTaint": "Remove"});
        metes
            .ready_classes(&[
                ("prod", class("aws://*")),
                ("lab", class("aws://*")),
                ("other", class("alpha://*")),
                ("premises", json!({"controller": {"type": "None"}, "nodes": nodes})),
            ])
            .await;
        let ccms = [accounts[0].run_under(&metes), accounts[1].run_under(&metes), metes.run("other", &cloud, &[])];

        metes.join(NewNode::named("metal-1")).await;
        cloud.add_machine("other-1").await;
        metes.join(NewNode::named("other-1")).await;
        for Account { instances: [by_name, by_id @ ..], .. } in &accounts {
            metes.join(NewNode::named(&by_name.name)).await;
            for instance in by_id {
                metes.join(NewNode::named(&instance.name).provider_id(&instance.provider_id)).await;
            }
        }

        metes.node_owned("metal-1", "premises").await;
        metes.node_initialized("other-1", "other").await;
        for account in &accounts {
            for instance in &account.instances {
                let node = metes.node_initialized(&instance.name, account.name).await;
                assert_eq!(node.provider_id(), Some(&*instance.provider_id));
                assert_eq!(node.address(), Some(&*instance.address));
                assert_eq!(node.labels()["topology.kubernetes.io/zone"], account.aws.zone());
                assert_eq!(node.labels()["node.kubernetes.io/instance-type"], "t3.micro");
            }
        }
        Self { _ccms: ccms, cloud, accounts, metes }
    }
}

/// Each Node that was deleted, with the user who did it.
fn deletions(cluster: &Cluster) -> BTreeSet<(String, String)> {
    let writes = cluster.writes().into_iter().filter(|it| it.code == 200 && !it.dry_run);
    writes.filter(|it| it.verb == "delete" && it.resource == "nodes").map(|it| (it.name, it.user)).collect()
}

/// The audit log is written after the reply, so it may lag behind what a test has seen.
async fn assert_deletions(cluster: &Cluster, expected: BTreeSet<(String, String)>) {
    wait::for_("the deletions to be logged", async || deletions(cluster).len() >= expected.len()).await;
    assert_eq!(deletions(cluster), expected);
}

#[tokio::test]
async fn each_account_deletes_and_taints_only_its_own_nodes() {
    let mixed = Mixed::start().await;
    let metes = &mixed.metes;

    let mut expected = BTreeSet::new();
    for Account { name, aws, instances: [_, stopped, terminated] } in &mixed.accounts {
        // One Node's taint and deletion come in different rounds, so the CCM has had its chance at every other Node.
        for instance in [stopped, terminated] {
            aws.stop_instance(instance).await;
            metes.node_where(&instance.name, "shut down", |node| node.has_taint(SHUTDOWN)).await;
        }
        aws.terminate_instance(terminated).await;
        wait::for_("the Node to be deleted", async || metes.node(&terminated.name).await.is_none()).await;
        expected.insert((terminated.name.clone(), identity(name)));
    }
    mixed.cloud.lifecycle_rounds("other-1").await;

    assert_deletions(metes, expected).await;
    let mut kept = BTreeSet::from([("metal-1".to_owned(), false), ("other-1".to_owned(), false)]);
    for Account { instances: [running, stopped, _], .. } in &mixed.accounts {
        kept.extend([(running.name.clone(), false), (stopped.name.clone(), true)]);
    }
    let nodes = metes.nodes().await;
    assert_eq!(nodes.iter().map(|node| (node.name_any(), node.has_taint(SHUTDOWN))).collect::<BTreeSet<_>>(), kept);
}

#[tokio::test]
async fn each_account_balances_its_own_service_onto_its_own_instances() {
    let mixed = Mixed::start().await;
    let metes = &mixed.metes;
    let services = Api::<Service>::default_namespaced(metes.admin());

    // One Service names its class in each way.
    let [prod, lab] = &mixed.accounts;
    let labeled = NewService::named(prod.name).label("metes.dev/class", prod.name);
    for service in [labeled, NewService::named(lab.name).class(format!("metes.dev/{}", lab.name))] {
        let mut service = service.build();
        service.annotations_mut().insert("service.beta.kubernetes.io/aws-load-balancer-type".into(), "nlb".into());
        // An NLB forwards to node ports.
        service.spec.as_mut().unwrap().allocate_load_balancer_node_ports = None;
        services.create(&Default::default(), &service).await.unwrap();
    }
    for account in &mixed.accounts {
        metes.service_where(account.name, "served", |service| hostname(service).is_some()).await;
    }
    for Account { name, aws, instances } in &mixed.accounts {
        let instances = instances.iter().map(|instance| instance.id.clone()).collect();
        let hostname = hostname(&services.get(name).await.unwrap()).unwrap();
        assert_eq!(aws.load_balancers().await, [Nlb { service: format!("default/{name}"), hostname, instances }]);
    }

    for (account, others) in [(prod, 1), (lab, 0)] {
        services.delete(account.name, &Default::default()).await.unwrap();
        wait::for_("the Service to go", async || metes.service("default", account.name).await.is_none()).await;
        assert_eq!(account.aws.load_balancers().await, []);
        assert_eq!(lab.aws.load_balancers().await.len(), others);
    }
    assert_eq!(metes.nodes().await.len(), 8);
}

fn hostname(service: &Service) -> Option<String> {
    service.status.as_ref()?.load_balancer.as_ref()?.ingress.as_ref()?.first()?.hostname.clone()
}

#[tokio::test]
async fn without_metes_two_accounts_delete_each_others_nodes() {
    let cluster = Cluster::shared().await;
    let [prod, lab] = Account::two(&cluster).await;
    let (mut ccms, mut expected) = (Vec::new(), BTreeSet::new());
    for (account, other) in [(&prod, &lab), (&lab, &prod)] {
        cluster.grant_ccm(account.name).await;
        ccms.push(account.aws.run_ccm(&cluster.kubeconfig_as(account.name, &[])));
        for instance in &account.instances {
            cluster.join(NewNode::named(&instance.name).provider_id(&instance.provider_id)).await;
            expected.insert((instance.name.clone(), other.name.to_owned()));
        }
    }
    wait::for_("every Node to be deleted", async || cluster.nodes().await.is_empty()).await;
    assert_deletions(&cluster, expected).await;
}
