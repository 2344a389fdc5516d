//! Machines that come, fail and go, with their kubelets and whoever provisions them.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::{Duration, Instant};

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::api::{coordination::v1::Lease, core::v1::Node};
use kube::api::{DeleteParams, Patch, PatchParams, Preconditions};
use kube::{Api, Client, ResourceExt};
use metes_testbed::{Machine, NewNode, NodeExt, Rng};
use serde_json::json;

use crate::accounts::{A, ACCOUNTS, Account, B, STAMP, TRUTH};
use crate::rig::{Rig, attempt};
use crate::setup::Setup;

/// So few names that each is used again and again, by any account.
pub(crate) const NAMES: usize = 14;
/// The annotation that tells a Node from an earlier machine's of the same name.
const SERIAL: &str = "test.example/serial";
const HEARTBEAT: Duration = Duration::from_millis(700);
const STATUS_REPORT: Duration = Duration::from_secs(5);

/// Each Node gets a pod CIDR that no other has had, by which the checker knows the Node's route.
static POD_CIDRS: AtomicU16 = AtomicU16::new(0);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Health {
    Ready,
    /// Not Ready, though its kubelet renews its Lease.
    Sick,
    /// Cut off from the API server.
    Silent,
    Stopped,
}

/// What a Node says of its origin when it registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Nothing, so it takes discovery.
    Unknown,
    /// Its providerID; and where that does not name the account, the `cloud-provider` label.
    SelfReported,
    Requested,
    /// Requested, and already initialized.
    Anchor,
}

pub(crate) struct Slot {
    pub(crate) name: String,
    kubelet: Client,
    /// The machine that is to come, once the last one's Node has gone. With no account, no cloud knows it.
    ordered: Option<(Option<Account>, Origin)>,
    /// The Node that the present machine registers.
    template: Option<Node>,
    pub(crate) machine: Option<(Account, Machine)>,
    pub(crate) health: Health,
    serial: usize,
    /// The Node when it was last listed.
    seen: Option<Node>,
    beat: Instant,
    reported: Instant,
}

pub(crate) struct Fleet(pub(crate) Vec<Slot>);

impl Fleet {
    pub(crate) fn new(rig: &Rig) -> Self {
        let workers = (0..NAMES).map(|number| (format!("w-{number:02}"), None));
        let anchors = ACCOUNTS.map(|account| (account.anchor(), Some((Some(account), Origin::Anchor))));
        let slot = |(name, ordered): (String, _)| Slot {
            kubelet: rig.metes.impatient_client_as(&format!("system:node:{name}"), &["system:nodes"]),
            name,
            ordered,
            template: None,
            machine: None,
            health: Health::Ready,
            serial: 0,
            seen: None,
            beat: Instant::now(),
            reported: Instant::now(),
        };
        Self(workers.chain(anchors).map(slot).collect())
    }

    /// Makes one thing happen to one machine.
    pub(crate) async fn stir(&mut self, rig: &Rig, mut dice: Rng) {
        let (drawn, unused) =
            (dice.usize(..NAMES), self.0.iter().position(|it| it.serial == 0 && it.ordered.is_none()));
        let slot = &mut self.0[unused.unwrap_or(drawn)];
        let account = dice.choice(ACCOUNTS).unwrap();
        let origin = dice.choice([Origin::Unknown, Origin::Unknown, Origin::SelfReported, Origin::Requested]).unwrap();
        let order = Some(((dice.u8(..10) > 0).then_some(account), origin));
        match (dice.u8(..20), &slot.template) {
            // Mostly a dead machine's Node is left to its CCM.
            (2.., None) if slot.seen.is_some() => {}
            (_, None) => slot.ordered = order,
            (0..7, Some(_)) if slot.may_die() => {
                slot.destroy(rig).await;
                slot.ordered = order.filter(|_| dice.u8(..3) == 0);
            }
            (7, Some(_)) => request(rig, &slot.name, account.name).await,
            (8 | 10, Some(_)) if let Some((own, _)) = &slot.machine => request(rig, &slot.name, own.name).await,
            (9, Some(_)) => request(rig, &slot.name, "typo").await,
            (_, Some(_)) => {
                let choices =
                    [Health::Ready, Health::Ready, Health::Sick, Health::Sick, Health::Silent, Health::Stopped];
                slot.set_health(rig, dice.choice(choices).unwrap()).await;
            }
        }
    }

