//! The steps for Services.

use metes_api::keys::{CLASS, CLEANUP_FINALIZER, STOCK_FINALIZER};
use metes_policy::{
    Classes, Labels,
    service::{Phase, Service, Stamp, decide},
};
use serde_json::json;

use crate::{class, classes, terminating};

pub(crate) fn cluster() -> Classes {
    let matching = |key: &str, priority: i32| json!({"priority": priority, "services": {"match": [{"labelSelector": {"matchLabels": {key: ""}}}]}});
    let mut starting = class("starting", json!({}));
    starting.status = None;
    classes(&[
        class("main", json!({"priority": 9, "services": {"default": true}})),
        class("x", matching("x", 0)),
        class("y", matching("y", 0)),
        class("z", matching("z", 1)),
        class("paid", json!({"services": {"allowedNamespaces": {"matchLabels": {"pays": ""}}}})),
        class("metal", json!({"controller": {"type": "None"}})),
        class("strict", json!({"services": {"moves": "RequireApproval"}})),
        terminating(class("leaving", matching("leaving", 0))),
        terminating(class("pruned", json!({"controller": {"type": "None"}}))),
        starting,
    ])
}

/// A LoadBalancer Service from words: `class=`, `label=`, `approved=`, a phase with its class, a flag, or a label's key.
pub(crate) fn service(words: &str) -> Service {
    let mut service = Service { is_load_balancer: true, ..Service::default() };
    let stamp = |owner: &str, phase| Some(Stamp { owner: owner.parse().unwrap(), phase });
    for word in words.split_whitespace() {
        match word.split_once('=').unwrap_or((word, "")) {
            ("class", class) => service.class = Some(class.into()),
            ("label", class) => service.labels = service.labels.with(CLASS, Some(class)),
            ("owner", owner) => service.stamp = stamp(owner, Phase::Owned),
            ("releasing", owner) => service.stamp = stamp(owner, Phase::Releasing),
            ("cleaned", owner) => service.stamp = stamp(owner, Phase::CleanedUp),
            ("approved", class) => service.approved = class.parse().ok(),
            ("finalizer", _) => service.finalizers.push(STOCK_FINALIZER.into()),
            ("owed", _) => service.owed.push(STOCK_FINALIZER.into()),
            ("address", _) => service.has_address = true,
            ("plain", _) => service.is_load_balancer = false,
            ("terminating", _) => service.terminating = true,
            (key, _) => service.labels = service.labels.with(key, Some("")),
        }
    }
    service
}

#[test]
fn the_first_step_that_applies_decides() {
    for (words, expected) in [
        ("plain label=x", "-"),
        ("plain owner=x", "-"),
        ("terminating owner=x", "-"),
        // Step 1.
        ("plain owner=x finalizer", "x Owned"),
        ("plain owner=x owed", "x Owned"),
        ("owner=paid z", "paid Owned"),
        ("owner=x finalizer label=y", "x Releasing"),
        ("owner=x address label=y", "x Releasing"),
        ("owner=x finalizer class=metallb.io/lb", "x Releasing"),
        ("owner=x label=y", "y Owned"),
        ("owner=metal address label=y", "y Owned"),
        ("releasing=x finalizer label=x", "x Owned"),
        ("owner=x finalizer label=typo", "x Owned !"),
        ("owner=x finalizer label=starting", "x Owned !"),
        ("owner=x finalizer label=paid", "x Owned !"),
        ("owner=gone finalizer", "gone Owned !"),
        ("cleaned=x label=y", "x CleanedUp"),
        ("cleaned=x label=x", "x Owned"),
        ("owner=strict finalizer label=y", "strict Owned !"),
        ("owner=y finalizer label=strict", "y Owned !"),
        ("owner=strict finalizer label=y approved=y", "strict Releasing"),
        ("releasing=strict finalizer label=strict approved=y", "strict Releasing"),
        ("owner=y finalizer label=strict approved=y", "y Owned !"),
        ("owner=strict label=y", "y Owned"),
        ("owner=leaving finalizer terminating", "leaving Owned"),
        ("owner=pruned finalizer", "pruned Owned"),
        ("owner=pruned finalizer terminating", "- !"),
        // Steps 2 to 4.
        ("class=metes.dev/starting label=y", "starting Owned"),
        ("class=metes.dev/paid", "- !"),
        ("class=metallb.io/lb label=y", "-"),
        ("label=y x address", "y Owned"),
        ("label=y plain finalizer", "y Owned"),
        ("label=typo", "- !"),
        ("x address", "- !"),
        ("x finalizer", "- !"),
        // Step 5.
        ("x", "x Owned"),
        ("x y", "- !"),
        ("x y z", "z Owned"),
        ("", "main Owned"),
        ("leaving", "- !"),
        ("leaving x", "x Owned"),
    ] {
        let service = service(words);
        let decision = decide(&service, &Labels::default(), &cluster());
        let stamp =
            decision.stamp.as_ref().map_or("-".into(), |stamp| format!("{} {}", stamp.owner, stamp.phase.reason()));
        let warning = if decision.finding(&service).needs_attention { " !" } else { "" };
        assert_eq!(stamp + warning, expected, "{words}");
    }
}

