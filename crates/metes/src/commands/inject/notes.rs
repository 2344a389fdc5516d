//! What `inject` tells the user about its result.

use metes_api::Duty;
use metes_policy::list;
use serde_json::Value;

use super::{
    Rewritten, Settings,
    find::{Found, is, name},
    rename::own_name,
};
use crate::launch::{
    credentials::{login_by_name, secrets},
    performs, presets,
    workload::{invocation, pod_spec, service_account},
};

/// `objects` is the rewritten manifest, and `account` is the CCM's new ServiceAccount.
pub(super) fn of_renaming(objects: &[Value], found: &Found<'_>, settings: &Settings, account: &str) -> Vec<String> {
    let (ccm, old_account) = (&found.ccm, found.ccm.service_account());
    let mut read = secrets(ccm.pod());
    read.retain(|secret| settings.choices.secrets.iter().all(|it| it.old != *secret));
    let maps: Vec<_> = objects.iter().filter(|it| is(it, "v1", &["ConfigMap"])).map(name).collect();
    let notes = [
        Some(format!(
            "the workload is renamed to {}. If {} is running, delete it, or give it a class of its own if it serves \
             another account",
            own_name(&ccm.workload["kind"], name(ccm.workload), &settings.class),
            ccm.label()
        )),
        (!read.is_empty()).then(|| {
            format!(
                "every install of this manifest reads the same Secrets ({}), and so uses the same cloud account; for \
                 another account, pass --secret OLD=NEW",
                list(&read)
            )
        }),
        (!maps.is_empty())
            .then(|| format!("a second class would share these ConfigMaps, which keep their names: {}", list(&maps))),
        login_by_name(ccm.pod(), found.account).map(|sign| {
            format!(
                "the CCM has {sign}, so its cloud may trust only the ServiceAccount {old_account}; let the cloud trust \
                 {account} too, or use --in-place"
            )
        }),
        ccm.line
            .get("kubeconfig")
            .filter(|path| !path.is_empty())
            .map(|path| format!("the CCM now uses the pod's ServiceAccount instead of {path}")),
    ];
    notes.into_iter().flatten().collect()
}

/// Each of `moved` is an old port of the CCM and its replacement.
pub(super) fn of_pod(original: &[Value], found: &Found<'_>, moved: &[(u16, u16)]) -> Vec<String> {
    let ccm = &found.ccm;
    let mut started = invocation(ccm.container());
    started.line = ccm.line.clone();
    let ports = found.vendor.servers.iter().filter_map(|server| Some(started.address(server)?.1));
    let kept: Vec<_> = ports.filter(|port| moved.iter().all(|(old, _)| old != port)).map(|it| it.to_string()).collect();
    let shares_account = |it: &&Value| {
        let pod = pod_spec(it);
        pod.is_object()
            && !found.is_workload(it)
            && found.is_local(&it["metadata"])
            && service_account(pod) == ccm.service_account()
    };
    let others: Vec<_> = original.iter().filter(shares_account).map(name).collect();
    let notes = [
        (ccm.is_on_host_network() && !kept.is_empty()).then(|| {
            format!(
                "the CCM keeps its host ports ({}), so it cannot share a Node with another CCM that uses them",
                list(&kept)
            )
        }),
        (ccm.workload["spec"]["replicas"].as_u64().filter(|count| *count > 1 && ccm.is_on_host_network()))
            .map(|count| format!("the pods have host ports, so the {count} replicas need {count} eligible Nodes")),
        (!others.is_empty()).then(|| {
            format!(
                "these workloads share the CCM's ServiceAccount, so they get no gateway, but may write only to the \
                 class's Nodes and load balancers: {}",
                list(&others)
            )
        }),
    ];
    notes.into_iter().flatten().collect()
}

pub(super) fn of_class(
    Found { ccm, vendor, .. }: &Found<'_>,
    rewritten: &Rewritten,
    settings: &Settings,
) -> Vec<String> {
    let (choices, is_new) = (&settings.choices, rewritten.added.iter().any(|it| it["kind"] == "CloudClass"));
    let uses_preset = is_new && choices.provider_ids.is_empty();
    let lacks = |duty| is_new && vendor.instances && !performs(&ccm.line, duty);
    let notes = [
        (is_new && !choices.default).then(|| {
            "the CCM will serve only Services that ask for its class; add --default to serve the others too".into()
        }),
        (ccm.line.provider().filter(|flag| *flag != vendor.provider && !flag.contains('$')))
            .map(|flag| format!("the class is for {}, but the manifest has --cloud-provider={flag}", vendor.provider)),
        (uses_preset && vendor.is_guess).then(|| {
            format!(
                "metes has no preset for {0}, so the providerID pattern {0}://* is a guess. Before you apply the class, \
                 check it against the running Nodes with `metes plan`, and correct it with --provider-id",
                vendor.provider
            )
        }),
        (uses_preset && vendor.has_bare_ids).then(|| {
            "this CCM writes providerIDs without a scheme, so no pattern matches its running Nodes. Before you apply \
             the workload, apply the class (-o class) and give it those Nodes with `metes assign`"
                .into()
        }),
        lacks(Duty::Initialize).then(|| {
            "this CCM initializes no Node, so the class must delegate Initialize to the class that does; `metes init` \
             proposes that, and `metes doctor` prints the command"
                .into()
        }),
        lacks(Duty::Lifecycle).then(|| "this CCM deletes no Node, so a dead Node stays if this class owns it".into()),
        presets::wildcard_note(&choices.provider_ids),
        vendor.caution.clone(),
    ];
    notes.into_iter().flatten().collect()
}
