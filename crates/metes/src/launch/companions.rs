//! What metes knows about the AWS Load Balancer Controller, from its source and its Helm chart.

use metes_api::{ClassName, keys};
use serde_json::{Value, json};

use super::workload::{has_image, items};

pub(crate) const PROVIDER: &str = "aws";
pub(crate) const LOAD_BALANCER_CLASS: &str = "service.k8s.aws/nlb";
/// Gives the controller's class to each new LoadBalancer Service that has none, and fails closed.
pub(crate) const SERVICE_WEBHOOK: &str = "mservice.elbv2.k8s.aws";
/// These refuse another account's objects: they look up a target group in AWS, or an IngressClass through the gateway.
pub(crate) const ACCOUNT_WEBHOOKS: [&str; 3] =
    ["mtargetgroupbinding.elbv2.k8s.aws", "vtargetgroupbinding.elbv2.k8s.aws", "vingress.elbv2.k8s.aws"];
pub(crate) const INGRESS_CONTROLLER: &str = "ingress.k8s.aws/alb";

pub(crate) fn is_aws_controller(workload: &Value) -> bool {
    has_image(workload, "aws-load-balancer-controller")
}

/// Whether a webhook's `objectSelector` tells the objects of different classes apart.
pub(crate) fn is_scoped(webhook: &Value) -> bool {
    let selector = &webhook["objectSelector"];
    selector["matchLabels"].get(keys::CLASS).is_some()
        || items(&selector["matchExpressions"]).iter().any(|it| it["key"] == keys::CLASS)
}

/// The webhook's `objectSelector`, narrowed to the objects that are labeled for `class`.
pub(crate) fn scoped_selector(webhook: &Value, class: &ClassName) -> Value {
    let mut selector = webhook["objectSelector"].clone();
    json_patch::merge(&mut selector, &json!({"matchLabels": {keys::CLASS: class}}));
    selector
}
