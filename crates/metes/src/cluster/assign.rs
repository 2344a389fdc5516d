//! Sets the label by which a Node or a Service asks for a class.

use anyhow::Result;
use kube::{
    Api,
    api::{ObjectMeta, Patch},
};
use metes_api::ClassName;
use metes_client::{Facts, Slim, as_manager};
use serde_json::json;

use super::send;

/// The field manager of these labels. `uninstall` removes only the labels that this manager has set.
pub(crate) const MANAGER: &str = "metes-assign";

/// Sets the label `key` to `class`, or removes it. The patch has the UID, so it fails on a new object of the same name.
pub(crate) async fn request<F: Facts>(
    api: &Api<Slim<F>>,
    object: &ObjectMeta,
    key: &str,
    class: Option<&ClassName>,
) -> Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"uid": object.uid, "labels": {key: class}}}));
    send(api.patch(object.name.as_deref().unwrap_or_default(), &as_manager(MANAGER), &patch)).await.map(drop)
}
