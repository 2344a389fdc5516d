//! Tests `inject` on each layout that vendors' manifests use.

use super::*;
use crate::launch::{
    resources::{self, Resources},
    workload::{Ccm, ccms_named, texts},
};

fn ccms(objects: &[Value]) -> Vec<Ccm<'_>> {
    ccms_named(objects, |_| None)
}

fn settings(class: &str) -> Settings {
    let class: ClassName = class.parse().unwrap();
    let sidecar =
        Sidecar { image: "metes:test".into(), resources: resources::of_gateway(None, None), ..Sidecar::default() };
    Settings { first_port: first_port(&class, None), class, sidecar, choices: Choices::default() }
}

fn choosing(choices: Choices) -> Settings {
    Settings { choices, ..settings("c") }
}

fn in_place() -> Settings {
    choosing(Choices { in_place: true, ..Choices::default() })
}

fn notes(objects: Vec<Value>, settings: &Settings) -> String {
    inject(objects, settings).unwrap().1.notes.join("\n")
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
    let port = first_port(&"c".parse().unwrap(), None);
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
            json!({"image": "example.test/cloud-provider-gcp/cloud-controller-manager:1", "args": ["-v=2"]}),
            "gce",
            String::new(),
            format!("-v=2 {own} --secure-port={port}"),
        ),
        (
            json!({"command": ["/kube-vip-cloud-provider"], "image": "example.test/kube-vip-cloud-provider:1"}),
            "kubevip",
            format!("/kube-vip-cloud-provider {own} --secure-port={port}"),
            String::new(),
        ),
        // Any argument would replace those of the image.
        (json!({"image": "linode/linode-cloud-controller-manager:1"}), "linode", String::new(), String::new()),
        (
            json!({"image": "example.azurecr.io/digitalocean/digitalocean-cloud-controller-manager:1"}),
            "digitalocean",
            String::new(),
            String::new(),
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
        assert_eq!(once[0]["spec"]["controller"]["provider"], provider);
        assert_eq!(once[2], original[1], "an object of an unknown kind must stay unchanged");
        assert_eq!(injected(once.clone(), &settings("c")).unwrap(), once);
        assert_eq!(injected(injected(original.clone(), &settings("other")).unwrap(), &settings("c")).unwrap(), once);
        assert_eq!(record::undo(once).unwrap().0, original);
    }
}

#[test]
fn a_second_run_keeps_the_users_edits_or_fails() {
    let mut once = injected(manifest(json!({"args": ["--cloud-provider=aws"]})), &settings("c")).unwrap();
    once[0]["spec"]["priority"] = 5.into();
    once[1]["spec"]["template"]["spec"]["containers"][0]["image"] = "example.test/cloud-controller-manager:2".into();
    assert_eq!(injected(once.clone(), &settings("c")).unwrap(), once);

    once[1]["spec"]["template"]["spec"]["containers"][0]["args"].as_array_mut().unwrap().insert(0, "--v=2".into());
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
    let spec = json!({"containers": aws()[0]["spec"]["template"]["spec"]["containers"]});
    let static_pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "ccm"}, "spec": spec});
    let wrapper = |kind| vec![json!({"apiVersion": "example.test/v1", "kind": kind, "metadata": {"name": "ccm"}})];
    for (objects, expected) in [
        (hosted, "may serve another cluster"),
        (quoted, "without quotes"),
        (Vec::new(), "is empty"),
        (node_manager, "has no CCM"),
        ([aws(), aws()].concat(), "several CCMs"),
        (manifest(json!({})), "pass --provider"),
        (manifest(json!({"command": ["sh", "-c", "ccm --cloud-provider=aws --kubeconfig=/a"]})), "round the gateway"),
        (manifest(json!({"image": null, "args": ["--cloud-provider=aws"]})), "probably a patch"),
        (manifest(json!({"args": ["--cloud-provider=aws"], "env": ["A=1"]})), "pod spec is not valid"),
        (
            manifest(json!({"command": ["sh", "-c", ". apiserver-url.env; ccm --cloud-provider=aws"]})),
            "round the gateway",
        ),
        (vec![static_pod], "static pod"),
        (inject(aws(), &settings("c")).unwrap().1.objects, "already has a gateway"),
        (wrapper("HelmRelease"), "postRenderers"),
        (wrapper("ClusterResourceSet"), "Leave the ClusterResourceSet as it is"),
        (without_namespace, "pass --namespace"),
        (broken, "pod spec is not valid"),
    ] {
        assert!(injected(objects, &settings("c")).unwrap_err().to_string().contains(expected), "{expected}");
    }
}

