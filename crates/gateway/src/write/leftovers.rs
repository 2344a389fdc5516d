//! The annotations that a CCM has put on a Service. They go with its load balancer: the next owner would look for the ID
//! in one of them, and fail.

use serde_json::Value;

/// The keys of the annotations in the Service's `metadata` that only the CCM has written.
///
/// The managed fields say who wrote what, also from before metes. The CCM is whoever wrote the address, or has the field
/// manager `own`, unless that manager also wrote the ports and so is the Service's author.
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
