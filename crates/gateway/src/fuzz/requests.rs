//! Checks that the gateway interprets paths, queries and patterns as the API server does.

use metes_api::{Pattern, keys};
use metes_policy::pattern;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::{Value, json};

use super::{check, go::ask, model::class};
use crate::route::{Kind, Query, Route, route};

fn served_as(uri: &str) -> Result<Value, String> {
    ask(json!({"op": "route", "uri": uri}))
}

/// A path that the API server serves, with a few segments changed and characters escaped.
fn any_path() -> impl Strategy<Value = String> {
    let served = select(vec![
        "api/v1/nodes",
        "api/v1/nodes/n/status",
        "api/v1/services",
        "api/v1/namespaces/n/services/s",
        "api/v1/namespaces/n/pods/p",
        "apis/apps/v1/deployments",
    ]);
    let words =
        "api apis v1 v2 watch proxy namespaces nodes Nodes services status finalize . .. a%3Fb a;b é %25 %2F %00 ";
    let edit = (any::<Index>(), 0..2_usize, proptest::option::of(select(words.split(' ').collect::<Vec<_>>())));
    (served, vec(edit, 0..3), vec(any::<Index>(), 0..3)).prop_map(|(served, edits, escapes)| {
        let mut segments: Vec<_> = served.split('/').collect();
        for (at, removed, added) in edits {
            let at = at.index(segments.len() + 1);
            segments.splice(at..segments.len().min(at + removed), added);
        }
        let path = segments.join("/");
        let escaped: Vec<_> = escapes.iter().map(|at| at.index(path.len() + 1)).collect();
        let spell = |(at, character): (usize, char)| match character {
            'a'..='z' | '/' | '.' if escaped.contains(&at) && !path.contains('%') => {
                format!("%{:02x}", character as u8)
            }
            _ => character.into(),
        };
        format!("/{}", path.char_indices().map(spell).collect::<String>())
    })
}

#[test]
fn what_the_api_server_takes_for_nodes_or_services_is_never_passed_on() {
    check(3000, any_path(), |path| {
        let (Ok(ours), Ok(theirs)) = (route(&path), served_as(&path)) else { return false };
        let Route::Guarded(target) = ours else {
            let is_guarded =
                theirs["group"] == "" && (theirs["resource"] == "nodes" || theirs["resource"] == "services");
            assert!(!is_guarded, "{path} is {theirs}");
            return false;
        };
        let read = json!({
            "group": "",
            "resource": if target.kind == Kind::Node { "nodes" } else { "services" },
            "subresource": if target.status { "status" } else { "" },
            "namespace": target.namespace.as_deref().unwrap_or_default(),
            "name": target.name.as_deref().unwrap_or_default(),
            "watch": false,
            "selector": "",
        });
        assert_eq!((&theirs, &served_as(&target.path()).unwrap()), (&read, &read));
        true
    });
}

#[test]
fn the_api_server_finds_the_classes_selector_in_any_query_and_agrees_on_what_is_a_watch() {
    let key = select(vec!["watch", "w%61tch", "Watch", "labelSelector", "labelSelector%00", "limit", ""]);
    let part =
        select(vec!["", "0", "false", "FALSE", "fal%C5%BFe", "a%3Db", ";", "&", "=", "+", "%", "%26", "%23", "%ff"]);
    let pair = (key, vec(part, 0..3)).prop_map(|(key, parts)| format!("{key}={}", parts.concat()));
    check(1000, vec(pair, 0..4), |pairs| {
        let query = Query::parse(Some(&pairs.join("&")));
        let scoped = query.scoped(Kind::Node, Some(&keys::rights(&class()))).unwrap();
        let theirs = served_as(&format!("/api/v1/nodes?{}", scoped.encode())).unwrap();
        assert_eq!(theirs["watch"], query.flag("watch"));
        assert_eq!(theirs["selector"].as_str().unwrap().split(',').next().unwrap(), keys::rights(&class()));
        true
    });
}

/// The guard matches with the expression, and everything else with the pattern.
#[test]
fn a_pattern_and_its_regular_expression_allow_the_same() {
    let text = || r"[ab]{0,3}|[ab*\\.+?()|\[\]{}^$#&~\n é-]{0,4}";
    check(3000, (vec(vec((text(), text()), 1..4), 0..3), any::<Index>(), text(), any::<Index>()), |case| {
        let (parts, which, extra, at) = case;
        let spell = |parts: &Vec<(String, String)>| parts.iter().map(|it| &*it.0).collect::<Vec<_>>().join("*");
        let patterns: Vec<_> = parts.iter().map(spell).map(Pattern).collect();
        // Start from a matching text, because a random one hardly ever matches.
        let mut pieces: Vec<_> =
            parts.get(which.index(3)).into_iter().flatten().flat_map(|it| [&*it.0, &it.1]).collect();
        pieces.pop();
        pieces.push("");
        *at.get_mut(&mut pieces) = &extra;
        let text = pieces.concat();
        let allowed = pattern::allows(&patterns, &text);
        assert_eq!(ask(json!({"op": "match", "regex": pattern::regex(&patterns), "text": text})), Ok(allowed.into()));
        allowed && !patterns.is_empty()
    });
}
