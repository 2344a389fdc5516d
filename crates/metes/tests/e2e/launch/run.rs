//! `metes run` as a supervisor.

use std::{net::TcpListener, path::Path};

use metes_testbed::{Cloud, Cluster, Metes, Process, Signal, identity, wait};
use serde_json::json;

use crate::support::*;

async fn with_class() -> Metes {
    let metes = metes().await;
    metes.ready_classes(&[("a", class_for("alpha"))]).await;
    metes
}

/// Runs a shell script in the CCM's place, with these flags.
fn script(metes: &Metes, text: &str, flags: &[&str]) -> Process {
    let text = format!(": \"$@\"; {text}");
    let args = [&["run", "--class=a", "--", "sh", "-c", &text, "ccm", "--secure-port=0"], flags].concat();
    metes.spawn("run", &metes.kubeconfig_as(&identity("a"), &[]), &args)
}

/// A zombie has ended, whether or not anybody has collected it.
fn is_running(pid: &str) -> bool {
    let state = std::process::Command::new("ps").args(["-o", "stat=", "-p", pid]).output().unwrap().stdout;
    state.trim_ascii().first().is_some_and(|state| *state != b'Z')
}

#[tokio::test]
async fn it_keeps_the_users_flags_but_for_those_that_bypass_or_collide() {
    let metes = with_class().await;
    let given = [
        "--cluster-name",
        "a \"b\" $c",
        "--master=https://127.0.0.1:1",
        "--configure-cloud-routes",
        "--controllers=route,service",
    ];
    let own = metes.kubeconfig_as(&identity("a"), &[]);
    // The environment's kubeconfig is the admin's, so the gateway starts only if it takes the CCM's.
    let mut args = vec![
        "run",
        "--class=a",
        "--server",
        &*metes.url().leak(),
        "--",
        "sh",
        "-c",
        r#"printf '%s\n' "$KUBECONFIG" "$@""#,
    ];
    args.extend(["ccm", "--secure-port=0", "--kubeconfig", own.to_str().unwrap()].into_iter().chain(given));
    let output = metes.ok(&args).await;

    let lines: Vec<_> = output.lines().collect();
    let kubeconfig = format!("--kubeconfig={}", lines[0]);
    let expected = [
        "--secure-port=0",
        "--cluster-name",
        "a \"b\" $c",
        &kubeconfig,
        "--configure-cloud-routes=false",
        "--controllers=service",
        "--leader-elect-resource-namespace=metes-system",
        "--leader-elect-resource-name=a.leader",
    ];
    assert_eq!(lines[1..], expected);
    assert!(!Path::new(lines[0]).exists() && own.exists());
}

#[tokio::test]
async fn a_ccm_behind_a_shell_or_a_wrapper_gets_every_flag() {
    let metes = with_class().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    let ccm = [cloud.ccm_command(), vec!["--secure-port=0".into(), "--leader-elect=false".into()]].concat();
    let script = format!("exec {} \"$@\"", shlex::try_join(as_strs(&ccm)).unwrap());
    // `env --` stands for `tini --`.
    for (node, command) in
        [("shell", vec!["sh", "-c", &script]), ("wrapped", [vec!["env", "--"], as_strs(&ccm)].concat())]
    {
        let args = [vec!["run", "--class=a", "--"], command].concat();
        let _run = metes.spawn(node, &metes.kubeconfig_as(&identity("a"), &[]), &args);
        join_machine(&metes, &cloud, node).await;
        metes.node_initialized(node, "a").await;
    }
}

#[tokio::test]
async fn a_ccm_that_loses_the_race_for_its_port_is_started_again_on_another() {
    let metes = with_class().await;
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (flag, folder) = (format!("--secure-port={port}"), tempfile::tempdir().unwrap());
    let taken = folder.path().join("taken");
    let fail_once_taken = format!("echo started; until [ -e {} ]; do sleep 0.1; done; exit 1", taken.display());
    let run = script(&metes, &format!("case \"$*\" in *{flag}*) {fail_once_taken};; *) exit 7;; esac"), &[&flag]);
    run.wait_for_log("started\n").await;
    let _rival = TcpListener::bind(("127.0.0.1", port)).unwrap();
    std::fs::write(taken, "").unwrap();
    assert_eq!(run.wait().await.code(), Some(7));
}

#[tokio::test]
async fn it_passes_on_signals_and_the_exit_code() {
    let metes = with_class().await;
    assert_eq!(script(&metes, "exit 7", &[]).wait().await.code(), Some(7));
    assert_eq!(script(&metes, "kill -9 $$", &[]).wait().await.code(), Some(137));

    let run = script(
        &metes,
        "trap 'echo got-hup' HUP; trap 'exit 3' TERM; echo trapping; while :; do sleep 9 & wait; done",
        &[],
    );
    run.wait_for_log("trapping\n").await;
    run.signal(Signal::HUP);
    run.wait_for_log("got-hup\n").await;
    run.signal(Signal::TERM);
    assert_eq!(run.wait().await.code(), Some(3));
}

