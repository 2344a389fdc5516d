//! Kubernetes Events. They are sent one at a time in the background, so that they never delay a stamp.

use std::hash::{DefaultHasher, Hash, Hasher};

use k8s_openapi::{
    api::core::v1::{Event, EventSource, ObjectReference},
    apimachinery::pkg::apis::meta::v1::Time,
};
use kube::{Api, Client, api::ObjectMeta};
use metes_policy::Finding;
use tokio::sync::mpsc;

use crate::{code, describe, timed};

/// Events are dropped while this many are queued. `metes status` reads the objects, so it misses nothing.
const QUEUE: usize = 1024;

/// The object that an Event is about.
#[derive(Clone, Debug, Hash)]
pub struct Subject {
    /// `None` for a Node or a CloudClass.
    pub namespace: Option<String>,
    /// The object's name.
    pub name: String,
    /// The object's UID.
    pub uid: String,
}

/// What an Event says.
pub struct Note {
    /// One word in CamelCase, for programs.
    pub reason: String,
    /// The text for people.
    pub message: String,
    /// Whether the Event's type is `Warning`.
    pub is_warning: bool,
}

impl From<Finding> for Note {
    fn from(finding: Finding) -> Self {
        Self { reason: finding.reason.into(), message: finding.message, is_warning: finding.needs_attention }
    }
}

/// The `apiVersion` and the `kind` of an object.
type Kind = [&'static str; 2];

/// Sends Events.
#[derive(Clone)]
pub struct Recorder(mpsc::Sender<(Option<Kind>, Subject, Note, u64)>);

impl Recorder {
    /// Starts the task that sends Events with `component` as their source. It ends when the last clone is dropped.
    pub fn start(client: Client, component: &'static str) -> Self {
        let (sender, mut queue) = mpsc::channel(QUEUE);
        tokio::spawn(async move {
            while let Some((kind, subject, note, id)) = queue.recv().await {
                let event = event(component, kind, subject, note, id);
                let events = Api::namespaced(client.clone(), event.metadata.namespace.as_deref().unwrap_or_default());
                match timed(events.create(&Default::default(), &event)).await {
                    Err(error) if code(&error) != Some(409) => {
                        tracing::warn!(event = event.metadata.name, error = describe(&error), "cannot create an Event")
                    }
                    _ => {}
                }
            }
        });
        Self(sender)
    }

    /// Records `note` once per `occasion`. The Event's name is a hash of both, so a restart creates no duplicate.
    pub fn record(&self, subject: Subject, note: impl Into<Note>, occasion: &str) {
        self.send(None, subject, note.into(), occasion);
    }

    /// As [`Self::record`], for a CloudClass.
    pub fn record_on_class(&self, subject: Subject, note: Note, occasion: &str) {
        self.send(Some([metes_api::keys::API_VERSION, "CloudClass"]), subject, note, occasion);
    }

    fn send(&self, kind: Option<Kind>, subject: Subject, note: Note, occasion: &str) {
        let mut hasher = DefaultHasher::new();
        (&subject, &note.message, occasion).hash(&mut hasher);
        if self.0.try_send((kind, subject, note, hasher.finish())).is_err() {
            tracing::debug!("dropped an Event, because the queue of Events is full");
        }
    }
}

fn event(component: &str, kind: Option<Kind>, subject: Subject, note: Note, id: u64) -> Event {
    let [api_version, kind] = kind.unwrap_or(["v1", if subject.namespace.is_some() { "Service" } else { "Node" }]);
    let now = Time(jiff::Timestamp::now());
    let stem: String = subject.name.chars().take(200).collect();
    Event {
        metadata: ObjectMeta {
            name: Some(format!("{}.{id:016x}", stem.trim_end_matches(['.', '-']))),
            namespace: Some(subject.namespace.clone().unwrap_or_else(|| "default".into())),
            ..ObjectMeta::default()
        },
        involved_object: ObjectReference {
            api_version: Some(api_version.into()),
            kind: Some(kind.into()),
            namespace: subject.namespace,
            name: Some(subject.name),
            uid: Some(subject.uid),
            ..ObjectReference::default()
        },
        type_: Some(if note.is_warning { "Warning" } else { "Normal" }.into()),
        reason: Some(note.reason),
        message: Some(note.message),
        source: Some(EventSource { component: Some(component.into()), host: None }),
        count: Some(1),
        first_timestamp: Some(now.clone()),
        last_timestamp: Some(now),
        ..Event::default()
    }
}