    /// Destroys the machine with this number, if there is one, and deletes its Node. Returns its name.
    pub(crate) async fn vacate(&mut self, rig: &Rig, number: usize) -> String {
        let slot = &mut self.0[number];
        slot.destroy(rig).await;
        if let Some(node) = slot.seen.take() {
            delete(rig, &node).await;
        }
        slot.name.clone()
    }

    /// Has a new machine of `account` join under the vacant name with this number.
    pub(crate) async fn order(&mut self, rig: &Rig, number: usize, account: Account, origin: Origin) {
        self.0[number].provision(rig, Some(account), origin).await;
    }

    /// Has each kubelet, and whoever watches over it, do its work once.
    pub(crate) async fn tend(&mut self, rig: &Rig) {
        let Some(nodes) = attempt(nodes(rig).list(&Default::default())).await else { return };
        join_all(self.0.iter_mut().map(|slot| {
            slot.seen = nodes.iter().find(|node| node.name_any() == slot.name).cloned();
            slot.tend(rig)
        }))
        .await;
    }

    /// Heals each machine that runs, and asks for its real class for each Node that was sent to another cloud.
    ///
    /// It also assigns the Nodes that `b` owns by the claim of its delegate. metes counts those as contested by the third
    /// class of the vendor, and lets nobody delete them until a person has assigned them.
    pub(crate) async fn mend(&mut self, rig: &Rig) {
        for slot in &mut self.0 {
            // The cloud is told again, because the end of the faults may have cut an earlier change in half.
            slot.set_health(rig, if slot.health == Health::Stopped { Health::Stopped } else { Health::Ready }).await;
            let Some((node, truth)) = slot.seen.as_ref().and_then(|it| Some((it, it.annotations().get(TRUTH)?))) else {
                continue;
            };
            match node.stamp("requested-class") {
                Some(requested) if !rig.setup.same_cloud(requested, truth) => request(rig, &slot.name, truth).await,
                None if (node.owner(), node.stamp("claimed-by")) == (Some(B.name), Some(A.name)) => {
                    request(rig, &slot.name, B.name).await;
                }
                _ => {}
            }
        }
    }
}

pub(crate) fn nodes(rig: &Rig) -> Api<Node> {
    Api::all(rig.person.clone())
}

async fn request(rig: &Rig, name: &str, class: &str) {
    let Some(node) = attempt(nodes(rig).get(name)).await.filter(|node| node.annotations().contains_key(TRUTH)) else {
        return;
    };
    let patch = json!({"metadata": {"uid": node.uid(), "labels": {format!("{STAMP}/requested-class"): class}}});
    attempt(nodes(rig).patch(name, &Default::default(), &Patch::Merge(patch))).await;
}

pub(crate) async fn delete(rig: &Rig, node: &Node) {
    let only_it = DeleteParams::default().preconditions(Preconditions { uid: node.uid(), resource_version: None });
    attempt(nodes(rig).delete(&node.name_any(), &only_it)).await;
}

impl Slot {
    pub(crate) fn has_machine(&self) -> bool {
        self.template.is_some()
    }

    /// A stock CCM writes what it has looked up to whichever Node has the name by then, and nobody can tell that from a
    /// true claim. So a name does not change hands while a CCM may be between the two.
    fn may_die(&self) -> bool {
        self.machine.is_none() || self.seen.as_ref().is_some_and(|node| self.is_own(node) && node.is_initialized())
    }

    fn is_own(&self, node: &Node) -> bool {
        node.annotations().get(SERIAL) == Some(&self.serial.to_string())
    }

    async fn destroy(&mut self, rig: &Rig) {
        self.template = None;
        if let Some((account, _)) = self.machine.take() {
            rig.note(format!("machine {} is destroyed", self.name));
            rig.cloud(account).remove_machine(&self.name).await;
        }
    }

