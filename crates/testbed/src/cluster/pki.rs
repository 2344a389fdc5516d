//! The cluster's certificate authority.

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair,
};

pub(super) struct Pki {
    issuer: Issuer<'static, KeyPair>,
    pub(super) ca: String,
    pub(super) ca_der: Vec<u8>,
}

/// A certificate and its key, as PEM.
pub(super) struct Credential {
    pub(super) certificate: String,
    pub(super) key: String,
}

impl Pki {
    pub(super) fn new() -> Self {
        let mut params = named("testbed-ca", &[]);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        let key = KeyPair::generate().unwrap();
        let ca = params.self_signed(&key).unwrap();
        Self { issuer: Issuer::new(params, key), ca: ca.pem(), ca_der: ca.der().to_vec() }
    }

    /// The authority's key as PEM, with which kube-controller-manager signs kubelets' certificates.
    pub(super) fn key(&self) -> String {
        self.issuer.key().serialize_pem()
    }

    pub(super) fn server(&self, hosts: &[&str]) -> Credential {
        self.issue(named("kube-apiserver", hosts), ExtendedKeyUsagePurpose::ServerAuth)
    }

    pub(super) fn user(&self, name: &str, groups: &[&str]) -> Credential {
        // Groups are organizations. rcgen keeps one value per attribute type, and has two ways to spell this one.
        let slots = [DnType::OrganizationName, DnType::CustomDnType(vec![2, 5, 4, 10])];
        assert!(groups.len() <= slots.len(), "a test user can be in two groups at most, not {groups:?}");
        let mut params = named(name, &[]);
        for (slot, group) in slots.into_iter().zip(groups) {
            params.distinguished_name.push(slot, *group);
        }
        self.issue(params, ExtendedKeyUsagePurpose::ClientAuth)
    }

    fn issue(&self, mut params: CertificateParams, usage: ExtendedKeyUsagePurpose) -> Credential {
        params.extended_key_usages = vec![usage];
        let key = KeyPair::generate().unwrap();
        Credential { certificate: params.signed_by(&key, &self.issuer).unwrap().pem(), key: key.serialize_pem() }
    }
}

fn named(common_name: &str, hosts: &[&str]) -> CertificateParams {
    let mut params = CertificateParams::new(hosts.iter().map(ToString::to_string).collect::<Vec<_>>()).unwrap();
    params.distinguished_name = DistinguishedName::new();
    params.distinguished_name.push(DnType::CommonName, common_name);
    params
}
