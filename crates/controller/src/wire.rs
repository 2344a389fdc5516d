//! Reduced forms of the other objects and fields that the controller reads.

use std::collections::BTreeMap;

use k8s_openapi::{
    api::{certificates::v1 as certificates, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::api::ObjectMeta;
use metes_attest::Request;
use metes_client::{
    Facts, Slim,
    wire::{Object, Taint},
};

pub(crate) type ConfigMap = Slim<Data>;
pub(crate) type SigningRequest = Slim<KubeletRequest>;

#[derive(Clone, Debug)]
pub(crate) struct Data(pub(crate) BTreeMap<String, String>);

impl Facts for Data {
    type Full = core::ConfigMap;

    fn read(object: Object) -> Self {
        Self(object.data)
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Taints(pub(crate) Vec<Taint>);

impl Facts for Taints {
    type Full = core::Node;

    fn read(object: Object) -> Self {
        Self(object.spec.taints)
    }
}

/// The addresses of a Service's load balancer.
#[derive(Clone, Debug)]
pub(crate) struct Addresses(pub(crate) Vec<String>);

impl Facts for Addresses {
    type Full = core::Service;

    fn read(object: Object) -> Self {
        Self(object.status.load_balancer.ingress.into_iter().filter_map(|it| it.ip.or(it.hostname)).collect())
    }
}

/// `None` for a CertificateSigningRequest that says nothing about how a kubelet joined.
#[derive(Clone, Debug)]
pub(crate) struct KubeletRequest(pub(crate) Option<Request>);

impl Facts for KubeletRequest {
    type Full = certificates::CertificateSigningRequest;

    fn read(Object { metadata, spec, status, .. }: Object) -> Self {
        let conditions = status.conditions.into_iter().map(|it| certificates::CertificateSigningRequestCondition {
            type_: it.kind,
            status: it.status,
            ..Default::default()
        });
        Self(Request::read(Self::Full {
            metadata: ObjectMeta {
                name: Some(metadata.name),
                resource_version: metadata.resource_version,
                creation_timestamp: metadata.creation_timestamp.map(Time),
                annotations: Some(metadata.annotations),
                ..ObjectMeta::default()
            },
            spec: certificates::CertificateSigningRequestSpec {
                request: spec.request,
                signer_name: spec.signer_name,
                username: spec.username,
                groups: spec.groups,
                ..Default::default()
            },
            status: Some(certificates::CertificateSigningRequestStatus {
                certificate: status.certificate,
                conditions: Some(conditions.collect()),
            }),
        }))
    }
}
