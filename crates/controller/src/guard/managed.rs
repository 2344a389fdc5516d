//! Reads and writes the objects that the controller manages: admission policies, and the gateways' RBAC and Leases.

use k8s_openapi::api::{
    admissionregistration::v1::{ValidatingAdmissionPolicy, ValidatingAdmissionPolicyBinding},
    coordination::v1::Lease,
    rbac::v1::{ClusterRoleBinding, Role, RoleBinding},
};
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams, PartialObjectMeta, PostParams},
};
use metes_api::keys;
use metes_client::{code, timed};
use serde_json::Value;

pub(crate) struct Kind {
    pub(crate) name: String,
    api: Api<DynamicObject>,
    /// For a metadata-only watch that detects changes.
    pub(crate) metadata: Api<PartialObjectMeta<DynamicObject>>,
}

pub(crate) struct Failure {
    /// What could not be done, such as `write the Role metes:gateway:aws`.
    pub(crate) attempt: String,
    pub(crate) error: kube::Error,
}

pub(crate) struct Kinds {
    /// The policies, then their bindings.
    pub(crate) guard: [Kind; 2],
    pub(crate) access: [Kind; 4],
}

impl Kinds {
    pub(crate) fn new(client: &Client) -> Self {
        let global = |kind| Kind::global(client, kind);
        let local = |kind: ApiResource| Kind {
            api: Api::namespaced_with(client.clone(), keys::NAMESPACE, &kind),
            metadata: Api::namespaced_with(client.clone(), keys::NAMESPACE, &kind),
            name: kind.kind,
        };
        Self {
            guard: [
                global(ApiResource::erase::<ValidatingAdmissionPolicy>(&())),
                global(ApiResource::erase::<ValidatingAdmissionPolicyBinding>(&())),
            ],
            access: [
                local(ApiResource::erase::<Lease>(&())),
                local(ApiResource::erase::<Role>(&())),
                local(ApiResource::erase::<RoleBinding>(&())),
                global(ApiResource::erase::<ClusterRoleBinding>(&())),
            ],
        }
    }

    pub(crate) fn all(&self) -> impl DoubleEndedIterator<Item = &Kind> {
        self.guard.iter().chain(&self.access)
    }
}

/// Deletes the mutating policies, the gateways' RBAC and Leases, and then the guard. The controller must not be running.
pub async fn remove_managed(client: &Client) -> kube::Result<()> {
    crate::injection::remove_policies(client, |_| true).await?;
    let kinds = Kinds::new(client);
    for kind in kinds.all().rev() {
        kind.converge(std::iter::empty(), |_| false).await.map_err(|failure| failure.error)?;
    }
    Ok(())
}

impl Kind {
    pub(crate) fn global(client: &Client, kind: ApiResource) -> Self {
        Self {
            api: Api::all_with(client.clone(), &kind),
            metadata: Api::all_with(client.clone(), &kind),
            name: kind.kind,
        }
    }

    /// Kubernetes 1.30 leaves `items` out of an empty list of policies or bindings, which the client cannot read.
    pub(crate) async fn list(&self) -> kube::Result<Vec<DynamicObject>> {
        #[derive(serde::Deserialize)]
        struct List {
            items: Option<Vec<DynamicObject>>,
        }
        let params = ListParams::default().labels(&keys::selector(keys::MANAGED_BY));
        let request = kube::core::Request::new(self.api.resource_url()).list(&params);
        let request = request.map_err(kube::Error::BuildRequest)?;
        let list: List = timed(self.api.clone().into_client().request(request)).await?;
        Ok(list.items.unwrap_or_default())
    }

    /// Makes the managed objects of this kind match `wanted`, but deletes no object for which `is_spared` is true.
    ///
    /// A write that the API server refuses does not block the others. The first refusal is returned at the end.
    pub(crate) async fn converge(
        &self,
        wanted: impl Iterator<Item = &Value>,
        is_spared: impl Fn(&DynamicObject) -> bool,
    ) -> Result<(), Failure> {
        let failure = |verb, name: &str, error| Failure { attempt: format!("{verb} the {} {name}", self.name), error };
        let mut live = self.list().await.map_err(|error| failure("list", "objects", error))?;
        let mut outcome = Ok(());
        for object in wanted {
            let name = object["metadata"]["name"].as_str().unwrap_or_default();
            let listed = live.iter().position(|live| live.name_any() == name).map(|index| live.swap_remove(index));
            match self.write(object, listed).await.map_err(|error| failure("write", name, error)) {
                Err(unanswered) if code(&unanswered.error).is_none() => return Err(unanswered),
                written => outcome = outcome.and(written),
            }
        }
        for name in live.iter().filter(|object| !is_spared(object)).map(ResourceExt::name_any) {
            match timed(self.api.delete(&name, &Default::default())).await.map_err(|it| failure("delete", &name, it)) {
                Err(unanswered) if code(&unanswered.error).is_none() => return Err(unanswered),
                Err(refused) if code(&refused.error) != Some(404) => outcome = outcome.and(Err(refused)),
                _ => {}
            }
        }
        outcome
    }

    /// Creates or updates `object` if needed. An object that was not `listed` may exist and only have lost its label.
    async fn write(&self, object: &Value, listed: Option<DynamicObject>) -> kube::Result<()> {
        let mut object: DynamicObject = serde_json::from_value(object.clone()).map_err(kube::Error::SerdeError)?;
        object.labels_mut().insert(keys::MANAGED_BY.0.into(), keys::MANAGED_BY.1.into());
        let name = object.name_any();
        let present = match listed {
            Some(listed) => Some(listed),
            None => timed(self.api.get_opt(&name)).await?,
        };
        let Some(present) = present else {
            return timed(self.api.create(&PostParams::default(), &object)).await.map(drop);
        };
        let mut next = present.clone();
        next.labels_mut().append(object.labels_mut());
        if let Some(annotations) = &mut object.metadata.annotations {
            next.annotations_mut().append(annotations);
        }
        if let (Value::Object(next), Value::Object(fields)) = (&mut next.data, object.data) {
            next.extend(fields);
        }
        if (&next.metadata, &next.data) != (&present.metadata, &present.data) {
            next.types = object.types;
            timed(self.api.replace(&name, &PostParams::default(), &next)).await?;
        }
        Ok(())
    }
}
