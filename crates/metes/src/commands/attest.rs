//! `metes attest`.

use std::{
    ffi::OsString,
    io::Read,
    path::{Path, PathBuf},
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, bail, ensure};
use jiff::Timestamp;
use kube::Api;
use metes_api::keys;
use metes_attest::{Evidence, Reason, Report, digest, workload_api};
use metes_client::{Slim, merge_patch};
use metes_policy::node::Node;
use serde_json::json;
use tokio::io::AsyncReadExt;

use crate::{
    cluster::{Connection, send, wait},
    supervise::Signals,
};

/// Much larger than any evidence, to leave room for text around a PEM block.
const INPUT_LIMIT: u64 = 1 << 20;
const RETRY: Duration = Duration::from_secs(1);
const AUDIENCE_VARIABLE: &str = "METES_AUDIENCE";

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("source").required(true).args(["files", "spiffe_socket", "command"]))]
pub(crate) struct Args {
    /// The kind of evidence
    kind: Kind,
    /// A file with the evidence. Can be repeated, as for a certificate and its key
    #[arg(short = 'f', long = "file", value_name = "FILE")]
    files: Vec<PathBuf>,
    /// The socket of the SPIFFE Workload API, for x509 and jwt
    #[arg(long, value_name = "PATH")]
    spiffe_socket: Option<String>,
    /// The SPIFFE ID of the SVID to fetch from the Workload API [default: the first]
    #[arg(long, value_name = "ID", conflicts_with_all = ["files", "command"])]
    spiffe_id: Option<String>,
    /// The audience that the class sets in jwt.audience
    #[arg(long, default_value = keys::DEFAULT_AUDIENCE)]
    audience: String,
    /// The total time to wait for the Node to register, for the evidence, and for its verification
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = metes_client::duration)]
    timeout: Duration,
    /// Keep running after the Node is attested, as a container in a DaemonSet must, and try again after --timeout
    #[arg(long)]
    stay: bool,
    /// A command that prints the evidence. The variable METES_AUDIENCE holds the audience that a token must have
    #[arg(last = true)]
    command: Vec<OsString>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Kind {
    /// A certificate chain and its private key, in PEM. The key stays on the machine
    X509,
    /// A JSON Web Token
    Jwt,
    /// An AWS instance identity document, followed by its signature in base64
    Aws,
}

pub(crate) async fn execute(args: Args, connection: &Connection) -> Result<()> {
    ensure!(
        args.spiffe_socket.is_none() || !matches!(args.kind, Kind::Aws),
        "--spiffe-socket provides only x509 or jwt evidence; for aws, use --file or a command"
    );
    let cluster = connection.open().await?;
    let name = cluster
        .user
        .strip_prefix("system:node:")
        .with_context(|| format!("user {:?} is not a kubelet; pass the kubelet's --kubeconfig", cluster.user))?;
    let nodes = cluster.all();
    if !args.stay {
        return attest(&args, &nodes, name).await.map(|class| announce(name, &class));
    }
    let mut signals = Signals::catch_shutdown()?;
    tokio::select! {
        class = attest_patiently(&args, &nodes, name) => announce(name, &class?),
        _ = signals.next() => return Ok(()),
    }
    signals.next().await;
    Ok(())
}

fn announce(name: &str, class: &str) {
    eprintln!("Node {name} is attested for class {class}.");
}

/// Starts again after each timeout, because in a new cluster the controller and the class can come much later.
async fn attest_patiently(args: &Args, nodes: &Api<Slim<Node>>, name: &str) -> Result<String> {
    loop {
        let began = Instant::now();
        match attest(args, nodes, name).await {
            Err(error) if began.elapsed() >= args.timeout => eprintln!("warning: {error:#}. Trying again."),
            outcome => return outcome,
        }
        tokio::time::sleep(RETRY).await;
    }
}

