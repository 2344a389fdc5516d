//! Keeps the pin in the pod template of each add-on, and reports where the add-ons' pods may run.

mod pin;

use std::{collections::BTreeMap, convert::Infallible, time::Duration};

use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, ListParams, Patch},
};
use metes_api::{AddOn, keys};
use metes_client::{Leadership, add_ons, as_manager, backoff_up_to, describe, timed};
use metes_policy::{Classes, add_ons::label, placement::Placement};
use serde_json::json;
use tokio::sync::watch;

use crate::injection::{Kinds, remove_policies};

pub(crate) const POLICY: &str = "add-ons.metes.dev";

/// How often the add-ons are read while all of them are pinned.
const PERIOD: Duration = Duration::from_secs(30);
/// The longest wait between two reads while an add-on is not pinned.
const RETRY_LIMIT: Duration = Duration::from_secs(5);

/// Each add-on that a class lists, and whether it is kept off other Nodes.
pub(crate) type Listed = BTreeMap<AddOn, bool>;

/// `None` while there is no class. The classes may be about to be restored, and a lost pin would restart pods twice.
pub(crate) fn listed(classes: &Classes) -> Option<Listed> {
    let all = classes.iter().flat_map(|class| &class.spec.add_ons);
    let listed = all.map(|it| (it.clone(), classes.iter().any(|class| class.pinned.contains(it))));
    classes.iter().next().map(|_| listed.collect())
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Observation {
    /// The placement of each add-on that exists, or why the add-on cannot be read.
    pub(crate) workloads: BTreeMap<AddOn, Result<Option<Placement>, String>>,
    /// Why the pins cannot be written.
    pub(crate) obstacle: Option<String>,
}

/// The workloads that were pinned, and that no class lists any more.
async fn released(client: &Client, listed: &Listed) -> kube::Result<Vec<AddOn>> {
    let mut found = Vec::new();
    for kind in add_ons::KINDS {
        let api = Api::<DynamicObject>::all_with(client.clone(), &add_ons::resource(kind));
        let pinned = timed(api.list_metadata(&ListParams::default().labels(keys::PINNED))).await?;
        found.extend(pinned.iter().map(|it| AddOn::new(kind, it.namespace().unwrap_or_default(), it.name_any())));
    }
    found.retain(|add_on| !listed.contains_key(add_on));
    Ok(found)
}

/// Passes the workload through admission, by a patch that changes nothing.
async fn touch(client: &Client, add_on: &AddOn) -> Result<Placement, String> {
    let (api, params, patch) = (add_ons::api(client, add_on), as_manager("metes"), Patch::Merge(json!({})));
    let touched = timed(api.patch(&add_on.name, &params, &patch)).await;
    touched
        .map(|it| add_ons::placement(&it))
        .map_err(|error| format!("The controller cannot update {add_on}: {}", describe(&error)))
}

struct Keeper {
    client: Client,
    /// The listed add-ons at the last search that found no other workload with a pin. A new search follows if they change.
    swept: Option<Vec<AddOn>>,
}

impl Keeper {
    /// Writes the policy, and has it applied to each workload that is not as it should be.
    async fn pin(&mut self, listed: &Listed, seen: &mut Observation) -> Result<(), String> {
        let client = &self.client;
        let unreadable = |error| format!("The controller cannot read the API: {}", describe(&error));
        let names = Some(Vec::from_iter(listed.keys().cloned()));
        let Some(kinds) = Kinds::discover(client).await.map_err(unreadable)? else {
            self.swept = names;
            return Err(
                "The API server does not serve MutatingAdmissionPolicy, which is on by default from Kubernetes \
                        1.36. Pin the workload in its manifest, with `metes inject --add-on`."
                    .into(),
            );
        };
        let released =
            if self.swept == names { Vec::new() } else { released(client, listed).await.map_err(unreadable)? };
        // A missing workload gets its pin when it is created, which saves its pods a restart.
        let is_covered = |(add_on, is_in_force): &(&AddOn, &bool)| **is_in_force || seen.workloads[*add_on] == Ok(None);
        let covered: Vec<_> = listed.iter().filter(is_covered).map(|(add_on, _)| add_on).collect();
        if covered.is_empty() && released.is_empty() {
            remove_policies(client, |name| name == POLICY).await.map_err(unreadable)?;
        } else {
            kinds.write(client, POLICY, None, pin::spec(&covered, &released)).await?;
        }

        let mut outcome = Ok(());
        for add_on in covered {
            if let Some(Ok(Some(placement))) = seen.workloads.get_mut(add_on)
                && !placement.reads(&label(add_on))
            {
                outcome = outcome.and(touch(client, add_on).await.map(|touched| *placement = touched));
            }
        }
        for add_on in &released {
            outcome = outcome.and(touch(client, add_on).await.map(drop));
        }
        self.swept = names.filter(|_| released.is_empty());
        outcome
    }

    async fn round(&mut self, listed: &Listed) -> Observation {
        let mut seen = Observation::default();
        for add_on in listed.keys() {
            let placement = add_ons::read(&self.client, add_on).await;
            seen.workloads.insert(add_on.clone(), placement.map_err(|error| describe(&error)));
        }
        seen.obstacle = self.pin(listed, &mut seen).await.err();
        seen
    }
}

pub(crate) async fn run(
    client: Client,
    mut leadership: Leadership,
    mut wanted: watch::Receiver<Option<Listed>>,
    report: watch::Sender<Observation>,
) -> Infallible {
    let (mut keeper, mut failures) = (Keeper { client, swept: None }, 0_u8);
    loop {
        let leads = leadership.is_held();
        let (listed, mut wait) = (wanted.borrow_and_update().clone().filter(|_| leads), None);
        let mut seen = Observation::default();
        if let Some(listed) = listed {
            seen = keeper.round(&listed).await;
            let has_pin = |(add_on, read): (&AddOn, &Result<Option<Placement>, _>)| matches!(read, Ok(Some(placement)) if placement.reads(&label(add_on)));
            let is_done = keeper.swept.is_some() && seen.workloads.iter().all(has_pin);
            failures = if is_done { 0 } else { failures.saturating_add(1) };
            wait = if is_done {
                (!listed.is_empty()).then_some(PERIOD)
            } else {
                Some(backoff_up_to(RETRY_LIMIT, failures))
            };
        }
        report.send_if_modified(|present| std::mem::replace(present, seen) != *present);
        tokio::select! {
            Ok(()) = wanted.changed() => failures = 0,
            () = leadership.differs_from(leads) => keeper.swept = None,
            () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
        }
    }
}
