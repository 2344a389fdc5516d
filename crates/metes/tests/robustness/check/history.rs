//! Each object's versions and their authors, pieced together from the audit log.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use serde_json::Value;

use super::object::Object;
use super::stamps;
use crate::accounts::REMOVER;

/// The kind of an answer to a client that asked for metadata only.
const PARTIAL: &str = "PartialObjectMetadata";

struct Request {
    user: String,
    is_delete: bool,
    resource: String,
    name: String,
    received: Timestamp,
    /// `None` while it runs, and for good if the API server died first.
    answer: Option<Answer>,
}

struct Answer {
    at: Timestamp,
    code: u64,
    object: Object,
}

#[derive(Default)]
pub(crate) struct Log {
    /// How many have been read.
    pub(crate) events: usize,
    requests: HashMap<String, Request>,
}

/// It was stored at some time between `received` and `answered`.
pub(super) struct Version {
    /// With the stamp that it would have if there had been no accident. For the end of an object, its last state.
    pub(super) object: Object,
    /// As the API server had it.
    pub(super) stored: Object,
    /// Whether the two differ.
    pub(super) is_damaged: bool,
    /// Whether `metes uninstall` has taken its stamp, and no class has got it since.
    pub(super) is_unstamped: bool,
    pub(super) is_end: bool,
    pub(super) authors: Vec<String>,
    pub(super) received: Timestamp,
    pub(super) answered: Timestamp,
    /// Whether a write with an unknown outcome may have come just before it.
    pub(super) follows_gap: bool,
}

/// One object, from its creation to its end.
pub(super) struct Life {
    resource: String,
    pub(super) name: String,
    pub(super) uid: String,
    pub(super) versions: Vec<Version>,
    /// When each write to its name was under way whose outcome is unknown.
    unknown: Vec<(Timestamp, Timestamp)>,
}

/// A write that the guard refused.
pub(super) struct Refusal {
    pub(super) user: String,
    pub(super) name: String,
    pub(super) at: Timestamp,
    pub(super) message: String,
}

pub(crate) struct History {
    lives: Vec<Life>,
    pub(super) refusals: Vec<Refusal>,
}

impl Log {
    pub(crate) fn read(&mut self, events: Vec<Value>) {
        self.events += events.len();
        for mut event in events {
            let mut object = event["responseObject"].take();
            if object["kind"] == PARTIAL {
                object["patch"] = event["requestObject"].take();
            }
            let object = Object(object.into());
            let text = |pointer| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default().to_owned();
            let answer = (text("/stage") != "RequestReceived").then(|| Answer {
                at: text("/stageTimestamp").parse().unwrap(),
                code: event["responseStatus"]["code"].as_u64().unwrap_or(500),
                object,
            });
            let request = Request {
                user: text("/user/username"),
                is_delete: text("/verb") == "delete",
                resource: text("/objectRef/resource"),
                name: text("/objectRef/name"),
                received: text("/requestReceivedTimestamp").parse().unwrap(),
                answer,
            };
            if !text("/requestURI").contains("dryRun=All") && text("/requestObject/dryRun/0") != "All" {
                // The ID alone will not do: a gateway passes its CCM's on to each request that it makes of it.
                self.requests.insert(format!("{} {}", text("/auditID"), request.received), request);
            }
        }
    }

    pub(crate) fn history(&self, api_deaths: &[Timestamp]) -> History {
        let mut versions = BTreeMap::<(&str, &str, &str), BTreeMap<u64, Version>>::new();
        let (mut unknown, mut refusals) = (HashMap::<_, Vec<_>>::new(), Vec::new());
        for request in self.requests.values() {
            let Request { user, resource, name, received, .. } = request;
            match &request.answer {
                Some(answer @ Answer { code: ..300, object, .. }) => {
                    let uid = object.text("/metadata/uid").or(object.text("/details/uid")).unwrap();
                    let is_end = !object.has_finalizer() && (request.is_delete || object.is_terminating());
                    let number = if is_end {
                        u64::MAX
                    } else {
                        object.text("/metadata/resourceVersion").unwrap().parse().unwrap()
                    };
                    let version = versions.entry((resource, name, uid)).or_default().entry(number).or_insert(Version {
                        object: object.clone(),
                        stored: object.clone(),
                        is_damaged: false,
                        is_unstamped: false,
                        is_end,
                        authors: Vec::new(),
                        received: *received,
                        answered: answer.at,
                        follows_gap: false,
                    });
                    version.authors.push(user.clone());
                    (version.received, version.answered) =
                        (version.received.min(*received), version.answered.min(answer.at));
                }
                Some(Answer { code: ..500, object, at }) => {
                    let message = object.text("/message").filter(|it| it.contains(".metes.dev' with binding"));
                    refusals.extend(message.map(|it| Refusal {
                        user: user.clone(),
                        name: name.clone(),
                        at: *at,
                        message: it.into(),
                    }));
                }
                answer => {
                    let death = || api_deaths.iter().copied().find(|death| death > received).unwrap_or(Timestamp::MAX);
                    unknown
                        .entry((&**resource, &**name))
                        .or_default()
                        .push((*received, answer.as_ref().map_or_else(death, |it| it.at)));
                }
            }
        }
        let life = |((resource, name, uid), versions): ((&str, &str, &str), BTreeMap<u64, Version>)| {
            let unknown = unknown.get(&(resource, name)).cloned().unwrap_or_default();
            Life { resource: resource.into(), name: name.into(), uid: uid.into(), versions: Vec::new(), unknown }
                .with(versions)
        };
        History { lives: versions.into_iter().map(life).collect(), refusals }
    }
}

