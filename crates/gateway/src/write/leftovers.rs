//! Finds the annotations that a CCM has put on a Service. They are removed with the load balancer, because the next
//! owner's CCM would look up an ID from one of them, and fail.

use serde_json::Value;

/// The keys of the annotations in the Service's `metadata` that only the CCM has written.
///
/// The managed fields show who wrote what, even before metes was installed. A manager counts as the CCM if it wrote the
/// address or is `own`, unless it also wrote the ports, which makes it the Service's author.
pub(super) fn annotations(metadata: &Value, own: &str) -> Vec<String> {
    let entries = || metadata["managedFields"].as_array().into_iter().flatten();
    let has_written = |manager: &Value, pointer: &str| {
        entries().any(|entry| entry["manager"] == *manager && entry["fieldsV1"].pointer(pointer).is_some())
    };
    let is_ccm = |manager: &Value| {
        (*manager == own || has_written(manager, "/f:status/f:loadBalancer/f:ingress"))
            && !has_written(manager, "/f:spec/f:ports")
    };
    let is_ccms_alone = |key: &&String| {
        let has_key =
            |entry: &&Value| entry["fieldsV1"]["f:metadata"]["f:annotations"].get(format!("f:{key}")).is_some();
        let mut writers = entries().filter(has_key).peekable();
        writers.peek().is_some() && writers.all(|entry| is_ccm(&entry["manager"]))
    };
    metadata["annotations"].as_object().into_iter().flat_map(|all| all.keys()).filter(is_ccms_alone).cloned().collect()
}
