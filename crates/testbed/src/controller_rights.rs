//! The ServiceAccount and RBAC that `metes install` gives the controller.

use futures::future::join_all;
use k8s_openapi::api::authorization::v1::SubjectAccessReview;
use kube::Api;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams};
use serde_json::{Value, from_value, json};

use crate::{Metes, wait};

/// The API user of an installed controller.
pub const CONTROLLER_USER: &str = "system:serviceaccount:metes-system:metes-controller";
pub(crate) const CONTROLLER_GROUPS: &[&str] = &["system:serviceaccounts", "system:serviceaccounts:metes-system"];

impl Metes {
    /// Applies the controller's ServiceAccount, roles and bindings as `metes install` prints them, and waits until they
    /// are in effect. That also undoes what an earlier test on this control plane did to the roles.
    ///
    /// The Deployment is left out, since `try`, `run --hybrid-cloud` and `uninstall` act differently beside one.
    pub(crate) async fn grant_controller(&self) {
        let printed = self.ok(&["install", "--image=example.com/metes", "--dry-run", "-o", "json"]).await;
        let manifest: Value = serde_json::from_str(&printed).unwrap();
        let is_controllers =
            |object: &&Value| object["kind"] == "ServiceAccount" || object["metadata"]["name"] == "metes:controller";
        let objects: Vec<_> = manifest["items"].as_array().unwrap().iter().filter(is_controllers).collect();
        assert!(objects.iter().any(|it| it["kind"] == "ClusterRole"), "install prints no role metes:controller");
        join_all(objects.iter().map(|object| self.apply_as_install(object))).await;
        for role in objects {
            let rules = role["rules"].as_array().into_iter().flatten();
            join_all(rules.map(|rule| self.wait_for_rule(rule, &role["metadata"]["namespace"]))).await;
        }
    }

    async fn apply_as_install(&self, object: &Value) {
        let parsed: DynamicObject = from_value(object.clone()).unwrap();
        let resource = ApiResource::from_gvk(&GroupVersionKind::try_from(parsed.types.as_ref().unwrap()).unwrap());
        let api: Api<DynamicObject> = match &parsed.metadata.namespace {
            Some(namespace) => Api::namespaced_with(self.admin(), namespace, &resource),
            None => Api::all_with(self.admin(), &resource),
        };
        let name = parsed.metadata.name.as_deref().unwrap();
        let applied = api.patch(name, &PatchParams::apply("metes").force(), &Patch::Apply(object)).await;
        applied.unwrap_or_else(|error| panic!("cannot apply the {} {name}: {error}", resource.kind));
    }

    /// The authorizer lags the stored roles. The last verb of a rule is its strongest, and stands for the others.
    async fn wait_for_rule(&self, rule: &Value, namespace: &Value) {
        let path = rule["resources"][0].as_str().unwrap();
        let (resource, subresource) = path.split_once('/').unwrap_or((path, ""));
        let right = json!({
            "verb": rule["verbs"].as_array().unwrap().last(), "group": rule["apiGroups"][0], "resource": resource,
            "subresource": subresource, "name": rule["resourceNames"][0].as_str().unwrap_or_default(),
            "namespace": namespace.as_str().unwrap_or_default(),
        });
        let review = json!({"metadata": {}, "spec": {"user": CONTROLLER_USER, "resourceAttributes": right}});
        let review: SubjectAccessReview = from_value(review).unwrap();
        wait::for_(&format!("the controller to have the right {right}"), async || {
            let answer = Api::all(self.admin()).create(&Default::default(), &review).await;
            answer.expect("cannot review access").status.is_some_and(|status| status.allowed)
        })
        .await;
    }
}
