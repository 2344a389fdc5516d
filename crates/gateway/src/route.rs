//! Routes a request by its path. A request for Nodes or Services is rebuilt from its parsed parts, so that the API
//! server cannot interpret it differently from the gateway.

use http::StatusCode;
use metes_api::keys;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::rejection::{Rejection, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Node,
    Service,
}

/// Nodes or Services, or one of them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Target {
    pub(crate) kind: Kind,
    pub(crate) namespace: Option<String>,
    pub(crate) name: Option<String>,
    /// The `/status` subresource.
    pub(crate) status: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Guarded(Target),
    /// A request for a token of this ServiceAccount, which is written as `NAMESPACE/NAME`.
    Token(String),
    /// One Lease, by its namespace and name.
    Lease(String, String),
    Balancing(Balancing),
    Other,
}

/// What a companion's gateway filters, and a CCM's passes through.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Balancing {
    EndpointSlices,
    IngressClasses,
    /// The TargetGroupBindings of the AWS Load Balancer Controller, and one of them.
    Bindings,
    Binding,
}

pub(crate) const SHARD_SELECTOR: &str = "shardSelector";

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.');

/// A name as a segment of a path.
pub(crate) fn escaped(name: &str) -> String {
    utf8_percent_encode(name, ESCAPED).to_string()
}

impl Target {
    pub(crate) fn path(&self) -> String {
        let mut segments = vec!["api", "v1"];
        segments.extend(self.namespace.iter().flat_map(|namespace| ["namespaces", namespace]));
        segments.push(if self.kind == Kind::Node { "nodes" } else { "services" });
        segments.extend(self.name.as_deref().into_iter().chain(self.status.then_some("status")));
        segments.iter().map(|segment| format!("/{}", escaped(segment))).collect()
    }

    /// The object's name for messages: `name`, or `namespace/name`.
    pub(crate) fn display(&self) -> String {
        let name = self.name.as_deref().unwrap_or_default();
        self.namespace.as_ref().map_or_else(|| name.into(), |namespace| format!("{namespace}/{name}"))
    }

    pub(crate) fn with_status(&self, status: bool) -> Self {
        Self { status, ..self.clone() }
    }
}

pub(crate) fn route(path: &str) -> Result<Route> {
    // The API server routes by the decoded path, so an encoded slash is a slash.
    let decoded = percent_decode_str(path).decode_utf8_lossy();
    let trimmed = decoded.strip_suffix('/').unwrap_or(&decoded);
    let mut segments = trimmed.split('/');
    let absolute = segments.next() == Some("");
    let segments: Vec<_> = segments.collect();
    if !absolute || segments.iter().any(|segment| matches!(*segment, "" | "." | "..")) {
        return Err(Rejection::new(StatusCode::BAD_REQUEST, "the path has an empty, \".\" or \"..\" segment"));
    }
    if let ["apis", "coordination.k8s.io", "v1", "namespaces", namespace, "leases", name] = segments[..] {
        return Ok(Route::Lease(escaped(namespace), escaped(name)));
    }
    if let ["apis", group, _, "namespaces", _, rest @ ..] | ["apis", group, _, rest @ ..] = &segments[..] {
        return Ok(match (*group, rest) {
            ("discovery.k8s.io", ["endpointslices"]) => Route::Balancing(Balancing::EndpointSlices),
            ("networking.k8s.io", ["ingressclasses"]) => Route::Balancing(Balancing::IngressClasses),
            ("elbv2.k8s.aws", ["targetgroupbindings"]) => Route::Balancing(Balancing::Bindings),
            ("elbv2.k8s.aws", ["targetgroupbindings", _]) => Route::Balancing(Balancing::Binding),
            _ => Route::Other,
        });
    }
    let ["api", version, rest @ ..] = &segments[..] else { return Ok(Route::Other) };
    let (legacy_verb, rest) = match rest {
        ["watch" | "proxy", rest @ ..] => (true, rest),
        _ => (false, rest),
    };
    let (namespace, rest) = match rest {
        ["namespaces", namespace, rest @ ..] => (Some(*namespace), rest),
        _ => (None, rest),
    };
    let (kind, rest) = match rest {
        ["nodes", rest @ ..] => (Kind::Node, rest),
        ["services", rest @ ..] => (Kind::Service, rest),
        ["serviceaccounts", name, "token"] => {
            return Ok(Route::Token(format!("{}/{}", escaped(namespace.unwrap_or_default()), escaped(name))));
        }
        _ => return Ok(Route::Other),
    };
    let well_scoped = match kind {
        Kind::Node => namespace.is_none(),
        Kind::Service => namespace.is_some() || rest.is_empty(),
    };
    if *version != "v1" || legacy_verb || !well_scoped || !matches!(rest, [] | [_] | [_, "status"]) {
        let message = "the gateway serves Nodes and Services only at their standard /api/v1 paths, and no subresource \
                       but /status";
        return Err(Rejection::new(StatusCode::FORBIDDEN, message));
    }
    let name = rest.first().map(|name| (*name).to_owned());
    Ok(Route::Guarded(Target { kind, namespace: namespace.map(Into::into), name, status: rest.len() == 2 }))
}

