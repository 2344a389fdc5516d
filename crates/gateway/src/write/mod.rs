//! Update and patch.
//!
//! A write is checked against the stored object, and then forwarded conditional on that resourceVersion. To save
//! a round trip, it is first tried against the gateway's last copy of the object. Only a write that succeeds ends there.

mod body;
mod create;
mod delete;
#[cfg(test)]
mod fuzz;
mod leftovers;
mod node;
mod operations;
mod service;
mod strategic;

use std::time::Duration;

use body::{APPLY, Patch, STRATEGIC};
use bytes::Bytes;
use http::{Method, Response, StatusCode};
use jiff::Timestamp;
use metes_client::Subject;
use metes_policy::{
    Finding, Sight,
    rights::{Cause, Denied},
    service::Service,
};
use node::NodeWrite;
use service::ServiceWrite;

use crate::{
    call::Call,
    mask,
    rejection::{Rejection, Result},
    response::Body,
    route::{Kind, Query, Target},
    wire::{self, Field, Json, Message, Proto, field::*, stream::Mask},
};

pub(crate) use body::Object;

/// How many times a write without a resourceVersion is tried while it keeps conflicting.
const ATTEMPTS: usize = 8;
/// How long the response to a cleanup's last write waits for the Service to leave the CCM's cache.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(2);

enum Change {
    Put(Object),
    Patch(Patch),
}

/// The writes that one write from the CCM turns into. If there are none, it is answered as a no-op.
struct Plan {
    /// The CCM's own write, with its media type.
    forward: Option<(&'static str, Bytes)>,
    /// The Service before and after the owner's change to the finalizers.
    finalizers: Option<(Service, Box<Service>)>,
}

fn version(object: &impl Message) -> wire::Result<String> {
    object.child(METADATA)?.string(RESOURCE_VERSION)
}

fn uid(object: &impl Message) -> wire::Result<String> {
    object.child(METADATA)?.string(UID)
}

/// Responds 404 and not 409. On a conflict, a stock CCM would write the old machine's providerID to the new Node.
fn replaced(target: &Target) -> Rejection {
    let message = format!("{} was deleted, and a new object now has the same name", target.display());
    Rejection::new(StatusCode::NOT_FOUND, message)
}

impl Change {
    /// The resourceVersion or UID that the CCM made the write conditional on, or the empty string.
    fn named(&self, field: Field) -> wire::Result<String> {
        match self {
            Self::Put(Object::Json(body)) => Json::unwrap(body.clone())?.child(METADATA)?.string(field),
            Self::Put(Object::Proto(body)) => Proto::unwrap(body.clone())?.child(METADATA)?.string(field),
            Self::Patch(Patch::Partial(_, patch)) => Json::from_value(patch)?.child(METADATA)?.string(field),
            Self::Patch(Patch::Operations(_)) => Ok(String::new()),
        }
    }

    /// Whether the write can be checked against an outline, and is sure to fail if the object has been deleted since.
    fn suits_outline(&self) -> bool {
        match self {
            // Without a UID, an update of a Service that no longer exists would create it.
            Self::Put(_) => self.named(UID).is_ok_and(|uid| !uid.is_empty()),
            // So would an apply. A JSON patch may test or copy any field.
            Self::Patch(Patch::Partial(APPLY, _) | Patch::Operations(_)) => false,
            Self::Patch(Patch::Partial(..)) => true,
        }
    }

    fn is_only_about_finalizers(&self) -> bool {
        let Self::Patch(Patch::Partial(_, patch)) = self else { return false };
        let is_harmless = |name: &String| service::is_finalizers(name) || name == "resourceVersion" || name == "uid";
        patch.as_object().is_some_and(|parts| parts.len() == 1)
            && patch["metadata"].as_object().is_some_and(|metadata| metadata.keys().all(is_harmless))
    }
}

impl Plan {
    /// Whether a plan that was made from an outline holds for the whole object, and ends in a conditional write.
    fn holds_beyond_outline(&self, change: &Change) -> bool {
        match &self.finalizers {
            None => self.forward.is_some(),
            // The end of a cleanup needs the managed fields.
            Some((old, new)) if old.stamp != new.stamp => false,
            // A patch that changes nothing else in the outline may still change a field that the outline lacks.
            Some(_) => self.forward.is_some() || change.is_only_about_finalizers(),
        }
    }
}

impl Call<'_> {
    pub(crate) async fn update(&self, method: &Method) -> Result<Response<Body>> {
        let change = match *method {
            Method::PUT => Change::Put(Object::parse(self.content_type, self.body.clone())?),
            _ => Change::Patch(Patch::parse(self.content_type, &self.body)?),
        };
        let named = change.named(RESOURCE_VERSION)?;
        if let Some(outcome) = self.attempt_on_copy(method, &change, &named).await {
            return outcome;
        }
        let mut attempts = if named.is_empty() { ATTEMPTS } else { 1 };
        loop {
            attempts -= 1;
            match self.attempt(method, &change, &named).await {
                Err(Rejection::Upstream(answer)) if answer.status() == StatusCode::CONFLICT && attempts > 0 => {}
                outcome => return outcome,
            }
        }
    }

