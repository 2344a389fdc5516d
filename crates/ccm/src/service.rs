//! The parts of a Service that this CCM needs.

use std::{net::IpAddr, sync::Arc};

use kube::{Resource, ResourceExt, api::ObjectMeta};
use metes_client::{Slim, Subject};
use metes_policy::service::Service as Facts;
use serde::Deserialize;
use serde_json::Value;

use crate::{
    LoadBalancerIngress, Service,
    store::{Cached, Key, Seen},
};

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Service)]
#[serde(try_from = "Value")]
pub(crate) struct StoredService {
    metadata: ObjectMeta,
    rest: Service,
    pub(crate) facts: Facts,
}

impl TryFrom<Value> for StoredService {
    type Error = serde_json::Error;

    /// Drops the managed fields and conditions, which a provider does not need. Clients can store timestamps there that
    /// no date type can parse, and one such Service would fail the list of all Services.
    fn try_from(mut object: Value) -> Result<Self, Self::Error> {
        let facts = Slim::<Facts>::deserialize(&object)?.facts;
        for pointer in ["/metadata/managedFields", "/status/conditions"] {
            object.pointer_mut(pointer).map(Value::take);
        }
        let mut rest = Service::deserialize(object)?;
        Ok(Self { metadata: std::mem::take(&mut rest.metadata), rest, facts })
    }
}

/// A cached Service. For one that this CCM does not own, only the addresses are kept.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Entry {
    key: Key,
    pub(crate) uid: Arc<str>,
    pub(crate) addresses: Vec<IpAddr>,
    pub(crate) own: Option<Arc<Own>>,
}

/// A Service whose load balancer this CCM may have to create or delete.
#[derive(PartialEq)]
pub(crate) struct Own {
    pub(crate) service: Service,
    pub(crate) facts: Facts,
}

impl Entry {
    pub(crate) fn read(stored: StoredService, is_own: impl Fn(&Facts) -> bool) -> Seen<Self> {
        let StoredService { metadata, rest, facts } = stored;
        let service = Service { metadata, ..rest };
        let key = format!("{}/{}", service.namespace().unwrap_or_default(), service.name_any()).into();
        let (uid, version) = (service.uid().unwrap_or_default().into(), service.resource_version());
        let addresses = ingress(&service).iter().filter_map(|it| it.ip.as_ref()?.parse().ok()).collect();
        let own = is_own(&facts).then(|| Arc::new(Own { service, facts }));
        Seen::new(Self { key, uid, addresses, own }, version.as_deref())
    }
}

impl Cached for Entry {
    fn key(&self) -> Key {
        self.key.clone()
    }

    fn uid(&self) -> &str {
        &self.uid
    }
}

impl Own {
    pub(crate) fn subject(&self) -> Subject {
        let Facts { namespace, name, .. } = &self.facts;
        Subject { namespace: Some(namespace.to_string()), name: name.to_string(), uid: self.uid().into() }
    }

    pub(crate) fn uid(&self) -> &str {
        self.service.metadata.uid.as_deref().unwrap_or_default()
    }

    pub(crate) fn version(&self) -> &str {
        self.service.metadata.resource_version.as_deref().unwrap_or_default()
    }
}

pub(crate) fn ingress(service: &Service) -> &[LoadBalancerIngress] {
    service.status.as_ref().and_then(|status| status.load_balancer.as_ref()?.ingress.as_deref()).unwrap_or_default()
}
