//! `metes inject`.

use std::path::Path;

use kube::ResourceExt;
use metes_testbed::{Cloud, Cluster, Metes, NodeExt, ServiceExt};
use serde_json::{Value, json};

use crate::support::*;

/// Checks what `inject` makes of `manifest` against the API server, as plain YAML and through kustomize.
async fn check_injection(metes: &Metes, name: &str, manifest: &str) {
    let injected = inject(metes, manifest, &["--class", name]).await;
    assert_eq!(inject(metes, &injected, &["--class", name]).await, injected, "{name}");
    assert_eq!(inject(metes, &injected, &["--undo"]).await, inject(metes, manifest, &["--undo"]).await, "{name}");
    let saved_on_windows = format!("\u{feff}{}", manifest.replace('\n', "\r\n"));
    assert_eq!(inject(metes, &saved_on_windows, &["--class", name]).await, injected, "{name}");

    let objects = |yaml: &str| {
        let all = serde_saphyr::from_multiple::<Value>(yaml).unwrap().into_iter();
        let unmarked = |object| with(object, json!({"metadata": {"annotations": null}}));
        let mut objects: Vec<_> =
            all.filter(|object| object["apiVersion"] != "talos.dev/v1alpha1").map(unmarked).collect();
        objects.sort_by_key(ToString::to_string);
        objects
    };
    let folder = metes.dir().join(format!("overlay-{name}"));
    inject(metes, manifest, &["--class", name, "-o", "kustomize", "--folder", folder.to_str().unwrap()]).await;
    assert_eq!(
        objects(&kubectl(metes, &["kustomize", folder.to_str().unwrap()], None).await),
        objects(&injected),
        "{name}"
    );

    // `create` fails on a name that an earlier vendor's manifest has taken.
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects(&injected)});
    kubectl(metes, &["create", "--validate=strict", "-f", "-"], Some(&list.to_string())).await;
    metes.condition(name, "Ready", "Ready").await;
    let user = metes.classes().get(name).await.unwrap().data["spec"]["controller"]["identities"][0]
        .as_str()
        .unwrap()
        .to_owned();
    let lease = format!("leases/{name}.leader");
    for right in [
        &["update", "nodes"][..],
        &["patch", "nodes", "--subresource=status"],
        &["update", &lease, "-n", "metes-system"],
    ] {
        kubectl(metes, &[&["--as", &user, "auth", "can-i"], right].concat(), None).await;
    }
}

#[tokio::test]
async fn injected_manifests_are_valid_and_collide_in_nothing() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    check_injection(&metes, "own", &vendor_manifest(&Cloud::start(&metes, "alpha", "a").await)).await;
    // Vendors' own files are not part of this project. Whoever has a folder of them beside it gets them checked too.
    let stock = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/manifests");
    for path in stock
        .read_dir()
        .into_iter()
        .flatten()
        .map(|entry| entry.unwrap().path())
        .filter(|path| path.extension().is_some_and(|it| it == "yaml"))
    {
        check_injection(&metes, path.file_stem().unwrap().to_str().unwrap(), &std::fs::read_to_string(&path).unwrap())
            .await;
    }
    let found: Value = serde_json::from_slice(&metes.cli(&["doctor", "-o", "json"]).await.stdout).unwrap();
    assert!(found.as_array().unwrap().iter().all(|finding| finding["reason"] == "NoHeartbeat"), "{found:#}");

    let none = metes
        .cli_with_input(&["inject", IMAGE, "--class=c"], "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n")
        .await;
    assert!(!none.status.success() && none.stdout.is_empty());
    assert_mentions(&String::from_utf8_lossy(&none.stderr), &["--cloud-provider"]);
}
