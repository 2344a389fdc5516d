//! Nodes, Services and classes as the command line names them, in any of kubectl's forms.

use anyhow::{Result, anyhow};
use metes_api::ClassName;

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Node(String),
    Service {
        namespace: String,
        name: String,
    },
    Class(ClassName),
    /// The Nodes that a flag selects.
    Nodes,
    Services,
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

/// Parses `KIND`, `KIND/NAME` or `service/NAMESPACE/NAME`.
fn parse_one(text: &str, namespace: &str) -> Result<Target, String> {
    let mut parts = text.split('/');
    let kind = parts.next().unwrap_or_default().to_ascii_lowercase();
    match (kind.as_str(), &parts.collect::<Vec<_>>()[..]) {
        ("node" | "nodes" | "no", []) => Ok(Target::Nodes),
        ("node" | "nodes" | "no", [node]) => Ok(Target::Node(name(node)?)),
        ("service" | "services" | "svc", []) => Ok(Target::Services),
        ("service" | "services" | "svc", [service]) => {
            Ok(Target::Service { namespace: name(namespace)?, name: name(service)? })
        }
        ("service" | "services" | "svc", [namespace, service]) => {
            Ok(Target::Service { namespace: name(namespace)?, name: name(service)? })
        }
        ("class" | "classes" | "cloudclass" | "cloudclasses", [class]) => {
            class.parse().map(Target::Class).map_err(|error| error.to_string())
        }
        _ => Err("expected node/NAME, service/NAME, service/NAMESPACE/NAME or class/NAME".into()),
    }
}

/// Parses `KIND/NAME...` or `KIND NAME...`. A Service is in `namespace` unless its word names another. If a flag
/// `selects` the objects, every word is a kind.
pub(crate) fn parse(words: &[String], namespace: &str, selects: bool) -> Result<Vec<Target>> {
    let whole = match words {
        [kind, names @ ..] if !selects && !names.is_empty() && !kind.contains('/') => {
            names.iter().map(|name| format!("{kind}/{name}")).collect()
        }
        _ => words.to_vec(),
    };
    whole.iter().map(|word| parse_one(word, namespace).map_err(|why| anyhow!("{word:?}: {why}"))).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_of_kubectls_forms_names_the_same_objects() {
        let parsed = |text: &str| parse(&text.split(' ').map(String::from).collect::<Vec<_>>(), "shop", false).ok();
        for forms in [
            &["node/a no/b", "nodes a b", "Node a b"][..],
            &["service/shop/web", "svc/web", "svc web", "service shop/web"],
            &["class/a", "cloudclass a"],
        ] {
            assert!(forms.iter().all(|form| parsed(form).is_some() && parsed(form) == parsed(forms[0])), "{forms:?}");
        }
        for bad in ["w-1", "pod web", "node a/b", "node/..?x", "class"] {
            assert_eq!(parsed(bad), None, "{bad}");
        }
        assert_eq!(parse(&["nodes".into(), "svc".into()], "shop", true).unwrap(), [Target::Nodes, Target::Services]);
    }
}
