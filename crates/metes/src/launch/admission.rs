//! The rules of `recognize.rs` and the change of `in_place.rs`, as CEL for a MutatingAdmissionPolicy.
//!
//! An end-to-end test holds both forms to the same pod.

use metes_api::keys;
use metes_controller::{
    Injector, Mutation, PodRole, Target,
    cel::{list, string},
};
use serde_json::{Value, json};

use super::{
    in_place::{PROBE_KINDS, PROBES, default_secure_port},
    presets,
    recognize::{self, CCM_NAMES, CONTAINER_NAME, OTHER_NAMES, OWN_CONNECTION_FLAGS, SCOPING_FLAGS},
    sidecar::{self, ADDRESS_VARIABLES, BLOCKS, LOWEST_PORT, PodFacts, Sidecar},
    workload::SIDECAR,
};
use crate::install::deployment::api_server_variables;

/// The key of an object that stands for a CEL expression within a JSON value. No field of a pod has this name.
const EXPRESSION: &str = "$expression";

fn expression(text: String) -> Value {
    json!({EXPRESSION: text})
}

/// `value` as a CEL literal. The members of a list or a map must have one type, so each is made dynamic.
fn literal(value: &Value) -> String {
    let member = |it: &Value| format!("dyn({})", literal(it));
    match value {
        Value::String(text) => string(text),
        Value::Array(items) => format!("[{}]", items.iter().map(member).collect::<Vec<_>>().join(", ")),
        Value::Object(fields) => match fields.get(EXPRESSION).and_then(Value::as_str) {
            Some(text) => format!("({text})"),
            None => {
                let entries: Vec<_> =
                    fields.iter().map(|(key, it)| format!("{}: {}", string(key), member(it))).collect();
                format!("{{{}}}", entries.join(", "))
            }
        },
        other => other.to_string(),
    }
}

struct Expressions;

impl PodFacts for Expressions {
    fn port(&self, offset: u16) -> Value {
        expression(format!("int(variables.firstPort) + {offset}"))
    }

    fn text_with_port(&self, prefix: &str, offset: u16) -> Value {
        expression(format!("{} + string({})", string(prefix), literal(&self.port(offset))))
    }

    fn text_with_command(&self, prefix: &str) -> Value {
        expression(format!("{} + string(variables.command)", string(prefix)))
    }

    fn by_network(&self, on_host: Value, otherwise: Value) -> Value {
        expression(format!("variables.onHost ? {} : {}", literal(&on_host), literal(&otherwise)))
    }
}

/// A list of one operation. `path` is an expression.
fn operation(op: &str, path: &str, value: &Value) -> String {
    format!("[JSONPatch{{op: '{op}', path: {path}, value: {}}}]", literal(value))
}

fn only_if(condition: &str, operations: &str) -> String {
    format!("({condition} ? {operations} : [])")
}

/// A list in the pod: the expression for the object that has the list, the expression for that object's path, and
/// the list's field.
#[derive(Clone, Copy)]
struct List<'a>(&'a str, &'a str, &'a str);

impl<'a> List<'a> {
    fn of_pod(field: &'a str) -> Self {
        Self("variables.pod", "'/spec'", field)
    }

    fn of_ccm(field: &'a str) -> Self {
        Self("variables.ccm", "string(variables.at)", field)
    }

    fn items(self) -> String {
        format!("{}.?{}.orValue([])", self.0, self.2)
    }

    /// The position of the last item whose field `key` is the expression `value`, or -1.
    fn position(self, key: &str, value: &str) -> String {
        format!("{}.map(it, string(it.{key})).lastIndexOf(string({value}))", self.items())
    }

    /// The path of the item at `position`, which is an expression for a number or for `-`.
    fn path(self, position: &str) -> String {
        format!("{} + '/{}/' + string({position})", self.1, self.2)
    }

    /// Creates the list if it is absent. This must precede the other operations on the list.
    fn create(self) -> String {
        only_if(
            &format!("size({}) == 0", self.items()),
            &operation("add", &format!("{} + '/{}'", self.1, self.2), &json!([])),
        )
    }

    fn push(self, item: &Value) -> String {
        operation("add", &self.path("'-'"), item)
    }

    fn put_by(self, key: &str, item: &Value) -> String {
        let position = self.position(key, &literal(&item[key]));
        format!("({position} < 0 ? {} : {})", self.push(item), operation("replace", &self.path(&position), item))
    }
}

fn words(container: &str) -> String {
    format!("({container}.?command.orValue([]) + {container}.?args.orValue([])).map(word, string(word))")
}

fn spaced(container: &str) -> String {
    format!("(' ' + {}.join(' ').replace('=', ' ') + ' ')", words(container))
}