    /// Reads the stored object. Fails if it is a Node that the class does not see, or if it has lost its stamp.
    async fn visible(&self, target: &Target) -> Result<Json> {
        let stored = self.upstream.stored(target).await?;
        self.check_visible(target, &stored).map(|()| stored)
    }

    fn check_visible(&self, target: &Target, stored: &Json) -> Result<()> {
        let seen = self.view().look(&mut stored.clone())?;
        if target.kind == Kind::Node && seen.sight != Sight::Shown {
            return Err(Rejection::hidden_node(&target.display()));
        }
        if seen.is_restored {
            let message =
                format!("{} has lost its stamp; retry once the metes controller has restored it", target.display());
            return Err(Rejection::new(StatusCode::SERVICE_UNAVAILABLE, message));
        }
        Ok(())
    }

    /// Tries the write without reading the object. Returns `None` if the write must be decided on a fresh read, which
    /// includes every refusal, because the copy may be stale.
    async fn attempt_on_copy(&self, method: &Method, change: &Change, named: &str) -> Option<Result<Response<Body>>> {
        let recent = &self.shared.memory.recent;
        let outline = recent.outline(&self.target).filter(|_| change.suits_outline())?;
        self.check_visible(&self.target, &outline).ok()?;
        let plan = self.plan(change, named, &outline).ok().filter(|plan| plan.holds_beyond_outline(change))?;
        match self.carry_out(method, plan, &outline).await {
            // These say that nothing was written. After any other error, the write must not be repeated.
            Err(Rejection::Upstream(answer)) if matches!(answer.status().as_u16(), 400 | 403 | 404 | 409 | 422) => {
                recent.forget(&self.target);
                None
            }
            outcome => Some(outcome),
        }
    }

    async fn attempt(&self, method: &Method, change: &Change, named: &str) -> Result<Response<Body>> {
        let stored = match (self.visible(&self.target).await, change) {
            (Err(missing), Change::Patch(Patch::Partial(APPLY, new)))
                if missing.status() == StatusCode::NOT_FOUND && !self.target.status =>
            {
                return self.create::<Json>(Method::PATCH, APPLY, new.to_string().into()).await;
            }
            (stored, _) => stored?,
        };
        let plan = self.plan(change, named, &stored);
        let plan = plan.inspect_err(|refusal| self.report_refused_provider_id(refusal, &stored))?;
        self.carry_out(method, plan, &stored).await
    }

    /// The field manager of the gateway's own write to a Service's finalizers.
    fn manager(&self) -> String {
        format!("metes:{:.100}", self.query.get("fieldManager").unwrap_or("gateway"))
    }

    fn plan(&self, change: &Change, named: &str, stored: &Json) -> Result<Plan> {
        if !named.is_empty() && named != version(stored)? {
            let meant = change.named(UID)?;
            let is_replaced = !meant.is_empty() && meant != uid(stored)?;
            return Err(if is_replaced { replaced(&self.target) } else { Rejection::conflict(&self.target.display()) });
        }
        let manager = self.manager();
        match change {
            Change::Put(Object::Json(body)) => self.plan_put::<Json>(body, stored, &manager),
            Change::Put(Object::Proto(body)) => self.plan_put::<Proto>(body, stored, &manager),
            Change::Patch(patch) => self.plan_patch(patch, stored, &manager),
        }
    }

