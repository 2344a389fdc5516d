//! A bounded cache of the kubelets' CertificateSigningRequests (CSRs).

use std::collections::BTreeMap;

use kube::runtime::watcher::Event;
use metes_attest::Request;

use crate::wire::SigningRequest;

/// Four for each Node of the largest cluster that Kubernetes supports.
const MAX_REQUESTS: usize = 20_000;
/// An unissued CSR only helps to explain a refusal, and the watch delivers it again once it is issued.
const MAX_WITH_UNISSUED: usize = 1000;

/// CSRs, keyed by the Node's name and the CSR's name.
#[derive(Default)]
struct Kept {
    all: BTreeMap<(String, String), Request>,
    /// An issued CSR did not fit. It may compete with any of the others for the same Node name.
    is_partial: bool,
}

impl Kept {
    /// Returns false if the cache is full.
    fn put(&mut self, request: Request) -> bool {
        let key = (request.node.clone(), request.name.clone());
        let limit = if request.issued { MAX_REQUESTS } else { MAX_WITH_UNISSUED };
        let has_room = self.all.len() < limit || self.all.contains_key(&key);
        if has_room {
            self.all.insert(key, request);
        } else if request.issued && !std::mem::replace(&mut self.is_partial, true) {
            tracing::warn!(
                "there are more than {MAX_REQUESTS} kubelet CertificateSigningRequests, so no Node can be attested \
                 by its bootstrap token; delete at least half of them"
            );
        }
        has_room
    }
}

#[derive(Default)]
pub(super) struct Requests {
    /// `None` until the first list has ended.
    current: Option<Kept>,
    listing: Kept,
    is_listing: bool,
}

impl Requests {
    /// Applies a watch event, and returns the names of the affected Nodes.
    pub(super) fn apply(&mut self, event: Event<SigningRequest>) -> Vec<String> {
        let read = |object: SigningRequest| object.facts.0;
        match (event, &mut self.current) {
            (Event::Init, _) => (self.listing, self.is_listing) = (Kept::default(), true),
            (Event::InitApply(object), _) => _ = read(object).map(|request| self.listing.put(request)),
            (Event::InitDone, current) => {
                self.is_listing = false;
                let kept = current.insert(std::mem::take(&mut self.listing));
                return kept.all.keys().map(|(node, _)| node.clone()).collect();
            }
            (Event::Apply(object), Some(kept)) => {
                return read(object).filter(|it| kept.put(it.clone())).map(|it| it.node).into_iter().collect();
            }
            (Event::Delete(object), Some(kept)) => {
                let gone = read(object).and_then(|it| kept.all.remove(&(it.node, it.name)));
                return gone.map(|it| it.node).into_iter().collect();
            }
            (Event::Apply(_) | Event::Delete(_), None) => {}
        }
        Vec::new()
    }

    pub(super) fn is_listed(&self) -> bool {
        self.current.is_some()
    }

    /// Returns true, once, when there is room again for the CSRs that did not fit.
    pub(super) fn should_relist(&mut self) -> bool {
        self.current.as_ref().is_some_and(|kept| kept.is_partial && kept.all.len() <= MAX_REQUESTS / 2)
            && !std::mem::replace(&mut self.is_listing, true)
    }

    /// The CSRs for this Node name. Returns none while the cache is partial, because a competing CSR may be missing.
    pub(super) fn of<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Request> {
        let whole = self.current.iter().filter(|kept| !kept.is_partial);
        let from_here = whole.flat_map(|kept| kept.all.range((node.to_owned(), String::new())..));
        from_here.map(|(_, request)| request).take_while(move |request| request.node == node)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn requests_are_capped_and_none_counts_while_an_issued_one_is_left_out() {
        let offer = |count: usize, issued| {
            let mut requests = Requests::default();
            for number in 0..count {
                let mut request = Request::default();
                (request.node, request.name, request.issued) = ("n".into(), number.to_string(), issued);
                requests.listing.put(request);
            }
            requests.apply(Event::InitDone);
            requests
        };
        assert_eq!(offer(MAX_REQUESTS + 1, false).of("n").count(), MAX_WITH_UNISSUED);
        assert_eq!(offer(MAX_REQUESTS, true).of("n").count(), MAX_REQUESTS);
        let mut flooded = offer(MAX_REQUESTS + 1, true);
        assert_eq!((flooded.of("n").count(), flooded.should_relist()), (0, false));
        flooded.current.as_mut().unwrap().all.clear();
        assert_eq!([flooded.should_relist(), flooded.should_relist()], [true, false]);
    }
}