/// Presents evidence unless the Node is attested already, and returns the class that has accepted it.
async fn attest(args: &Args, nodes: &Api<Slim<Node>>, name: &str) -> Result<String> {
    let began = Instant::now();
    let left = || args.timeout.saturating_sub(began.elapsed());
    let read = async || send(nodes.get_opt(name)).await.context("cannot read the Node");
    let node = wait::until(left(), &format!("the kubelet to register Node {name}"), read).await?.facts;
    if let Some(class) = node.attested() {
        return Ok(class.into());
    }

    let evidence = tokio::time::timeout(left(), gather(args, &node)).await;
    let evidence = evidence.map_err(|_| anyhow!("{} returned no evidence within --timeout", args.source()))??;
    // The patch has the UID, so it fails on a new Node of the same name.
    let patch = json!({"metadata": {"uid": node.uid, "annotations": {keys::EVIDENCE: evidence}}});
    send(merge_patch(nodes, name, patch)).await.context("cannot annotate the Node")?;

    let (presented, mut last) = (Some(digest(&evidence)), None);
    let verdict = async || {
        let now = read().await?.filter(|now| now.facts.uid == node.uid);
        let Slim { facts, metadata } = now.with_context(|| format!("Node {name} was deleted; run attest again"))?;
        last = Report::read(&facts, &metadata.annotations.unwrap_or_default()).filter(|it| it.evidence == presented);
        match (facts.attested(), &last) {
            (Some(class), _) => Ok(Some(class.to_owned())),
            (None, Some(report)) if !report.reason().is_some_and(Reason::may_pass) => {
                bail!("Node {name} is not attested")
            }
            (None, _) => Ok(None),
        }
    };
    let outcome = wait::until(left(), &format!("a class to accept the evidence of Node {name}"), verdict).await;
    outcome.map_err(|error| match last {
        Some(report) => anyhow!("{error:#}. {}", report.message),
        None => anyhow!(
            "{error:#}. The evidence stays on the Node. Check that a controller runs, and that a class has attestors"
        ),
    })
}

impl Args {
    /// The source of the evidence, for error messages.
    fn source(&self) -> String {
        match (&self.spiffe_socket, self.command.first()) {
            (Some(socket), _) => format!("the Workload API at {socket}"),
            (_, Some(program)) => format!("the command {}", program.display()),
            _ => metes_policy::list(self.files.iter().map(|file| file.display())),
        }
    }
}

/// Collects the evidence, and encodes it for the Node's annotation.
async fn gather(args: &Args, node: &Node) -> Result<String> {
    let (name, uid, now) = (&node.name, &node.uid, Timestamp::now());
    let (audience, id) = (metes_attest::audience(&args.audience, name, uid), args.spiffe_id.as_deref());
    // Accept a path, or the URL form that SPIFFE_ENDPOINT_SOCKET uses.
    let socket = args.spiffe_socket.as_deref().map(|at| Path::new(at.strip_prefix("unix://").unwrap_or(at)));
    let evidence = match (args.kind, socket) {
        (Kind::X509, Some(socket)) => workload_api::x509(socket, id, name, uid, now).await,
        (Kind::Jwt, Some(socket)) => workload_api::jwt(socket, id, &audience).await,
        (Kind::X509, None) => Evidence::from_pem(&input(args, &audience).await?, name, uid, now),
        (Kind::Jwt, None) => Evidence::from_token(&input(args, &audience).await?, &audience),
        (Kind::Aws, _) => Evidence::from_instance_document(&input(args, &audience).await?),
    };
    evidence.and_then(|evidence| evidence.encode()).with_context(|| format!("no evidence from {}", args.source()))
}

/// The command's output, or the concatenated files.
async fn input(args: &Args, audience: &str) -> Result<String> {
    let Some((program, arguments)) = args.command.split_first() else {
        let read = |path: &PathBuf| {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(INPUT_LIMIT + 1).read_to_end(&mut bytes)?;
            text(&bytes)
        };
        let texts = args.files.iter().map(|path| read(path).with_context(|| format!("cannot read {}", path.display())));
        return Ok(texts.collect::<Result<Vec<_>>>()?.join("\n"));
    };
    let run = async {
        let mut command = tokio::process::Command::new(program);
        command.args(arguments).env(AUDIENCE_VARIABLE, audience).stdin(Stdio::null()).stdout(Stdio::piped());
        let (mut child, mut bytes) = (command.kill_on_drop(true).spawn()?, Vec::new());
        child.stdout.take().context("the command has no stdout")?.take(INPUT_LIMIT + 1).read_to_end(&mut bytes).await?;
        let output = text(&bytes)?;
        let status = child.wait().await?;
        ensure!(status.success(), "the command failed with {status}");
        Ok(output)
    };
    run.await.with_context(|| format!("no evidence from {}", args.source()))
}

fn text(bytes: &[u8]) -> Result<String> {
    ensure!(bytes.len() as u64 <= INPUT_LIMIT, "the input is over 1 MiB, which is too large to be evidence");
    Ok(encoding_rs::UTF_8.decode(bytes).0.into_owned())
}
