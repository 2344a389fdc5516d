//! No request through a load balancer fails while metes is adopted, upgraded, restarted or removed.

use metes_testbed::{
    Cloud, Counts, Family, Host, METES_IMAGE, Release, Site, Traffic,
    manual::{blocks, root},
    wait,
};

use crate::support::*;

const RELEASE_0_1: &str = "de4fcd9";
const STOCK_CCM: &str = "cloud-controller-manager";

/// A cluster of one cloud, with the vendor's own CCM and a client on the load balancer `shop`.
struct Running {
    // Fields drop in order, and the site must go last.
    shop: Traffic,
    hosts: [Host; 2],
    alpha: Cloud,
    site: Site,
}

impl Running {
    async fn start() -> Self {
        let site = site(Family::V4).await;
        let alpha = cloud(&site, "alpha").await;
        let hosts = start_two_nodes(&site, &alpha).await;
        site.sh("kubectl apply -f alpha.yaml").await;
        let shop = Traffic::start(&site.expose("shop", None).await).await;
        Self { shop, hosts, alpha, site }
    }

    /// Adopts the CCM by renaming it, as release 0.1 does.
    async fn adopt(&self, metes: &str, image: &str) {
        self.site
            .sh(&format!(
                "{metes} inject --class alpha --default --image {image} -f alpha.yaml | kubectl apply -f -
                 kubectl delete deployment {STOCK_CCM} --namespace kube-system --cascade=foreground
                 {metes} assign service/default/shop alpha"
            ))
            .await;
        prove_serving(&self.site, Some("alpha")).await;
    }

    /// Adds a second cloud, with a client on its load balancer `api`.
    async fn add_beta(&self, metes: &str, image: &str, prepare: impl AsyncFn(&Host)) -> (Traffic, Host, Cloud) {
        let (site, beta) = (&self.site, cloud(&self.site, "beta").await);
        site.sh(&format!("{metes} inject --class beta --image {image} -f beta.yaml | kubectl apply -f -")).await;
        let host = site.boot("b-1", &beta, &[]).await;
        prepare(&host).await;
        site.start_network(&[&host]).await;
        (Traffic::start(&site.expose("api", Some("metes.dev/beta")).await).await, host, beta)
    }
}

async fn wait_for_rollouts(site: &Site) {
    for class in ["alpha", "beta"] {
        site.rolled_out("kube-system", &ccm_of(class)).await;
    }
    wait::for_("the old pods to go", async || {
        site.pods().await.iter().all(|it| it.metadata.deletion_timestamp.is_none())
    })
    .await;
    for class in ["alpha", "beta"] {
        prove_serving(site, Some(class)).await;
    }
}

#[tokio::test]
async fn no_request_fails_from_adoption_to_uninstall() {
    let running = Running::start().await;
    let Running { shop, hosts, alpha, site } = &running;
    install_chart(site, "").await;
    running.adopt("metes", METES_IMAGE).await;
    assert_no_request_failed(&[shop], "adoption").await;

    let (api, b_1, beta) = running.add_beta("metes", METES_IMAGE, async |_| ()).await;
    assert_no_request_failed(&[shop, &api], "the second cloud's start").await;

    site.sh("kubectl rollout restart deployments --namespace metes-system").await;
    site.rolled_out("metes-system", "metes-controller").await;
    site.sh("kubectl rollout restart deployments --namespace kube-system").await;
    wait_for_rollouts(site).await;
    assert_no_request_failed(&[shop, &api], "the rollouts").await;
    assert_eq!(site.restarts().await, [""; 0]);

    for class in ["alpha", "beta"] {
        site.kill_container(&[&hosts[0], &hosts[1], &b_1], &ccm_of(class), "metes-gateway").await;
        prove_serving(site, Some(class)).await;
    }
    assert_no_request_failed(&[shop, &api], "the gateways' deaths").await;

    // As the manual asks, the second cloud's Service and Node go first.
    drop(api);
    site.sh("kubectl delete service api --timeout=60s").await;
    assert_eq!(beta.load_balancers().await, []);
    site.sh(&format!(
        "kubectl delete deployment {} --namespace kube-system
         kubectl drain b-1 --delete-emptydir-data",
        ccm_of("beta")
    ))
    .await;
    drop(b_1);
    site.sh("kubectl delete node b-1").await;
    site.condition("beta", "Connected", "NoHeartbeat").await;
    site.rolled_out("kube-system", &ccm_of("alpha")).await;
    site.sh(&format!(
        "metes uninstall
         kubectl delete deployment {} --namespace kube-system --cascade=foreground
         kubectl apply -f alpha.yaml
         helm uninstall metes --namespace kube-system",
        ccm_of("alpha")
    ))
    .await;
    prove_serving(site, None).await;
    assert_no_request_failed(&[shop], "the uninstall").await;
    let Counts { created, deleted } = alpha.counts().await;
    assert_eq!((created - deleted, alpha.balances("shop", &["a-1", "a-2"]).await.address), (1, "100.64.0.1".into()));
}

