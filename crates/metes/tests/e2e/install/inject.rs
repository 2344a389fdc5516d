//! `metes inject`.

use std::path::Path;

use metes_testbed::{Cloud, Cluster, Metes};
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
        let unmarked = |object| unordered(with(object, json!({"metadata": {"annotations": null}})));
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
        assert!(can_i(metes, &user, right).await, "{name}: {right:?}");
    }
}

/// Injects each YAML file of `folder` into the same cluster, as a class named after the file.
async fn check_folder(metes: &Metes, folder: &Path) {
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()));
    let mut files: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    files.retain(|path| path.extension().is_some_and(|it| it == "yaml"));
    files.sort();
    assert!(!files.is_empty(), "{} has no .yaml file", folder.display());
    for path in &files {
        check_injection(metes, path.file_stem().unwrap().to_str().unwrap(), &std::fs::read_to_string(path).unwrap())
            .await;
    }
    // No pod runs here, so each class lacks its heartbeat. Nothing else may be wrong.
    let found = doctor_findings(metes).await;
    assert!(found.len() >= files.len() && found.iter().all(|(reason, _)| reason == "NoHeartbeat"), "{found:#?}");
}

#[tokio::test]
async fn injected_manifests_are_valid_and_collide_in_nothing() {
    let metes = Metes::start(BINARY, Cluster::fresh().await).await;
    check_injection(&metes, "own", &vendor_manifest(&Cloud::start(&metes, "alpha", "a").await)).await;
    check_folder(&metes, &Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/e2e/install/manifests")).await;

    let none = metes
        .cli_with_input(&["inject", IMAGE, "--class=c"], "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n")
        .await;
    assert!(!none.status.success() && none.stdout.is_empty());
    assert_mentions(&String::from_utf8_lossy(&none.stderr), &["--cloud-provider"]);
}
