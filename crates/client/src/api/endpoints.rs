//! Finds the Nodes on which a Service's pods run.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::api::discovery::v1::EndpointSlice;
use kube::{
    Api, Client, ResourceExt,
    api::{ApiResource, DynamicObject, ListParams},
};
use metes_policy::service::Service;

use crate::{PAGE_SIZE, list_pages};

const SERVICE_NAME: &str = "kubernetes.io/service-name";
/// How many Services one request names, which bounds the length of its URL.
const NAMES_PER_REQUEST: usize = 100;

/// The Nodes with a ready endpoint of each Service, by `NAMESPACE/NAME`.
pub type Endpoints = BTreeMap<String, BTreeSet<String>>;

/// The names of the Services for which it matters where their pods run.
pub fn local_names<'a>(services: impl Iterator<Item = &'a Service>) -> BTreeSet<String> {
    services.filter(|it| it.is_local && it.stamp.is_some()).map(|it| it.name.to_string()).collect()
}

/// Reads the endpoints of the Services with these names, in any namespace.
pub async fn read(client: &Client, names: &BTreeSet<String>) -> kube::Result<Endpoints> {
    let api = Api::<DynamicObject>::all_with(client.clone(), &ApiResource::erase::<EndpointSlice>(&()));
    let mut found = Endpoints::new();
    for names in Vec::from_iter(names.iter().map(String::as_str)).chunks(NAMES_PER_REQUEST) {
        let params = ListParams::default().labels(&format!("{SERVICE_NAME} in ({})", names.join(","))).limit(PAGE_SIZE);
        let add = |slice: DynamicObject| {
            let (Some(namespace), Some(name)) = (slice.namespace(), slice.labels().get(SERVICE_NAME)) else { return };
            let endpoints = slice.data["endpoints"].as_array().into_iter().flatten();
            let hosts =
                endpoints.filter(|it| it["conditions"]["ready"] != false).filter_map(|it| it["nodeName"].as_str());
            found.entry(format!("{namespace}/{name}")).or_default().extend(hosts.map(String::from));
        };
        list_pages(&api, params, add).await?;
    }
    Ok(found)
}