#[tokio::test]
async fn no_request_fails_during_a_rollout_a_handover_or_a_move_through_a_second_service() {
    let running = Running::start().await;
    let Running { shop, alpha, site, .. } = &running;
    let before = alpha.balances("shop", &["a-1", "a-2"]).await;
    install_chart(site, "").await;
    site.sh("metes init --in-place | kubectl apply -f -; kubectl wait --for=condition=Injecting cloudclass/alpha")
        .await;
    let restart = async || {
        site.sh(&format!("kubectl rollout restart deployment/{STOCK_CCM} --namespace kube-system")).await;
        site.rolled_out("kube-system", STOCK_CCM).await;
    };
    restart().await;
    site.condition("alpha", "Serving", "Serving").await;
    wait::for_("health", async || {
        let output = site.cli(&["doctor"]).await;
        print!("{}", String::from_utf8_lossy(&output.stdout));
        output.status.success()
    })
    .await;
    let rollouts = async {
        site.sh("kubectl rollout restart deployments --namespace metes-system").await;
        restart().await;
        site.rolled_out("metes-system", "metes-controller").await;
        prove_serving(site, Some("alpha")).await;
    };
    let examine = async {
        loop {
            site.sh("metes doctor").await;
        }
    };
    tokio::select! {
        () = rollouts => {}
        () = examine => {}
    }

    site.sh("metes handover alpha alpha-eu; kubectl wait --for=condition=Injecting cloudclass/alpha-eu").await;
    restart().await;
    prove_serving(site, Some("alpha")).await;
    assert_no_request_failed(&[shop], "the handover").await;
    assert_eq!(alpha.load_balancers().await, [before]);

    let (_api, _b_1, beta) = running.add_beta("metes", METES_IMAGE, async |_| ()).await;
    let runbook = blocks(&root().join("docs/runbooks/move-service.md"), "sh");
    let [create, await_address, delete] =
        [0, 1, 2].map(|step| runbook[step].replace("api", "shop").replace("aws", "beta"));
    site.sh(&(create + &await_address)).await;
    let moved = Traffic::start(&beta.balances("shop-beta", &["b-1"]).await.address).await;
    assert_no_request_failed(&[shop, &moved], "the time with two load balancers").await;
    site.sh(&delete).await;
    assert_no_request_failed(&[&moved], "the old Service's deletion").await;
    assert_eq!(alpha.load_balancers().await, []);
}

#[tokio::test]
async fn without_metes_requests_fail_once_a_foreign_node_joins() {
    let Running { shop, site, alpha, .. } = &Running::start().await;
    let rack = site.boot_at("rack-1", "10.62.0.1", &["--cloud-provider=", "--node-ip=10.62.0.1"]);
    // The CCM either deletes the Node, which its cloud does not know, or makes that Node a backend.
    site.sh("kubectl scale deployments --all --replicas=0 --namespace kube-system").await;
    wait::for_("the CCM to stop", async || site.pods().await.len() == 1).await;
    let rack = rack.await;
    site.start_network(&[&rack]).await;
    site.sh("kubectl scale deployments --all --replicas=1 --namespace kube-system").await;
    alpha.balances("shop", &["a-1", "a-2", "rack-1"]).await;
    assert_ne!(shop.outcome().await.1, []);
}

#[tokio::test]
#[ignore = "builds release 0.1 from the repository's history"]
async fn no_request_fails_during_an_upgrade_from_release_0_1() {
    let old = Release::build(RELEASE_0_1).await;
    let (old_metes, old_image) = (old.binary.to_str().unwrap(), &old.image);
    let running = Running::start().await;
    let Running { shop, hosts, site, .. } = &running;
    for host in hosts {
        old.load_onto(host).await;
    }
    site.sh(&format!("helm install metes {} --namespace kube-system --set image={old_image}", old.chart.display()))
        .await;

    // The control for the chart's ResourceQuota: with GKE's admission settings, release 0.1 gets no pod.
    wait::for_("the pods to be refused", async || {
        site.sh("kubectl get events --namespace metes-system --field-selector reason=FailedCreate")
            .await
            .contains("quota")
    })
    .await;
    site.sh("kubectl get resourcequota critical-pods --namespace kube-system --output yaml |
             sed 's/namespace: kube-system/namespace: metes-system/' | kubectl create -f -")
        .await;
    site.rolled_out("metes-system", "metes-controller").await;
    running.adopt(old_metes, old_image).await;
    let (api, _b_1, _beta) = running.add_beta(old_metes, old_image, async |host| old.load_onto(host).await).await;

    install_chart(site, "").await;
    wait_for_rollouts(site).await;
    assert_no_request_failed(&[shop, &api], "the controller's upgrade, with old gateways").await;

    inject(site, "alpha", "--default").await;
    inject(site, "beta", "").await;
    wait_for_rollouts(site).await;
    assert_no_request_failed(&[shop, &api], "the gateways' upgrade").await;
    assert!(!site.sh("kubectl get pods --all-namespaces --output yaml").await.contains(&format!("image: {old_image}")));
    assert_eq!(site.restarts().await, [""; 0]);
    for class in ["alpha", "beta"] {
        site.condition(class, "Serving", "Serving").await;
    }
    site.sh("metes doctor").await;
}
