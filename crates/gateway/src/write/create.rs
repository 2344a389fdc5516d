//! Create, by POST or by server-side apply.

use std::time::Duration;

use bytes::Bytes;
use http::{Method, Response};
use metes_client::serving::Serving;
use metes_policy::{
    rights::{self, Shape, Write},
    service::Role,
};

use super::{Object, service};
use crate::{
    call::Call,
    mask::service::facts,
    rejection::{Rejection, Result},
    response::Body,
    route::{Kind, Query, Target},
    wire::{Json, Message, Proto, field::*},
};

/// How long the response to a create waits for the Service's stamp, and how often it polls.
const STAMP_TIMEOUT: Duration = Duration::from_secs(2);
const STAMP_POLL: Duration = Duration::from_millis(20);

impl Call<'_> {
    pub(crate) async fn post(&self) -> Result<Response<Body>> {
        match Object::parse(self.content_type, self.body.clone())? {
            Object::Json(body) => self.create::<Json>(Method::POST, Json::FORMAT.media_type(), body).await,
            Object::Proto(body) => self.create::<Proto>(Method::POST, Proto::FORMAT.media_type(), body).await,
        }
    }

    pub(super) async fn create<M: Message>(
        &self,
        method: Method,
        media_type: &'static str,
        body: Bytes,
    ) -> Result<Response<Body>> {
        let Serving { class, classes, .. } = &*self.serving;
        let mut new = M::unwrap(body.clone())?;
        match self.target.kind {
            Kind::Node => {
                rights::check(class, classes, &new.child(METADATA)?.string(NAME)?, &Shape::default(), Write::Create)?
            }
            Kind::Service => {
                service::create(&class.name, self.target.namespace.as_deref().unwrap_or_default(), &mut new)?
            }
        }
        let body = Some((media_type, new.rewrap(body)?));
        let mut answer = self.upstream.call(method, &self.target, &self.query, self.accept, body).await?;

        // A CCM writes the status right after the create, and only an owner may do that. So wait for the stamp.
        let created = Target { name: Some(answer.metadata(NAME)?), ..self.target.clone() };
        if self.query.get("dryRun").is_none()
            && let Ok(Ok(())) = tokio::time::timeout(STAMP_TIMEOUT, self.until_stamped(&created)).await
            && let Ok(stamped) = self.upstream.call(Method::GET, &created, &Query::default(), self.accept, None).await
        {
            answer.body = stamped.body;
        }
        self.masked(answer)
    }

    async fn until_stamped(&self, target: &Target) -> Result<()> {
        loop {
            let stored = self.upstream.stored(target).await?;
            let service = facts(&stored, &stored, &stored).map_err(Rejection::bad_upstream)?;
            if service.stamp.is_some() || service.role(&self.shared.class) == Role::Plain {
                return Ok(());
            }
            tokio::time::sleep(STAMP_POLL).await;
        }
    }
}
