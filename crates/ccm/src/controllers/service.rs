//! The service controller: creates, updates and deletes load balancers.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Duration,
};

use kube::ResourceExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{sync::Notify, time::Instant};

use super::{
    Runtime, SERVICE,
    backends::{self, Backends},
};
use crate::{
    Balancer, LoadBalancerIngress, LoadBalancers, Result, Service,
    queue::{Queue, RequeueAfter},
    scope::{Need, Scope},
    service::{Own, ingress},
    store::Key,
};

/// The requeue after a conflict. The watch normally delivers the newer Service sooner than this.
const AFTER_CONFLICT: RequeueAfter = Some(Duration::from_secs(1));
/// An address that another controller clears is restored at most this often, to avoid a hot loop between the two.
const RESTORE_PERIOD: Duration = Duration::from_secs(5);

/// A Service that may have a load balancer. If it is deleted without its finalizer, the cleanup uses this copy.
#[derive(Clone)]
struct Served {
    own: Arc<Own>,
    /// `None` until a call of `ensure` has succeeded, and after any that has failed.
    ensured: Option<Ensured>,
}

#[derive(Clone, Copy)]
struct Ensured {
    at: Instant,
    backends: u64,
    refreshes: u64,
}

struct Controller {
    runtime: Arc<Runtime>,
    balancers: Arc<dyn LoadBalancers>,
    served: Mutex<HashMap<Key, Served>>,
    /// `None` once a Node has changed.
    backends: Arc<Mutex<Option<Arc<Backends>>>>,
}

pub(super) async fn run(runtime: Arc<Runtime>, balancers: Arc<dyn LoadBalancers>) {
    // Wait for the full lists. With a partial list of Nodes, load balancers would lose backends.
    tokio::join!(runtime.nodes().listed(), runtime.services().listed());
    let (queue, backends_changed) = (Arc::<Queue>::default(), Arc::new(Notify::new()));
    let changes = queue.clone();
    runtime.services().listen(move |key, old, new| {
        if old.into_iter().chain(new).any(|entry| entry.own.is_some()) {
            changes.add(key, true);
        }
    });
    let controller =
        Controller { runtime: runtime.clone(), balancers, served: Mutex::default(), backends: Arc::default() };
    if controller.balancers.has_backends() {
        let (scope, known, changed) = (runtime.scope.clone(), controller.backends.clone(), backends_changed.clone());
        runtime.nodes().listen(move |_, old, new| {
            known.lock().take();
            let identity = |node: Option<&_>| backends::identity(&scope, node?);
            if identity(old) != identity(new) {
                changed.notify_one();
            }
        });
    }
    let sweep = || {
        controller.backends.lock().take();
        runtime.services().visit(|key, entry| entry.own.iter().for_each(|_| queue.add(key, false)));
    };
    let follow_backends = async {
        loop {
            backends_changed.notified().await;
            sweep();
        }
    };
    let limit = runtime.options.concurrent_service_syncs.get();
    tokio::join!(
        queue.work(limit, &runtime.metrics, SERVICE[0], |key| controller.reconcile(key)),
        runtime.on_resync(sweep),
        follow_backends,
    );
}

fn requests_same_balancer(old: &Service, new: &Service) -> bool {
    old.spec == new.spec && old.annotations() == new.annotations()
}

/// Whether `stored` already has the `wanted` addresses. The API server defaults `ipMode`, and kube-vip adds `ports`.
fn shows(stored: &[LoadBalancerIngress], wanted: &[LoadBalancerIngress]) -> bool {
    let mode = |it: &LoadBalancerIngress| it.ip_mode.clone().filter(|mode| mode != "VIP");
    let fits = |(stored, wanted): (&LoadBalancerIngress, &LoadBalancerIngress)| {
        (&stored.ip, &stored.hostname, mode(stored)) == (&wanted.ip, &wanted.hostname, mode(wanted))
            && (wanted.ports.is_none() || stored.ports == wanted.ports)
    };
    stored.len() == wanted.len() && stored.iter().zip(wanted).all(fits)
}

