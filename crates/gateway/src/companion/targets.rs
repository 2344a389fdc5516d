//! Hides the endpoints on other classes' Nodes, so that those pods do not become a load balancer's targets.

use std::{collections::BTreeSet, convert::Infallible, sync::Arc};

use futures::StreamExt;
use http::{Response, StatusCode, header};
use kube::{
    Api, Client,
    runtime::watcher::{Config, Event},
};
use metes_client::{Slim, serving::ServingState};
use metes_policy::{node::Node, service::Viewer};
use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Caches, Request};
use crate::{
    pieces,
    rejection::{Rejection, Result},
    response::Body,
    route::Query,
    upstream::format_of,
    wire::{
        self, Message,
        field::{ENDPOINTS, NODE_NAME},
        stream::{Arrival, Fate, Mask},
    },
};

#[derive(Default)]
struct Known {
    /// A Node that has no record is not among these, so that an accident to its stamp removes no target.
    foreign: BTreeSet<Box<str>>,
    /// The Nodes that the companion's caches were filtered by.
    consulted: BTreeSet<String>,
    /// The collections whose caches are filtered by `foreign` as it is now.
    current: Caches<()>,
}

#[derive(Default)]
pub(crate) struct Targets {
    known: Mutex<Known>,
    /// True once the Nodes are listed. It is sent again whenever the companion must list its EndpointSlices anew.
    is_listed: watch::Sender<bool>,
}

impl Targets {
    fn set(&self, name: &str, is_foreign: bool) {
        let mut known = self.known.lock();
        let has_changed = if is_foreign { known.foreign.insert(name.into()) } else { known.foreign.remove(name) };
        if has_changed && known.consulted.contains(name) {
            (known.consulted, known.current) = Default::default();
            self.is_listed.send_modify(|_| ());
        }
    }

    /// Follows the owners of all Nodes, if the companion is one that picks targets.
    pub(crate) async fn follow(
        self: Arc<Self>,
        client: Client,
        mut state: watch::Receiver<ServingState>,
    ) -> Infallible {
        let picks_targets = |now: &ServingState| now.as_ref().is_ok_and(|it| it.viewer == Viewer::Balancer);
        let first = state.wait_for(picks_targets).await.ok().and_then(|now| now.clone().ok());
        let Some(mut serving) = first else { return std::future::pending().await };
        let mut events = metes_client::watch(Api::<Slim<Node>>::all(client), Config::default());
        while let Some(event) = events.next().await {
            serving = state.borrow().clone().unwrap_or(serving);
            match event {
                Event::InitApply(Slim { facts: node, .. }) | Event::Apply(Slim { facts: node, .. }) => {
                    node.hosts_targets_of(&serving.class, &serving.classes)
                        .into_iter()
                        .for_each(|it| self.set(&node.name, !it));
                }
                // The endpoints of a deleted Node stay as they are shown, until its pods are collected.
                Event::Delete(node) if !self.known.lock().consulted.contains(&*node.facts.name) => {
                    self.set(&node.facts.name, false)
                }
                Event::InitDone => {
                    self.is_listed.send_if_modified(|is_listed| !std::mem::replace(is_listed, true));
                }
                Event::Delete(_) | Event::Init => {}
            }
        }
        std::future::pending().await
    }
}

impl Mask for Arc<Targets> {
    fn apply<M: Message>(&self, slice: &mut M) -> wire::Result<bool> {
        let (all, mut shown, mut known) = (slice.children(ENDPOINTS)?, Vec::new(), self.known.lock());
        for endpoint in &all {
            let node = endpoint.string(NODE_NAME)?;
            shown.extend((!known.foreign.contains(node.as_str())).then(|| endpoint.clone()));
            known.consulted.insert(node);
        }
        if shown.len() < all.len() {
            slice.set_children(ENDPOINTS, &shown);
        }
        Ok(shown.len() < all.len())
    }

    fn stream<M: Message>(&self, slice: &mut M, _: Arrival) -> wire::Result<Fate<M>> {
        Ok(if self.apply(slice)? { Fate::Masked } else { Fate::Unchanged })
    }
}

pub(super) async fn list_or_watch(request: Request<'_>, query: Query) -> Result<Response<Body>> {
    let (targets, is_watch) = (request.shared.targets.clone(), query.flag("watch"));
    let mut is_listed = targets.is_listed.subscribe();
    if !*is_listed.borrow_and_update() {
        return Err(Rejection::new(StatusCode::SERVICE_UNAVAILABLE, "the gateway has not listed the Nodes yet"));
    }
    // A slice does not change when its Node changes owner, so only a new list can correct the companion's cache.
    targets.known.lock().current.admit(request.head.uri.path(), &query, ())?;

    let response = request.forward(&query.with("watch", is_watch.then_some("true")), Default::default()).await?;
    if !response.status().is_success() {
        return Ok(response);
    }
    let (mut head, body) = response.into_parts();
    head.headers.remove(header::CONTENT_LENGTH);
    let body = match (format_of(&head.headers)?, is_watch) {
        (format, true) => pieces::boxed(
            pieces::events(body, format, targets).take_until(async move { _ = is_listed.changed().await }),
        ),
        (format, false) => pieces::list(body, format, targets, &request.shared.scratch).await?,
    };
    Ok(Response::from_parts(head, body))
}