    async fn carry_out(&self, method: &Method, plan: Plan, stored: &Json) -> Result<Response<Body>> {
        let send =
            async |body| self.upstream.call(method.clone(), &self.target, &self.query, self.accept, Some(body)).await;
        let mut current = version(stored)?;
        let mut answer = None;
        if let Some(body) = plan.forward {
            let forwarded = answer.insert(send(body).await?);
            if plan.finalizers.is_some() {
                current = forwarded.metadata(RESOURCE_VERSION)?;
            }
        }
        if let Some((old, new)) = plan.finalizers {
            let mut patch = old.patch_to(&new, Timestamp::now());
            patch["metadata"]["resourceVersion"] = current.into();
            if new.stamp != old.stamp {
                let own = self.query.get("fieldManager").unwrap_or(self.upstream.default_manager());
                for key in leftovers::annotations(&stored.child(METADATA)?.to_value()?, own) {
                    patch["metadata"]["annotations"][key] = serde_json::Value::Null;
                }
            }
            let released = self.shared.released.notified();
            let query = self.query.only(&["dryRun"]).with("fieldManager", Some(&self.manager()));
            let body = Some((STRATEGIC, patch.to_string().into()));
            answer = Some(
                self.upstream.call(Method::PATCH, &self.target.with_status(true), &query, self.accept, body).await?,
            );
            // The CCM often has the Service queued again, and must not find it in its cache when it continues.
            if new.is_cleaned_up_by(&self.shared.class)
                && self.shared.memory.reporter.subscribe().borrow().watches_services
            {
                let _ = tokio::time::timeout(RELEASE_TIMEOUT, released).await;
            }
        }
        if let Some(answer) = answer {
            return self.masked(answer);
        }
        let (target, query) = (self.target.with_status(false), Query::default());
        self.masked(self.upstream.call(Method::GET, &target, &query, self.accept, None).await?)
    }

    /// Records an Event. A refused providerID leaves the Node uninitialized, and only the CCM's log would show why.
    fn report_refused_provider_id(&self, refusal: &Rejection, node: &Json) {
        if let Rejection::Denied(denied @ Denied { cause: Cause::ProviderId { .. }, .. }) = refusal
            && let Ok(uid) = uid(node)
        {
            let message = format!(
                "{denied}. The Node stays uninitialized until the CCM writes a matching providerID, or you correct \
                 spec.nodes.providerIDs."
            );
            let finding = Finding { reason: "ProviderIDRefused", message, needs_attention: true };
            self.shared.events.record(Subject { namespace: None, name: self.target.display(), uid }, finding, "");
        }
    }

    fn node_write<'a>(&'a self, stored: &'a Json) -> NodeWrite<'a> {
        NodeWrite { class: &self.serving.class, classes: &self.serving.classes, stored, status: self.target.status }
    }

    fn service_write<'a>(&'a self, stored: &'a Json, manager: &'a str) -> Result<ServiceWrite<'a>> {
        let facts =
            mask::service::facts(stored, stored, stored)?.with_companion_owed(&self.serving.classes).into_owned();
        Ok(ServiceWrite {
            class: &self.serving.class,
            viewer: self.serving.viewer,
            stored,
            facts,
            status: self.target.status,
            manager,
        })
    }

    fn plan_put<M: Message>(&self, body: &Bytes, stored: &Json, manager: &str) -> Result<Plan> {
        let mut wanted = M::unwrap(body.clone())?;
        let finalizers = match self.target.kind {
            Kind::Node => self.node_write(stored).whole(&mut wanted).map(|()| None)?,
            Kind::Service => {
                let write = self.service_write(stored, manager)?;
                write.whole(&mut wanted)?.map(|next| (write.facts, next))
            }
        };
        let current = version(stored)?;
        wanted.edit(METADATA, |metadata| metadata.set_text(RESOURCE_VERSION, &current))?;
        Ok(Plan { forward: Some((M::FORMAT.media_type(), wanted.rewrap(body.clone())?)), finalizers })
    }

    fn plan_patch(&self, patch: &Patch, stored: &Json, manager: &str) -> Result<Plan> {
        let mut view = stored.clone();
        self.view().apply(&mut view)?;
        if let (Kind::Node, Patch::Partial(..)) = (self.target.kind, patch) {
            node::drop_bulk(&mut view)?;
        }
        let patched = patch.on(&view)?;
        let (media_type, current) = (patched.media_type, version(stored)?);
        // A JSON patch makes itself conditional by replacing the resourceVersion.
        let named = patched.after["metadata"]["resourceVersion"].as_str().unwrap_or_default();
        if !named.is_empty() && named != current {
            return Err(Rejection::conflict(&self.target.display()));
        }
        let (mut patch, finalizers) = match self.target.kind {
            Kind::Node => (Some(self.node_write(stored).patch(&patched)?), None),
            Kind::Service => {
                let write = self.service_write(stored, manager)?;
                let (patch, next) = write.patch(patched)?;
                (patch, next.map(|next| (write.facts, next)))
            }
        };
        if let Some(patch) = &mut patch {
            patch.edit(METADATA, |metadata| metadata.set_text(RESOURCE_VERSION, &current))?;
        }
        Ok(Plan { forward: patch.map(|patch| (media_type, patch.encode())), finalizers })
    }
}
