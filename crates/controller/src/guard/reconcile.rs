//! Reconciles the guard and the gateways' RBAC, and probes whether the guard is in force.

use std::{collections::BTreeMap, convert::Infallible, sync::Arc, time::Duration};

use futures::{FutureExt, StreamExt, stream};
use kube::{Client, ResourceExt, runtime::watcher};
use metes_api::keys;
use metes_client::{Leadership, backoff, describe};
use serde_json::{Value, json};
use tokio::{sync::watch, time::Instant};

use super::{
    Guarded, Policy, access,
    managed::{Failure, Kind, Kinds},
};
use crate::guard;

/// How long the guard may be unreadable before no class counts as guarded. This tolerates a single failed request.
const UNREADABLE_LIMIT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Report {
    pub(crate) in_force: Arc<[Guarded]>,
    pub(crate) error: Option<String>,
}

struct Reconciler {
    client: Client,
    kinds: Kinds,
    report: watch::Sender<Option<Report>>,
    /// For each intact policy, the revision that a probe has shown to be in force.
    proven: BTreeMap<String, String>,
    /// The last classes whose guard fit the size limit. That guard is maintained while the wanted one is too large.
    fitting: Option<Arc<[Guarded]>>,
    is_damaged: bool,
    unreadable_since: Option<Instant>,
}

pub(crate) async fn run(
    client: Client,
    mut leadership: Leadership,
    mut wanted: watch::Receiver<Option<Arc<[Guarded]>>>,
    report: watch::Sender<Option<Report>>,
) -> Infallible {
    let kinds = Kinds::new(&client);
    let mut drift = stream::select_all(kinds.all().map(|kind| {
        let is_lease = kind.name == "Lease";
        let events = metes_client::watch(
            kind.metadata.clone(),
            watcher::Config::default().labels(&keys::selector(keys::MANAGED_BY)),
        );
        events.filter(move |event| std::future::ready(!(is_lease && matches!(event, watcher::Event::Apply(_)))))
    }));
    let mut reconciler = Reconciler {
        client,
        kinds,
        report,
        proven: BTreeMap::new(),
        fitting: None,
        is_damaged: false,
        unreadable_since: None,
    };
    let mut failures = 0_u8;
    loop {
        while drift.next().now_or_never().flatten().is_some() {}
        let classes = wanted.borrow_and_update().clone();
        let leads = leadership.is_held();
        match classes.filter(|_| leads) {
            None => reconciler.forget(),
            Some(classes) => {
                failures = if reconciler.reconcile_and_report(&classes).await { 0 } else { failures.saturating_add(1) }
            }
        }
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            () = leadership.differs_from(leads) => {}
            _ = drift.next() => {}
            () = tokio::time::sleep(backoff(failures)), if failures > 0 => {}
        }
    }
}

impl Reconciler {
    /// Drops all state, because another controller may change the guard while this one does not lead.
    fn forget(&mut self) {
        self.report.send_replace(None);
        self.proven.clear();
        (self.fitting, self.unreadable_since) = (None, None);
    }

    /// Reconciles the guard for `classes` and publishes the report. Returns false if anything failed.
    async fn reconcile_and_report(&mut self, classes: &Arc<[Guarded]>) -> bool {
        let previous_error = self.report.borrow().as_ref().and_then(|report| report.error.clone());
        let next = match self.reconcile(classes).await {
            Ok(report) => report,
            Err(error) => {
                let is_recent = self.unreadable_since.get_or_insert_with(Instant::now).elapsed() < UNREADABLE_LIMIT;
                let error = format!("The controller cannot read the guard's admission policies: {}", describe(&error));
                Report { in_force: if is_recent { self.in_force() } else { Arc::default() }, error: Some(error) }
            }
        };
        if let Some(error) = next.error.as_ref().filter(|error| previous_error.as_ref() != Some(error)) {
            tracing::warn!(error, "the guard is not up to date");
        }
        let succeeded = next.error.is_none();
        self.report.send_replace(Some(next));
        succeeded
    }

    fn in_force(&self) -> Arc<[Guarded]> {
        self.report.borrow().as_ref().map(|report| report.in_force.clone()).unwrap_or_default()
    }

