//! JWT-SVIDs and clouds' identity tokens. The audience binds a token to its Node.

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

use super::{Inputs, LEEWAY, Trusted, expired, not_yet_valid, time};
use crate::{EvidenceError, Facts, Reason, audience, error::shown};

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
    Reason::Malformed.because(format!("the evidence is not a JWT: {}", shown(problem)))
}

fn supports(key: &Jwk, algorithm: Algorithm) -> bool {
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

pub(super) fn verify(
    spec: &JwtAttestor,
    keys: &Trusted<Vec<Jwk>>,
    token: &str,
    inputs: &Inputs<'_>,
) -> Result<Facts, EvidenceError> {
    // The issuer is checked first, so that a token does not wait for another issuer's keys.
    let claims: Value = insecure_decode_claims(token).map_err(malformed)?;
    let facts = facts(spec, &claims)?;
    check_signature(keys, token)?;
    check_times(&claims, inputs)?;
    check_audience(&spec.audience, &claims, inputs)?;
    Ok(facts)
}

fn facts(spec: &JwtAttestor, claims: &Value) -> Result<Facts, EvidenceError> {
    let [issuer, subject] = ["iss", "sub"].map(|name| claims[name].as_str().unwrap_or_default());
    if let Some(wanted) = spec.issuer.as_ref().filter(|wanted| *wanted != issuer) {
        return Err(Reason::UnknownIssuer.because(format!("the token's issuer is {}, not {wanted:?}", shown(issuer))));
    }
    let mut facts = match &spec.trust_domain {
        Some(domain) => Facts::of_spiffe_id(subject, domain)?,
        None => Facts { subject: subject.into(), ..Facts::default() },
    };
    let Some(at) = &spec.claims else { return Ok(facts) };
    let Facts { account, region, zone, instance, .. } = &mut facts;
    for (fact, pointer) in [(account, &at.account), (region, &at.region), (zone, &at.zone), (instance, &at.instance)] {
        match pointer.as_ref().map(|pointer| claims.pointer(pointer)) {
            Some(Some(Value::String(text))) => fact.clone_from(text),
            Some(Some(Value::Number(number))) => *fact = number.to_string(),
            Some(_) => fact.clear(),
            None => {}
        }
    }
    Ok(facts)
}

fn check_signature(keys: &Trusted<Vec<Jwk>>, token: &str) -> Result<(), EvidenceError> {
    let header = BASE64_URL_SAFE_NO_PAD.decode(token.split('.').next().unwrap_or_default()).map_err(malformed)?;
    let Header { alg, kid } = serde_json::from_slice(&header).map_err(malformed)?;
    let algorithm =
        alg.parse::<Algorithm>().ok().filter(|it| it.family() != AlgorithmFamily::Hmac).ok_or_else(|| {
            let message =
                format!("the token's alg is {}; only RS*, PS*, ES256, ES384 and EdDSA are accepted", shown(&alg));
            Reason::ForbiddenAlgorithm.because(message)
        })?;
    let keys = keys.as_ref().map_err(Clone::clone)?;
    let mut named: Vec<_> = keys.iter().filter(|key| kid.is_none() || key.common.key_id == kid).collect();
    let kid = shown(kid.unwrap_or_default());
    if named.is_empty() {
        return Err(Reason::UnknownKey.because(format!("the issuer has no key with the ID {kid}")));
    }
    named.retain(|key| supports(key, algorithm));
    if named.is_empty() {
        return Err(Reason::WrongKeyType.because(format!("the issuer's key {kid} cannot be used with {alg}")));
    }
    // The claims are checked separately, against the caller's clock, so that each has its own reason.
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
    Err(Reason::BadSignature.because(format!("the issuer's key {kid} did not sign the token")))
}

fn check_audience(base: &str, claims: &Value, inputs: &Inputs<'_>) -> Result<(), EvidenceError> {
    let given = audiences(claims);
    let wanted = audience(base, &inputs.node.name, &inputs.node.uid);
    if given.contains(&wanted.as_str()) {
        return Ok(());
    }
    let is_for_a_node = given.iter().any(|it| it.starts_with(&format!("{base}/nodes/")));
    let reason = if is_for_a_node { Reason::OtherNode } else { Reason::WrongAudience };
    Err(reason.because(format!("the token's audience is {}, not {wanted:?}", shown(given.join(", ")))))
}

fn check_times(claims: &Value, inputs: &Inputs<'_>) -> Result<(), EvidenceError> {
    let read = |name: &str| match &claims[name] {
        Value::Null if name != "exp" => Ok(None),
        value => value
            .as_f64()
            .map(|seconds| Some(time(seconds as i64)))
            .ok_or_else(|| Reason::Malformed.because(format!("the token's {name} claim must be a time in seconds"))),
    };
    match (read("exp")?, read("nbf")?.max(read("iat")?)) {
        (Some(end), _) if inputs.now.duration_since(end) > LEEWAY => Err(expired("the token", end)),
        (_, Some(start)) if start.duration_since(inputs.now) > LEEWAY => Err(not_yet_valid("the token", start)),
        _ => Ok(()),
    }
}
