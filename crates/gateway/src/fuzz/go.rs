//! Sends requests to the Go program `interop/cmd/wire`, which serves as the test oracle.

use std::{
    io::{BufRead, BufReader, Write},
    process::{Child, ChildStdout, Command, Stdio},
    sync::{LazyLock, Mutex},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use proptest::{prelude::*, sample::select};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{route::Kind, wire::Format};

/// The Go process exits when its input closes, which happens when this process ends.
static ORACLE: LazyLock<Mutex<(Child, BufReader<ChildStdout>)>> = LazyLock::new(|| {
    let mut go = Command::new("go");
    go.args(["run", "-buildvcs=false", "./cmd/wire"])
        .current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../interop"));
    go.env("CGO_ENABLED", "0").env("GOWORK", "off").stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut child = go.spawn().expect("cannot run Go: install it (https://go.dev/doc/install)");
    let answers = BufReader::new(child.stdout.take().unwrap());
    Mutex::new((child, answers))
});

/// Go's answer, or its error.
pub(crate) fn ask(question: Value) -> Result<Value, String> {
    let (child, answers) = &mut *ORACLE.lock().unwrap();
    let mut answer = String::new();
    child.stdin.as_mut().unwrap().write_all(format!("{question}\n").as_bytes()).unwrap();
    answers.read_line(&mut answer).unwrap();
    serde_json::from_str(&answer).expect("interop/cmd/wire has ended")
}

pub(crate) fn any_kind() -> impl Strategy<Value = Kind> {
    select(vec![Kind::Node, Kind::Service])
}

pub(crate) fn generate(kind: Kind, seed: u32) -> Value {
    ask(json!({"op": "generate", "kind": format!("{kind:?}"), "seed": seed})).unwrap()
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Form {
    Object,
    List,
    Watch,
}

/// An object. Its type is empty outside a watch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Event {
    pub(super) r#type: String,
    pub(super) object: Value,
}

/// One kind of body.
#[derive(Clone, Copy, Debug)]
pub(super) struct Codec {
    pub(super) kind: Kind,
    pub(super) format: Format,
    pub(super) form: Form,
    pub(super) pretty: bool,
}

impl Codec {
    fn ask(self, op: &str, key: &str, argument: Value) -> Result<Value, String> {
        let format = match (self.format, self.pretty) {
            (Format::Protobuf, _) => "protobuf",
            (Format::Json, true) => "pretty",
            (Format::Json, false) => "json",
        };
        ask(json!({"op": op, "kind": format!("{:?}", self.kind), "format": format, "form": self.form, key: argument}))
    }

    pub(super) fn encode(self, events: &[Event]) -> Vec<u8> {
        bytes(&self.ask("encode", "events", json!(events)).unwrap())
    }

    pub(super) fn decode(self, body: &[u8]) -> Result<Vec<Event>, String> {
        self.ask("decode", "body", BASE64_STANDARD.encode(body).into()).map(|it| serde_json::from_value(it).unwrap())
    }

    /// The one way in which Go writes the object that it reads in `body`.
    pub(super) fn reencode(self, body: &[u8]) -> Result<Vec<u8>, String> {
        self.ask("reencode", "body", BASE64_STANDARD.encode(body).into()).map(|it| bytes(&it))
    }
}

fn bytes(answer: &Value) -> Vec<u8> {
    BASE64_STANDARD.decode(answer.as_str().unwrap()).unwrap()
}
