//! Checks the companions, and the AWS Load Balancer Controller whether or not it is one.

use anyhow::{Context, Result};
use k8s_openapi::api::networking::v1::IngressClass;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, ListParams},
};
use metes_api::{Switch, keys};
use metes_client::{found, timed};
use metes_policy::{
    Class, Classes,
    findings::{Problem, patch_class, quoted},
    list,
};
use serde_json::{Value, json};

use crate::{
    cluster::{Cluster, api_error, for_each},
    install::manifest::ADMISSION,
    launch::{
        companions::{
            ACCOUNT_WEBHOOKS, INGRESS_CONTROLLER, LOAD_BALANCER_CLASS, PROVIDER, SERVICE_WEBHOOK, is_aws_controller,
            is_scoped, scoped_selector,
        },
        workload::{SIDECAR, invocation, items, label, pod_spec, user},
    },
};

/// The class of which `workload` is a companion.
pub(super) fn class_of<'a>(workload: &Value, classes: &'a Classes) -> Option<&'a Class> {
    classes.iter().find(|class| class.companions.contains(&user(workload)))
}

fn no_gateway(workload: &Value, class: &Class) -> Option<Problem> {
    let has_gateway = items(&pod_spec(workload)["initContainers"]).iter().any(|it| it["name"] == SIDECAR);
    // With injection, the condition Injecting reports the pods that lack a gateway.
    (!has_gateway && class.spec.controller.injection == Switch::Disabled).then(|| {
        let message = format!(
            "This companion of class {0} has no gateway, so it sees every Node and Service. Set controller.injection: \
             Enabled in the class, or run: metes inject --companion --class {0} -f ITS_MANIFEST",
            class.name
        );
        Problem::new(label(workload), "NoGateway", message).in_class(Some(&class.name))
    })
}

/// The AWS controller must be a companion of a class that lists its `loadBalancerClass`.
fn unlisted(workload: &Value, classes: &Classes) -> Option<Problem> {
    let (line, user) = (invocation(&pod_spec(workload)["containers"][0]).line, user(workload));
    let served = line.get("load-balancer-class").unwrap_or(LOAD_BALANCER_CLASS);
    let fix = |class: &Class| {
        let with = |all: &[String], one: &str| {
            json!(Vec::from_iter(all.iter().map(String::as_str).filter(|it| *it != one).chain([one])))
        };
        let companions = with(&class.spec.controller.companions, &user);
        let services = json!({"loadBalancerClasses": with(&class.spec.services.load_balancer_classes, served)});
        patch_class(&class.name, json!({"controller": {"companions": companions}, "services": services}))
    };
    if let Some(class) = class_of(workload, classes) {
        let message = format!(
            "This controller serves the loadBalancerClass {served}, but class {} does not list that value in \
             spec.services.loadBalancerClasses. So the gateway shows those Services as foreign, and the controller \
             neither updates nor deletes their load balancers.",
            class.name
        );
        let problem = Problem::new(label(workload), "CompanionNotListed", message).in_class(Some(&class.name));
        return (!class.lists(served)).then(|| problem.with_fix(fix(class)));
    }
    let lasting: Vec<_> = classes.iter().filter(|class| !class.trial && !class.is_replaced()).collect();
    let is_free =
        |class: &&&Class| class.spec.controller.provider.as_deref() == Some(PROVIDER) && class.companions.is_empty();
    let message = format!(
        "No class lists this AWS Load Balancer Controller's identity {user} in spec.controller.companions, so it sees \
         every Node. One Node of another cloud then fails its target groups."
    );
    let only = if let [only] = lasting.iter().filter(is_free).collect::<Vec<_>>()[..] { Some(*only) } else { None };
    (lasting.len() > 1).then(|| Problem::new(label(workload), "CompanionNotListed", message).with_fix(only.map(fix)))
}

