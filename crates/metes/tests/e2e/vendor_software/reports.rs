//! What `init`, `plan`, `inject` and `doctor` make of a vendor's other software.

use metes_testbed::{NewService, wait};

use super::*;

fn with_image(name: &str, image: &str, pod: Value) -> Value {
    daemon_set(name, with(json!({"containers": [{"name": "main", "image": format!("example.com/{image}:1")}]}), pod))
}

/// Runs the fix of the only finding with this reason, and waits until `doctor` no longer reports that finding.
async fn fix(metes: &Metes, reason: &str, parts: &[&str]) {
    let found = doctor_until(metes, &[], reason, |all| all.iter().any(|it| it["reason"] == reason)).await;
    let [finding] = found.iter().filter(|it| it["reason"] == reason).collect::<Vec<_>>()[..] else {
        panic!("{found:#?}")
    };
    assert_mentions(&finding.to_string(), parts);
    let output = metes.shell(finding["fix"].as_str().unwrap()).await;
    assert!(output.status.success(), "{finding}: {}", String::from_utf8_lossy(&output.stderr));
    doctor_until(metes, &[], "the fix to work", |all| all.iter().all(|it| it["reason"] != reason)).await;
}

async fn aws_and_a_rack(metes: &Metes) {
    let zoned = NewNode::named("ec2").provider_id("aws:///z/i-1").label("topology.ebs.csi.aws.com/zone", "z");
    metes.join(zoned.untainted().ready()).await;
    metes.join(NewNode::named("rack").untainted().ready()).await;
}

#[tokio::test]
async fn init_proposes_the_pins_plan_shows_the_pods_and_doctor_reports_what_is_left() {
    let metes = injecting_metes(&[]).await;
    aws_and_a_rack(&metes).await;
    let opt_out = json!([{"matchExpressions": [{"key": "eks.amazonaws.com/compute-type", "operator": "NotIn", "values": ["hybrid"]}]}]);
    let ccm = json!({"serviceAccountName": "ccm", "containers": [{"name": "ccm", "image": "example.com/provider-aws:1", "args": ["--cloud-provider=aws"]}]});
    for workload in [
        daemon_set("ccm", ccm),
        with_image("ebs", "aws-ebs-csi-driver", json!({})),
        with_image("cni", "amazon-k8s-cni", requiring(opt_out)),
    ] {
        apply(&metes, &workload).await;
    }
    kubectl(&metes, &["create", "serviceaccount", "default", "--namespace=kube-system"], None).await;
    let owner = json!({"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "ebs", "uid": "1"});
    for (name, node, owners) in
        [("ebs-x", "rack", json!([owner])), ("ebs-y", "ec2", json!([owner])), ("shop", "ec2", json!([]))]
    {
        let spec = json!({"nodeName": node, "containers": [{"name": "main", "image": "example.com/x"}]});
        let metadata = json!({"name": name, "namespace": "kube-system", "ownerReferences": owners});
        apply(&metes, &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})).await;
    }

    let proposal = json_output(&metes, &["init", "--in-place"]).await;
    let class = proposal["classes"].as_array().unwrap().iter().find(|it| it["metadata"]["name"] == "aws").unwrap();
    assert_eq!(class["spec"]["nodes"]["foreignLabels"], json!({"eks.amazonaws.com/compute-type": "hybrid"}));
    assert_eq!(class["spec"]["addOns"], add_ons(&["cni", "ebs"])["addOns"]);
    let plan = async |class: Value| {
        let output = metes.cli_with_input(&["plan", "-f", "-", "-o", "json"], &class.to_string()).await;
        serde_json::from_slice::<Value>(&output.stdout).unwrap()
    };
    let pinning = plan(class.clone()).await;
    assert_eq!(pinning["movedPods"], json!({"pod/kube-system/ebs-x": "node/rack"}));
    assert_eq!(
        pinning["workloadsLeave"],
        json!({"daemonset/kube-system/cni": ["node/rack"], "daemonset/kube-system/ebs": ["node/rack"]})
    );
    // The pod was there before the taint, which alone would not remove it.
    kubectl(&metes, &["taint", "node", "rack", "later:NoSchedule"], None).await;
    apply(&metes, &with_image("ebs", "aws-ebs-csi-driver", json!({"tolerations": []}))).await;
    assert_eq!(plan(class.clone()).await["movedPods"], pinning["movedPods"]);
    kubectl(&metes, &["taint", "node", "rack", "later-"], None).await;
    let taints = json!({"addOns": null, "nodes": {"taints": [{"key": "example.com/far", "effect": "NoExecute"}]}});
    assert_eq!(
        plan(with(class.clone(), json!({"spec": taints}))).await["movedPods"]["pod/kube-system/shop"],
        "node/ec2"
    );

    apply(&metes, &with(class.clone(), json!({"spec": {"addOns": null}}))).await;
    metes
        .node_where("rack", "opted out", |it| {
            json!(it)["metadata"]["labels"]["eks.amazonaws.com/compute-type"] == "hybrid"
        })
        .await;
    fix(&metes, "AddOnOnForeignNode", &["daemonset/kube-system/ebs", "node/rack"]).await;
    metes.condition("aws", "Pinned", "Pinned").await;

    let driver = json!({"name": "ebs.csi.aws.com", "nodeID": "i-1", "topologyKeys": ["topology.ebs.csi.aws.com/zone"]});
    let storage = |kind, name, rest| {
        with(json!({"apiVersion": "storage.k8s.io/v1", "kind": kind, "metadata": {"name": name}}), rest)
    };
    apply(&metes, &storage("CSINode", "ec2", json!({"spec": {"drivers": [driver]}}))).await;
    for (name, mode) in [("at-once", "Immediate"), ("gp3", "WaitForFirstConsumer")] {
        apply(
            &metes,
            &storage("StorageClass", name, json!({"provisioner": "ebs.csi.aws.com", "volumeBindingMode": mode})),
        )
        .await;
    }
    fix(&metes, "VolumeWithoutDriver", &["storageclass/gp3", "node/rack", "ebs.csi.aws.com"]).await;
}