/// Whether the container `it` is the CCM.
fn is_ccm(named: Option<&str>) -> String {
    if let Some(name) = named {
        return format!("it.name == {}", string(name));
    }
    let names = "(string(it.image).substring(string(it.image).lastIndexOf('/') + 1) + ' ' + \
                 string(it.?command[?0].orValue('')))";
    let (others, ccms, line) = (list(OTHER_NAMES), list(CCM_NAMES), spaced("it"));
    format!(
        "!{others}.exists(name, {names}.contains(name)) && ({ccms}.exists(name, {names}.contains(name)) || \
         string(it.name).endsWith('{CONTAINER_NAME}') || \
         ({line}.contains(' --cloud-provider ') && !{line}.contains(' --cloud-provider external ')))"
    )
}

/// Whether the pod runs as the ServiceAccount with this namespace and name.
fn runs_as((namespace, name): &(String, String)) -> String {
    format!("(request.namespace == {} && variables.pod.serviceAccountName == {})", string(namespace), string(name))
}

/// A policy cannot stop a Deployment from starting its new pod beside the old one. So on the host's network, each
/// revision gets its own block of ports, from the last three characters of the revision's hash.
fn first_port(target: &Target) -> String {
    let digit = |place: u8| {
        format!(
            "'0123456789abcdefghijklmnopqrstuvwxyz'.indexOf(string(variables.revision).charAt(size(variables.revision) - {place})) + 1"
        )
    };
    let shift = format!("({}) + 37 * ({}) + 1369 * ({})", digit(1), digit(2), digit(3));
    let block = target.companions.iter().fold(sidecar::block(&target.name, None).to_string(), |others, account| {
        format!("({} ? {} : {others})", runs_as(account), sidecar::block(&target.name, Some(&account.1)))
    });
    format!(
        "{LOWEST_PORT} + 10 * (({block} + (variables.onHost && size(variables.revision) >= 3 ? {shift} : 0)) % {BLOCKS})"
    )
}

fn variables(target: &Target) -> Vec<(&'static str, String)> {
    let vendor = target.provider.as_deref().and_then(|provider| presets::preset(provider).ok());
    let default_port = default_secure_port(vendor.as_ref()).map(|port| port.to_string()).unwrap_or_default();
    let is_companion = target.companions.iter().map(runs_as).chain(["false".into()]).collect::<Vec<_>>().join(" || ");
    let is_ccm = format!(
        "variables.isCompanion ? it.name == variables.pod.containers[0].name : ({})",
        is_ccm(target.container.as_deref())
    );
    let applies = format!(
        "size(variables.ccms) == 1 && {} < 0 && {} < 0 && \
         !{}.exists(flag, string(variables.line).contains(' ' + flag + ' ')) && \
         !{}.exists(flag, variables.words.exists(word, word.contains(flag) && !word.endsWith(flag + '=')))",
        List::of_pod("initContainers").position("name", &string(SIDECAR)),
        List::of_ccm("env").position("name", "'KUBECONFIG'"),
        list(SCOPING_FLAGS),
        list(OWN_CONNECTION_FLAGS),
    );
    // A companion may exit on a flag that it does not know.
    let moves = "!variables.isCompanion && variables.onHost && size(variables.words) > 0 && string(variables.oldPort).matches('^[1-9][0-9]{0,4}$') && \
                 !variables.words.exists(word, word == '-c' || word.contains(' ') || word.contains('\\n'))";
    let old_port = format!(
        "size(variables.parts) > 1 ? string(variables.parts[size(variables.parts) - 1]).split(' ')[0] : '{default_port}'"
    );
    vec![
        ("pod", "dyn(object).spec".into()),
        ("isCompanion", is_companion),
        ("ccms", format!("variables.pod.containers.filter(it, {is_ccm})")),
        ("ccm", "variables.ccms[0]".into()),
        ("at", List::of_pod("containers").path(&List::of_pod("containers").position("name", "variables.ccm.name"))),
        ("words", words("variables.ccm")),
        ("command", format!("{}.join(' ')", words("variables.ccm"))),
        ("line", spaced("variables.ccm")),
        ("applies", applies),
        ("onHost", "variables.pod.?hostNetwork.orValue(false)".into()),
        ("revision", "dyn(object).metadata.?labels[?'pod-template-hash'].orValue('')".into()),
        ("firstPort", first_port(target)),
        ("parts", "string(variables.line).split(' --secure-port ')".into()),
        ("oldPort", old_port),
        ("moves", moves.into()),
    ]
}

