//! The patches for kustomize, and the Helm plugin.

use metes_testbed::{Cluster, Metes, helm, manual::root};
use serde_json::{Value, json};

use super::*;

/// What kustomize makes of the `resource` with the output of `metes inject -o patch`.
pub(super) async fn with_patch(metes: &Metes, resource: &str, patch: &str) -> Result<Vec<Value>, String> {
    let folder = tempfile::tempdir_in(metes.dir()).unwrap();
    std::fs::create_dir(folder.path().join("metes")).unwrap();
    let kustomization = "{resources: [vendor.yaml], components: [metes]}";
    for (file, text) in
        [("vendor.yaml", resource), ("metes/kustomization.yaml", patch), ("kustomization.yaml", kustomization)]
    {
        std::fs::write(folder.path().join(file), text).unwrap();
    }
    let built = metes.kubectl(&["kustomize", folder.path().to_str().unwrap()], None).await;
    let [objects, errors] = [built.stdout, built.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if built.status.success() { Ok(documents(&objects)) } else { Err(errors) }
}

fn workload_in(objects: Vec<Value>) -> Value {
    let workload = objects.into_iter().find(|it| it["kind"] == "Deployment").unwrap();
    unordered(with(workload, json!({"metadata": {"annotations": null}})))
}

fn releases() -> [Value; 2] {
    let next = ccm(json!({
        "args": ["--v=2", "--cloud-provider=hcloud"],
        "env": [{"name": "NEW", "value": "1"}],
        "volumeMounts": [{"name": "new", "mountPath": "/new"}],
    }));
    let more = json!({"containers": [next], "volumes": [{"name": "new", "emptyDir": {}}], "initContainers": [{"name": "new", "image": "new"}]});
    [json!({"containers": [ccm(json!({}))]}), more].map(|pod| deployment(with(pod, json!({"hostNetwork": true}))))
}

/// The gateway has the command line for which the patch was made.
fn without_ccm_command(mut workload: Value) -> Value {
    for container in workload["spec"]["template"]["spec"]["initContainers"].as_array_mut().unwrap() {
        container
            .get_mut("args")
            .and_then(Value::as_array_mut)
            .into_iter()
            .for_each(|args| args.retain(|it| !it.as_str().unwrap().starts_with("--ccm-command")));
    }
    unordered(workload)
}

#[tokio::test]
async fn a_patch_and_an_overlay_still_fit_the_vendors_next_release() {
    let metes = Metes::new(BINARY, Cluster::shared().await);
    let [first, next] = releases().map(|it| it.to_string());
    let injected = async |manifest: &str, flags: &[&str]| {
        without_ccm_command(workload_in(documents(&inject(&metes, manifest, flags).await)))
    };
    let patch = inject(&metes, &first, &["--class=a", "--in-place", "-o", "patch"]).await;
    assert!(patch.lines().all(|line| line.len() < 120), "{patch}");
    for release in [&first, &next] {
        let patched = workload_in(with_patch(&metes, release, &patch).await.unwrap());
        assert_eq!(without_ccm_command(patched), injected(release, &["--class=a", "--in-place"]).await);
    }
    let renamed = first.replace(r#""name":"ccm"}]"#, r#""name":"manager"}]"#);
    assert!(with_patch(&metes, &renamed, &patch).await.is_err(), "a patch that no longer fits must fail");

    let folder = metes.dir().join("overlay");
    inject(&metes, &first, &["--class=a", "-o", "kustomize", "--folder", folder.to_str().unwrap()]).await;
    std::fs::write(folder.join("vendor.yaml"), &next).unwrap();
    let built = workload_in(documents(&kubectl(&metes, &["kustomize", folder.to_str().unwrap()], None).await));
    assert_eq!(without_ccm_command(built), injected(&next, &["--class=a"]).await);
}

#[tokio::test]
async fn the_helm_plugin_gives_a_release_its_gateway_and_its_class() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    let chart = metes.dir().join("vendor");
    std::fs::create_dir_all(chart.join("templates")).unwrap();
    std::fs::write(chart.join("Chart.yaml"), "{apiVersion: v2, name: vendor, version: 1.0.0}").unwrap();
    std::fs::write(chart.join("templates/ccm.yaml"), serde_saphyr::to_string(&releases()[0]).unwrap()).unwrap();
    let (helm, plugin) = (helm().await, root().join("plugins/helm"));
    let script = format!(
        "export HELM_DATA_HOME=$PWD/helm-home HELM_CACHE_HOME=$PWD/helm-home HELM_CONFIG_HOME=$PWD/helm-home
         {helm:?} install ccm ./vendor --namespace kube-system
         {helm:?} plugin install {plugin:?}
         {helm:?} upgrade ccm ./vendor --namespace kube-system --post-renderer metes \
             --post-renderer-args=--class=a --post-renderer-args={IMAGE}"
    );
    let output = metes.shell(&script).await;
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    metes.condition("a", "Ready", "Ready").await;
    let stored = get(&metes.admin(), "/apis/apps/v1/namespaces/kube-system/deployments/ccm").await.ok();
    assert!(gateway_of(&stored["spec"]["template"]).is_some());
}
