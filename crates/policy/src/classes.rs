//! All the classes of a cluster, with their conflicts settled.

use std::collections::BTreeMap;

use metes_api::{ClassName, CloudClass, CloudClassSpec, ConditionType, ControllerType};

/// A class as the decisions see it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Class {
    /// Its name.
    pub name: ClassName,
    /// Its rules.
    pub spec: CloudClassSpec,
    /// Whether it has been `Ready`.
    pub ready: bool,
    /// Whether it has been deleted, and is held by its finalizer.
    pub terminating: bool,
    /// Why it is not `Accepted`.
    pub conflict: Option<Conflict>,
    /// Those of its identities that are not somebody else's.
    pub identities: Vec<String>,
}

/// Why a class is not `Accepted`.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Conflict {
    /// Another class had the identity first.
    #[error("the identity {identity:?} belongs to class {holder}; give this CCM a ServiceAccount of its own")]
    Identity {
        /// The API user.
        identity: String,
        /// The class that has it.
        holder: ClassName,
    },
    /// Guarding the controller's own identity would stop all stamping.
    #[error("the identity {0:?} is the metes controller's own; give this CCM a ServiceAccount of its own")]
    Controller(String),
}

/// Why a class that an object names cannot have it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// No class has the name.
    #[error("does not exist")]
    Missing,
    /// It is in conflict with an older class.
    #[error("is not Accepted")]
    NotAccepted,
    /// It has been deleted.
    #[error("is being deleted")]
    Terminating,
    /// Its CCM could not serve yet.
    #[error("is not Ready")]
    NotReady,
    /// The Node's providerID does not fit.
    #[error("does not allow this providerID in spec.nodes.providerIDs")]
    ProviderId,
    /// The Service's namespace is not allowed.
    #[error("does not allow this namespace in spec.services.allowedNamespaces")]
    Namespace,
}

impl Class {
    /// Whether it takes objects that it does not have yet.
    pub(crate) fn open(&self) -> Result<(), Refusal> {
        match self {
            Self { terminating: true, .. } => Err(Refusal::Terminating),
            Self { conflict: Some(_), .. } => Err(Refusal::NotAccepted),
            _ => Ok(()),
        }
    }

    /// Whether its CCM runs behind a gateway.
    pub fn is_scoped(&self) -> bool {
        self.spec.controller.kind == ControllerType::Scoped
    }
}

/// Every class, in the order of their names, so that no decision depends on the order in which they were read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Classes(BTreeMap<ClassName, Class>);

impl Classes {
    /// Settles who has each identity. `controller` is the API user that the metes controller runs as, where known.
    pub fn new<'a>(objects: impl IntoIterator<Item = &'a CloudClass>, controller: Option<&str>) -> Self {
        let mut objects: Vec<_> = objects.into_iter().collect();
        // Creation times have whole seconds. Within one, the class that already works goes first.
        objects.sort_by_key(|object| {
            let created = object.metadata.creation_timestamp.as_ref().map_or(jiff::Timestamp::MAX, |time| time.0);
            (created, !object.is(ConditionType::Accepted), &object.metadata.name)
        });
        let mut holders = BTreeMap::<&str, ClassName>::new();
        let mut classes = BTreeMap::new();
        for object in objects {
            let Some(name) = object.metadata.name.as_deref().and_then(|name| name.parse::<ClassName>().ok()) else {
                continue;
            };
            let (mut identities, mut conflict) = (Vec::new(), None);
            for identity in &object.spec.controller.identities {
                if controller == Some(identity) {
                    conflict.get_or_insert(Conflict::Controller(identity.clone()));
                } else if let Some(holder) = holders.get(identity.as_str()) {
                    conflict.get_or_insert(Conflict::Identity { identity: identity.clone(), holder: holder.clone() });
                } else {
                    identities.push(identity.clone());
                }
            }
            for identity in object.spec.controller.identities.iter().filter(|identity| identities.contains(identity)) {
                holders.insert(identity, name.clone());
            }
            let class = Class {
                name: name.clone(),
                spec: object.spec.clone(),
                ready: object.is(ConditionType::Ready),
                terminating: object.metadata.deletion_timestamp.is_some(),
                conflict,
                identities,
            };
            classes.insert(name, class);
        }
        Self(classes)
    }

    /// The class of this name.
    pub fn get(&self, name: &str) -> Option<&Class> {
        self.0.get(name)
    }

    /// Every class.
    pub fn iter(&self) -> impl Iterator<Item = &Class> {
        self.0.values()
    }
}

/// Those of `classes` that share the highest priority.
pub(crate) fn highest<'a>(classes: impl IntoIterator<Item = &'a Class>) -> Vec<&'a Class> {
    let mut classes: Vec<_> = classes.into_iter().collect();
    let top = classes.iter().map(|class| class.spec.priority).max();
    classes.retain(|class| Some(class.spec.priority) == top);
    classes
}

pub(crate) fn names(classes: &[&Class]) -> Vec<ClassName> {
    classes.iter().map(|class| class.name.clone()).collect()
}
