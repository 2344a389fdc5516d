//! The processes of a run. Each that ends is started again, as a kubelet would.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use kube::Client;
use metes_testbed::{Cloud, Cluster, Link, Metes, Process, Signal, companion, identity, native_ccm, run_native};

use crate::accounts::{A, ACCOUNTS, Account, CONTROLLER, Ccm, STRANGER};
use crate::marks::Damage;
use crate::setup::Setup;
use crate::tokens::TokenFile;

pub(crate) const BINARY: &str = env!("CARGO_BIN_EXE_metes");
/// The API user of people, provisioners and the node lifecycle controller.
pub(crate) const PERSON: &str = "person";
const PERIODS: [&str; 2] = ["--node-monitor-period=1s", "--node-status-update-frequency=3s"];
/// Shorter than the defaults, so that a fault of a few seconds can cost a CCM its Lease.
const ELECTION: [&str; 4] = [
    "--leader-elect=true",
    "--leader-elect-lease-duration=4s",
    "--leader-elect-renew-deadline=3s",
    "--leader-elect-retry-period=500ms",
];
const RESTART_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Controller(usize),
    Gateway(Account),
    Ccm(Account),
    /// The companion of `a`.
    Companion,
    CompanionGateway,
}

impl std::fmt::Display for Role {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Controller(number) => write!(formatter, "{CONTROLLER}{number}"),
            Self::Gateway(account) => write!(formatter, "gateway-{}", account.name),
            Self::Ccm(account) => write!(formatter, "ccm-{}", account.name),
            Self::Companion => write!(formatter, "companion-{}", A.name),
            Self::CompanionGateway => write!(formatter, "companion-gateway"),
        }
    }
}

impl Role {
    /// Every part of a cluster with metes.
    pub(crate) fn all() -> Vec<Self> {
        let gateways = ACCOUNTS.into_iter().filter(|account| account.ccm == Ccm::Stock).map(Self::Gateway);
        [0, 1].map(Self::Controller).into_iter().chain(gateways).chain(ACCOUNTS.map(Self::Ccm)).collect()
    }

    fn user(self) -> String {
        match self {
            Self::Controller(_) => self.to_string(),
            Self::Gateway(account) | Self::Ccm(account) => identity(account.name),
            Self::Companion | Self::CompanionGateway => companion(A.name),
        }
    }
}

struct Running {
    process: Process,
    since: Instant,
    /// A CCM reads it once, and a gateway whose port has been taken writes another.
    kubeconfig: Vec<u8>,
}

pub(crate) struct Part {
    pub(crate) role: Role,
    running: RefCell<Option<Running>>,
    kept_down: Cell<bool>,
    /// `None` for a CCM or a companion that has a gateway.
    pub(crate) link: Option<Link>,
}

impl Part {
    pub(crate) fn is_running(&self) -> bool {
        self.running.borrow().as_ref().is_some_and(|it| it.process.is_running())
    }

    pub(crate) fn signal(&self, signal: Signal) {
        self.running.borrow().iter().for_each(|it| it.process.signal(signal));
    }

    /// Kills it and keeps it down, or lets it be started again.
    pub(crate) fn keep_down(&self, down: bool) {
        self.kept_down.set(down);
        if down {
            self.signal(Signal::KILL);
        }
    }

    /// The ID of its present process.
    pub(crate) fn pid(&self) -> Option<u32> {
        self.running.borrow().as_ref().map(|it| it.process.pid())
    }

    /// What its present process has printed.
    pub(crate) fn log(&self) -> String {
        self.running.borrow().as_ref().map(|it| it.process.log()).unwrap_or_default()
    }
}

pub(crate) struct Rig {
    pub(crate) parts: Vec<Part>,
    clouds: BTreeMap<&'static str, Cloud>,
    pub(crate) setup: Setup,
    pub(crate) person: Client,
    pub(crate) stranger: Client,
    pub(crate) damage: Damage,
    tokens: Vec<TokenFile>,
    /// What the run has done to the system, for the report of a failure.
    pub(crate) journal: RefCell<Vec<(Timestamp, String)>>,
    /// When the API server was killed.
    pub(crate) api_deaths: RefCell<Vec<Timestamp>>,
    /// The class and the time of each accident to a Lease that records deletions. The audit log does not have those.
    pub(crate) lost_ledgers: RefCell<Vec<(String, Timestamp)>>,
    /// The addresses of the load balancers whose Services were lost with the cluster.
    pub(crate) abandoned: RefCell<Vec<String>>,
    pub(crate) metes: Metes,
}

