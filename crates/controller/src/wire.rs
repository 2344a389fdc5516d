//! Objects that others write, read without the times that they choose. Kubernetes stores times that jiff cannot hold, and
//! one such object would fail a whole list.

use std::collections::BTreeMap;

use k8s_openapi::{
    ByteString,
    api::{certificates::v1 as certificates, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, api::ObjectMeta};
use serde::{Deserialize, Deserializer};
use serde_json::Value;

fn identity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ObjectMeta, D::Error> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Identity {
        name: Option<String>,
        resource_version: Option<String>,
        creation_timestamp: Option<Time>,
        annotations: Option<BTreeMap<String, String>>,
    }
    let Identity { name, resource_version, creation_timestamp, annotations } = Identity::deserialize(deserializer)?;
    Ok(ObjectMeta { name, resource_version, creation_timestamp, annotations, ..ObjectMeta::default() })
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::ConfigMap)]
pub(crate) struct ConfigMap {
    #[serde(deserialize_with = "identity")]
    metadata: ObjectMeta,
    #[serde(default)]
    pub(crate) data: BTreeMap<String, String>,
}

/// A Node's taints, to be written back as they came.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Node)]
pub(crate) struct Tainted {
    #[serde(deserialize_with = "identity")]
    metadata: ObjectMeta,
    #[serde(default)]
    pub(crate) spec: Taints,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Taints {
    pub(crate) taints: Vec<Value>,
}

/// A Service's load balancer addresses.
#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = core::Service)]
pub(crate) struct Addressed {
    #[serde(deserialize_with = "identity")]
    metadata: ObjectMeta,
    #[serde(default)]
    status: Value,
}

impl Addressed {
    pub(crate) fn addresses(&self) -> Vec<String> {
        let ingress = self.status["loadBalancer"]["ingress"].as_array().into_iter().flatten();
        ingress.filter_map(|it| it["ip"].as_str().or(it["hostname"].as_str())).map(Into::into).collect()
    }
}

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = certificates::CertificateSigningRequest)]
pub(crate) struct SigningRequest {
    #[serde(deserialize_with = "identity")]
    metadata: ObjectMeta,
    spec: certificates::CertificateSigningRequestSpec,
    #[serde(default)]
    status: SigningStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct SigningStatus {
    certificate: Option<ByteString>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Condition {
    r#type: String,
    status: String,
}

impl From<SigningRequest> for certificates::CertificateSigningRequest {
    fn from(SigningRequest { metadata, spec, status }: SigningRequest) -> Self {
        let conditions = status.conditions.into_iter().map(|Condition { r#type, status }| {
            certificates::CertificateSigningRequestCondition { type_: r#type, status, ..Default::default() }
        });
        let (certificate, conditions) = (status.certificate, Some(conditions.collect()));
        Self { metadata, spec, status: Some(certificates::CertificateSigningRequestStatus { certificate, conditions }) }
    }
}
