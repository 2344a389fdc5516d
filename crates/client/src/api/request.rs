//! Single requests to the API server, and their errors.

use std::{error::Error, time::Duration};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client, api::ListParams};
use serde::de::DeserializeOwned;

/// How long any single request of metes' own may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

/// Objects per page. A page of Nodes with their images is what sets the peak of memory.
pub const PAGE_SIZE: u32 = 100;

/// Gives a request a deadline, which the client does not.
pub async fn timed<T>(request: impl Future<Output = kube::Result<T>>) -> kube::Result<T> {
    tokio::time::timeout(REQUEST_TIMEOUT, request).await.unwrap_or_else(|_| {
        Err(kube::Error::Service(format!("the API server gave no answer in {} s", REQUEST_TIMEOUT.as_secs()).into()))
    })
}

/// The status code of an error that the API server sent.
pub fn code(error: &kube::Error) -> Option<u16> {
    match error {
        kube::Error::Api(status) => Some(status.code),
        _ => None,
    }
}

/// An error and all its causes in one line. A cause that the error before it already quotes is left out.
pub fn causes(error: &dyn Error) -> String {
    let chain = std::iter::successors(Some(error), |error| (*error).source()).map(ToString::to_string);
    let mut texts: Vec<_> = chain.collect();
    texts.dedup_by(|cause, before| before.contains(cause.as_str()));
    texts.join(": ")
}

/// A request's error in one line: the API server's message, or the chain of causes if it sent none.
pub fn describe(error: &kube::Error) -> String {
    match error {
        kube::Error::Api(status) => status.message.clone(),
        kube::Error::Service(cause) => causes(&**cause),
        other => causes(other),
    }
}

/// The API user that `client` is.
pub async fn whoami(client: &Client) -> kube::Result<String> {
    let reviews = Api::<SelfSubjectReview>::all(client.clone());
    let review = timed(reviews.create(&Default::default(), &Default::default())).await?;
    Ok(review.status.and_then(|status| status.user_info?.username).unwrap_or_default())
}

/// Lists page by page, and gives each object to `each`.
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
