//! Gives the pods of each class's CCM their gateway at admission, and reports the pods that run without one.

mod assess;
mod class;
mod policy;

use std::{collections::BTreeMap, convert::Infallible, sync::Arc};

pub(crate) use assess::Observation;
use kube::Client;
use metes_api::{ClassName, Switch};
use metes_client::{Leadership, backoff, describe};
use metes_policy::Class;
pub use policy::served_version;
pub(crate) use policy::{Kinds, mutation, remove_policies};
use serde_json::Value;
use tokio::{
    sync::watch,
    task::{AbortHandle, JoinSet},
};

/// What the controller must know about CCMs' pods. The command line has that knowledge, and shares it with `inject`.
pub trait Injector: Send + Sync {
    /// The change that gives a pod of the class its gateway. `None` if the gateway's image is unknown.
    fn mutation(&self, target: &Target) -> Option<Mutation>;

    /// What a pod of one of the class's ServiceAccounts is.
    fn role(&self, target: &Target, pod: &Value) -> PodRole;
}

/// A change to a pod, in CEL.
pub struct Mutation {
    /// Names and expressions. Each may use the earlier ones.
    pub variables: Vec<(&'static str, String)>,
    /// An expression for a list of `JSONPatch` values.
    pub patch: String,
}

/// What a pod of a CCM's ServiceAccount is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PodRole {
    /// Another workload that shares the ServiceAccount.
    Other,
    /// A CCM that sees only its class's objects.
    Scoped,
    /// A CCM without a gateway, whose next pod would get one.
    Injectable,
    /// A CCM that cannot be given a gateway. The text says why, and what to do.
    Refused(String),
}

/// The fields of a class that injection depends on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    /// The class's name.
    pub name: ClassName,
    /// The value of `controller.provider`.
    pub provider: Option<String>,
    /// The value of `controller.container`.
    pub container: Option<String>,
    /// The namespace and name of each ServiceAccount among the class's companions.
    pub companions: Vec<(String, String)>,
    injects: bool,
    /// The namespace and name of each ServiceAccount among the identities of a Scoped class.
    accounts: Vec<(String, String)>,
    former_accounts: Vec<(String, String)>,
}

/// Whether `text` can name an object, and so is safe in a URL, a selector and a command.
fn is_name(text: &str) -> bool {
    text.starts_with(|it: char| it.is_ascii_alphanumeric())
        && text.chars().all(|it| it.is_ascii_lowercase() || it.is_ascii_digit() || "-.".contains(it))
}

impl Target {
    /// `None` if the class has no pods to watch, and does not ask for injection.
    pub(crate) fn of(class: &Class) -> Option<Self> {
        let account = |user: &String| {
            let (namespace, name) = user.strip_prefix("system:serviceaccount:")?.split_once(':')?;
            (is_name(namespace) && is_name(name)).then(|| (namespace.into(), name.into()))
        };
        let of_ccm = |users: &[String]| users.iter().filter(|_| class.is_scoped()).filter_map(account).collect();
        let controller = &class.spec.controller;
        let target = Self {
            name: class.name.clone(),
            provider: controller.provider.clone(),
            container: controller.container.clone(),
            injects: controller.injection == Switch::Enabled,
            accounts: of_ccm(&class.identities),
            former_accounts: of_ccm(&class.former_identities),
            companions: class.companions.iter().filter_map(account).collect(),
        };
        (target.injects || !target.accounts.is_empty()).then_some(target)
    }

    /// The ServiceAccounts whose pods need a gateway.
    fn injected(&self) -> impl Iterator<Item = &(String, String)> {
        self.accounts.iter().chain(&self.companions)
    }

    /// Whether the pod runs as one of the class's companions.
    pub fn is_companion(&self, pod: &Value) -> bool {
        let runs_as = |(namespace, name): &(String, String)| {
            pod["metadata"]["namespace"] == **namespace && pod["spec"]["serviceAccountName"] == **name
        };
        self.companions.iter().any(runs_as)
    }

    fn needs_policy(&self) -> bool {
        self.injects && self.injected().next().is_some()
    }
}

/// The latest observation of each class, with the target that it was made for.
pub(crate) type Observations = BTreeMap<ClassName, (Target, Observation)>;

/// Runs one task for each wanted class, so that a problem with one class delays only that class.
pub(crate) async fn run(
    client: Client,
    injector: Arc<dyn Injector>,
    mut leadership: Leadership,
    mut wanted: watch::Receiver<Option<Vec<Target>>>,
    report: watch::Sender<Observations>,
) -> Infallible {
    let (mut tasks, mut running) = (JoinSet::new(), Vec::<(Target, AbortHandle)>::new());
    let (mut kept, mut failures) = (None, 0_u8);
    loop {
        let leads = leadership.is_held();
        let targets = wanted.borrow_and_update().clone().filter(|_| leads);
        for (target, task) in running.extract_if(.., |(target, _)| !targets.iter().flatten().any(|it| it == target)) {
            task.abort();
            report.send_modify(|all| drop(all.remove(&target.name)));
        }
        while tasks.try_join_next().is_some() {}
        for target in targets.iter().flatten() {
            if running.iter().all(|(known, _)| known != target) {
                let task = class::run(client.clone(), injector.clone(), target.clone(), report.clone());
                running.push((target.clone(), tasks.spawn(task)));
            }
        }

        let names: Option<Vec<_>> =
            targets.map(|all| all.into_iter().filter(Target::needs_policy).map(|it| it.name).collect());
        let is_unneeded = |name: &str| {
            name != crate::add_ons::POLICY && names.iter().flatten().all(|class| policy::name(class) != name)
        };
        match &names {
            Some(_) if names != kept => match remove_policies(&client, is_unneeded).await {
                Ok(()) => (kept, failures) = (names, 0),
                Err(error) => {
                    tracing::warn!(
                        error = describe(&error),
                        "cannot remove the injection policies that no class needs"
                    );
                    failures = failures.saturating_add(1);
                }
            },
            _ => (kept, failures) = (names, 0),
        }
        tokio::select! {
            Ok(()) = wanted.changed() => {}
            () = leadership.differs_from(leads) => {}
            () = tokio::time::sleep(backoff(failures)), if failures > 0 => {}
        }
    }
}
