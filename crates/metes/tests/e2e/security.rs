//! The claims of `docs/develop/security-tests.md` that no other test makes, and that the page names only tests that exist.

use std::path::Path;

use metes_testbed::{NewCertificate, NewNode, NewService, NodeExt, ServiceExt, UNINITIALIZED_TAINT, identity, wait};
use serde_json::{Value, json};

use crate::support::{attestation::*, *};

const PROTECTED: [&str; 8] = [
    "requested-class",
    "attested-class",
    "attested-uid",
    "attested-instance",
    "attestation-refused",
    "attestation-digest",
    "lent-by",
    "lent-request",
];

const NODE_CONTROLLER: &str = "system:serviceaccount:kube-system:node-controller";

#[tokio::test]
async fn no_kubelet_or_ccm_can_write_a_request_or_an_attestation() {
    let metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    let managed =
        json!({"controller": {"type": "Direct", "identities": [NODE_CONTROLLER]}, "nodes": {"discovery": "Disabled"}});
    metes.ready_classes(&[("a", attested_by(attestor)), ("managed", managed)]).await;
    openssl.issue("leaf", NewCertificate::leaf("/CN=w-1", "root"));
    join(&metes, "w-1").await;
    attest_as(&metes, "w-1", "leaf").await.unwrap();
    let (_gateway, through_gateway) = metes.gateway("a").await;
    let writers = [
        (metes.kubelet("w-1"), "is not allowed to modify labels"),
        (through_gateway, Action::Restamp.phrase()),
        (metes.client_as(&identity("a"), &[]), Action::Restamp.phrase()),
        (metes.client_as(NODE_CONTROLLER, &[]), Action::Restamp.phrase()),
    ];
    let changes = PROTECTED.map(|name| (name, Some("b"))).into_iter().chain([("attested-class", None)]);
    for (name, value) in changes {
        let change = labels(&format!("{STAMP}/{name}"), value);
        for path in ["/api/v1/nodes/w-1?dryRun=All", "/api/v1/nodes/w-1/status?dryRun=All"] {
            for (writer, complaint) in &writers {
                assert_mentions(&send(writer, "PATCH", path, MERGE, change.clone()).await.refused(403), &[complaint]);
            }
            // The control.
            let written = send(&metes.admin(), "PATCH", path, MERGE, change.clone()).await.ok();
            assert_eq!(written["metadata"]["labels"][format!("{STAMP}/{name}")].as_str(), value);
        }
    }
    // Evidence is its kubelet's alone to write or erase.
    present_evidence(&metes, "w-1", "its own").await;
    for (writer, complaint) in &writers[1..] {
        for evidence in [Some("a CCM's"), None] {
            let change = json!({"metadata": {"annotations": {EVIDENCE: evidence}}});
            assert_mentions(
                &send(writer, "PATCH", "/api/v1/nodes/w-1", MERGE, change).await.refused(403),
                &[complaint],
            );
        }
    }
    for name in PROTECTED {
        let node = json!(NewNode::named("w-2").label(format!("{STAMP}/{name}"), "a").build());
        assert_mentions(&send(&metes.kubelet("w-2"), "POST", "/api/v1/nodes", JSON, node).await.refused(403), &[name]);
    }
    // Nor can a kubelet speak for another Node, or change the providerID that was verified.
    let evidence = json!({"metadata": {"annotations": {EVIDENCE: "x"}}});
    send(&metes.kubelet("w-2"), "PATCH", "/api/v1/nodes/w-1", MERGE, evidence).await.refused(403);
    let neighbor = json!({"spec": {"providerID": "alpha://w-2"}});
    send(&metes.kubelet("w-1"), "PATCH", "/api/v1/nodes/w-1", MERGE, neighbor).await.refused(422);
}

#[tokio::test]
async fn an_attested_kubelet_still_chooses_its_address_and_without_a_rule_its_provider_id() {
    let metes = metes().await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    let observer = json!({"nodes": {"minimumEvidence": "Provisioned", "observe": {"classes": ["*"]}}});
    metes.ready_classes(&[("a", attested_by(attestor)), ("observer", observer)]).await;
    metes.join(NewNode::named("w-1").provider_id("alpha://neighbor").untainted().address("203.0.113.9")).await;
    assert_eq!(metes.node_in("w-1", "Unclaimed").await.rights("observer"), Some("Observe"));
    openssl.issue("leaf", NewCertificate::leaf("/CN=w-1", "root"));
    attest_as(&metes, "w-1", "leaf").await.unwrap();
    let (_gateway, ccm) = metes.gateway("a").await;
    let seen = get(&ccm, "/api/v1/nodes/w-1").await.ok();
    assert_eq!(
        (&seen["status"]["addresses"][0]["address"], &seen["metadata"]["labels"][EXCLUDED]),
        (&json!("203.0.113.9"), &Value::Null)
    );
}