impl Rig {
    /// Starts the control plane and the clouds. [`Self::supervise`] starts the parts.
    pub(crate) async fn new(setup: Setup, mut roles: Vec<Role>) -> Self {
        // A build that is known to fail need not be given minutes to settle.
        let patience = std::env::var("METES_TEST_PATIENCE").ok().and_then(|seconds| seconds.parse().ok());
        let setup = Setup { patience: patience.map_or(setup.patience, Duration::from_secs), ..setup };
        let metes = Metes::new(BINARY, tokio::join!(Cluster::recorded(), native_ccm()).0);
        let mut clouds = BTreeMap::new();
        for account in ACCOUNTS {
            metes.grant_ccm(&identity(account.name)).await;
            if setup.home(account) == account {
                let cloud = Cloud::start(&metes, account.vendor, account.name).await;
                cloud.record_changes().await;
                clouds.insert(account.name, cloud);
            }
        }
        if setup.companion {
            metes.grant_admin(&companion(A.name)).await;
            clouds[A.name].set_habits(serde_json::json!({"leavesExternal": true}));
            roles.extend([Role::CompanionGateway, Role::Companion]);
        }
        let (mut parts, mut tokens) = (Vec::new(), Vec::new());
        for role in roles.iter().copied() {
            let link = match role {
                Role::Ccm(account) if roles.contains(&Role::Gateway(account)) => None,
                Role::Companion => None,
                Role::Controller(_) => Some(Link::start(&metes, &role.user(), &["system:masters"]).await),
                Role::Gateway(account) | Role::Ccm(account @ Account { ccm: Ccm::Native, .. }) if setup.tokens => {
                    let token = TokenFile::new(&metes, account).await;
                    let link = Link::with_token_file(&metes, &token.path).await;
                    tokens.push(token);
                    Some(link)
                }
                _ => Some(Link::start(&metes, &role.user(), &[]).await),
            };
            parts.push(Part { role, running: None.into(), kept_down: false.into(), link });
        }
        Self {
            parts,
            clouds,
            setup,
            person: metes.impatient_client_as(PERSON, &["system:masters"]),
            stranger: metes.impatient_client_as(STRANGER, &["system:masters"]),
            damage: Damage::default(),
            tokens,
            journal: RefCell::default(),
            api_deaths: RefCell::default(),
            lost_ledgers: RefCell::default(),
            abandoned: RefCell::default(),
            metes,
        }
    }

    pub(crate) fn cloud(&self, account: Account) -> &Cloud {
        &self.clouds[self.setup.home(account).name]
    }

    /// Each cloud account once, with the class after which it is named.
    pub(crate) fn clouds(&self) -> impl Iterator<Item = (Account, &Cloud)> {
        self.clouds.iter().map(|(name, cloud)| (Account::named(name).unwrap(), cloud))
    }

    pub(crate) fn part(&self, role: Role) -> &Part {
        self.parts.iter().find(|part| part.role == role).unwrap()
    }

    pub(crate) fn note(&self, text: String) {
        self.journal.borrow_mut().push((Timestamp::now(), text));
    }

    pub(crate) fn note_lost_ledger(&self, class: &str) {
        self.lost_ledgers.borrow_mut().push((class.into(), Timestamp::now()));
    }

    pub(crate) async fn supervise(&self) -> Infallible {
        let mut renewed = Instant::now();
        loop {
            if renewed.elapsed() > RESTART_DELAY {
                renewed = Instant::now();
                self.tokens.iter().for_each(|token| token.renew(&self.metes));
            }
            for part in self.parts.iter().filter(|part| !part.kept_down.get()) {
                self.keep_running(part).await;
            }
            tokio::time::sleep(RESTART_DELAY / 10).await;
        }
    }

    async fn keep_running(&self, part: &Part) {
        let path = match (&part.link, part.role) {
            (None, Role::Ccm(account)) => self.metes.gateway_kubeconfig(account.name),
            (None, companion) => self.metes.gateway_kubeconfig(&companion.to_string()),
            (link, _) => link.as_ref().unwrap().kubeconfig().into(),
        };
        let Ok(kubeconfig) = std::fs::read(&path) else { return };
        if let Some(it) = &*part.running.borrow() {
            if it.since.elapsed() < RESTART_DELAY || (it.process.is_running() && it.kubeconfig == kubeconfig) {
                return;
            }
            let log = it.process.log();
            assert!(!log.contains("panicked at") && !log.contains("panic: "), "{} has crashed", part.role);
        }
        let name = part.role.to_string();
        let process = match part.role {
            Role::Controller(_) => self.metes.spawn(&name, &path, &["controller", "--health-address=127.0.0.1:0"]),
            Role::Gateway(account) => {
                let file = self.metes.gateway_kubeconfig(account.name);
                let args = ["gateway", "--class", account.name, "--write-kubeconfig", file.to_str().unwrap()];
                self.metes.spawn(&name, &path, &args)
            }
            Role::CompanionGateway => self.metes.spawn_companion_gateway(A.name, &path),
            Role::Companion => self.cloud(A).run_companion(&path, &["--load-balancers-only"]).await,
            Role::Ccm(account) => {
                let flags = self.ccm_flags(account);
                let flags: Vec<_> = flags.iter().map(String::as_str).collect();
                match account.ccm {
                    Ccm::Native => run_native(&self.metes, self.cloud(account), &path, &flags).await,
                    Ccm::Stock | Ccm::Direct => self.cloud(account).run_ccm(&path, &flags),
                }
            }
        };
        part.running.replace(Some(Running { process, since: Instant::now(), kubeconfig }));
        // A fault may have begun meanwhile.
        part.keep_down(part.kept_down.get());
    }

    fn ccm_flags(&self, account: Account) -> Vec<String> {
        let mut flags = Vec::from(PERIODS.map(String::from));
        match account.ccm {
            Ccm::Native => flags.push(format!("--class={}", account.name)),
            Ccm::Direct if !self.setup.direct_serves => flags.push("--controllers=*,-service".into()),
            // The Lease that `metes run` would choose.
            Ccm::Stock => flags.extend([
                "--leader-elect-resource-namespace=metes-system".into(),
                format!("--leader-elect-resource-name={}.leader", account.name),
            ]),
            Ccm::Direct => {}
        }
        if let Some(range) = self.setup.cluster_cidr(account) {
            flags.extend(["--configure-cloud-routes=true".into(), format!("--cluster-cidr={range}")]);
        }
        if self.setup.elects {
            flags.extend(ELECTION.map(String::from));
        }
        flags
    }
}

/// The answer to a request, if it succeeds in time. If not, it may still have had its effect.
pub(crate) async fn attempt<T>(request: impl Future<Output = kube::Result<T>>) -> Option<T> {
    tokio::time::timeout(Duration::from_secs(3), request).await.ok()?.ok()
}
