//! `metes install`.

use std::time::Duration;

use anyhow::{Context, Result};
use kube::{
    Api, CustomResourceExt, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use metes_api::{CloudClass, keys};
use metes_client::timed;
use serde_json::{Value, json};

use crate::{
    connect::{Cluster, Connection, plain},
    output::{Format, print},
};

const SERVED_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub(crate) struct Args {
    /// Install no Deployment: you run `metes controller` yourself
    #[arg(long, required = true)]
    no_workloads: bool,
    /// Print the objects as YAML, and change nothing
    #[arg(long)]
    dry_run: bool,
}

fn objects() -> Vec<Value> {
    const RBAC: &str = "rbac.authorization.k8s.io";
    const READER: &str = "metes:class-reader";
    let rule = |group, resource, verbs: &[&str]| json!({"apiGroups": [group], "resources": [resource], "verbs": verbs});
    let role = |name, rules| json!({"apiVersion": format!("{RBAC}/v1"), "kind": "ClusterRole", "metadata": {"name": name}, "rules": rules});
    let mut objects = vec![
        json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": keys::NAMESPACE}}),
        json!(CloudClass::crd()),
        // The controller binds this to each class's identities.
        role(
            keys::GATEWAY_ROLE,
            vec![
                rule("", "nodes", &["get", "list"]),
                rule("", "services", &["get"]),
                rule("", "events", &["create"]),
                rule("coordination.k8s.io", "leases", &["get"]),
            ],
        ),
        // A class holds no secret. Whoever writes a Service needs its name, and a CCM with the wrong identity needs to
        // be told so.
        role(READER, vec![rule("metes.dev", "cloudclasses", &["get", "list", "watch"])]),
        json!({
            "apiVersion": format!("{RBAC}/v1"),
            "kind": "ClusterRoleBinding",
            "metadata": {"name": READER},
            "roleRef": {"apiGroup": RBAC, "kind": "ClusterRole", "name": READER},
            "subjects": [{"apiGroup": RBAC, "kind": "Group", "name": "system:authenticated"}],
        }),
    ];
    for object in &mut objects {
        object["metadata"]["labels"]["app.kubernetes.io/name"] = "metes".into();
    }
    objects
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    if args.dry_run {
        let documents = objects().iter().map(|object| Format::Yaml.render(object)).collect::<Result<Vec<_>>>()?;
        return print(&documents.join("---\n"));
    }
    let cluster = connection.open().await?;
    for object in objects() {
        print(&format!("{} applied\n", apply(&cluster, object).await?))?;
    }
    let served = async {
        while cluster.classes().await.is_err() {
            tokio::time::sleep(metes_client::backoff(0)).await;
        }
    };
    tokio::time::timeout(SERVED_TIMEOUT, served).await.context("the API server does not serve the CloudClass CRD")?;
    print("\nNext, start the controller, and create a CloudClass for each CCM:\n  metes controller\n")
}

/// Returns the object's kind and name.
async fn apply(cluster: &Cluster, object: Value) -> Result<String> {
    let object: DynamicObject = serde_json::from_value(object)?;
    let kind = GroupVersionKind::try_from(object.types.as_ref().context("an object has no kind")?)?;
    let api = Api::<DynamicObject>::all_with(cluster.client.clone(), &ApiResource::from_gvk(&kind));
    let (name, params) = (object.name_any(), PatchParams::apply("metes").force());
    let label = format!("{}/{name}", kind.kind.to_lowercase());
    let applied = timed(api.patch(&name, &params, &Patch::Apply(&object))).await;
    applied
        .map_err(plain)
        .with_context(|| format!("cannot apply {label}; installing needs a cluster administrator"))?;
    Ok(label)
}
