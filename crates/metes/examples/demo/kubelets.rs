//! The demo on real kubelets: metes and two CCMs start as pods in a new cluster.

use std::path::Path;

use metes_testbed::{Cloud, Family, METES_IMAGE, Site, Traffic};

use crate::VENDORS;

async fn show(site: &Site, script: &str) {
    println!("$ {script}\n{}", site.sh(script).await);
}

pub(crate) async fn run(binary: &Path) {
    let site = Site::start(binary, Family::V4).await;
    let clouds = crate::clouds(&site).await;
    let [alpha, beta]: &[Cloud; 2] = &clouds;
    let hosts = tokio::join!(
        site.boot("alpha-1", alpha, &[]),
        site.boot("alpha-2", alpha, &[]),
        site.boot("beta-1", beta, &[])
    );
    println!("Three machines of two clouds have joined a new cluster. No Node has an address or a network yet.\n");
    show(&site, "kubectl get nodes").await;

    let server = site.api_server();
    let chart = "helm install metes checkout/charts/metes --namespace kube-system";
    show(&site, &format!("{chart} --set image={METES_IMAGE},apiServer={server}")).await;
    for ((cloud, vendor), default) in clouds.iter().zip(VENDORS).zip([" --default", ""]) {
        site.write(&format!("{vendor}.yaml"), cloud.manifest());
        let inject = format!("metes inject --class {vendor}{default} --image {METES_IMAGE} --api-server {server}");
        show(&site, &format!("{inject} -f {vendor}.yaml | kubectl apply -f -")).await;
    }
    site.start_network(&[&hosts.0, &hosts.1, &hosts.2]).await;
    site.start_web_server().await;
    let addresses = [site.expose("shop", None).await, site.expose("api", Some("metes.dev/beta")).await];
    for address in &addresses {
        Traffic::start(address).await;
    }
    show(&site, "kubectl get pods --all-namespaces").await;
    show(&site, "metes status --all").await;

    println!("The cluster runs in a network of its own until you press Ctrl-C. In another terminal, as root:\n");
    println!("  {}", site.entrance());
    println!("  export KUBECONFIG={}", site.admin_kubeconfig().display());
    println!("  kubectl get cloudclasses");
    for address in addresses {
        println!("  curl http://{address}");
    }
    tokio::signal::ctrl_c().await.unwrap();
}