fn move_secure_port() -> String {
    let (args, ports, new) = (List::of_ccm("args"), List::of_ccm("ports"), Expressions.port(0));
    let mut operations = vec![args.create(), args.push(&Expressions.text_with_port("--secure-port=", 0))];
    let position = ports.position("containerPort", "variables.oldPort");
    for field in ["containerPort", "hostPort"] {
        let path = format!("{} + '/{field}'", ports.path(&position));
        operations.push(only_if(&format!("{position} >= 0"), &operation("add", &path, &new)));
    }
    for (probe, kind) in PROBES.into_iter().flat_map(|probe| PROBE_KINDS.map(|kind| (probe, kind))) {
        let is_old = format!("string(variables.ccm.?{probe}.?{kind}.?port.orValue('')) == variables.oldPort");
        let path = format!("string(variables.at) + '/{probe}/{kind}/port'");
        operations.push(only_if(&is_old, &operation("replace", &path, &new)));
    }
    only_if("variables.moves", &operations.join(" + "))
}

/// Adds the gateway's container, which finds the API server as the CCM did.
fn add_container(target: &Target, sidecar: &Sidecar) -> Vec<String> {
    let (containers, env) = (List::of_pod("initContainers"), List::of_ccm("env"));
    let mut gateway = sidecar.container(&target.name, &Expressions);
    gateway["env"] = json!([]);
    let mut operations = vec![containers.create(), containers.push(&gateway)];
    let end = format!("{} + '/env/-'", containers.path(&format!("size({})", containers.items())));
    let (variables, addresses) = (env.items(), list(ADDRESS_VARIABLES));
    let users = format!(
        "(string(variables.command) + ' ' + \
         {variables}.filter(it, it.name in {addresses}).map(it, string(it.?value.orValue(''))).join(' '))"
    );
    operations.push(format!(
        "{variables}.filter(used, !(used.name in {addresses}) && !used.?valueFrom.?secretKeyRef.hasValue() && \
         {users}.contains('$(' + string(used.name) + ')')).map(used, JSONPatch{{op: 'copy', from: {}, path: {end}}})",
        env.path(&env.position("name", "used.name"))
    ));
    let of_install: Vec<_> = sidecar.api_server.iter().flat_map(api_server_variables).collect();
    for name in ADDRESS_VARIABLES {
        let position = env.position("name", &string(name));
        let copy = format!("[JSONPatch{{op: 'copy', from: {}, path: {end}}}]", env.path(&position));
        let given = of_install.iter().find(|it| it["name"] == name).map(|it| operation("add", &end, it));
        operations.push(format!("({position} >= 0 ? {copy} : {})", given.as_deref().unwrap_or("[]")));
    }
    operations
}

fn patch(target: &Target, sidecar: &Sidecar) -> String {
    let [env, mounts, ports] = ["env", "volumeMounts", "ports"].map(List::of_ccm);
    let [volumes, secrets] = ["volumes", "imagePullSecrets"].map(List::of_pod);
    let label = string(&format!("/metadata/labels/{}", keys::CLASS.replace('/', "~1")));
    let mut operations = vec![
        only_if("!has(dyn(object).metadata.labels)", &operation("add", "'/metadata/labels'", &json!({}))),
        operation("add", &label, &json!(target.name)),
    ];
    operations.extend(add_container(target, sidecar));
    operations.extend([env.create(), mounts.create(), ports.create(), volumes.create(), secrets.create()]);
    operations.extend(sidecar::redirect_variables(&Expressions).map(|variable| env.put_by("name", &variable)));
    operations.push(mounts.put_by("mountPath", &sidecar::redirect_mount()));
    let has_no_port = format!("variables.onHost && size({}) == 0", ports.items());
    operations.push(only_if(&has_no_port, &ports.push(&json!({"containerPort": Expressions.port(0)}))));
    operations.extend(sidecar::volumes().map(|volume| volumes.push(&volume)));
    operations.extend(sidecar.pull_secrets.iter().map(|name| secrets.put_by("name", &json!({"name": name}))));
    operations.push(move_secure_port());
    only_if("variables.applies", &operations.join(" + "))
}

/// Injects this sidecar. Without one, a controller still reports the pods that lack a gateway.
pub(crate) struct Admission(pub(crate) Option<Sidecar>);

impl Injector for Admission {
    fn mutation(&self, target: &Target) -> Option<Mutation> {
        Some(Mutation { variables: variables(target), patch: patch(target, self.0.as_ref()?) })
    }

    fn role(&self, target: &Target, pod: &Value) -> PodRole {
        let first = pod["spec"]["containers"][0]["name"].as_str();
        recognize::role(&pod["spec"], if target.is_companion(pod) { first } else { target.container.as_deref() })
    }
}