#[tokio::test]
async fn a_namespace_editor_can_ask_for_a_class_and_cannot_forge_its_stamp() {
    let metes = metes().await;
    let closed = json!({"services": {"allowedNamespaces": {"matchLabels": {"billing": "b"}}}});
    metes.ready_classes(&[("a", json!({})), ("b", closed)]).await;
    // What the role `edit` is made of, which only kube-controller-manager would put together.
    let binding = ["create", "rolebinding", "editor", "--clusterrole=system:aggregate-to-edit", "--user=editor"];
    kubectl(&metes, &binding, None).await;
    let (editor, services) = (metes.client_as("editor", &[]), "/api/v1/namespaces/default/services");
    let forged = json!({"status": {"conditions": [{
        "type": "owner.metes.dev/b", "status": "True", "reason": "Owned", "message": "",
        "lastTransitionTime": "2026-01-01T00:00:00Z",
    }]}});
    for (name, class) in [("open", "metes.dev/a"), ("closed", "metes.dev/b")] {
        let service = with(json!(NewService::named(name).class(class).build()), forged.clone());
        wait::for_("the editor to create it", async || {
            send(&editor, "POST", services, JSON, service.clone()).await.code == 201
        })
        .await;
    }
    metes.service_where("open", "a's", |it| it.stamp() == Some(("a", "Owned"))).await;
    assert_mentions(&metes.event("Service", "closed", "RequestRefused").await, &["allowedNamespaces"]);

    send(&editor, "PATCH", &format!("{services}/closed/status"), MERGE, forged.clone()).await.refused(403);
    send(&editor, "PATCH", &format!("{services}/closed"), MERGE, forged).await.ok();
    assert_eq!(metes.service("default", "closed").await.unwrap().stamp(), None);
    metes.join(NewNode::named("w-1")).await;
    for path in ["/api/v1/namespaces/default", "/api/v1/nodes/w-1", "/apis/metes.dev/v1alpha1/cloudclasses/b"] {
        send(&editor, "PATCH", path, MERGE, labels("billing", Some("b"))).await.refused(403);
    }
    kubectl(&metes, &["delete", "rolebinding", "editor"], None).await;
}

#[tokio::test]
async fn doctor_reports_a_ccm_that_can_remove_the_guard() {
    let mut metes = metes().await;
    let (_, attestor) = x509_attestor(&metes).await;
    metes.ready_classes(&[("a", attested_by(attestor))]).await;
    metes.join(NewNode::named("foreign").untainted()).await;
    let excessive_rights = async |metes: &metes_testbed::Metes| {
        doctor_findings(metes).await.into_iter().find(|(reason, _)| reason == "ExcessiveRights").map(|(_, text)| text)
    };
    // A stock CCM's right to create tokens gets only a note, which names the role without it.
    assert_eq!(excessive_rights(&metes).await, None);
    assert_mentions(&String::from_utf8_lossy(&metes.cli(&["doctor"]).await.stderr), &["metes:ccm"]);

    // Any one of these is enough.
    let user = format!("--user={}", identity("a"));
    kubectl(&metes, &["create", "clusterrolebinding", "one-right", "--clusterrole=one-right", &user], None).await;
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/one-right";
    let (admission, bindings) = ("admissionregistration.k8s.io", "validatingadmissionpolicybindings");
    let mut messages = Vec::new();
    for (group, resource, verb, names) in [
        (admission, bindings, "delete", vec!["services.guard.metes.dev"]),
        (admission, bindings, "deletecollection", vec![]),
        ("metes.dev", "cloudclasses", "create", vec![]),
        ("", "configmaps", "patch", vec!["roots"]),
    ] {
        let set_rules = async |rules: Value| {
            send(&metes.admin(), "PUT", role, JSON, json!({"metadata": {"name": "one-right"}, "rules": rules}))
                .await
                .ok()
        };
        set_rules(json!([{"apiGroups": [group], "resources": [resource], "verbs": [verb], "resourceNames": names}]))
            .await;
        messages.push(wait::until(&format!("doctor to report {verb}"), async || excessive_rights(&metes).await).await);
        set_rules(json!([])).await;
        wait::for_("the finding to go", async || excessive_rights(&metes).await.is_none()).await;
    }
    // The first two rights give the same power, and each other right gives another.
    assert_eq!(messages[0], messages[1]);
    kubectl(&metes, &["delete", "clusterrole,clusterrolebinding", "one-right"], None).await;

    let ccm = rogue(&mut metes).await;
    messages.push(excessive_rights(&metes).await.unwrap());
    assert_all_differ(&messages[1..]);
    assert_mentions(messages.last().unwrap(), &["cloudclass/a", &identity("a"), "metes:ccm"]);

    // The harm.
    let delete = async |path| send(&ccm, "DELETE", path, JSON, json!({})).await;
    delete("/api/v1/nodes/foreign").await.refused_by_guard();
    delete("/apis/admissionregistration.k8s.io/v1/validatingadmissionpolicybindings/nodes.guard.metes.dev").await.ok();
    wait::for_("the foreign Node to be deleted", async || delete("/api/v1/nodes/foreign").await.code == 200).await;
}

