//! The checks that need more than the controller's caches. They run now and then, off the main loop.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use kube::Client;
use metes_api::CloudClass;
use metes_client::{
    describe,
    endpoints::{self, Endpoints},
};
use metes_policy::findings::Problem;
use tokio::sync::watch;

/// Checks the workloads and the RBAC of these classes' CCMs. The command line has those checks, and knows the vendors.
pub type Inspector = Arc<dyn Fn(Vec<CloudClass>) -> BoxFuture<'static, Vec<Problem>> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Request {
    pub(crate) classes: Vec<CloudClass>,
    /// The names of the Services whose endpoints matter.
    pub(crate) local_services: BTreeSet<String>,
}

#[derive(Default)]
pub(crate) struct Inspection {
    pub(crate) problems: Vec<Problem>,
    pub(crate) endpoints: Endpoints,
}

/// Answers the latest request once in each `period`. There is no request while this controller does not lead.
pub(crate) async fn run(
    client: Client,
    inspector: Option<Inspector>,
    period: Duration,
    requests: watch::Receiver<Option<Request>>,
    results: watch::Sender<Inspection>,
) -> Infallible {
    loop {
        tokio::time::sleep(period).await;
        let (mut inspection, request) = (Inspection::default(), requests.borrow().clone());
        if let Some((Request { classes, local_services }, inspector)) = request.zip(inspector.as_ref()) {
            inspection.problems = inspector(classes).await;
            match endpoints::read(&client, &local_services).await {
                Ok(endpoints) => inspection.endpoints = endpoints,
                Err(error) => {
                    let message = format!("Cannot list the EndpointSlices: {}", describe(&error));
                    inspection.problems.push(Problem::new("services", "NotChecked", message));
                }
            }
            tracing::debug!(problems = inspection.problems.len(), "inspected the CCMs' workloads and RBAC");
        }
        results.send_replace(inspection);
    }
}
