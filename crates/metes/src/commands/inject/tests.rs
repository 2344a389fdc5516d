//! Tests `inject` on each layout that vendors' manifests use.

use super::*;
use crate::launch::workload::{ccms, texts};

fn settings(class: &str) -> Settings {
    let class: ClassName = class.parse().unwrap();
    let (first_port, image) = (first_port(&class), "metes:test".into());
    Settings {
        class,
        image,
        api_server: None,
        default: false,
        provider: None,
        provider_ids: Vec::new(),
        namespace: None,
        first_port,
    }
}

fn manifest(container: Value) -> Vec<Value> {
    let mut full = json!({"name": "main", "image": "example.test/cloud-controller-manager:1"});
    json_patch::merge(&mut full, &container);
    let pod = json!({"serviceAccountName": "ccm", "hostNetwork": true, "containers": [full]});
    let spec = json!({"selector": {"matchLabels": {"app": "ccm"}}, "template": {"metadata": {"labels": {"app": "ccm"}}, "spec": pod}});
    vec![
        json!({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "ccm", "namespace": "ns"}, "spec": spec}),
        json!({"apiVersion": "other.example/v1", "kind": "ServiceAccount", "metadata": {"name": "ccm"}, "spec": {"on": "yes"}}),
    ]
}

fn injected(objects: Vec<Value>, settings: &Settings) -> Result<Vec<Value>> {
    let (original, rewritten) = inject(objects, settings)?;
    record::record(&original, &rewritten)
}

#[test]
fn every_layout_gets_its_flags_in_the_right_place_and_can_be_undone() {
    let port = first_port(&"c".parse().unwrap());
    let own = "--kubeconfig=/var/run/metes/kubeconfig --configure-cloud-routes=false \
               --leader-elect-resource-namespace=metes-system --leader-elect-resource-name=c.leader";
    for (container, provider, command, args) in [
        (
            json!({"args": ["--cloud-provider", "scaleway"]}),
            "scaleway",
            String::new(),
            format!("--cloud-provider scaleway {own} --secure-port={port}"),
        ),
        (
            json!({"command": ["ccm"], "args": ["--cloud-provider=azure", "--secure-port=0", "--master=https://x"]}),
            "azure",
            "ccm".into(),
            format!("--cloud-provider=azure --secure-port=0 {own}"),
        ),
        (
            json!({"image": "example.test/cloud-provider-gcp/cloud-controller-manager:1", "args": []}),
            "gce",
            String::new(),
            format!("{own} --secure-port={port}"),
        ),
        (
            json!({"image": "linode/linode-cloud-controller-manager:1"}),
            "linode",
            String::new(),
            format!("{own} --secure-port={port}"),
        ),
        (
            json!({"command": ["tini", "--"], "args": ["ccm", "--cloud-provider=aws", "--kubeconfig=/own"]}),
            "aws",
            "tini --".into(),
            format!("ccm --cloud-provider=aws {own} --secure-port={port}"),
        ),
        (
            json!({"command": ["ccm", "--kubeconfig"], "args": ["/own", "--cloud-provider=aws"]}),
            "aws",
            "ccm".into(),
            format!("--cloud-provider=aws {own} --secure-port={port}"),
        ),
        (
            json!({"command": ["/vultr", "--cloud-provider=vultr"]}),
            "vultr",
            format!("/vultr --cloud-provider=vultr {own} --secure-port={port}"),
            String::new(),
        ),
        (
            json!({"command": ["ccm", "--kubeconfig", "/etc/own", "--cloud-provider=$(P)"], "env": [{"name": "P", "value": "alibabacloud"}]}),
            "alibabacloud",
            format!(
                "ccm --cloud-provider=$(P) {own} --health-probe-bind-addr=:{port} --metrics-bind-addr=:{}",
                port + 1
            ),
            String::new(),
        ),
    ] {
        let original = manifest(container);
        let once = injected(original.clone(), &settings("c")).unwrap();
        let found = ccms(&once);
        assert_eq!(
            [&found[0].container()["command"], &found[0].container()["args"]].map(|words| texts(words).join(" ")),
            [command, args]
        );
        assert_eq!(once.last().unwrap()["spec"]["controller"]["provider"], provider);
        assert_eq!(once[1], original[1], "an object of an unknown kind must stay unchanged");
        assert_eq!(injected(once.clone(), &settings("c")).unwrap(), once);
        assert_eq!(injected(injected(original.clone(), &settings("other")).unwrap(), &settings("c")).unwrap(), once);
        assert_eq!(record::undo(once).unwrap().0, original);
    }
}

