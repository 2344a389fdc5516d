//! The inputs of attestors: ConfigMaps, key servers and CSRs. Each is watched only while a class needs it.

use std::{collections::BTreeMap, sync::Arc};

use futures::{StreamExt, stream::BoxStream};
use kube::{
    Api, Client,
    runtime::watcher::{Config, Event},
};
use metes_api::{Attestor, keys::NAMESPACE};
use metes_attest::{KUBELET_SIGNER, KeyServer, Request, Trust, Verifier, certificates};
use metes_client::{Cache, watch as watch_all};
use metes_policy::Classes;
use tokio::{
    sync::{mpsc, watch},
    task::JoinSet,
};

use super::{
    keys::{self, Answer, Roots},
    requests::Requests,
};
use crate::wire::{ConfigMap, SigningRequest};

pub(super) enum Change {
    /// A CA or a key has changed, so any verdict may change.
    Trust,
    /// The CSRs for these Node names have changed.
    Requests(Vec<String>),
}

/// A watch and its cache.
type Followed<K, V> = Option<(BoxStream<'static, Event<K>>, V)>;

pub(super) struct Sources {
    pub(super) client: Client,
    classes: Classes,
    config_maps: Followed<ConfigMap, Cache<BTreeMap<String, String>>>,
    requests: Followed<SigningRequest, Requests>,
    /// Each `JoinSet` holds one task, and aborts it when dropped.
    fetchers: BTreeMap<KeyServer, (Roots, JoinSet<()>)>,
    answers: (mpsc::Sender<Answer>, mpsc::Receiver<Answer>),
    keys_wanted: watch::Sender<()>,
    trust: Trust,
    pub(super) verifier: Arc<Verifier>,
}

fn attestors(classes: &Classes) -> impl Iterator<Item = &Attestor> {
    classes.iter().flat_map(|class| &class.spec.nodes.attestors)
}

async fn next_of<K, V>(followed: &mut Followed<K, V>) -> Option<(Event<K>, &mut V)> {
    let (events, kept) = followed.as_mut()?;
    Some((events.next().await?, kept))
}

fn watch_requests(client: &Client) -> BoxStream<'static, Event<SigningRequest>> {
    watch_all(Api::all(client.clone()), Config::default().fields(&format!("spec.signerName={KUBELET_SIGNER}"))).boxed()
}

impl Sources {
    pub(super) fn new(client: Client) -> Self {
        Self {
            client,
            classes: Classes::default(),
            config_maps: None,
            requests: None,
            fetchers: BTreeMap::new(),
            answers: mpsc::channel(1),
            keys_wanted: watch::Sender::new(()),
            trust: Trust::default(),
            verifier: Arc::default(),
        }
    }

    /// Starts the watches and fetchers that these classes need, and stops the others.
    pub(super) fn follow(&mut self, classes: &Classes) {
        self.classes = if attestors(classes).next().is_some() { classes.clone() } else { Classes::default() };
        let client = &self.client;
        self.config_maps = attestors(classes).any(|it| it.config_maps().next().is_some()).then(|| {
            let start = || watch_all(Api::namespaced(client.clone(), NAMESPACE), Config::default()).boxed();
            self.config_maps.take().unwrap_or_else(|| (start(), Cache::default()))
        });
        self.requests = attestors(classes)
            .any(|it| it.bootstrap_token.is_some())
            .then(|| self.requests.take().unwrap_or_else(|| (watch_requests(client), Requests::default())));
        self.read_config_maps();
        self.rebuild();
    }

    /// Returns true if a value that an attestor reads has changed.
    fn read_config_maps(&mut self) -> bool {
        let cache = self.config_maps.as_ref().map(|(_, cache)| cache);
        let places = attestors(&self.classes).flat_map(Attestor::config_maps);
        let values = places.filter_map(|at| Some((at.clone(), cache?.get(&at.config_map)?.get(&at.key)?.clone())));
        std::mem::replace(&mut self.trust.values, values.collect()) != self.trust.values
    }

    fn rebuild(&mut self) {
        let mut running = std::mem::take(&mut self.fetchers);
        let is_listed = self.knows_config_maps();
        for server in attestors(&self.classes).filter_map(|it| KeyServer::of(it.jwt.as_ref()?)) {
            if self.fetchers.contains_key(&server) || (server.ca.is_some() && !is_listed) {
                continue;
            }
            let read = server.ca.as_ref().map(|place| self.trust.read(place, certificates)).transpose();
            let roots: Roots = match read {
                Ok(roots) => Ok(roots.map(|roots| roots.iter().map(|der| der.to_vec()).collect())),
                Err(refusal) => Err(refusal.message),
            };
            let fetcher = running.remove(&server).filter(|(present, _)| *present == roots).unwrap_or_else(|| {
                let (mut task, answers) = (JoinSet::new(), self.answers.0.clone());
                task.spawn(keys::follow(server.clone(), roots.clone(), self.keys_wanted.subscribe(), answers));
                (roots, task)
            });
            self.fetchers.insert(server, fetcher);
        }
        self.trust.served.retain(|server, _| self.fetchers.contains_key(server));
        self.verifier = Arc::new(Verifier::new(&self.classes, &self.trust));
    }

    /// Waits for the next change. This is cancel safe.
    pub(super) async fn next(&mut self) -> Change {
        if let Some((events, requests)) = &mut self.requests
            && requests.should_relist()
        {
            *events = watch_requests(&self.client);
        }
        let trust_changed = tokio::select! {
            Some((event, requests)) = next_of(&mut self.requests) => return Change::Requests(requests.apply(event)),
            Some((event, cache)) = next_of(&mut self.config_maps) => {
                let ends_list = matches!(event, Event::InitDone);
                cache.apply(event, |map| map.facts.0.data);
                self.read_config_maps() || ends_list
            }
            Some((server, answer)) = self.answers.1.recv() => {
                self.trust.served.insert(server, answer.clone()) != Some(answer)
            }
        };
        if !trust_changed {
            return Change::Requests(Vec::new());
        }
        self.rebuild();
        Change::Trust
    }

    pub(super) fn knows_config_maps(&self) -> bool {
        self.config_maps.as_ref().is_none_or(|(_, cache)| cache.is_listed())
    }

    pub(super) fn knows_requests(&self) -> bool {
        self.requests.as_ref().is_none_or(|(_, requests)| requests.is_listed())
    }

    pub(super) fn has_attestors(&self) -> bool {
        attestors(&self.classes).next().is_some()
    }

    /// Whether the first response of any key server is still outstanding.
    pub(super) fn is_fetching(&self) -> bool {
        self.trust.served.len() < self.fetchers.len()
    }

    /// Fetches the keys again soon, because an issuer may have rotated them.
    pub(super) fn refresh_keys(&self) {
        self.keys_wanted.send_replace(());
    }

    pub(super) fn requests<'a>(&'a self, node: &'a str) -> impl Iterator<Item = &'a Request> {
        self.requests.iter().flat_map(move |(_, requests)| requests.of(node))
    }
}