#[tokio::test]
async fn the_aws_controller_gets_a_gateway_without_a_ccms_flags_and_its_webhook_leaves_other_services_alone() {
    let metes = injecting_metes(&[]).await;
    aws_and_a_rack(&metes).await;
    let aws = with(class_for("aws"), json!({"controller": {"provider": "aws"}}));
    metes.ready_classes(&[("aws", aws), ("other", default_for("alpha"))]).await;
    let pod = json!({"serviceAccountName": "lbc", "containers": [{"name": "controller", "image": "example.com/eks/aws-load-balancer-controller:v3", "args": ["--cluster-name=c"]}]});
    let controller = with(daemon_set("lbc", pod), json!({"kind": "Deployment"}));
    // As on day zero, no pod serves the webhook.
    let webhook = json!({
        "name": "mservice.elbv2.k8s.aws", "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail",
        "clientConfig": {"service": {"name": "lbc-webhook", "namespace": "kube-system"}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["services"], "operations": ["CREATE"]}],
    });
    let webhooks = json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration", "metadata": {"name": "lbc"}, "webhooks": [webhook]});
    let admits = async |service: NewService, wanted: bool| {
        let (service, path) = (json!(service.build()), "/api/v1/namespaces/default/services?dryRun=All");
        wait::for_("the webhook's scope", async || {
            (send(&metes.admin(), "POST", path, JSON, service.clone()).await.code == 201) == wanted
        })
        .await;
    };
    apply(&metes, &controller).await;
    apply(&metes, &webhooks).await;
    admits(NewService::named("dns").cluster_ip(), false).await;

    fix(&metes, "CompanionNotListed", &["system:serviceaccount:kube-system:lbc"]).await;
    assert_found(&doctor_findings(&metes).await, "NoGateway", &["deployment/kube-system/lbc", "--companion"]);
    fix(&metes, "WebhookNotScoped", &["mservice.elbv2.k8s.aws"]).await;
    admits(NewService::named("dns").cluster_ip(), true).await;
    admits(NewService::named("web"), true).await;
    admits(NewService::named("web").label("metes.dev/class", "aws"), false).await;

    let injected =
        documents(&inject(&metes, &format!("{controller}\n---\n{webhooks}"), &["--companion", "--class=aws"]).await);
    assert_eq!(injected[1]["webhooks"][0]["objectSelector"], json!({"matchLabels": {"metes.dev/class": "aws"}}));
    let autoscaler = with_image("scaler", "cluster-autoscaler", json!({"serviceAccountName": "scaler"})).to_string();
    let refused = metes.cli_with_input(&["inject", IMAGE, "--companion", "--class=aws"], &autoscaler).await;
    assert_mentions(
        &String::from_utf8_lossy(&refused.stderr),
        &["error", "daemonset/kube-system/scaler", "autoscaler"],
    );
    patch_class(&metes, "aws", json!({"controller": {"injection": "Enabled"}})).await.ok();
    kubectl(&metes, &["create", "serviceaccount", "lbc", "--namespace=kube-system"], None).await;
    let new_pod = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "lbc"}, "spec": controller["spec"]["template"]["spec"]});
    let admitted = wait::until("the pod to get a gateway", async || {
        let pod = send(&metes.admin(), "POST", "/api/v1/namespaces/kube-system/pods?dryRun=All", JSON, new_pod.clone())
            .await
            .ok();
        pod["spec"]["initContainers"].is_array().then_some(pod)
    })
    .await;
    for pod in [&admitted["spec"], &injected[0]["spec"]["template"]["spec"]] {
        assert_eq!(
            (&pod["initContainers"][0]["name"], &pod["containers"][0]["args"]),
            (&json!("metes-gateway"), &json!(["--cluster-name=c"]))
        );
    }
}
