//! Validates single values. What the API server would refuse is refused here, where the line is known.

use std::net::IpAddr;

use metes_ccm::is_reserved_label;

type Checked<T> = Result<T, String>;

/// Whether `text` begins and ends with an `is_edge` byte, and has only such bytes and `inner` in between.
fn is_word(text: &str, is_edge: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.first().is_some_and(is_edge)
        && bytes.last().is_some_and(is_edge)
        && bytes.iter().all(|byte| is_edge(byte) || inner.contains(byte))
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253
        && text.split('.').all(|part| is_word(part, |byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9'), b"-"))
}

fn is_label_word(text: &str) -> bool {
    text.len() <= 63 && is_word(text, u8::is_ascii_alphanumeric, b"-_.")
}

/// The name of a Node, a Secret or a namespace, or an annotation's prefix.
pub(super) fn object_name(text: String) -> Checked<String> {
    if is_subdomain(&text) {
        return Ok(text);
    }
    Err(format!("{text:?} must be at most 253 lowercase letters, digits, dots and dashes, as in Kubernetes"))
}

pub(super) fn provider_id(text: String) -> Checked<String> {
    match !text.is_empty() && !text.contains(|it: char| it.is_whitespace() || it.is_control()) {
        true => Ok(text),
        false => Err(format!("{text:?} must look like metal://rack1-a, with no spaces; omit it to use the default")),
    }
}

pub(super) fn label_value(text: String) -> Checked<String> {
    match text.is_empty() || is_label_word(&text) {
        true => Ok(text),
        false => Err(format!(
            "{text:?} becomes the value of a label or a taint, so it must be at most 63 letters and digits, with - _ . only in between"
        )),
    }
}

fn is_key(text: &str) -> bool {
    let (prefix, name) = text.split_once('/').map_or((None, text), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_subdomain) && is_label_word(name)
}

pub(super) fn taint_key(text: &str) -> Checked<()> {
    if !is_key(text) {
        Err(format!("{text:?} is not a valid taint key; write it like gpu or example.com/gpu"))
    } else if metes_api::is_reserved_key(text) {
        Err(format!("the key {text:?} is reserved for Kubernetes or metes; use a key of your own domain"))
    } else {
        Ok(())
    }
}

pub(super) fn label_key(text: &str) -> Checked<()> {
    if !is_key(text) {
        Err(format!("{text:?} is not a valid label key; write it like rack or example.com/rack"))
    } else if is_reserved_label(text) {
        Err(format!(
            "no CCM may set the label {text:?}; remove it from the file, and use the fields instanceType, region or zone, or a label of your own domain"
        ))
    } else {
        Ok(())
    }
}

pub(super) fn host_name(text: &str) -> Checked<String> {
    let is_valid = is_subdomain(&text.trim_end_matches('.').to_ascii_lowercase());
    if is_valid { Ok(text.into()) } else { Err(format!("{text:?} is not a valid host name")) }
}

pub(super) fn ip(text: &str) -> Checked<IpAddr> {
    text.trim().parse().map_err(|_| format!("{text:?} must be an IP address, with no prefix length or leading zeros"))
}

pub(super) fn asn(text: &str) -> Checked<u32> {
    let asn = text.trim().parse().ok().filter(|asn| *asn > 0);
    asn.ok_or_else(|| format!("{text:?} must be a number from 1 to {}", u32::MAX))
}

/// The one of `choices` that `text` names, ignoring case.
pub(super) fn one_of<T: Clone>(text: &str, choices: &[(&str, T)]) -> Checked<T> {
    let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
    found
        .map(|(_, value)| value.clone())
        .ok_or_else(|| format!("{text:?} must be one of {}", metes_policy::list(choices.iter().map(|(name, _)| name))))
}
