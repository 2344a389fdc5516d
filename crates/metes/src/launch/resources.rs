//! The resource requests and limits of the gateway's container.

use std::{collections::BTreeMap, str::FromStr};

use serde_json::{Value, json};

const NAMES: [&str; 3] = ["cpu", "memory", "ephemeral-storage"];
const SUFFIXES: [&str; 10] = ["", "m", "k", "M", "G", "T", "Ki", "Mi", "Gi", "Ti"];

/// Quantities by resource name, written as for `kubectl set resources`.
#[derive(Clone)]
pub(crate) struct Resources(BTreeMap<String, String>);

fn is_quantity(text: &str) -> bool {
    let number = text.trim_end_matches(|it: char| it.is_ascii_alphabetic());
    let is_decimal = number.chars().all(|it| it.is_ascii_digit() || it == '.') && number.parse::<f64>().is_ok();
    is_decimal && SUFFIXES.contains(&&text[number.len()..])
}

impl FromStr for Resources {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| match entry.trim().split_once('=') {
            Some((name, quantity)) if NAMES.contains(&name) && is_quantity(quantity) => {
                Ok((name.into(), quantity.into()))
            }
            _ => Err(format!(
                "{entry:?} is not NAME=QUANTITY, such as cpu=100m or memory=64Mi; the names are {}",
                NAMES.join(", ")
            )),
        };
        text.split(',').map(entry).collect::<Result<_, _>>().map(Self)
    }
}

pub(crate) fn of_gateway(requests: Option<Resources>, limits: Option<Resources>) -> Value {
    let mut resources = json!({"requests": {"cpu": "10m", "memory": "24Mi"}});
    for (part, given) in [("requests", requests), ("limits", limits)] {
        for (name, quantity) in given.into_iter().flat_map(|given| given.0) {
            resources[part][name] = quantity.into();
        }
    }
    resources
}
