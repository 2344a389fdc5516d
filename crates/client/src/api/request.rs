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

/// An error in one line: the API server's own words, or the innermost cause.
pub fn describe(error: &kube::Error) -> String {
    if let kube::Error::Api(status) = error {
        return status.message.clone();
    }
    let mut cause: &dyn Error = error;
    while let Some(inner) = cause.source() {
        cause = inner;
    }
    cause.to_string()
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