    /// Fails only if the guard cannot be read. Any other failure goes into the report, with what is still in force.
    async fn reconcile(&mut self, classes: &Arc<[Guarded]>) -> kube::Result<Report> {
        let wanted = guard::policies(classes);
        let fits = guard::check_size(classes, &wanted);
        if fits.is_ok() {
            self.fitting = Some(classes.clone());
        }

        // Damage is reported before the repair is tried, since the repair may hang or be refused.
        let before = self.read_guard(&wanted).await?;
        self.note_damage(&wanted, &before);
        let written = self.write_guard().await;
        let stored = self.read_guard(&wanted).await?;
        self.unreadable_since = None;

        // Grant RBAC to a class only after the stored guard restricts that class.
        let (covered, waiting): (Vec<_>, Vec<_>) = classes.iter().partition(|class| class.is_covered_by(&stored));
        let granted = self.write_access(&covered, &waiting).await;
        let proved = self.prove(&stored).await;

        // A class stays in force for as long as the stored guard covers it, whatever happens to the other classes.
        let earlier = self.in_force();
        let proven = || stored.iter().filter(|policy| self.is_proven(policy));
        let mut in_force = Vec::new();
        for class in covered {
            if earlier.contains(class)
                || (class.is_covered_by(proven()) && (granted.is_ok() || self.has_access(class).await))
            {
                in_force.push(class.clone());
            }
        }
        Ok(Report { in_force: in_force.into(), error: written.and(fits).and(granted).and(proved).err() })
    }

    /// Returns the intact stored revisions of `wanted`, and removes from the report any class that they do not cover.
    async fn read_guard(&self, wanted: &[Policy]) -> kube::Result<Vec<Policy>> {
        let read = async |kind: &Kind| -> kube::Result<Vec<Value>> {
            Ok(kind.list().await?.iter().map(|object| json!(object)).collect())
        };
        let [policies, bindings] = &self.kinds.guard;
        let (policies, bindings) = (read(policies).await?, read(bindings).await?);
        let intact: Vec<_> = wanted.iter().filter_map(|policy| policy.intact_among(&policies, &bindings)).collect();
        self.report.send_if_modified(|report| {
            let Some(Report { in_force, .. }) = report else { return false };
            let left = in_force.iter().filter(|class| class.is_covered_by(&intact)).cloned().collect();
            std::mem::replace(in_force, left).len() != in_force.len()
        });
        Ok(intact)
    }

    /// A restored policy must be probed again, although its revision is the same.
    fn note_damage(&mut self, wanted: &[Policy], intact: &[Policy]) {
        let has = |policies: &[Policy], name: &str| policies.iter().any(|policy| policy.name() == name);
        for (name, _) in self.proven.extract_if(.., |name, _| !has(intact, name)) {
            if has(wanted, &name) {
                tracing::warn!(
                    policy = name,
                    "one of the guard's admission policies or bindings was edited or deleted"
                );
                self.is_damaged = true;
            }
        }
    }

    async fn write_guard(&mut self) -> Result<(), String> {
        let Some(classes) = &self.fitting else { return Ok(()) };
        let objects: Vec<_> = guard::policies(classes).into_iter().flat_map(|policy| policy.objects).collect();
        converge(&self.kinds.guard, &objects, |_| false).await?;
        if std::mem::take(&mut self.is_damaged) {
            tracing::warn!("restored the guard's admission policies");
        }
        Ok(())
    }

    /// Writes the RBAC and Leases of the `covered` classes. Those of the `waiting` classes are left as they are.
    async fn write_access(&self, covered: &[&Guarded], waiting: &[&Guarded]) -> Result<(), String> {
        let objects: Vec<_> = covered.iter().flat_map(|class| access::objects(class)).collect();
        converge(&self.kinds.access, &objects, |class| waiting.iter().any(|it| Some(it.name.as_str()) == class)).await
    }

    /// Whether this class's RBAC and Leases can be written, even if those of other classes are refused.
    async fn has_access(&self, class: &Guarded) -> bool {
        converge(&self.kinds.access, &access::objects(class), |_| true).await.is_ok()
    }

    fn is_proven(&self, policy: &Policy) -> bool {
        self.proven.get(policy.name()).is_some_and(|proof| proof == policy.proof())
    }

    async fn prove(&mut self, stored: &[Policy]) -> Result<(), String> {
        for policy in stored {
            if !self.is_proven(policy) {
                policy.prove(&self.client).await?;
                self.proven.insert(policy.name().into(), policy.proof().into());
            }
        }
        Ok(())
    }
}

/// Makes the managed objects of `kinds` match `objects`, but deletes none whose class label `is_spared`.
async fn converge(kinds: &[Kind], objects: &[Value], is_spared: impl Fn(Option<&str>) -> bool) -> Result<(), String> {
    let mut outcome = Ok(());
    for kind in kinds {
        let wanted = objects.iter().filter(|object| object["kind"] == kind.name.as_str());
        let written = kind.converge(wanted, |object| is_spared(object.labels().get(keys::CLASS).map(String::as_str)));
        let explain = |Failure { attempt, error }| format!("The controller cannot {attempt}: {}", describe(&error));
        outcome = outcome.and(written.await.map_err(explain));
    }
    outcome
}
