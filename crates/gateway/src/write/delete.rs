//! Delete, and deletecollection, which deletes the objects one by one.

use bytes::Bytes;
use http::{Method, Response, StatusCode};
use metes_client::{PAGE_SIZE, Slim, serving::Serving};
use metes_policy::{
    Sight,
    delete_lock::Candidate,
    rights::{self, Write},
    service::check_delete,
};
use serde_json::json;

use super::{ATTEMPTS, Object, replaced, service::refuse, uid, version};
use crate::{
    call::Call,
    mask::{node::shape, service::facts},
    rejection::{Rejection, Result},
    response::{Body, status_response},
    route::{Kind, Query, Target},
    upstream::Answer,
    wire::{Format, Json, Malformed, Message, Proto, field::*},
};

/// Gives `DeleteOptions` preconditions on the UID and resourceVersion. Also returns whether they ask for a dry run.
fn conditional<M: Message>(body: Bytes, stored: &Json, name: &str) -> Result<(bool, (&'static str, Bytes))> {
    let mut options = M::unwrap(body.clone())?;
    let mut given = options.child(PRECONDITIONS)?;
    // Check the CCM's preconditions here too, so that a deletion that must fail does not use up the budget.
    for (field, actual) in [(PRECONDITION_UID, uid(stored)?), (PRECONDITION_VERSION, version(stored)?)] {
        if given.text(field)?.is_some_and(|wanted| wanted != actual) {
            return Err(Rejection::conflict(name));
        }
        given.set_text(field, &actual);
    }
    options.set_child(PRECONDITIONS, &given);
    Ok((!options.texts(DRY_RUN)?.is_empty(), (M::FORMAT.media_type(), options.rewrap(body)?)))
}

impl Call<'_> {
    /// As in the API server, the options are read from the query only if there is no body.
    fn delete_options(&self) -> Result<Object> {
        if !self.body.is_empty() {
            return Object::parse(self.content_type, self.body.clone());
        }
        let options = json!({
            "dryRun": self.query.get("dryRun").map(|value| [value]),
            "gracePeriodSeconds": self.query.get("gracePeriodSeconds").and_then(|text| text.parse::<i64>().ok()),
            "orphanDependents": self.query.get("orphanDependents").map(|_| self.query.flag("orphanDependents")),
            "preconditions": {"uid": self.query.get("uid"), "resourceVersion": self.query.get("resourceVersion")},
            "propagationPolicy": self.query.get("propagationPolicy"),
        });
        Ok(Object::Json(options.to_string().into()))
    }

    pub(crate) async fn delete(&self) -> Result<Response<Body>> {
        self.masked(self.delete_one(&self.target, self.delete_options()?).await?)
    }

    /// If the object changes between the check and the deletion, check again: it may have moved, or be Ready again.
    async fn delete_one(&self, target: &Target, options: Object) -> Result<Answer> {
        let mut stored = self.visible(target).await?;
        let meant = uid(&stored)?;
        for _ in 1..ATTEMPTS {
            match self.delete_version(target, options.clone(), &stored).await {
                Err(Rejection::Upstream(answer)) if answer.status() == StatusCode::CONFLICT => {}
                outcome => return outcome,
            }
            stored = self.visible(target).await?;
            if uid(&stored)? != meant {
                return Err(replaced(target));
            }
        }
        self.delete_version(target, options, &stored).await
    }

    async fn delete_version(&self, target: &Target, options: Object, stored: &Json) -> Result<Answer> {
        let (class, name) = (&self.shared.class, target.display());
        let (dry_run, body) = match options {
            Object::Json(body) => conditional::<Json>(body, stored, &name)?,
            Object::Proto(body) => conditional::<Proto>(body, stored, &name)?,
        };
        match target.kind {
            Kind::Node => {
                let Serving { class, classes, .. } = &*self.serving;
                let shape = shape(stored, stored, stored)?;
                rights::check(class, classes, &name, &shape, Write::Delete)?;
                let node: Slim<Candidate> =
                    serde_json::from_slice(&stored.encode()).map_err(Rejection::bad_upstream)?;
                let admitted =
                    self.shared.lock.admit(&self.serving, shape.stamp().owner.as_ref(), node.facts, dry_run).await;
                admitted.map_err(|error| Rejection::by_delete_lock(&name, &error))?;
            }
            Kind::Service => {
                let service = facts(stored, stored, stored)?;
                check_delete(class, &service).map_err(|cause| refuse(class, "delete", &name, &service, cause))?;
            }
        }
        let answer = self.upstream.call(Method::DELETE, target, &Query::default(), self.accept, Some(body)).await?;
        if !dry_run {
            let (node, service) = metes_client::log::node_or_service(&name);
            tracing::info!(%class, node, service, "the CCM deleted a {:?}", target.kind);
        }
        Ok(answer)
    }

    /// Deletes the class's own objects. A refusal does not stop the others, and the first one becomes the response.
    pub(crate) async fn delete_collection(&self) -> Result<Response<Body>> {
        if self.target.kind == Kind::Service && self.target.namespace.is_none() {
            let message = "deleting a collection of Services requires a namespace";
            return Err(Rejection::new(StatusCode::METHOD_NOT_ALLOWED, message));
        }
        // The API server would delete only that page, but the gateway's pages contain different objects.
        if self.query.get("limit").is_some_and(|limit| limit != "0")
            || self.query.get("continue").is_some_and(|it| !it.is_empty())
        {
            let message = "the gateway cannot delete part of a collection; omit limit and continue";
            return Err(Rejection::new(StatusCode::BAD_REQUEST, message));
        }
        let options = self.delete_options()?;
        let mut query =
            self.scoped_query()?.only(&["labelSelector", "fieldSelector"]).with("limit", Some(&PAGE_SIZE.to_string()));
        let mut refused = None;
        loop {
            let page = self.upstream.call(Method::GET, &self.target, &query, Format::Json, None).await?;
            let (names, next) = self.own_names(page.body).map_err(Rejection::bad_upstream)?;
            for name in names {
                match self.delete_one(&Target { name: Some(name), ..self.target.clone() }, options.clone()).await {
                    Err(refusal) if refusal.status() != StatusCode::NOT_FOUND => drop(refused.get_or_insert(refusal)),
                    _ => {}
                }
            }
            if next.is_empty() {
                return refused.map_or_else(|| Ok(status_response(StatusCode::OK, json!({"status": "Success"}))), Err);
            }
            query = query.with("continue", Some(&next));
        }
    }

    /// The names of the class's own objects in one page of a list, and the continue token.
    fn own_names(&self, page: Bytes) -> std::result::Result<(Vec<String>, String), Malformed> {
        let page = Json::parse(page)?;
        let mut names = Vec::new();
        for item in page.children(ITEMS)? {
            let is_own = match self.target.kind {
                Kind::Node => self.view().look(&mut item.clone())?.sight == Sight::Shown,
                Kind::Service => check_delete(&self.shared.class, &facts(&item, &item, &item)?).is_ok(),
            };
            if is_own {
                names.push(item.child(METADATA)?.string(NAME)?);
            }
        }
        Ok((names, page.child(METADATA)?.string(CONTINUE)?))
    }
}