#[tokio::test]
async fn a_ccm_and_its_children_die_with_it() {
    let metes = with_class().await;
    let run = script(&metes, "sleep 600 & echo pids $$ $! end; wait", &[]);
    run.wait_for_log(" end\n").await;
    let log = run.log();
    let pids: Vec<_> = log.split_once("pids ").unwrap().1.split(' ').take(2).collect();
    assert!(pids.iter().all(|pid| is_running(pid)));

    run.signal(Signal::KILL);
    wait::for_("the CCM and its child to end", async || !pids.iter().any(|pid| is_running(pid))).await;
}

#[tokio::test]
async fn it_waits_for_the_class_and_can_be_stopped_meanwhile() {
    let mut metes = metes().await;
    metes.stop_controller().await;
    metes.apply_class("a", class_for("alpha")).await;
    let [stopped, patient] = [(); 2].map(|()| script(&metes, "echo the-ccm-ran", &[]));
    // A person who sees it wait must be told what it waits for.
    stopped.wait_for_log("metes controller").await;
    stopped.signal(Signal::INT);
    assert_eq!(stopped.wait().await.code(), Some(130));
    assert!(!stopped.log().contains("the-ccm-ran") && patient.is_running());

    metes.start_controller(&[]).await;
    patient.wait_for_log("the-ccm-ran").await;
}

#[tokio::test]
async fn two_ccms_with_one_lease_and_one_port_both_start_and_lead() {
    let metes = with_class().await;
    metes.ready_classes(&[("b", class_for("alpha"))]).await;
    let (a, b) = (Cloud::start(&metes, "alpha", "a").await, Cloud::start(&metes, "alpha", "b").await);
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let flags = [&*format!("--secure-port={port}"), "--leader-elect-resource-name=vendor"].map(str::to_owned);
    let flags = flags.each_ref().map(String::as_str);
    let _ccms = [metes.run("a", &a, &flags), metes.run("b", &b, &flags)];
    for (cloud, class) in [(&a, "a"), (&b, "b")] {
        join_machine(&metes, cloud, class).await;
        metes.node_initialized(class, class).await;
    }
    // One of them has what the user asked for.
    assert!(TcpListener::bind(("127.0.0.1", port)).is_err());
    let lease = get(&metes.admin(), "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/vendor").await.ok();
    assert!(lease["spec"]["holderIdentity"].is_string());
}

#[tokio::test]
async fn what_is_missing_or_wrong_is_named_with_its_fix() {
    let mut metes = Metes::new(BINARY, Cluster::fresh().await);
    let kubeconfig = metes.kubeconfig_as("somebody", &[]);
    let run = async |metes: &Metes, class: &str, program: &str| {
        metes.fails(&["--kubeconfig", kubeconfig.to_str().unwrap(), "run", "--class", class, "--", program]).await
    };
    assert_mentions(&run(&metes, "a", "true").await, &["CRD", "metes install"]);

    metes.ok(&["install", "--no-workloads"]).await;
    metes.start_controller(&[]).await;
    metes.ready_classes(&[("a", class_for("alpha")), ("metal", json!({"controller": {"type": "None"}}))]).await;
    assert_mentions(&run(&metes, "aa", "true").await, &["aa", "metal", "kubectl apply"]);
    assert_mentions(&run(&metes, "a,b=\"", "true").await, &["--class", "63"]);
    assert_mentions(&run(&metes, "a", "true").await, &["somebody", &identity("a"), "spec.controller.identities"]);
    assert_mentions(&run(&metes, "metal", "true").await, &["controller.type", "None", "Scoped"]);
    assert_mentions(&run(&metes, "a", "no-such-ccm").await, &["no-such-ccm", "PATH"]);
    assert_mentions(&run(&metes, "a", kubeconfig.to_str().unwrap()).await, &["chmod +x"]);
    let through_shell = metes.fails(&["try", "--name=t", "--", "sh", "-ec", "true --kubeconfig=admin"]).await;
    assert_mentions(&through_shell, &["$@"]);
    assert_mentions(
        &metes.fails(&["try", "--name=t", "--context=x", "--exec=true", "--", "true"]).await,
        &["KUBECONFIG"],
    );
    assert_mentions(&metes.fails(&["--kubeconfig=/absent", "status"]).await, &["/absent"]);

    metes.stop_api_server();
    assert_mentions(&run(&metes, "a", "true").await, &[&metes.url(), "refused"]);
}

#[tokio::test]
async fn a_ccm_whose_ports_are_taken_starts_on_free_ones() {
    let metes = with_class().await;
    let cloud = Cloud::start(&metes, "alpha", "a").await;
    // A loopback address of its own, so that the stock port is taken for no other test.
    let taken = ["127.0.0.1:0", "127.0.0.7:10260"].map(|address| TcpListener::bind(address).unwrap());
    let [secure, webhook] = taken.each_ref().map(|listener| listener.local_addr().unwrap().port());
    let flags = [format!("--secure-port={secure}"), "--webhook-bind-address=127.0.0.7".into()];

    // The control.
    let direct = run_directly(&metes, &cloud, "direct", &as_strs(&flags)).await;
    assert!(!direct.wait().await.success() && direct.log().contains("address already in use"));

    let ccm = metes.run("a", &cloud, &as_strs(&flags));
    join_machine(&metes, &cloud, "w-1").await;
    metes.node_initialized("w-1", "a").await;
    assert_mentions(&ccm.log(), &[&secure.to_string(), &webhook.to_string()]);
}
