//! `metes inject --secret OLD=NEW`.

use std::str::FromStr;

use anyhow::{Result, ensure};
use metes_policy::list;
use serde_json::Value;

use super::find::{Found, is, name};
use crate::launch::{
    credentials::{secret_references, secrets},
    workload::{items, texts},
};

#[derive(Clone)]
pub(super) struct Replacement {
    pub(super) old: String,
    new: String,
}

impl FromStr for Replacement {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let is_name = |name: &str| {
            !name.is_empty()
                && name.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "-.".contains(it))
        };
        match text.split_once('=') {
            Some((old, new)) if is_name(old) && is_name(new) => Ok(Self { old: old.into(), new: new.into() }),
            _ => Err("expected the names of two Secrets, such as hcloud=hcloud-us".into()),
        }
    }
}

fn replace(place: Option<&mut Value>, replacements: &[Replacement]) {
    if let Some(place) = place
        && let Some(replacement) = replacements.iter().find(|it| *place == it.old)
    {
        *place = replacement.new.as_str().into();
    }
}

/// Makes `pod`, which is a copy of the CCM's pod spec, read the new Secrets.
pub(super) fn replace_in_pod(pod: &mut Value, found: &Found<'_>, replacements: &[Replacement]) -> Result<()> {
    let read = secrets(found.ccm.pod());
    for Replacement { old, .. } in replacements {
        let known = if read.is_empty() { "none".into() } else { list(&read) };
        ensure!(
            read.contains(&**old),
            "--secret: the pod of {} does not refer to the Secret {old} (Secrets: {known}). If a flag or a \
             configuration file names that Secret, change the name there",
            found.ccm.label()
        );
    }
    secret_references(pod).iter().for_each(|place| replace(pod.pointer_mut(place), replacements));
    Ok(())
}

/// Lets a role that may read an old Secret read the new one instead.
pub(super) fn replace_in_role(role: &mut Value, replacements: &[Replacement]) {
    for rule in role.get_mut("rules").and_then(Value::as_array_mut).into_iter().flatten() {
        if texts(&rule["resources"]) == ["secrets"] {
            for index in 0..items(&rule["resourceNames"]).len() {
                replace(rule["resourceNames"].get_mut(index), replacements);
            }
        }
    }
}

/// The old Secret has the first account's credentials. Under the new name it would overwrite the second account's.
pub(super) fn check_absent(objects: &[Value], replacements: &[Replacement]) -> Result<()> {
    for Replacement { old, new } in replacements {
        ensure!(
            !objects.iter().any(|it| is(it, "v1", &["Secret"]) && name(it) == old),
            "--secret: the manifest contains the Secret {old} itself. Remove that Secret from the manifest, or rename \
             it to {new} and give it the other account's credentials"
        );
    }
    Ok(())
}