#[test]
fn a_second_run_keeps_the_users_edits_or_fails() {
    let mut once = injected(manifest(json!({"args": ["--cloud-provider=aws"]})), &settings("c")).unwrap();
    once.last_mut().unwrap()["spec"]["priority"] = 5.into();
    once[0]["spec"]["template"]["spec"]["containers"][0]["image"] = "example.test/cloud-controller-manager:2".into();
    assert_eq!(injected(once.clone(), &settings("c")).unwrap(), once);

    once[0]["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap().insert(0, "--v=2".into());
    assert!(injected(once, &settings("c")).unwrap_err().to_string().contains("has been edited"));
}

#[test]
fn a_duty_that_the_manifests_class_delegates_is_turned_off() {
    let spec = json!({"controller": {}, "nodes": {"delegations": [{"duty": "Initialize", "className": "talos"}]}});
    let mut objects = manifest(json!({"args": ["--cloud-provider=aws"]}));
    objects.push(
        json!({"apiVersion": "metes.dev/v1alpha1", "kind": "CloudClass", "metadata": {"name": "c"}, "spec": spec}),
    );
    let once = injected(objects, &settings("c")).unwrap();
    assert_eq!(ccms(&once)[0].line.list("controllers"), ["*", "-cloud-node-controller"]);
}

#[test]
fn variables_reach_the_container_that_needs_them() {
    let range = json!({"name": "RANGE", "valueFrom": {"configMapKeyRef": {"name": "net", "key": "pods"}}});
    let env = json!([range, {"name": "KUBECONFIG", "value": "/first"}, {"name": "KUBECONFIG", "value": "/last"}]);
    let container = json!({"args": ["--cloud-provider=aws", "--cluster-cidr=$(RANGE)"], "env": env});
    let once = injected(manifest(container), &settings("c")).unwrap();
    let ccm = &ccms(&once)[0];
    assert_eq!(ccm.sidecar().unwrap()["env"], json!([range]));
    assert_eq!(ccm.container()["env"][2]["value"], "/var/run/metes/kubeconfig");
}

#[test]
fn what_cannot_be_injected_says_why() {
    let aws = || manifest(json!({"args": ["--cloud-provider=aws"]}));
    let node_manager = manifest(json!({"image": "example.test/azure-cloud-node-manager:1"}));
    assert!(injected([aws(), node_manager.clone()].concat(), &settings("c")).is_ok());
    let mut without_namespace = aws();
    without_namespace[0]["metadata"] = json!({"name": "ccm"});
    let mut broken = aws();
    broken[0]["spec"]["template"]["spec"]["volumes"] = "none".into();
    let mount = json!([{"name": "tenant", "mountPath": "/tenant"}]);
    let mut hosted =
        manifest(json!({"args": ["--cloud-provider=aws", "--kubeconfig=/tenant/config"], "volumeMounts": mount}));
    hosted[0]["spec"]["template"]["spec"]["volumes"] = json!([{"name": "tenant", "secret": {"secretName": "s"}}]);
    let mut quoted = aws();
    quoted[0]["spec"]["template"]["spec"]["hostNetwork"] = "true".into();
    for (objects, expected) in [
        (hosted, "may serve another cluster"),
        (quoted, "without quotes"),
        (Vec::new(), "is empty"),
        (node_manager, "has no CCM"),
        ([aws(), aws()].concat(), "several CCMs"),
        (manifest(json!({})), "pass --provider"),
        (manifest(json!({"command": ["/bin/sh", "-c", "ccm --cloud-provider=aws"]})), "through a shell"),
        (without_namespace, "pass --namespace"),
        (broken, "pod spec is not valid"),
    ] {
        assert!(injected(objects, &settings("c")).unwrap_err().to_string().contains(expected), "{expected}");
    }
}
