//! The Nodes that a trial observes or borrows from other classes.

use metes_testbed::{Cloud, Metes, NewNode, NewService, NodeExt, Process, Signal};

use crate::support::{trial::*, *};

/// A class with a stock CCM behind its gateway, the Nodes `names` with the label `pool=CLASS`, and a Service `CLASS`.
async fn production(metes: &Metes, class: &str, vendor: &str, names: &[&str]) -> (Cloud, Process) {
    let cloud = Cloud::start(metes, vendor, class).await;
    metes.ready_classes(&[(class, class_for(vendor))]).await;
    let ccm = metes.run(class, &cloud, &[]);
    for name in names {
        let machine = cloud.add_machine(name).await;
        let node = NewNode::named(name).provider_id(machine.provider_id).ready();
        metes.create_node(node.label(REQUESTED_CLASS, class).label("pool", class).label("name", *name)).await;
    }
    metes.create_service(NewService::named(class).class(format!("metes.dev/{class}"))).await;
    cloud.balances(class, names).await;
    (cloud, ccm)
}

#[tokio::test]
async fn a_build_beside_one_class_gets_only_that_classs_nodes_as_backends() {
    let metes = metes().await;
    let (cloud, _a) = production(&metes, "a", "alpha", &["a-1"]).await;
    let _b = production(&metes, "b", "beta", &["b-1"]).await;
    let refused = metes.fails(&as_strs(&try_command(&cloud, "t", &["--beside=c"]))).await;
    assert_mentions(&refused, &["--beside", "c", "b"]);
    assert!(metes.writes().iter().all(|write| write.name != "t"));

    // The control is the trial that has no --beside.
    for (name, flags, backends) in [("t", &["--beside=a"][..], &["a-1"][..]), ("u", &[], &["a-1", "b-1"])] {
        let trial = start_trial(&metes, &cloud, name, flags).await;
        metes.create_service(NewService::named(name).class(format!("metes.dev/{name}"))).await;
        cloud.balances(name, backends).await;
        assert_eq!(metes.node("b-1").await.unwrap().rights(name).is_some(), backends.contains(&"b-1"));
        end_trial(trial).await;
    }
}

#[tokio::test]
async fn a_loan_that_would_empty_a_class_is_asked_about_on_a_terminal_and_warned_of_elsewhere() {
    let metes = metes().await;
    let (cloud, _ccm) = production(&metes, "a", "alpha", &["w-1", "w-2"]).await;
    let on_terminal = async |flags: &[&str], typed| {
        metes.cli_on_terminal(&as_strs(&try_command(&cloud, "t", &[flags, &["--exec=true"]].concat())), typed).await
    };
    let harms = ["w-1", "w-2", "service/default/a", "--nodes"];

    for typed in ["n\n", "\n", ""] {
        let (status, shown) = on_terminal(&["--nodes=pool=a"], typed).await;
        assert!(!status.success(), "{shown}");
        assert_mentions(&shown, &[&harms[..], &["[y/N]"]].concat());
    }
    assert!(metes.writes().iter().all(|write| write.name != "t"));

    for (flags, typed, asks) in [
        (&["--nodes=name=w-1"][..], "", false),
        (&["--nodes=pool=a", "--yes"], "", false),
        (&["--nodes=pool=a"], "y\n", true),
    ] {
        let moves = async || metes.node("w-1").await.unwrap().stamp("moves").map(str::to_owned);
        let before = moves().await;
        let (status, shown) = on_terminal(flags, typed).await;
        assert_ne!(moves().await, before, "w-1 was not borrowed");
        assert!(status.success() && shown.contains("[y/N]") == asks, "{shown}");
        for name in ["w-1", "w-2"] {
            metes.node_where(name, "given back", |node| node.rights("a") == Some("All")).await;
        }
    }

    // With no terminal the trial goes on, and what it has warned of comes true.
    let trial = start_trial(&metes, &cloud, "t", &["--nodes=pool=a"]).await;
    assert_mentions(&trial.log(), &harms);
    cloud.balances("a", &[]).await;
    end_trial(trial).await;
    cloud.balances("a", &["w-1", "w-2"]).await;
}

/// Runs a trial that borrows the Nodes with the label `lent`. A Node joins meanwhile that classes `a` and `b` both match.
async fn trial_with_joiner(lent: &[&str]) -> (Metes, String) {
    let metes = metes().await;
    let (cloud, _a) = production(&metes, "a", "alpha", &["a-1", "a-2"]).await;
    let _b = production(&metes, "b", "alpha", &["b-1", "b-2"]).await;
    for name in lent {
        label_node(&metes, name, "lent", Some("yes")).await;
    }
    let trial = start_trial(&metes, &cloud, "t", &["--nodes=lent"]).await;
    for name in lent {
        metes.node_owned(name, "t").await;
    }
    cloud.add_machine("joiner").await;
    metes.join(NewNode::named("joiner").label("lent", "yes").ready()).await;
    metes.node_initialized("joiner", "t").await;
    trial.signal(Signal::INT);
    assert!(trial.wait().await.success());
    if let [_] = lent {
        cloud.balances("a", &["a-1", "a-2", "joiner"]).await;
    }
    let log = trial.log();
    (metes, log)
}

#[tokio::test]
async fn a_node_that_joined_during_a_trial_goes_to_the_only_lender() {
    let (metes, log) = trial_with_joiner(&["a-1"]).await;
    // Nothing has shown that the CCM of class a finds the machine, so that CCM must not delete the Node yet.
    assert_eq!(metes.node_owned("joiner", "a").await.rights("a"), Some("Initialize"));
    assert_mentions(&log, &["metes assign node/joiner a"]);
    metes.ok(&["assign", "node/joiner", "a"]).await;
    metes.node_where("joiner", "settled", |node| node.rights("a") == Some("All")).await;
}

#[tokio::test]
async fn a_node_that_joined_a_trial_with_two_lenders_is_reported() {
    let (metes, log) = trial_with_joiner(&["a-1", "b-1"]).await;
    metes.node_in("joiner", "Unclaimed").await;
    assert_mentions(&log, &["metes assign node/joiner CLASS"]);
}