/// The webhooks of `configuration` that reach beyond the class of their controller, which is one of `controllers`.
fn unscoped_webhooks(kind: &str, configuration: &DynamicObject, controllers: &[(&Value, &Class)]) -> Vec<Problem> {
    let (object, webhooks) =
        (format!("{}/{}", kind.to_lowercase(), configuration.name_any()), &configuration.data["webhooks"]);
    let check = |webhook: &Value| {
        let name = webhook["name"].as_str().filter(|_| !is_scoped(webhook))?;
        let harm = match name {
            SERVICE_WEBHOOK => {
                "gives its controller's loadBalancerClass to every new LoadBalancer Service that has none, whichever \
                 class should own it. Unless it fails open, it also refuses every new Service while that controller \
                 has no Node to run on"
            }
            _ if ACCOUNT_WEBHOOKS.contains(&name) && controllers.len() > 1 => {
                "checks every new object against its own AWS account, and so refuses those of the other controller"
            }
            _ => return None,
        };
        let namespace = &webhook["clientConfig"]["service"]["namespace"];
        let beside = controllers.iter().find(|(workload, _)| workload["metadata"]["namespace"] == *namespace);
        let class = beside.or(controllers.first().filter(|_| controllers.len() == 1)).map(|(_, class)| &class.name);
        let fix = class.map(|class| {
            let patch = json!({"webhooks": [{"name": name, "objectSelector": scoped_selector(webhook, class)}]});
            format!("kubectl patch {} -p {}", quoted(&object), quoted(&patch.to_string()))
        });
        let message =
            format!("The webhook {name} {harm}. Give the webhook an objectSelector on the label {}.", keys::CLASS);
        Some(Problem::new(&object, "WebhookNotScoped", message).with_fix(fix).in_class(class))
    };
    items(webhooks).iter().filter_map(check).collect()
}

async fn shared_bindings(cluster: &Cluster) -> Result<Option<Problem>> {
    let resource = ApiResource::from_gvk(&GroupVersionKind::gvk("elbv2.k8s.aws", "v1beta1", "TargetGroupBinding"));
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &resource);
    let unlabeled = timed(api.list_metadata(&ListParams::default().labels(&format!("!{}", keys::CLASS)))).await;
    let unlabeled = found(unlabeled).map_err(api_error).context("cannot list the TargetGroupBindings")?;
    let names: Vec<_> = unlabeled
        .iter()
        .flatten()
        .map(|it| format!("{}/{}", it.namespace().unwrap_or_default(), it.name_any()))
        .collect();
    let message = format!(
        "The TargetGroupBindings {} have no label {}, so each AWS Load Balancer Controller reconciles them, and may \
         remove another's finalizer or targets. Label each for the class whose account has its target group.",
        list(&names),
        keys::CLASS
    );
    let fix = format!("kubectl label targetgroupbinding NAME --namespace NAMESPACE {}=CLASS", keys::CLASS);
    Ok((!names.is_empty()).then(|| Problem::new("targetgroupbindings", "SharedBindings", message).with_fix(fix)))
}

async fn shared_ingress_classes(cluster: &Cluster) -> Result<Vec<Problem>> {
    let mut problems = Vec::new();
    let check = |class: IngressClass| {
        let is_of_aws = class.spec.iter().any(|it| it.controller.as_deref() == Some(INGRESS_CONTROLLER));
        let object = format!("ingressclass/{}", class.name_any());
        let message = format!(
            "This IngressClass has no label {}, so each AWS Load Balancer Controller creates a load balancer for its \
             Ingresses. Label it for the class whose account should serve them.",
            keys::CLASS
        );
        let fix = format!("kubectl label {object} {}=CLASS", keys::CLASS);
        let is_shared = is_of_aws && !class.labels().contains_key(keys::CLASS);
        problems.extend(is_shared.then(|| Problem::new(object, "SharedIngressClass", message).with_fix(fix)));
    };
    for_each(&cluster.all(), check).await.context("cannot list the IngressClasses")?;
    Ok(problems)
}

pub(super) async fn check(cluster: &Cluster, workloads: &[Value], classes: &Classes) -> Result<Vec<Problem>> {
    let companions: Vec<_> = workloads.iter().filter_map(|it| Some((it, class_of(it, classes)?))).collect();
    let mut problems: Vec<_> = companions.iter().filter_map(|(workload, class)| no_gateway(workload, class)).collect();
    problems.extend(workloads.iter().filter(|it| is_aws_controller(it)).filter_map(|it| unlisted(it, classes)));

    let controllers: Vec<_> = companions.into_iter().filter(|(workload, _)| is_aws_controller(workload)).collect();
    if controllers.is_empty() {
        return Ok(problems);
    }
    for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
        let api = Api::all_with(
            cluster.client.clone(),
            &ApiResource::from_gvk(&GroupVersionKind::gvk(ADMISSION, "v1", kind)),
        );
        let listed = for_each(&api, |it| problems.extend(unscoped_webhooks(kind, &it, &controllers))).await;
        listed.with_context(|| format!("cannot list each {kind}"))?;
    }
    if controllers.len() > 1 {
        problems.extend(shared_bindings(cluster).await?);
        problems.extend(shared_ingress_classes(cluster).await?);
    }
    Ok(problems)
}