/// A decoded query string. It is encoded again before it is forwarded.
#[derive(Clone, Debug, Default)]
pub(crate) struct Query(Vec<(String, String)>);

impl Query {
    pub(crate) fn parse(query: Option<&str>) -> Self {
        Self(form_urlencoded::parse(query.unwrap_or_default().as_bytes()).into_owned().collect())
    }

    /// As in the API server, the first value of a repeated key counts.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.iter().find(|(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    /// As in the API server, every value but `0` and `false` is true, the empty one included.
    pub(crate) fn flag(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(crate) fn with(mut self, key: &str, value: Option<&str>) -> Self {
        self.0.retain(|(name, _)| name != key);
        self.0.extend(value.map(|value| (key.into(), value.into())));
        self
    }

    /// The query to send for a list or a watch of `kind`. For Nodes, `own` is added to the CCM's label selector.
    pub(crate) fn scoped(&self, kind: Kind, own: Option<&str>) -> Result<Self> {
        // Normalize `watch`, so that the API server cannot send a list where the gateway expects a watch.
        let query = self.clone().with("watch", self.flag("watch").then_some("true"));
        let (selector, masked) = match kind {
            Kind::Node => ("labelSelector", keys::EXCLUDE_FROM_LOAD_BALANCERS),
            Kind::Service => ("fieldSelector", "spec.type"),
        };
        if self.get(selector).is_some_and(|theirs| theirs.contains(masked)) {
            let message = format!("a selector cannot use {masked}, because the gateway masks its value");
            return Err(Rejection::new(StatusCode::BAD_REQUEST, message));
        }
        Ok(query.selecting(own.filter(|_| kind == Kind::Node)))
    }

    /// Adds `own` to the label selector.
    pub(crate) fn selecting(self, own: Option<&str>) -> Self {
        let Some(own) = own else { return self };
        let theirs = self.get("labelSelector").filter(|theirs| !theirs.trim().is_empty());
        let both = theirs.map_or(own.into(), |theirs| format!("{own},{theirs}"));
        self.with("labelSelector", Some(&both))
    }

    /// Keeps these keys, and the shard. Without its shard, a deletion would reach more objects than the CCM meant.
    pub(crate) fn only(&self, keys: &[&str]) -> Self {
        let is_kept = |name: &str| keys.contains(&name) || name == SHARD_SELECTOR;
        Self(self.0.iter().filter(|(name, _)| is_kept(name)).cloned().collect())
    }

    pub(crate) fn encode(&self) -> String {
        form_urlencoded::Serializer::new(String::new()).extend_pairs(&self.0).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_a_node_or_service_path_is_guarded_or_refused() {
        for (path, outcome) in [
            ("/api/v1/nodes", Ok("/api/v1/nodes")),
            ("/api/v1/nodes/", Ok("/api/v1/nodes")),
            ("/api/v1/n%6fdes/a.b%2Fstatus", Ok("/api/v1/nodes/a.b/status")),
            ("/api/v1/nodes/a%3Fb", Ok("/api/v1/nodes/a%3Fb")),
            ("/api/v1/services", Ok("/api/v1/services")),
            ("/api/v1/namespaces/nodes/services/s/status", Ok("/api/v1/namespaces/nodes/services/s/status")),
            ("/api/v1/watch/nodes", Err(403)),
            ("/api/v1/watch/namespaces/n/services/s", Err(403)),
            ("/api/v1/nodes/a/proxy/pods", Err(403)),
            ("/api/v1/namespaces/n/nodes", Err(403)),
            ("/api/v2/nodes", Err(403)),
            ("/api/v1/pods/../nodes", Err(400)),
            ("/api/v1/pods/%2e%2e/nodes", Err(400)),
            ("//api/v1/nodes", Err(400)),
            ("/apis//v1/nodes", Err(400)),
        ] {
            let got = match route(path) {
                Ok(Route::Guarded(target)) => Ok(target.path()),
                Ok(other) => panic!("{path} is {other:?}"),
                Err(refusal) => Err(refusal.status().as_u16()),
            };
            assert_eq!(got, outcome.map(String::from), "{path}");
        }
    }

    #[test]
    fn a_shard_stays_in_every_query_that_selects_objects() {
        let scoped = Query::parse(Some("shardSelector=s&pretty=1")).scoped(Kind::Node, Some("own")).unwrap();
        assert_eq!(scoped.only(&["labelSelector"]).encode(), "shardSelector=s&labelSelector=own");
    }

    #[test]
    fn other_paths_are_passed_through() {
        for path in
            ["/", "/healthz", "/apis/", "/api/v1", "/api/v1/namespaces/services", "/api/v1/namespaces/n/pods/nodes"]
        {
            assert_eq!(route(path).unwrap(), Route::Other, "{path}");
        }
    }
}