/// The object after a patch of metes' own. That is a strategic merge patch, in which conditions merge by their type.
fn patched(object: &Object, patch: &Value) -> Value {
    let mut whole = Value::clone(&object.0);
    json_patch::merge(&mut whole, patch);
    if let Some(changes) = patch["status"]["conditions"].as_array() {
        let mut conditions = object.list("/status/conditions").to_vec();
        for change in changes {
            match conditions.iter().position(|it| it["type"] == change["type"]) {
                _ if change["$patch"] == "delete" => conditions.retain(|it| it["type"] != change["type"]),
                Some(index) => json_patch::merge(&mut conditions[index], change),
                None => conditions.push(change.clone()),
            }
        }
        whole["status"]["conditions"] = conditions.into();
    }
    whole
}

impl Version {
    pub(super) fn is_by(&self, user: &str) -> bool {
        self.authors.iter().any(|author| author == user)
    }
}

impl Life {
    fn with(mut self, versions: BTreeMap<u64, Version>) -> Self {
        let mut is_guessed = false;
        for mut version in versions.into_values() {
            let kind = version.object.text("/kind").unwrap().to_owned();
            if let Some(last) = self.versions.last() {
                version.follows_gap = is_guessed || self.is_in_doubt(last.received, version.answered);
                if kind == "Status" {
                    version.object = last.object.clone();
                } else if kind == PARTIAL {
                    let mut whole = patched(&last.object, version.object.at("/patch"));
                    whole["metadata"] = version.object.at("/metadata").clone();
                    version.object = Object(whole.into());
                }
            }
            is_guessed = kind == PARTIAL && (version.follows_gap || self.versions.is_empty());
            version.stored = version.object.clone();
            self.versions.push(version);
        }
        stamps::undo_accidents(&self.resource, &mut self.versions);
        self
    }

    /// Whether a write with an unknown outcome was under way at some time between these two.
    pub(super) fn is_in_doubt(&self, from: Timestamp, to: Timestamp) -> bool {
        self.unknown.iter().any(|(began, ended)| *began <= to && from <= *ended)
    }

    pub(super) fn steps(&self) -> impl Iterator<Item = (&Version, &Version)> {
        self.versions.iter().zip(self.versions.iter().skip(1))
    }

    pub(super) fn end(&self) -> Option<&Version> {
        self.versions.last().filter(|version| version.is_end)
    }

    /// The versions that may have been stored by then.
    pub(super) fn until(&self, time: Timestamp) -> impl Iterator<Item = &Version> {
        self.versions.iter().filter(move |version| version.received <= time)
    }

    /// The class that has had the Node from its first stamp until then, if that is certain. An uninstall takes no Node
    /// from its class, since the CCM goes on running.
    pub(super) fn steady_owner(&self, time: Timestamp) -> Option<&str> {
        let owned = self.until(time).skip_while(|it| it.object.owner().is_none());
        let mut owners = owned.filter(|it| !it.is_unstamped).map(|it| it.object.owner());
        let first = owners.next()??;
        (owners.all(|owner| owner == Some(first)) && !self.is_in_doubt(self.versions[0].received, time))
            .then_some(first)
    }

    /// The version that was surely the stored one for all of this time.
    pub(super) fn throughout(&self, from: Timestamp, to: Timestamp) -> Option<&Version> {
        self.until(to).last().filter(|it| it.answered < from && !it.is_end && !self.is_in_doubt(it.received, to))
    }
}

impl History {
    pub(super) fn of(&self, resource: &str) -> impl Iterator<Item = &Life> {
        self.lives.iter().filter(move |life| life.resource == resource)
    }

    /// Whether anybody may have deleted this class by then. An uninstall does not count.
    pub(super) fn is_class_deleted(&self, class: &str, time: Timestamp) -> bool {
        let mut lives = self.of("cloudclasses").filter(|life| life.name == class);
        lives.any(|life| life.until(time).any(|it| (it.is_end || it.object.is_terminating()) && !it.is_by(REMOVER)))
    }

    /// The changes to what matters of the Nodes and Services of this name.
    pub(crate) fn story(&self, name: &str) -> Vec<(Timestamp, String)> {
        let mut lines = Vec::new();
        for life in self.of("nodes").chain(self.of("services")).filter(|life| life.name == name) {
            let mut last = String::new();
            for version in &life.versions {
                let summary = if version.is_end { "gone".into() } else { version.stored.summary() };
                let authors = version.authors.iter().map(|user| user.rsplit(':').next().unwrap()).collect::<Vec<_>>();
                if summary != last {
                    lines.push((
                        version.answered,
                        format!("{name} {:.4} by {}: {summary}", life.uid, authors.join(" or ")),
                    ));
                }
                last = summary;
            }
        }
        lines
    }
}
