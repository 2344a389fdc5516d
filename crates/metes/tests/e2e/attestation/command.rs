//! `metes attest` itself, its examples, and what `uninstall` leaves of it.

use std::path::Path;

use kube::ResourceExt;
use metes_testbed::{NewCertificate, Signal, wait};
use serde_json::{Value, json};

use crate::support::{attestation::*, *};

fn example(name: &str) -> String {
    std::fs::read_to_string(Path::new(env!("CARGO_MANIFEST_DIR")).join("../../examples/attest").join(name)).unwrap()
}

#[tokio::test]
async fn bad_input_is_named_with_its_fix_and_nothing_is_written() {
    let metes = metes().await;
    let (openssl, _) = x509_attestor(&metes).await;
    let leaf = openssl.issue("leaf", NewCertificate::leaf("/CN=w-1", "root"));
    let [certificate, key, wrong_key] = ["leaf.crt", "leaf.key", "root.key"].map(|name| openssl.file(name));
    openssl.token_key("k");
    let token = openssl.write("token", openssl.token("k", &json!({"alg": "RS256"}), &json!({"aud": "vault"})));
    let (long, cut) = (openssl.write("long", leaf.repeat(9)), openssl.write("cut", &leaf[..leaf.len() - 40]));
    let (huge, absent) = (openssl.write("huge", vec![b' '; 2 << 20]), openssl.file("absent"));
    let node = join(&metes, "w-1").await;
    let mut errors = Vec::new();
    for (args, identifiers) in [
        (&["x509", "-f", &absent][..], &[absent.as_str(), "No such file"][..]),
        (&["x509", "-f", &certificate], &[&certificate]),
        (&["x509", "-f", &key], &[&key]),
        (&["x509", "-f", &certificate, "-f", &wrong_key], &[&wrong_key]),
        (&["x509", "-f", &key, "-f", &cut], &[&cut, "PEM"]),
        (&["x509", "-f", &long, "-f", &key], &["9", "8"]),
        (&["x509", "-f", &huge], &[&huge, "1 MiB"]),
        (&["x509", "--spiffe-socket", &absent], &["Workload API", &absent]),
        (&["jwt", "-f", &key], &[&key, "JWT"]),
        (&["jwt", "-f", &token], &["vault", &audience(&node)]),
        (&["jwt", "--", "false"], &["false", "exit status: 1"]),
        (&["jwt", "--", "yes"], &["yes", "1 MiB"]),
        (&["aws", "-f", &token], &["instance-identity/document"]),
        (&["aws", "--spiffe-socket", &absent], &["--spiffe-socket", "--file"]),
        (&["jwt"], &["--file", "--spiffe-socket"]),
    ] {
        let error = attest(&metes, "w-1", args).await.unwrap_err();
        assert_mentions(&error, identifiers);
        assert!(!error.contains(openssl.read("leaf.key").lines().nth(1).unwrap()), "a key is in: {error}");
        let files = [&certificate, &key, &wrong_key, &token, &long, &cut, &huge, &absent];
        errors.push(files.iter().fold(error, |error, file| error.replace(*file, "")));
    }
    assert_all_differ(&errors);
    assert!(metes.node("w-1").await.unwrap().annotations().is_empty());

    let good = ["x509", "-f", &certificate, "-f", &key, "--timeout=1s"];
    assert_mentions(&metes.fails(&[&["attest"], &good[..]].concat()).await, &["admin", "--kubeconfig"]);
    assert_mentions(&attest(&metes, "w-2", &good).await.unwrap_err(), &["w-2", "1s"]);
    assert_mentions(&attest(&metes, "w-1", &good).await.unwrap_err(), &["w-1", "1s", "attestors"]);
}

#[tokio::test]
async fn the_examples_attest_a_node_once_and_uninstall_removes_every_trace() {
    let mut metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    metes.ready_classes(&[("a", attested_by(attestor))]).await;
    openssl.issue("node", NewCertificate::leaf("/CN=w-1", "root"));
    let dry_run = ["create", "--dry-run=server", "--validate=strict", "-o", "json", "-f", "-"];
    let created = kubectl(&metes, &dry_run, Some(&example("daemonset.yaml"))).await;
    let set: Value = serde_json::Deserializer::from_str(&created).into_iter().next().unwrap().unwrap();
    let of_pod: Vec<String> =
        serde_json::from_value(set["spec"]["template"]["spec"]["containers"][0]["args"].clone()).unwrap();
    let unit = example("metes-attest.service");
    let of_unit = shlex::split(unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap()).unwrap();
    // With this test's paths for the machine's.
    let here = |args: &[String], node| -> Vec<String> {
        let moved = |arg: &String| match arg.as_str() {
            "--kubeconfig=/etc/kubernetes/kubelet.conf" => kubelet_flag(&metes, node),
            _ => arg.replace("/etc/metes", metes.dir().to_str().unwrap()),
        };
        args.iter().map(moved).collect()
    };

    // It may start before the kubelet has registered.
    let pod = metes.spawn("pod", &metes.admin_kubeconfig(), &as_strs(&here(&of_pod, "w-1")));
    join(&metes, "w-1").await;
    metes.node_owned("w-1", "a").await;
    join(&metes, "w-2").await;
    metes.ok(&as_strs(&here(&of_unit[1..], "w-2"))).await;
    let attested = metes.node_owned("w-2", "a").await;
    metes.ok(&as_strs(&here(&of_unit[1..], "w-2"))).await;
    assert_eq!(metes.node("w-2").await.unwrap(), attested);
    assert!(pod.is_running());
    pod.signal(Signal::TERM);
    assert!(pod.wait().await.success());

    join(&metes, "w-3").await;
    present_evidence(&metes, "w-3", "garbage").await;
    wait_until_refused(&metes, "w-3", "Malformed").await;
    metes.stop_controller().await;
    // With no kube-controller-manager the namespace never goes, which the command waits for after the Nodes are done.
    metes.discard();
    let _uninstall = metes.spawn("uninstall", &metes.admin_kubeconfig(), &["uninstall", "--force"]);
    for name in ["w-1", "w-2", "w-3"] {
        metes.node_where(name, "bare", |node| node.labels().is_empty() && node.annotations().is_empty()).await;
    }
}

#[tokio::test]
async fn a_daemon_sets_container_outlasts_its_timeout_until_a_class_accepts_the_node() {
    let metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    openssl.issue("node", NewCertificate::leaf("/CN=w-1", "root"));
    join(&metes, "w-1").await;
    let (certificate, key, kubelet) = (openssl.file("node.crt"), openssl.file("node.key"), kubelet_flag(&metes, "w-1"));
    let args = ["attest", "x509", &kubelet, "-f", &certificate, "-f", &key, "--timeout=200ms", "--stay"];
    let pod = metes.spawn("pod", &metes.admin_kubeconfig(), &args);
    wait::for_("the evidence to be presented again", async || {
        assert!(pod.is_running());
        metes.writes().iter().filter(|it| it.user == "system:node:w-1" && it.verb == "patch").count() > 1
    })
    .await;
    metes.ready_classes(&[("a", attested_by(attestor))]).await;
    metes.node_owned("w-1", "a").await;
    pod.signal(Signal::TERM);
    assert!(pod.wait().await.success());
}