/// The patch that records `balancer` on `service`, or `None` if nothing would change.
fn balancer_patch(service: &Service, balancer: &Balancer) -> Option<Value> {
    let annotations: BTreeMap<_, _> =
        balancer.annotations.iter().filter(|(key, value)| service.annotations().get(*key) != value.as_ref()).collect();
    let mut patch = json!({});
    if !shows(ingress(service), &balancer.ingress) {
        patch["status"]["loadBalancer"]["ingress"] = json!(balancer.ingress);
    }
    if !annotations.is_empty() {
        patch["metadata"]["annotations"] = json!(annotations);
    }
    (patch != json!({})).then_some(patch)
}

impl Controller {
    fn backends(&self) -> Arc<Backends> {
        if !self.balancers.has_backends() {
            return Arc::default();
        }
        // Hold the lock while reading the Nodes, so that a concurrent invalidation is not lost.
        let mut known = self.backends.lock();
        known.get_or_insert_with(|| Arc::new(Backends::of(&self.runtime.scope, self.runtime.nodes()))).clone()
    }

    fn remember(&self, key: &Key, own: &Arc<Own>, ensured: Option<Ensured>) {
        self.served.lock().insert(key.clone(), Served { own: own.clone(), ensured });
    }

    async fn reconcile(&self, key: Key) -> Result<RequeueAfter> {
        let Runtime { scope, events, .. } = &*self.runtime;
        let entry = self.runtime.services().get(&key);
        let own = entry.as_ref().and_then(|entry| entry.own.clone());
        let need = own.as_ref().map_or(Need::Nothing, |own| scope.need(&own.facts));
        let served = self.served.lock().get(&key).cloned();
        if let Some(Served { own: former, .. }) = &served {
            let has_vanished = entry.as_ref().is_none_or(|entry| *entry.uid != *former.uid());
            // With a class, the stamp decides when to clean up. Without one, clean up when the Service stops asking.
            let has_left = need == Need::Nothing && !matches!(**scope, Scope::Class(..));
            if has_vanished || has_left {
                let report = |error: &_| events.failure(former.subject(), "DeleteLoadBalancerFailed", error);
                self.delete(former).await.inspect_err(report)?;
                if let Some(own) = own.as_ref().filter(|_| !has_vanished) {
                    return self.release(&key, own).await;
                }
            }
            if has_vanished || own.is_none() {
                self.served.lock().remove(&key);
                return Ok(Some(Duration::ZERO));
            }
        }
        let Some(own) = own else { return Ok(None) };
        let subject = own.subject();
        let outcome = match need {
            Need::LoadBalancer => self.serve(&key, own, served).await,
            Need::Cleanup => self.clean_up(&key, &own, served.is_some()).await,
            Need::Nothing => Ok(None),
        };
        outcome.inspect_err(|error| events.failure(subject, "SyncLoadBalancerFailed", error))
    }

    async fn serve(&self, key: &Key, mut own: Arc<Own>, served: Option<Served>) -> Result<RequeueAfter> {
        let Runtime { api, cloud, scope, events, .. } = &*self.runtime;
        // Add the finalizer before creating anything, so that the Service cannot be deleted without a cleanup.
        if let Some(next) = scope.with_finalizer(&own.facts, true) {
            let written = api.patch_service(&own, own.facts.patch_to(&next, jiff::Timestamp::now())).await?;
            let Some(new) = written.and_then(|entry| entry.own.clone()) else { return Ok(AFTER_CONFLICT) };
            own = new;
        }
        let (backends, refreshes) = (self.backends(), self.runtime.refreshes());
        let current = served.filter(|it| requests_same_balancer(&it.own.service, &own.service));
        let Some((last, had_address)) = current.and_then(|it| Some((it.ensured?, it.own.facts.has_address))) else {
            return self.ensure(key, own, &backends, refreshes).await;
        };
        if had_address && !own.facts.has_address {
            return match RESTORE_PERIOD.checked_sub(last.at.elapsed()) {
                None => self.ensure(key, own, &backends, refreshes).await,
                wait => Ok(wait),
            };
        }
        if last.refreshes != refreshes {
            return self.ensure(key, own, &backends, refreshes).await;
        }
        if last.backends != backends.fingerprint {
            self.remember(key, &own, None);
            self.warn_if_empty(&own, &backends);
            let updated =
                cloud.call("update_load_balancer", self.balancers.update(&own.service, &backends.nodes)).await;
            updated.map_err(|error| error.or_reason("UpdateLoadBalancerFailed"))?;
            let message =
                format!("The CCM updated the load balancer, which now has {} backends.", backends.nodes.len());
            events.normal(own.subject(), "UpdatedLoadBalancer", message, &backends.fingerprint.to_string());
            self.remember(key, &own, Some(Ensured { backends: backends.fingerprint, ..last }));
        }
        Ok(None)
    }

