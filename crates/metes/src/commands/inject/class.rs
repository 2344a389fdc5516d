//! The CloudClass of an injected CCM.

use serde_json::{Value, json};

use super::{
    Choices, Settings,
    find::{Found, name},
};
use crate::{install::manifest, launch::workload::texts};

/// The class of a CCM that runs as the ServiceAccount `account`.
pub(super) fn new(found: &Found<'_>, settings: &Settings, account: &str) -> Value {
    let mut spec = found.ccm.class_spec(&found.vendor, &settings.choices.provider_ids, &found.user(account));
    if settings.choices.default {
        spec["services"]["default"] = true.into();
    }
    let (old_account, mut former) = (found.ccm.service_account(), Vec::from_iter(found.ccm.identity_for_nodes()));
    if settings.choices.in_place {
        manifest::adopt_in_place(&mut spec);
    } else if old_account != "default" && !former.contains(&found.user(old_account)) {
        // Other workloads run as `default`.
        former.push(found.user(old_account));
    }
    if !former.is_empty() {
        spec["controller"]["formerIdentities"] = former.into();
    }
    manifest::class(settings.class.as_str(), spec)
}

/// Gives the identities of `class` to the class of its name among `objects`. If there is none, returns `class`.
pub(super) fn add_to(objects: &mut [Value], class: Value) -> Option<Value> {
    let Some(given) = objects.iter_mut().find(|it| it["kind"] == "CloudClass" && name(it) == name(&class)) else {
        return Some(class);
    };
    for field in ["identities", "formerIdentities"] {
        let mut users = texts(&given["spec"]["controller"][field]);
        for user in texts(&class["spec"]["controller"][field]) {
            if !users.contains(&user) {
                users.push(user);
                json_patch::merge(given, &json!({"spec": {"controller": {field: users}}}));
            }
        }
    }
    None
}

/// The class that an earlier run added, with the user's edits, and with what this run's flags say.
pub(super) fn keeping_edits(class: &Value, mut earlier: Value, choices: &Choices) -> Value {
    let mut spec = json!({"controller": {"identities": class["spec"]["controller"]["identities"]}});
    if choices.default {
        spec["services"] = json!({"default": true});
    }
    if !choices.provider_ids.is_empty() {
        spec["nodes"] = json!({"providerIDs": choices.provider_ids});
    }
    json_patch::merge(&mut earlier, &json!({"spec": spec}));
    add_to(std::slice::from_mut(&mut earlier), class.clone());
    earlier
}
