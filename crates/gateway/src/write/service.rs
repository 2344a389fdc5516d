//! Prepares a CCM's write to a Service: removes the masks, checks it, and splits finalizer changes into a second write.

use http::StatusCode;
use metes_api::{ClassName, keys};
use metes_policy::{
    Class,
    service::{Cause, Finalizers, Role, Service, Viewer, check_create, check_update, refusal},
};
use serde_json::Value;

use super::body::{APPLY, Patched};
use crate::{
    mask::service::{facts, unmask, unmask_type},
    rejection::{Rejection, Result},
    wire::{Json, Message, field::*},
};

pub(super) fn refuse(class: &ClassName, verb: &str, name: &str, service: &Service, cause: Cause) -> Rejection {
    let owner = service.stamp.as_ref().map_or("none", |stamp| stamp.owner.as_str());
    Rejection::Own(StatusCode::FORBIDDEN, refusal(class.as_str(), verb, name, owner, cause))
}

/// Checks `new`, a Service that `class`'s CCM creates in `namespace`, and labels it to request that class.
pub(super) fn create(class: &ClassName, namespace: &str, new: &mut impl Message) -> Result<()> {
    let service = facts(new, new, &Json::default())?;
    let name = format!("{namespace}/{}", service.name);
    check_create(class, &service).map_err(|cause| refuse(class, "create", &name, &service, cause))?;
    if service.is_load_balancer && service.class.is_none() {
        new.set_label(keys::CLASS, Some(class.as_str()))?;
    }
    Ok(())
}

/// Whether this member of a patch's metadata is the finalizers, or a directive about them.
pub(super) fn is_finalizers(name: &str) -> bool {
    name == "finalizers" || name.ends_with("/finalizers")
}

pub(super) struct ServiceWrite<'a> {
    pub(super) class: &'a Class,
    pub(super) viewer: Viewer,
    pub(super) stored: &'a Json,
    pub(super) facts: Service,
    /// Whether the write is to `/status`, which cannot change the spec. Other writes cannot change the status.
    pub(super) status: bool,
    /// The field manager under which the gateway writes this CCM's finalizers.
    pub(super) manager: &'a str,
}

impl ServiceWrite<'_> {
    fn role(&self) -> Role {
        self.facts.role(&self.class.name)
    }

    fn refuse(&self, cause: Cause) -> Rejection {
        refuse(&self.class.name, "edit", &self.facts.key(), &self.facts, cause)
    }

    /// Unmasks and checks `wanted`, a whole Service. If its finalizers change, returns the goal of the second write.
    pub(super) fn whole(&self, wanted: &mut impl Message) -> Result<Option<Box<Service>>> {
        let (role, stored) = (self.role(), self.stored);
        let finalizers = wanted.child(METADATA)?.texts(FINALIZERS)?;
        unmask(wanted, &self.facts, self.viewer, role)?;
        let new = if self.status { facts(wanted, stored, wanted)? } else { facts(wanted, wanted, stored)? };
        check_update(self.class, &self.facts, &new).map_err(|cause| self.refuse(cause))?;
        match role {
            Role::Plain => Ok(None),
            Role::Foreign if finalizers == self.facts.view(role).finalizers => Ok(None),
            Role::Foreign => Err(self.refuse(Cause::NotOwner)),
            Role::Owned | Role::Releasing => match self.facts.with_finalizers(role, &finalizers) {
                Finalizers::Unchanged => Ok(None),
                Finalizers::Become(next) => Ok(Some(next)),
                Finalizers::Stale => Err(Rejection::new(
                    StatusCode::CONFLICT,
                    format!(
                        "Service {} still needs its load balancer, so its cleanup finalizer cannot be removed",
                        self.facts.key()
                    ),
                )),
            },
        }
    }

    /// Returns the patch to forward, if anything is left of it, and the goal of the second write, if one is needed.
    pub(super) fn patch(&self, mut patched: Patched) -> Result<(Option<Json>, Option<Box<Service>>)> {
        let (role, applies) = (self.role(), patched.media_type == APPLY);
        if role == Role::Foreign && patched.after == patched.before {
            // For example, the status patch that follows a cleanup, which has already removed the address.
            return Ok((None, None));
        }
        if applies && role != Role::Plain {
            self.drop_omitted_finalizers(&mut patched);
        }
        let next = self.whole(&mut Json::from_value(&patched.after)?)?;

        if role != Role::Plain {
            for object in [&mut patched.patch, &mut patched.before, &mut patched.after] {
                if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
                    metadata.retain(|name, _| !is_finalizers(name));
                }
            }
            // An apply can still remove fields by leaving them out.
            if patched.after == patched.before && !applies {
                return Ok((None, next));
            }
        }
        let mut patch = Json::from_value(&patched.patch)?;
        unmask_type(&mut patch, &self.facts, self.viewer, role)?;
        // A server-side apply that omitted the label would remove it, because the creating apply set it.
        if applies && !self.status && self.facts.labels.get(keys::CLASS) == Some(self.class.name.as_str()) {
            patch.set_label(keys::CLASS, Some(self.class.name.as_str()))?;
        }
        Ok((Some(patch), next))
    }

    /// An apply removes a finalizer by leaving out one that the same manager has applied before.
    fn drop_omitted_finalizers(&self, patched: &mut Patched) {
        let entries = patched.before["metadata"]["managedFields"].as_array().into_iter().flatten();
        let applied: Vec<_> = (entries.filter(|entry| entry["manager"] == self.manager))
            .map(|entry| &entry["fieldsV1"]["f:metadata"]["f:finalizers"])
            .collect();
        let listed = patched.patch["metadata"]["finalizers"].as_array();
        if let Some(Value::Array(finalizers)) = patched.after.pointer_mut("/metadata/finalizers") {
            finalizers.retain(|name| {
                let key = format!("v:{}", Value::from(self.facts.stored_name(name.as_str().unwrap_or_default())));
                listed.is_some_and(|listed| listed.contains(name)) || applied.iter().all(|set| set.get(&key).is_none())
            });
        }
    }
}