/// The injected workload of a manifest whose Deployment has `more` merged into it. Checks that it can be undone.
fn workload(more: Value, settings: &Settings) -> Value {
    let mut original = manifest(json!({"args": ["--cloud-provider=aws"]}));
    json_patch::merge(&mut original[0], &more);
    let secrets = json!([{"name": "of-account"}]);
    original.push(
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "ccm"}, "imagePullSecrets": secrets}),
    );
    let once = injected(original.clone(), settings).unwrap();
    assert_eq!(record::undo(once.clone()).unwrap().0, original);
    ccms(&once)[0].workload.clone()
}

#[test]
fn a_host_network_workload_stops_an_old_pod_before_it_starts_a_new_one() {
    let rolling =
        |surge: Value, unavailable: Value| json!({"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}});
    let one_by_one = rolling(json!(0), json!(1));
    for (kind, field, given, expected) in [
        ("Deployment", "strategy", Value::Null, &one_by_one),
        ("Deployment", "strategy", rolling(json!(1), json!("0%")), &one_by_one),
        ("Deployment", "strategy", rolling(json!("25%"), json!(2)), &rolling(json!(0), json!(2))),
        ("Deployment", "strategy", json!({"type": "Recreate"}), &json!({"type": "Recreate"})),
        ("DaemonSet", "updateStrategy", Value::Null, &Value::Null),
        ("DaemonSet", "updateStrategy", rolling(json!(1), json!(0)), &one_by_one),
    ] {
        let injected = workload(json!({"kind": kind, "spec": {field: given}}), &settings("c"));
        assert_eq!(injected["spec"][field], *expected, "{kind} {given}");
        let ports = &injected["spec"]["template"]["spec"]["containers"][0]["ports"];
        assert_eq!(*ports, json!([{"containerPort": settings("c").first_port}]));
    }
    let on_pod_network = workload(json!({"spec": {"template": {"spec": {"hostNetwork": false}}}}), &settings("c"));
    assert_eq!(on_pod_network["spec"]["strategy"], Value::Null);
}

#[test]
fn a_pull_secret_is_added_to_those_that_the_pod_would_have_had() {
    let mut settings = settings("c");
    settings.sidecar.pull_secrets = vec!["metes".into(), "own".into()];
    for (own, expected) in
        [(Value::Null, &["of-account", "metes", "own"][..]), (json!([{"name": "own"}]), &["own", "metes"])]
    {
        let injected = workload(json!({"spec": {"template": {"spec": {"imagePullSecrets": own}}}}), &settings);
        let expected: Value = expected.iter().map(|name| json!({"name": name})).collect();
        assert_eq!(injected["spec"]["template"]["spec"]["imagePullSecrets"], expected);
    }
}

#[test]
fn the_gateways_resources_are_checked_and_laid_over_the_default() {
    let given = resources::of_gateway("memory=0.5Gi".parse().ok(), "cpu=1, memory=1Gi".parse().ok());
    assert_eq!(given, json!({"requests": {"cpu": "10m", "memory": "0.5Gi"}, "limits": {"cpu": "1", "memory": "1Gi"}}));
    for bad in ["", "memory", "memory=", "memory=64MB", "memory=-1", "memory=1.2.3", "memory=é", "gpu=1", "cpu=1,"] {
        assert!(bad.parse::<Resources>().is_err(), "{bad}");
    }
}

#[test]
fn on_openshift_the_gateway_has_no_fixed_user() {
    for openshift in [false, true] {
        let mut settings = settings("c");
        settings.sidecar.openshift = openshift;
        let injected = workload(json!({}), &settings);
        let security = &injected["spec"]["template"]["spec"]["initContainers"][0]["securityContext"];
        assert_eq!(["runAsUser", "runAsGroup"].map(|field| security.get(field).is_none()), [openshift; 2]);
        assert_eq!(security["runAsNonRoot"], true);
    }
}

#[test]
fn in_place_renames_nothing_adopts_what_exists_and_can_be_undone() {
    let original = manifest(json!({"args": ["--cloud-provider=gce", "--use-service-account-credentials"]}));
    let once = injected(original.clone(), &in_place()).unwrap();
    let (spec, ccm) = (&once[0]["spec"], &ccms(&once)[0]);
    assert_eq!(spec["controller"]["identities"], json!(["system:serviceaccount:ns:ccm"]));
    assert_eq!((&spec["adoptExisting"], &spec["services"]["moves"]), (&json!(true), &json!("RequireApproval")));
    assert!(spec["services"]["loadBalancerClasses"].is_array());
    assert_eq!((ccm.label(), ccm.service_account()), ("deployment/ns/ccm".into(), "ccm"));
    assert_eq!(ccm.workload["spec"]["selector"], original[0]["spec"]["selector"], "a selector is immutable");
    assert_eq!(once.last().unwrap()["roleRef"]["name"], "metes:ccm");
    assert_eq!(injected(once.clone(), &in_place()).unwrap(), once);
    assert_eq!(record::undo(once).unwrap().0, original);
}

#[test]
fn a_ccm_behind_a_shell_keeps_its_script_and_its_routes() {
    let command = json!(["/bin/sh", "-c", "exec ccm --cloud-provider=aws \\\n --cluster-cidr='10.0.0.0/16'"]);
    for settings in [settings("c"), in_place()] {
        let once = injected(manifest(json!({"command": command})), &settings).unwrap();
        let ccm = &ccms(&once)[0];
        assert_eq!((&ccm.container()["command"], &ccm.container()["args"]), (&command, &Value::Null));
        assert_eq!(ccm.container()["env"][0], json!({"name": "KUBERNETES_SERVICE_HOST", "value": "127.0.0.1"}));
        assert_eq!(once[0]["spec"]["controller"]["routeCIDRs"], json!(["10.0.0.0/16"]));
        assert!(notes(manifest(json!({"command": command})), &settings).contains("10258"));
    }
}

#[test]
fn the_user_can_name_a_ccm_that_is_not_recognized() {
    let named = |workload: Option<&str>, container: Option<&str>| {
        let (workload, container, provider) = (workload.map(Into::into), container.map(Into::into), Some("new".into()));
        choosing(Choices { workload, container, provider, ..Choices::default() })
    };
    let odd = || manifest(json!({"image": "example.test/odd:1"}));
    for settings in [named(Some("ccm"), None), named(None, Some("main"))] {
        assert_eq!(injected(odd(), &settings).unwrap()[0]["spec"]["controller"]["container"], "main");
        assert!(notes(odd(), &settings).contains("new://* is a guess"));
    }
    let error = injected(odd(), &named(Some("cmm"), None)).unwrap_err().to_string();
    assert!(error.contains("--workload ccm --container main"), "{error}");
}

#[test]
fn a_second_install_gets_its_own_secret_and_is_told_what_it_shares() {
    let token = json!({"name": "TOKEN", "valueFrom": {"secretKeyRef": {"name": "cloud", "key": "token"}}});
    let mut objects = manifest(json!({"args": ["--cloud-provider=aws"], "env": [token]}));
    let rule = json!({"resources": ["secrets"], "resourceNames": ["cloud"], "verbs": ["get"]});
    let annotations = json!({"eks.amazonaws.com/role-arn": "arn"});
    objects.extend([
        json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "Role", "metadata": {"name": "r"}, "rules": [rule]}),
        json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "ccm", "annotations": annotations}}),
    ]);
    let told = notes(objects.clone(), &settings("c"));
    assert!(told.contains("Secrets (cloud)") && told.contains("eks.amazonaws.com/role-arn"), "{told}");

    let with = |text: &str| choosing(Choices { secrets: vec![text.parse().unwrap()], ..Choices::default() });
    let (_, rewritten) = inject(objects.clone(), &with("cloud=cloud-us")).unwrap();
    let text = json!(rewritten.objects).to_string();
    assert_eq!((text.matches("\"cloud-us\"").count(), text.matches("\"cloud\"").count()), (2, 0));
    assert!(!rewritten.notes.concat().contains("--secret"));
    assert_eq!(
        rewritten.added.last().unwrap()["spec"]["controller"]["formerIdentities"],
        json!(["system:serviceaccount:ns:ccm"])
    );
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "cloud"}});
    let error = injected([objects.clone(), vec![secret]].concat(), &with("cloud=x")).unwrap_err();
    assert!(error.to_string().contains("contains the Secret cloud"), "{error}");
    assert!(injected(objects, &with("clod=x")).unwrap_err().to_string().contains("(Secrets: cloud)"));
}

