//! Reduced forms of the other objects and fields that the controller reads.

use std::{fmt::Debug, marker::PhantomData};

use k8s_openapi::{
    api::{certificates::v1 as certificates, core::v1 as core},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Resource, api::ObjectMeta};
use metes_attest::Request;
use metes_client::{Facts, Slim, wire::Object};

pub(crate) type ConfigMap = Slim<Decoded<core::ConfigMap>>;
pub(crate) type SigningRequest = Slim<KubeletRequest>;

/// Every field that metes decodes of an object of kind `K`, for a reader that does not keep the object.
#[derive(Clone, Debug)]
pub(crate) struct Decoded<K>(pub(crate) Object, PhantomData<K>);

impl<K: Resource<DynamicType = ()> + Clone + Debug + Send + 'static> Facts for Decoded<K> {
    type Full = K;

    fn read(object: Object) -> Self {
        Self(object, PhantomData)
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
