//! What the tests under real kubelets share.

use metes_testbed::{Cloud, Family, Host, METES_IMAGE, Site, Traffic};

pub(crate) async fn site(family: Family) -> Site {
    Site::start(env!("CARGO_BIN_EXE_metes"), family).await
}

/// Starts the vendor's cloud, and writes its manifest to `VENDOR.yaml`.
pub(crate) async fn cloud(site: &Site, vendor: &str) -> Cloud {
    let cloud = Cloud::start(site, vendor, vendor).await;
    site.write(&format!("{vendor}.yaml"), cloud.manifest());
    cloud
}

/// Gives the Node the role and the taint that kubeadm gives it. A kubelet may not set that label.
pub(crate) async fn make_control_plane(site: &Site, host: &Host) {
    let (name, role) = (host.name(), "node-role.kubernetes.io/control-plane");
    site.sh(&format!("kubectl label node {name} {role}=; kubectl taint node {name} {role}:NoSchedule")).await;
}

/// Installs the chart with these further flags, and waits for the controller.
pub(crate) async fn install_chart(site: &Site, flags: &str) {
    site.sh(&format!(
        "helm upgrade --install metes checkout/charts/metes --namespace kube-system --set image={METES_IMAGE} {flags}"
    ))
    .await;
    site.rolled_out("metes-system", "metes-controller").await;
}

/// Injects and applies the vendor's manifest, for the class of the vendor's name.
pub(crate) async fn inject(site: &Site, vendor: &str, flags: &str) {
    site.sh(&format!(
        "METES_IMAGE={METES_IMAGE} metes inject --class {vendor} -f {vendor}.yaml {flags} | kubectl apply -f -"
    ))
    .await;
}

pub(crate) fn ccm_of(class: &str) -> String {
    format!("cloud-controller-manager-{class}")
}

pub(crate) async fn assert_no_request_failed(traffic: &[&Traffic], during: &str) {
    for (index, traffic) in traffic.iter().enumerate() {
        let (succeeded, failures) = traffic.outcome().await;
        assert_eq!(failures, [], "requests through load balancer {index} failed during {during}");
        println!("after {during}: {succeeded} requests through load balancer {index}, and none failed");
    }
}

/// Shows that the CCM that runs now leads and has read the cluster, so that it has had its chance to do harm.
pub(crate) async fn prove_serving(site: &Site, class: Option<&str>) {
    site.expose("witness", class.map(|class| format!("metes.dev/{class}")).as_deref()).await;
    site.sh("kubectl delete service witness --timeout=60s").await;
}

/// Starts the Nodes `a-1` and `a-2` with their network and the web server, and leaves no CCM running.
pub(crate) async fn start_two_nodes(site: &Site, cloud: &Cloud) -> [Host; 2] {
    let hosts: [Host; 2] = tokio::join!(site.boot("a-1", cloud, &[]), site.boot("a-2", cloud, &[])).into();
    // The stock CCM needs the Service network, which needs initialized Nodes. So the first CCM runs outside.
    site.grant_ccm("installer").await;
    let first = cloud.run_ccm(&site.kubeconfig_as("installer", &[]), &[]);
    site.start_network(&hosts.each_ref()).await;
    drop(first);
    site.sh("kubectl delete clusterrolebinding grant:testbed:ccm:installer").await;
    site.start_web_server().await;
    hosts
}
