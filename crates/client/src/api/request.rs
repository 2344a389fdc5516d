//! Single requests to the API server, and their errors.

use std::error::Error;

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{
    Api, Client,
    api::{ListParams, Patch, PatchParams},
};
use serde::de::DeserializeOwned;

use crate::timed;

/// Objects per page of a list. Peak memory use is set by one page of Nodes with their images.
pub const PAGE_SIZE: u32 = 100;

/// The status code of an error that the API server sent.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// Turns a 404 into `None`, for an object that may not exist.
pub fn found<T>(outcome: kube::Result<T>) -> kube::Result<Option<T>> {
    match outcome {
        Err(error) if code(&error) == Some(404) => Ok(None),
        outcome => outcome.map(Some),
    }
}

/// The parameters of a patch by the field manager `name`.
pub fn as_manager(name: &str) -> PatchParams {
    PatchParams { field_manager: Some(name.into()), ..PatchParams::default() }
}

/// A JSON merge patch request. It has no timeout of its own.
pub async fn merge_patch<K>(api: &Api<K>, name: &str, patch: serde_json::Value) -> kube::Result<K>
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    api.patch(name, &Default::default(), &Patch::Merge(patch)).await
}

/// Formats an error and its causes as one line. Skips a cause that the previous error already quotes.
pub fn causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string);
    let mut texts: Vec<_> = chain.collect();
    texts.dedup_by(|cause, before| before.contains(cause.as_str()));
    texts.join(": ")
}

/// Formats a failed request as one line: the API server's message, or the chain of causes if it sent none.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        kube::Error::Service(cause) => causes(&**cause),
        other => causes(other),
    }
}

/// The user name under which the API server authenticates `client`.
pub async fn whoami(client: &Client) -> kube::Result<String> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = timed(reviews.create(&Default::default(), &Default::default())).await?;
    Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
}

/// Lists page by page, and calls `each` for every object.
pub async fn list_pages<K>(api: &Api<K>, mut params: ListParams, mut each: impl FnMut(K)) -> kube::Result<()>
where
    K: Clone + DeserializeOwned + std::fmt::Debug,
{
    loop {
        let page = timed(api.list(&params)).await?;
        page.items.into_iter().for_each(&mut each);
        params.continue_token = page.metadata.continue_.filter(|token| !token.is_empty());
        if params.continue_token.is_none() {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Debug, thiserror::Error)]
    #[error("{0}")]
    struct Failure(&'static str, #[source] Option<Box<Failure>>);

    #[test]
    fn every_cause_is_given_once() {
        let texts = ["refused", "cannot connect: refused", "through the proxy", "no request was sent"];
        let chain = texts.into_iter().fold(None, |cause, text| Some(Box::new(Failure(text, cause))));
        let error = kube::Error::Service(chain.unwrap());
        assert_eq!(describe(&error), "no request was sent: through the proxy: cannot connect: refused");
    }
}
