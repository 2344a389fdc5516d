//! Sets the label by which a Node or a Service asks for a class.

use kube::{
    Api,
    api::{ObjectMeta, Patch, PatchParams},
};
use metes_api::ClassName;
use metes_client::{Facts, Slim, timed};
use serde_json::json;

/// The field manager of the labels that are set here, by which `uninstall` knows them.
pub(crate) const MANAGER: &str = "metes-assign";

pub(crate) fn as_manager() -> PatchParams {
    PatchParams { field_manager: Some(MANAGER.into()), ..PatchParams::default() }
}

/// Sets the label `key`, by which an object asks for a class. With the UID, a new object of the same name is refused.
pub(crate) async fn request<F: Facts>(
    api: &Api<Slim<F>>,
    object: &ObjectMeta,
    key: &str,
    class: &ClassName,
) -> kube::Result<()> {
    let patch = Patch::Merge(json!({"metadata": {"uid": object.uid, "labels": {key: class}}}));
    timed(api.patch(object.name.as_deref().unwrap_or_default(), &as_manager(), &patch)).await.map(drop)
}
