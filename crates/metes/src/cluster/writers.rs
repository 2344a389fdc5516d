//! Finds out which program wrote each Service's load balancer address.

use std::collections::BTreeMap;

use anyhow::Result;
use k8s_openapi::api::core::v1::Service;
use kube::ResourceExt;
use metes_client::{Facts, wire};

use super::Cluster;

#[derive(Clone, Debug)]
struct AddressWriter(Option<String>);

impl Facts for AddressWriter {
    type Full = Service;

    fn read(object: wire::Object) -> Self {
        Self(object.metadata.address_writer().map(Into::into))
    }
}

/// The field manager that last wrote each Service's address, by `namespace/name`.
pub(crate) type Writers = BTreeMap<String, String>;

pub(crate) async fn address_writers(cluster: &Cluster) -> Result<Writers> {
    let services = cluster.list::<AddressWriter>(None).await?.into_iter();
    Ok(services.filter_map(|it| Some((format!("{}/{}", it.namespace()?, it.name_any()), it.facts.0?))).collect())
}
