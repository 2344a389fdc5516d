//! The service controller of `k8s.io/cloud-provider` for one Service, a step for each call that it makes.

use std::collections::VecDeque;

/// What it reads of a Service.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shown {
    /// Of type LoadBalancer, with no class.
    pub(crate) wants: bool,
    pub(crate) finalizer: bool,
    /// It has the finalizer, and is terminating or of another type.
    pub(crate) needs_cleanup: bool,
    pub(crate) address: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Call {
    AddFinalizer,
    EnsureBalancer,
    SetAddress,
    DeleteBalancer,
    RemoveFinalizer,
    ClearAddress,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ccm {
    /// Its informer's copy. `None`: the Service is gone, or is not shown.
    cached: Option<Shown>,
    /// The events that its watch has yet to deliver.
    pub(crate) backlog: VecDeque<Option<Shown>>,
    queued: bool,
    /// Whether the copy in its private cache wants a load balancer.
    remembers: bool,
    /// What is left of the sync in progress.
    pub(crate) calls: VecDeque<Call>,
}

impl Ccm {
    pub(crate) fn start(listed: Option<Shown>) -> Self {
        let queued = listed.is_some_and(|it| it.wants || it.needs_cleanup);
        Self { cached: listed, backlog: VecDeque::new(), queued, remembers: false, calls: VecDeque::new() }
    }

    pub(crate) fn notify(&mut self, event: Option<Shown>) {
        if *self.backlog.back().unwrap_or(&self.cached) != event {
            self.backlog.push_back(event);
        }
    }

    /// Takes in the next event, or with `relist` only the last, as after a 410.
    pub(crate) fn receive(&mut self, relist: bool) {
        let new = self.backlog.drain(..if relist { self.backlog.len() } else { 1 }).next_back().unwrap();
        if let Some(new) = new {
            self.queued |= new.needs_cleanup || self.cached.is_some_and(|old| old.wants) != new.wants;
        }
        self.cached = new;
    }

    pub(crate) fn can_sync(&self) -> bool {
        self.queued && self.calls.is_empty()
    }

    /// Whether the informer's copy wants a load balancer, although the CCM has since ended a cleanup. `is_cleaned_up`
    /// says that the stored Service still shows that cleanup.
    pub(crate) fn is_lapped(&self, is_cleaned_up: bool) -> bool {
        let has_lost_finalizer = self.backlog.iter().any(|later| later.is_none_or(|it| !it.finalizer));
        self.cached
            .is_some_and(|it| it.wants && !it.needs_cleanup && (is_cleaned_up || it.finalizer) && has_lost_finalizer)
    }

    /// Plans a sync from the informer's copy, however old that is.
    pub(crate) fn sync(&mut self) {
        self.queued = false;
        let calls = match self.cached {
            None => [(Call::DeleteBalancer, self.remembers)].to_vec(),
            Some(it) if it.wants && !it.needs_cleanup => {
                [(Call::AddFinalizer, !it.finalizer), (Call::EnsureBalancer, true), (Call::SetAddress, true)].to_vec()
            }
            Some(it) => {
                [(Call::DeleteBalancer, true), (Call::RemoveFinalizer, it.finalizer), (Call::ClearAddress, it.address)]
                    .to_vec()
            }
        };
        self.calls = calls.into_iter().filter_map(|(call, is_made)| is_made.then_some(call)).collect();
        self.remembers = self.cached.is_some_and(|it| it.wants && !it.needs_cleanup);
    }

    /// Ends the sync, to try it again.
    pub(crate) fn fail(&mut self) {
        self.calls.clear();
        self.queued = true;
    }
}