    fn warn_if_empty(&self, own: &Own, backends: &Backends) {
        if backends.nodes.is_empty() && self.balancers.has_backends() {
            let message = "The load balancer has no backends, because no Node is eligible.";
            self.runtime.events.warning(own.subject(), "UnAvailableLoadBalancer", message);
        }
    }

    async fn ensure(&self, key: &Key, mut own: Arc<Own>, backends: &Backends, refreshes: u64) -> Result<RequeueAfter> {
        let Runtime { api, cloud, scope, events, .. } = &*self.runtime;
        let (subject, occasion) = (own.subject(), own.version().to_owned());
        self.remember(key, &own, None);
        let message = "The CCM is creating or updating the load balancer.";
        events.normal(subject.clone(), "EnsuringLoadBalancer", message, &occasion);
        self.warn_if_empty(&own, backends);
        let outcome = cloud.call("ensure_load_balancer", self.balancers.ensure(&own.service, &backends.nodes)).await;

        // The call may have taken minutes. Use the latest copy, so that an unrelated change does not force a repeat.
        let is_as_asked = |now: &Arc<Own>| {
            now.uid() == own.uid()
                && scope.need(&now.facts) == Need::LoadBalancer
                && requests_same_balancer(&own.service, &now.service)
        };
        own = self.runtime.services().get(key).and_then(|entry| entry.own.clone()).filter(is_as_asked).unwrap_or(own);
        let balancer = outcome.as_ref().map_or_else(|error| error.left.as_deref(), Some);
        if let Some(patch) = balancer.and_then(|it| balancer_patch(&own.service, it)) {
            let Some(new) = api.patch_service(&own, patch).await?.and_then(|entry| entry.own.clone()) else {
                return Ok(AFTER_CONFLICT);
            };
            own = new;
        }
        outcome?;
        self.remember(key, &own, Some(Ensured { at: Instant::now(), backends: backends.fingerprint, refreshes }));
        events.normal(subject, "EnsuredLoadBalancer", "The load balancer is up to date.", &occasion);
        Ok(None)
    }

    async fn clean_up(&self, key: &Key, cached: &Own, is_served: bool) -> Result<RequeueAfter> {
        let Runtime { api, scope, .. } = &*self.runtime;
        if !is_served && scope.with_finalizer(&cached.facts, false).is_none() {
            return Ok(None);
        }
        // A deleted load balancer's address is lost for good, so read the Service again instead of trusting the cache.
        let now = api.get_service(cached).await?.and_then(|entry| entry.own.clone());
        let Some(own) = now.filter(|now| now.uid() == cached.uid() && scope.need(&now.facts) == Need::Cleanup) else {
            return Ok(AFTER_CONFLICT);
        };
        self.remember(key, &own, None);
        self.delete(&own).await?;
        self.release(key, &own).await
    }

    async fn delete(&self, own: &Own) -> Result<()> {
        let Runtime { cloud, scope, events, .. } = &*self.runtime;
        scope.serving()?;
        events.normal(own.subject(), "DeletingLoadBalancer", "The CCM is deleting the load balancer.", own.version());
        cloud.call("delete_load_balancer", self.balancers.delete(&own.service)).await?;
        events.normal(own.subject(), "DeletedLoadBalancer", "The CCM deleted the load balancer.", own.version());
        Ok(())
    }

    /// Ends a cleanup by removing the finalizer, the address, the provider's annotations and the stamp in one write.
    async fn release(&self, key: &Key, own: &Own) -> Result<RequeueAfter> {
        if let Some(next) = self.runtime.scope.with_finalizer(&own.facts, false) {
            let mut patch = own.facts.patch_to(&next, jiff::Timestamp::now());
            for annotation in self.balancers.leftovers(&own.service) {
                patch["metadata"]["annotations"][annotation] = Value::Null;
            }
            if self.runtime.api.patch_service(own, patch).await?.is_none() {
                return Ok(AFTER_CONFLICT);
            }
        }
        self.served.lock().remove(key);
        Ok(None)
    }
}