#[test]
fn a_renamed_install_leaves_room_for_another_and_takes_its_other_workloads_along() {
    let mut objects = manifest(json!({"args": ["--cloud-provider=aws"]}));
    let apart =
        |app| json!({"labelSelector": {"matchExpressions": [{"key": "app", "operator": "In", "values": [app]}]}});
    let terms = json!({"requiredDuringSchedulingIgnoredDuringExecution": [apart("ccm"), apart("etcd")]});
    objects[0]["spec"]["template"]["spec"]["affinity"] = json!({"podAntiAffinity": terms});
    let mut agent = manifest(json!({"image": "example.test/agent:1"})).remove(0);
    agent["metadata"]["name"] = "agent".into();
    let service = json!({"selector": {"app": "ccm"}, "ports": [{"port": 10258}]});
    objects.extend([agent, json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "m"}, "spec": service})]);

    let [one, other] = ["a", "b"].map(|end| settings(&format!("{}{end}", "x".repeat(62))));
    let [first, second] = [&one, &other].map(|settings| inject(objects.clone(), settings).unwrap().1.objects);
    let (pod, service) = (&first[0]["spec"]["template"]["spec"], &first[3]);
    let terms = &pod["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(
        (&terms[0]["labelSelector"]["matchLabels"]["metes.dev/class"], &terms[1]),
        (&json!(one.class), &apart("etcd"))
    );
    assert_eq!(first[2]["spec"]["template"]["spec"]["serviceAccountName"], pod["serviceAccountName"]);
    assert_eq!((find::name(service).len(), &service["spec"]["ports"][0]["targetPort"]), (63, &json!(one.first_port)));
    assert_ne!(find::name(service), find::name(&second[3]));
}

#[test]
fn the_gateway_gets_the_variables_that_its_arguments_and_its_address_refer_to() {
    let env = json!([
        {"name": "ROUTES", "value": "false"},
        {"name": "KEY", "valueFrom": {"secretKeyRef": {"name": "cloud", "key": "key"}}},
        {"name": "UNUSED", "value": "1"},
        {"name": "IP", "valueFrom": {"fieldRef": {"fieldPath": "status.hostIP"}}},
        {"name": "KUBERNETES_SERVICE_HOST", "value": "$(IP)"},
    ]);
    let args = ["--cloud-provider=aws", "--configure-cloud-routes=$(ROUTES)", "--key=$(KEY)"];
    let once = injected(manifest(json!({"args": args, "env": env})), &in_place()).unwrap();
    assert_eq!(ccms(&once)[0].sidecar().unwrap()["env"], json!([env[0], env[3], env[4]]));
}
