//! Nodes and Services as the command line names them.

use std::str::FromStr;

use anyhow::{Result, anyhow, bail};
use metes_api::ClassName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Node(String),
    Service {
        namespace: String,
        name: String,
    },
    /// The Nodes that match `--selector`.
    Nodes,
    Services,
}

/// Parses `OBJECT... CLASS`.
pub(crate) fn parse(words: &[String]) -> Result<(Vec<Target>, ClassName)> {
    let [targets @ .., class] = words else { bail!("name the objects, then the class") };
    if targets.is_empty() || class.contains('/') {
        bail!("name the objects, then the class: metes assign node/NAME CLASS");
    }
    let targets = targets.iter().map(|word| word.parse().map_err(|why| anyhow!("{word:?}: {why}")));
    Ok((targets.collect::<Result<_>>()?, class.parse()?))
}

/// Validates an object's name, because the name becomes part of a URL.
pub(crate) fn name(text: &str) -> Result<String, String> {
    let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
    if text.starts_with(char::is_alphanumeric) && text.bytes().all(allowed) {
        Ok(text.into())
    } else {
        Err(format!("{text:?} is not a valid Kubernetes name"))
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = text.split('/');
        let kind = parts.next().unwrap_or_default().to_ascii_lowercase();
        match (kind.as_str(), &parts.collect::<Vec<_>>()[..]) {
            ("node" | "nodes" | "no", []) => Ok(Self::Nodes),
            ("node" | "nodes" | "no", [node]) => Ok(Self::Node(name(node)?)),
            ("service" | "services" | "svc", []) => Ok(Self::Services),
            ("service" | "services" | "svc", [namespace, service]) => {
                Ok(Self::Service { namespace: name(namespace)?, name: name(service)? })
            }
            _ => Err("expected node/NAME or service/NAMESPACE/NAME".into()),
        }
    }
}