#[test]
fn only_a_cleanup_finalizer_shows_that_a_class_that_matches_may_have_made_the_load_balancer() {
    let makers = |words| {
        let decision = decide(&service(words), &Labels::default(), &cluster());
        decision.possible_makers(&service(words)).iter().map(ToString::to_string).collect::<Vec<_>>()
    };
    assert_eq!(makers("x finalizer"), ["main", "x"]);
    assert!(makers("x address").is_empty());
}

#[test]
fn the_owners_finalizer_is_recorded_put_back_and_renamed() {
    for (words, finalizers, owed) in [
        ("owner=x finalizer", &[STOCK_FINALIZER][..], &[STOCK_FINALIZER][..]),
        ("owner=x owed", &[STOCK_FINALIZER], &[STOCK_FINALIZER]),
        ("owner=x owed terminating", &[], &[STOCK_FINALIZER]),
        ("class=metes.dev/x finalizer", &[CLEANUP_FINALIZER], &[CLEANUP_FINALIZER]),
        ("class=metes.dev/x finalizer terminating", &[STOCK_FINALIZER], &[STOCK_FINALIZER]),
        ("owner=x", &[], &[]),
        ("finalizer", &[STOCK_FINALIZER], &[]),
    ] {
        let next = decide(&service(words), &Labels::default(), &cluster()).applied_to(&service(words), &cluster());
        assert_eq!(next.finalizers, finalizers, "{words}");
        assert_eq!(next.owed, owed, "{words}");
    }
}

#[test]
fn defaults_that_tie_or_are_overridden_are_reported() {
    let default = |name, more| {
        let mut spec = json!({"services": {"default": true}});
        spec.as_object_mut().unwrap().extend(serde_json::from_value::<serde_json::Map<_, _>>(more).unwrap());
        class(name, spec)
    };
    let doubt = |other| classes(&[default("a", json!({})), default("b", other)]).doubt_about_defaults();
    assert!(doubt(json!({})).unwrap().contains("gets no load balancer"));
    assert!(doubt(json!({"controller": {"type": "Direct"}})).unwrap().contains("Direct"));
    assert_eq!(doubt(json!({"priority": 1})), None);
}

#[test]
fn a_companions_finalizer_alone_keeps_the_owner_after_the_conditions_are_lost() {
    let classes = classes(&[class("a", json!({"controller": {"companions": ["lbc"]}})), class("b", json!({}))]);
    let settle = |service: &Service| decide(service, &Labels::default(), &classes).applied_to(service, &classes);
    for (owner, is_kept) in [("a", true), ("b", false)] {
        let stamped = settle(&service(&format!("label={owner}")));
        for stamp in [stamped.stamp.clone(), None] {
            let finalizers = vec!["service.k8s.aws/resources".to_owned()];
            let next = settle(&Service { stamp, finalizers: finalizers.clone(), terminating: true, ..stamped.clone() });
            assert_eq!((next.stamp.is_some(), next.owed == finalizers), (is_kept, is_kept), "{owner}");
        }
    }
}