    pub(crate) async fn set_health(&mut self, rig: &Rig, health: Health) {
        match &self.machine {
            Some((account, _)) if health == Health::Stopped => rig.cloud(*account).stop_machine(&self.name).await,
            Some((account, _)) => rig.cloud(*account).start_machine(&self.name).await,
            None => {}
        }
        self.health = health;
    }

    async fn provision(&mut self, rig: &Rig, account: Option<Account>, origin: Origin) {
        let node = NewNode::named(&self.name);
        let mut node = match account {
            None => node.untainted().address("192.0.2.1").build(),
            Some(account) => {
                let machine = rig.cloud(account).add_machine(&self.name).await;
                self.machine = Some((account, machine.clone()));
                let requested = |node: NewNode| node.label(format!("{STAMP}/requested-class"), account.name);
                let node = match origin {
                    Origin::Unknown => node,
                    Origin::SelfReported if account.is_direct() => node.provider_id(machine.provider_id),
                    Origin::SelfReported => {
                        node.provider_id(machine.provider_id).label("node.kubernetes.io/cloud-provider", account.name)
                    }
                    Origin::Requested => requested(node),
                    Origin::Anchor => {
                        requested(node).provider_id(machine.provider_id).address(machine.address).untainted().ready()
                    }
                };
                node.build()
            }
        };
        self.serial += 1;
        node.annotations_mut().extend(account.map(|account| (TRUTH.into(), account.name.into())));
        node.annotations_mut().insert(SERIAL.into(), self.serial.to_string());
        self.template = Some(node);
        self.health = if origin == Origin::Anchor { Health::Ready } else { Health::Sick };
    }

    async fn tend(&mut self, rig: &Rig) {
        if self.seen.is_none()
            && let Some((account, origin)) = self.ordered.take()
        {
            self.provision(rig, account, origin).await;
        }
        let speaks = self.has_machine() && matches!(self.health, Health::Ready | Health::Sick);
        match (&self.template, &self.seen) {
            (Some(node), None) if speaks => {
                let client = if node.stamp("requested-class").is_some() { &rig.person } else { &self.kubelet };
                let mut node = node.clone();
                if let Some((account, _)) = &self.machine {
                    // Far more Nodes than one run makes fit into the range, so the number may wrap between runs.
                    let cidr = Setup::pod_cidr(*account, POD_CIDRS.fetch_add(1, Relaxed) % (1 << 14));
                    let spec = node.spec.get_or_insert_default();
                    (spec.pod_cidr, spec.pod_cidrs) = (Some(cidr.clone()), Some(vec![cidr]));
                }
                attempt(Api::all(client.clone()).create(&Default::default(), &node)).await;
            }
            (_, None) => {}
            (_, Some(node)) if self.ordered.is_some() || !self.is_own(node) => delete(rig, node).await,
            (_, Some(node)) => {
                let status = if speaks && self.health == Health::Ready { "True" } else { "False" };
                let mut conditions = node.status.iter().flat_map(|it| it.conditions.iter().flatten());
                let is_stated = conditions.any(|it| it.type_ == "Ready" && it.status == status);
                if !is_stated || (speaks && self.reported.elapsed() > STATUS_REPORT) {
                    self.reported = Instant::now();
                    let ready = json!({"type": "Ready", "status": status, "lastHeartbeatTime": format!("{:.0}", Timestamp::now())});
                    let patch = Patch::Strategic(json!({"status": {"conditions": [ready]}}));
                    let nodes = Api::<Node>::all(if speaks { &self.kubelet } else { &rig.person }.clone());
                    attempt(nodes.patch_status(&self.name, &Default::default(), &patch)).await;
                }
                // A CCM does not ask about a Ready Node, so those spare the machine their heartbeats.
                if speaks && self.health == Health::Sick && self.beat.elapsed() > HEARTBEAT {
                    self.beat = Instant::now();
                    self.renew_lease().await;
                }
            }
        }
    }

    async fn renew_lease(&self) {
        let spec = json!({"renewTime": format!("{:.6}", Timestamp::now())});
        let lease = json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.name}, "spec": spec});
        let leases = Api::<Lease>::namespaced(self.kubelet.clone(), "kube-node-lease");
        attempt(leases.patch(&self.name, &PatchParams::apply("kubelet").force(), &Patch::Apply(lease))).await;
    }
}
