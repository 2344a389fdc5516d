//! Tokens: JWT-SVIDs, and clouds' identity tokens. The audience binds one to its Node.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, Validation,
    dangerous::insecure_decode_claims,
    errors::ErrorKind,
    jwk::{AlgorithmParameters, EllipticCurve, Jwk},
};
use metes_api::JwtAttestor;
use serde::Deserialize;
use serde_json::Value;

use super::{Attestor, Exhibits, LEEWAY, Proof, expired, not_yet_valid, time};
use crate::{EvidenceError, Facts, Reason, Trust, audience, error::shown, evidence::Form};

pub(super) struct Jwt {
    spec: JwtAttestor,
    keys: Result<Vec<Jwk>, EvidenceError>,
}

/// The library's own type cannot hold an algorithm that it does not know, such as `none`.
#[derive(Deserialize)]
struct Header {
    alg: String,
    kid: Option<String>,
}

/// The claim `aud`, which is one string or several.
pub(crate) fn audiences(claims: &Value) -> Vec<&str> {
    let aud = &claims["aud"];
    aud.as_array().map_or(std::slice::from_ref(aud), Vec::as_slice).iter().filter_map(Value::as_str).collect()
}

fn malformed(problem: impl std::fmt::Display) -> EvidenceError {
    Reason::Malformed.because(format!("it is not a JWT: {}", shown(problem)))
}

fn suits(key: &Jwk, algorithm: Algorithm) -> bool {
    let is_of_type = match &key.algorithm {
        AlgorithmParameters::RSA(_) => algorithm.family() == AlgorithmFamily::Rsa,
        AlgorithmParameters::EllipticCurve(key) => {
            matches!(
                (&key.curve, algorithm),
                (EllipticCurve::P256, Algorithm::ES256) | (EllipticCurve::P384, Algorithm::ES384)
            )
        }
        AlgorithmParameters::OctetKeyPair(_) => algorithm == Algorithm::EdDSA,
        _ => false,
    };
    is_of_type && key.common.key_algorithm.is_none_or(|meant| meant.to_string().parse() == Ok(algorithm))
}

impl Jwt {
    pub(super) fn new(spec: &JwtAttestor, trust: &Trust) -> Self {
        Self { spec: spec.clone(), keys: trust.keys(spec) }
    }

    fn check(&self, token: &str, exhibits: &Exhibits<'_>) -> Result<Proof, EvidenceError> {
        // Whose token it claims to be comes first, so that it does not wait for another issuer's keys.
        let claims: Value = insecure_decode_claims(token).map_err(malformed)?;
        let facts = self.facts(&claims)?;
        self.check_signature(token)?;
        check_times(&claims, exhibits)?;
        self.check_audience(&claims, exhibits)?;
        Ok(Proof { kind: "jwt", facts, ..Proof::default() })
    }

    fn facts(&self, claims: &Value) -> Result<Facts, EvidenceError> {
        let [issuer, subject] = ["iss", "sub"].map(|name| claims[name].as_str().unwrap_or_default());
        if let Some(wanted) = self.spec.issuer.as_ref().filter(|wanted| *wanted != issuer) {
            return Err(Reason::UnknownIssuer.because(format!("its issuer is {}, not {wanted:?}", shown(issuer))));
        }
        let mut facts = match &self.spec.trust_domain {
            Some(domain) => Facts::of_spiffe_id(subject, domain)?,
            None => Facts { subject: subject.into(), ..Facts::default() },
        };
        let Some(at) = &self.spec.claims else { return Ok(facts) };
        let Facts { account, region, zone, instance, .. } = &mut facts;
        for (fact, pointer) in
            [(account, &at.account), (region, &at.region), (zone, &at.zone), (instance, &at.instance)]
        {
            match pointer.as_ref().map(|pointer| claims.pointer(pointer)) {
                Some(Some(Value::String(text))) => fact.clone_from(text),
                Some(Some(Value::Number(number))) => *fact = number.to_string(),
                Some(_) => fact.clear(),
                None => {}
            }
        }
        Ok(facts)
    }

    fn check_signature(&self, token: &str) -> Result<(), EvidenceError> {
        let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap_or_default()).map_err(malformed)?;
        let Header { alg, kid } = serde_json::from_slice(&header).map_err(malformed)?;
        let algorithm =
            alg.parse::<Algorithm>().ok().filter(|it| it.family() != AlgorithmFamily::Hmac).ok_or_else(|| {
                Reason::ForbiddenAlgorithm
                    .because(format!("its alg is {}; only RS*, PS*, ES256, ES384 and EdDSA count", shown(&alg)))
            })?;
        let keys = self.keys.as_ref().map_err(Clone::clone)?;
        let mut named: Vec<_> = keys.iter().filter(|key| kid.is_none() || key.common.key_id == kid).collect();
        let kid = shown(kid.unwrap_or_default());
        if named.is_empty() {
            return Err(Reason::UnknownKey.because(format!("the issuer's keys have none with the ID {kid}")));
        }
        named.retain(|key| suits(key, algorithm));
        if named.is_empty() {
            return Err(Reason::WrongKeyType.because(format!("the issuer's key {kid} is not one for {alg}")));
        }
        // The claims are checked apart, against the caller's clock and each with a reason of its own.
        let mut signature_only = Validation::new(algorithm);
        (signature_only.validate_exp, signature_only.validate_aud) = (false, false);
        signature_only.required_spec_claims.clear();
        for key in named.into_iter().filter_map(|key| DecodingKey::from_jwk(key).ok()) {
            match jsonwebtoken::decode::<Value>(token, &key, &signature_only) {
                Ok(_) => return Ok(()),
                Err(error) if *error.kind() == ErrorKind::InvalidSignature => {}
                Err(error) => return Err(malformed(error)),
            }
        }
        Err(Reason::BadSignature.because(format!("the issuer's key {kid} has not signed it")))
    }

    fn check_audience(&self, claims: &Value, exhibits: &Exhibits<'_>) -> Result<(), EvidenceError> {
        let (base, given) = (&self.spec.audience, audiences(claims));
        let wanted = audience(base, &exhibits.node.name, &exhibits.node.uid);
        if given.contains(&wanted.as_str()) {
            return Ok(());
        }
        let is_for_a_node = given.iter().any(|it| it.starts_with(&format!("{base}/nodes/")));
        let reason = if is_for_a_node { Reason::OtherNode } else { Reason::WrongAudience };
        Err(reason.because(format!("its audience is {}, not {wanted:?}", shown(given.join(", ")))))
    }
}

fn check_times(claims: &Value, exhibits: &Exhibits<'_>) -> Result<(), EvidenceError> {
    let read = |name: &str| match &claims[name] {
        Value::Null if name != "exp" => Ok(None),
        value => value
            .as_f64()
            .map(|seconds| Some(time(seconds as i64)))
            .ok_or_else(|| Reason::Malformed.because(format!("its claim {name} must be a time in seconds"))),
    };
    match (read("exp")?, read("nbf")?.max(read("iat")?)) {
        (Some(end), _) if exhibits.now.duration_since(end) > LEEWAY => Err(expired("the token", end)),
        (_, Some(start)) if start.duration_since(exhibits.now) > LEEWAY => Err(not_yet_valid("the token", start)),
        _ => Ok(()),
    }
}

impl Attestor for Jwt {
    fn verify(&self, exhibits: &Exhibits<'_>) -> Option<Result<Proof, EvidenceError>> {
        let Form::Jwt(token) = &exhibits.evidence?.0 else { return None };
        Some(self.check(token, exhibits))
    }
}
