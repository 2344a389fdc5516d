//! The classes, commands and notes that `init` prints.

use std::collections::BTreeMap;

use anyhow::Result;
use metes_api::CloudClass;
use metes_policy::Classes;
use serde::Serialize;
use serde_json::{Value, json};

use super::Mode;
use crate::{cluster::Snapshot, install::manifest, report::yaml_documents};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Proposal<'a> {
    pub(super) classes: Vec<Value>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(super) role_bindings: Vec<Value>,
    pub(super) commands: Vec<String>,
    pub(super) notes: Vec<String>,
    /// For each proposed class with a CCM, the words that may appear in the name of that CCM's field manager.
    #[serde(skip)]
    pub(super) manager_hints: BTreeMap<String, Vec<String>>,
    /// The proposed classes whose CCM writes providerIDs that no pattern can match.
    #[serde(skip)]
    pub(super) classes_with_bare_ids: Vec<String>,
    /// Whether a CCM runs for which no class can be proposed.
    #[serde(skip)]
    pub(super) has_unknown_ccm: bool,
    #[serde(skip)]
    pub(super) snapshot: &'a Snapshot,
    #[serde(skip)]
    pub(super) mode: Mode,
    /// The names that the user wants in place of the proposed ones.
    #[serde(skip)]
    names: BTreeMap<String, String>,
}

fn commented(lines: &[String]) -> String {
    lines.iter().flat_map(|text| text.split(char::is_control)).map(|line| format!("# {line}\n")).collect()
}

impl<'a> Proposal<'a> {
    pub(super) fn new(snapshot: &'a Snapshot, mode: Mode, names: BTreeMap<String, String>) -> Self {
        let (classes, role_bindings, commands, notes, manager_hints, classes_with_bare_ids) = Default::default();
        Self {
            classes,
            role_bindings,
            commands,
            notes,
            manager_hints,
            classes_with_bare_ids,
            has_unknown_ccm: false,
            snapshot,
            mode,
            names,
        }
    }

    /// The first free name for a class that begins with `stem`.
    pub(super) fn free_name(&self, stem: &str) -> String {
        let stem: String =
            stem.to_lowercase().chars().take(50).map(|it| if it.is_ascii_alphanumeric() { it } else { '-' }).collect();
        let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("cloud");
        let is_free = |name: &String| {
            self.snapshot.classes.get(name).is_none() && self.classes.iter().all(|it| it["metadata"]["name"] != *name)
        };
        let numbered = (2..).map(|number| format!("{stem}-{number}"));
        let chosen = |name: String| self.names.get(&name).cloned().unwrap_or(name);
        std::iter::once(stem.into()).chain(numbered).map(chosen).find(is_free).unwrap_or_default()
    }

    /// Adds the class of a CCM.
    pub(super) fn add(&mut self, name: &str, mut spec: Value, manager_hints: Vec<String>) {
        if self.mode != Mode::Renaming {
            manifest::adopt_in_place(&mut spec);
        }
        self.classes.push(manifest::class(name, spec));
        self.manager_hints.insert(name.into(), manager_hints);
    }

    pub(super) fn edit(&mut self, name: &str, spec: &Value) {
        let classes = self.classes.iter_mut().filter(|it| it["metadata"]["name"] == name);
        classes.for_each(|class| json_patch::merge(&mut class["spec"], spec));
    }

    /// The cluster's classes, together with those that are proposed so far.
    pub(super) fn resolved(&self) -> Result<Classes> {
        let proposed: Vec<CloudClass> = serde_json::from_value(json!(self.classes))?;
        Ok(Classes::new(self.snapshot.class_objects.iter().chain(&proposed), None))
    }

    pub(super) fn commented_notes(&self) -> String {
        commented(&self.notes)
    }

    pub(super) fn commented_commands(&self) -> String {
        let heading = if self.commands.is_empty() { "" } else { "# After you apply these classes, run:\n" };
        heading.to_owned() + &commented(&self.commands)
    }

    pub(super) fn manifest(&self) -> Result<String> {
        if self.classes.is_empty() && self.commands.is_empty() && self.notes.is_empty() {
            return Ok("# Every CCM, Node and load balancer that was found already has its class.\n".into());
        }
        let objects = yaml_documents(&[&self.classes[..], &self.role_bindings].concat())?;
        Ok(self.commented_notes() + &objects + &self.commented_commands())
    }
}