#[tokio::test]
async fn the_controller_can_move_any_node_but_not_delete_one_read_secrets_or_approve_certificates() {
    let metes = metes().await;
    // The next test could not read the times that this one stores.
    metes.discard();
    // Its rights are enough for an attestor that reads a ConfigMap, whatever times the others hold.
    let late = json!({"apiVersion": "v1", "metadata": {"name": "late"}});
    create_with_end_of_time(&metes.admin(), "/api/v1/namespaces/metes-system/configmaps", late).await;
    let (openssl, attestor) = x509_attestor(&metes).await;
    metes.ready_classes(&[("a", attested_by(attestor)), ("b", json!({"nodes": {"discovery": "Disabled"}}))]).await;
    openssl.issue("leaf", NewCertificate::leaf("/CN=w-1", "root"));
    join(&metes, "w-1").await;
    attest_as(&metes, "w-1", "leaf").await.unwrap();

    let controller = metes.client_as(metes_testbed::CONTROLLER_USER, &[]);
    for (method, path) in [
        ("DELETE", "/api/v1/nodes/w-1"),
        ("GET", "/api/v1/namespaces/metes-system/secrets"),
        ("GET", "/api/v1/namespaces/kube-system/configmaps"),
        ("PUT", "/api/v1/namespaces/metes-system/configmaps/roots"),
        ("PUT", "/apis/certificates.k8s.io/v1/certificatesigningrequests/any/approval"),
        ("PUT", "/apis/certificates.k8s.io/v1/certificatesigningrequests/any/status"),
    ] {
        send(&controller, method, path, JSON, json!({})).await.refused(403);
    }

    // Without its right to certificate requests, only new Nodes wait.
    let role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/metes:controller";
    let rules = get(&metes.admin(), role).await.ok()["rules"].take();
    let fewer: Vec<_> =
        rules.as_array().unwrap().iter().filter(|it| it["apiGroups"][0] != "certificates.k8s.io").collect();
    send(&metes.admin(), "PATCH", role, MERGE, json!({"rules": fewer})).await.ok();
    let requests = "/apis/certificates.k8s.io/v1/certificatesigningrequests";
    wait::for_("the right to go", async || get(&controller, requests).await.code == 403).await;
    let nodes = json!({"providerIDs": ["c://*"], "uninitializedTaint": "Remove", "attestors": [{"bootstrapToken": {"groups": ["g"]}}]});
    metes.ready_classes(&[("c", json!({"controller": {"type": "None"}, "nodes": nodes}))]).await;
    let late = json!({"key": "late", "effect": "NoExecute", "timeAdded": END_OF_TIME});
    let spec = json!({"providerID": "c://1", "taints": [late, {"key": UNINITIALIZED_TAINT, "effect": "NoSchedule"}]});
    send(&metes.admin(), "POST", "/api/v1/nodes", JSON, json!({"metadata": {"name": "new"}, "spec": spec})).await.ok();
    metes.create_service(NewService::named("web").class("metes.dev/a")).await;
    metes.service_where("web", "a's", |it| it.stamp() == Some(("a", "Owned"))).await;
    send(&controller, "PATCH", "/api/v1/nodes/w-1", MERGE, labels(REQUESTED_CLASS, Some("b"))).await.ok();
    assert_eq!(metes.node_owned("w-1", "b").await.rights("b"), Some("All"));
    let taints = async || get(&metes.admin(), "/api/v1/nodes/new").await.ok()["spec"]["taints"].take();
    assert_mentions(&taints().await.to_string(), &[UNINITIALIZED_TAINT]);

    send(&metes.admin(), "PATCH", role, MERGE, json!({"rules": rules})).await.ok();
    wait::for_("its taint to be lifted", async || !taints().await.to_string().contains(UNINITIALIZED_TAINT)).await;
    assert_eq!(taints().await[0], late);
}

fn sources(dir: &Path) -> String {
    let read = |path: &Path| if path.is_dir() { sources(path) } else { std::fs::read_to_string(path).unwrap() };
    dir.read_dir().unwrap().map(|entry| read(&entry.unwrap().path())).collect()
}

#[test]
fn each_claim_names_a_test_that_exists() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let page = std::fs::read_to_string(root.join("../../docs/develop/security-tests.md")).unwrap();
    let tests = sources(&root.join("tests/e2e"));
    let rows = page.lines().filter(|line| line.starts_with("| ") && !line.ends_with("| Test |"));
    let names: Vec<_> = rows.map(|row| row.trim_end_matches(['|', ' ', '`']).rsplit('`').next().unwrap()).collect();
    assert!(names.len() > 20);
    for name in names {
        assert!(tests.contains(&format!("::test]\nasync fn {name}")), "no test's name begins with {name}");
    }
}
