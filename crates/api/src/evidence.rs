//! The evidence that a class requires before it owns a Node.

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Pattern, keys};

/// How much a class must know about a Node's origin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum MinimumEvidence {
    /// Values that the kubelet reports, or discovery.
    #[default]
    SelfReported,
    /// The `requested-class` label, which no kubelet can write.
    Provisioned,
    /// Evidence that one of the class's attestors has verified.
    Attested,
}

/// One kind of evidence that a class accepts, and what it must show.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("[has(self.bootstrapToken), has(self.x509), has(self.jwt), has(self.aws)].exists_one(it, it)")
        .message("give exactly one of bootstrapToken, x509, jwt and aws"),
    validation = Rule::new("!has(self.aws) || (has(self.accounts) && size(self.accounts) > 0)")
        .message("list your account IDs: without them, any AWS customer's instance would be accepted")
        .field_path(".accounts"),
    validation = Rule::new("!has(self.jwt) || has(self.jwt.trustDomain) || (has(self.subjects) && size(self.subjects) > 0) \
        || (has(self.accounts) && size(self.accounts) > 0)")
        .message("give subjects, accounts or jwt.trustDomain: a public issuer signs tokens for anybody")
)]
#[non_exhaustive]
pub struct Attestor {
    /// Accepts the bootstrap token that requested the kubelet's certificate. Nothing needs to run on the Node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub bootstrap_token: Option<BootstrapTokenAttestor>,
    /// Accepts a certificate, such as an X.509-SVID, with a signature by its private key.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub x509: Option<X509Attestor>,
    /// Accepts a token, such as a JWT-SVID or a GCP instance identity token.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub jwt: Option<JwtAttestor>,
    /// Accepts an AWS instance identity document. An instance can attest only one Node at a time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws: Option<AwsAttestor>,
    /// Patterns for the verified subject. Default: any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub subjects: Vec<Pattern>,
    /// Patterns for the verified account. Default: any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub accounts: Vec<Pattern>,
    /// Patterns for the verified region. Default: any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub regions: Vec<Pattern>,
    /// Patterns for the verified instance. Default: any.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = 16))]
    pub instances: Vec<Pattern>,
    /// A pattern that the Node's providerID must match, such as aws:///{zone}/{instance}. The verified values replace
    /// {subject}, {account}, {region}, {zone} and {instance}. Default: the providerID is not checked.
    #[serde(rename = "providerID", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    #[x_kube(validation = Rule::new("self.matches('^([^{}]|[{](subject|account|region|zone|instance)[}])*$')")
        .message("braces may hold only subject, account, region, zone or instance"))]
    pub provider_id: Option<String>,
}

/// Accepts the kubelets that joined with certain bootstrap tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct BootstrapTokenAttestor {
    /// Patterns for the token's groups, such as system:bootstrappers:aws-eu. At least one group must match a pattern.
    #[schemars(length(min = 1, max = 16))]
    pub groups: Vec<Pattern>,
}

/// Accepts certificates.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct X509Attestor {
    /// The CA certificates that the chain must lead to, as PEM or as a SPIFFE bundle.
    pub bundle: ConfigMapKey,
    /// If set, the certificate must have a SPIFFE ID in this trust domain, which is then the subject.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255), regex(pattern = TRUST_DOMAIN))]
    pub trust_domain: Option<String>,
}

const TRUST_DOMAIN: &str = "^[a-z0-9._-]+$";

/// Accepts tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
#[x_kube(
    validation = Rule::new("has(self.keys) != has(self.keysURL)").message("give exactly one of keys and keysURL"),
    validation = Rule::new("has(self.issuer) || has(self.trustDomain)")
        .message("give issuer, or trustDomain for JWT-SVIDs"),
    validation = Rule::new("!has(self.keysCA) || has(self.keysURL)").message("keysCA needs keysURL: remove keysCA")
)]
#[non_exhaustive]
pub struct JwtAttestor {
    /// The required value of the token's iss claim.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub issuer: Option<String>,
    /// If set, the token's sub claim must be a SPIFFE ID in this trust domain.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 255), regex(pattern = TRUST_DOMAIN))]
    pub trust_domain: Option<String>,
    /// The token's aud claim must contain this value followed by /nodes/NAME/UID, with the Node's name and UID.
    #[serde(default = "audience")]
    #[schemars(length(min = 1, max = 253))]
    pub audience: String,
    /// The issuer's keys, as a JWKS or a SPIFFE bundle.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub keys: Option<ConfigMapKey>,
    /// An https URL that serves the issuer's keys. The controller caches them, and follows their rotation.
    #[serde(rename = "keysURL", default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 1024), regex(pattern = "^https://[!-~]+$"))]
    pub keys_url: Option<String>,
    /// The CA certificates of the keysURL server, as PEM. Default: the system's CAs, of which the metes image has none.
    #[serde(rename = "keysCA", default, skip_serializing_if = "Option::is_none")]
    pub keys_ca: Option<ConfigMapKey>,
    /// The claims that hold the account, region, zone and instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub claims: Option<Claims>,
}

fn audience() -> String {
    keys::DEFAULT_AUDIENCE.into()
}

/// The claims of a token that describe the machine.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct Claims {
    /// A JSON Pointer to the account, such as /google/compute_engine/project_id.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = "^/"))]
    pub account: Option<String>,
    /// A JSON Pointer to the region.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = "^/"))]
    pub region: Option<String>,
    /// A JSON Pointer to the zone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = "^/"))]
    pub zone: Option<String>,
    /// A JSON Pointer to the instance.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 253), regex(pattern = "^/"))]
    pub instance: Option<String>,
}

/// Accepts instance identity documents.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct AwsAttestor {
    /// AWS's RSA certificates for your regions, as PEM.
    pub certificates: ConfigMapKey,
}

/// One value of a ConfigMap in `metes-system`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct ConfigMapKey {
    /// The name of a ConfigMap in the namespace metes-system.
    #[schemars(length(min = 1, max = 253))]
    pub config_map: String,
    /// A key in the ConfigMap's data.
    #[schemars(length(min = 1, max = 253))]
    pub key: String,
}

impl Attestor {
    /// Every ConfigMap value that the attestor reads.
    pub fn config_maps(&self) -> impl Iterator<Item = &ConfigMapKey> {
        let of_jwt = self.jwt.iter().flat_map(|jwt| jwt.keys.iter().chain(&jwt.keys_ca));
        of_jwt.chain(self.x509.iter().map(|x509| &x509.bundle)).chain(self.aws.iter().map(|aws| &aws.certificates))
    }
}
