//! Properties of the masks and the streams, on generated objects in both formats.

use metes_api::keys;
use metes_policy::service::Role;
use proptest::{
    collection::vec,
    option,
    prelude::*,
    sample::{Index, select, subsequence},
    test_runner::RngSeed,
};

use super::{View, node, service};
use crate::{
    route::Kind,
    wire::{
        Format, Json, Message, Proto,
        field::*,
        stream::{JsonStream, Mask, ProtoList, ProtoWatch, Transcoder},
    },
};

/// An object in neither format yet. The encoders here share no code with those under test.
#[derive(Clone, Debug)]
enum Tree {
    Text(String),
    Map(Vec<(String, String)>),
    List(Vec<Tree>),
    Object(Vec<((&'static str, u64), Tree)>),
}

fn varint(mut value: u64) -> Vec<u8> {
    let mut bytes = Vec::new();
    while value > 127 {
        bytes.push(value as u8 | 128);
        value >>= 7;
    }
    bytes.push(value as u8);
    bytes
}

fn delimited(number: u64, payload: &[u8]) -> Vec<u8> {
    [&varint(number << 3 | 2), &varint(payload.len() as u64), payload].concat()
}

/// Unknown fields of each wire type, added to every message as a future Kubernetes might.
const FUTURE: &[u8] = b"\xa0\x06\x96\x01\xa9\x06eightbyt\xb2\x06\x06future\xbd\x06four";

impl Tree {
    fn proto(&self, number: u64) -> Vec<u8> {
        match self {
            Self::Text(text) => delimited(number, text.as_bytes()),
            Self::Map(entries) => (entries.iter())
                .flat_map(|(key, value)| {
                    delimited(number, &[delimited(1, key.as_bytes()), delimited(2, value.as_bytes())].concat())
                })
                .collect(),
            Self::List(items) => items.iter().flat_map(|item| item.proto(number)).collect(),
            Self::Object(_) => delimited(number, &self.encode(Format::Protobuf)),
        }
    }

    fn encode(&self, format: Format) -> Vec<u8> {
        let quoted = |text: &str| serde_json::to_string(text).unwrap();
        let json = |tree: &Self| String::from_utf8(tree.encode(Format::Json)).unwrap();
        match (self, format) {
            (Self::Object(fields), Format::Protobuf) => {
                [&fields.iter().flat_map(|((_, number), value)| value.proto(*number)).collect::<Vec<_>>(), FUTURE]
                    .concat()
            }
            (Self::Object(fields), _) => {
                let present = fields
                    .iter()
                    .map(|((name, _), value)| (name, json(value)))
                    .filter(|(_, it)| it != "[]" && it != "{}");
                let members: String = present.map(|(name, value)| format!("{}:{value},", quoted(name))).collect();
                format!("{{{members}\"future\":{{\"n\":1.50,\"a\":[{{}}]}}}}").into()
            }
            (Self::Text(text), _) => quoted(text).into(),
            (Self::Map(entries), _) => format!(
                "{{{}}}",
                entries.iter().map(|(k, v)| format!("{}:{}", quoted(k), quoted(v))).collect::<Vec<_>>().join(",")
            )
            .into(),
            (Self::List(items), _) => format!("[{}]", items.iter().map(json).collect::<Vec<_>>().join(",")).into(),
        }
    }
}

fn text(text: &str) -> Tree {
    Tree::Text(text.into())
}

fn texts(texts: Vec<&str>) -> Tree {
    Tree::List(texts.into_iter().map(text).collect())
}

/// Text made of characters that could mislead a scanner.
fn awkward_text() -> impl Strategy<Value = String> {
    r#"[\]\[{}"\\,:aé\n]{0,12}"#
}

fn metadata(labels: Vec<(&str, &str)>, note: String, finalizers: Vec<&str>) -> ((&'static str, u64), Tree) {
    let labels = Tree::Map(labels.into_iter().map(|(key, value)| (key.into(), value.into())).collect());
    let fields = vec![
        (("name", 1), text("x")),
        (("labels", 11), labels),
        (("annotations", 12), Tree::Map(vec![("provider-id.metes.dev/a".into(), note)])),
        (("finalizers", 14), texts(finalizers)),
    ];
    (("metadata", 1), Tree::Object(fields))
}

fn any_node() -> impl Strategy<Value = Tree> {
    let stamp = (select(vec!["Owned", "Pending"]), select(vec!["a", "b"]), select(vec!["All", "Observe"]));
    let exclusion = option::of(select(vec!["", "false", keys::EXCLUDED_BY_METES]));
    let taints = subsequence(vec![keys::UNINITIALIZED_TAINT, "other"], 0..=2);
    let addresses = subsequence(vec!["Hostname", "InternalIP"], 0..=2);
    (stamp, exclusion, taints, addresses, any::<[bool; 2]>(), awkward_text()).prop_map(
        |((state, owner, rights), exclusion, taints, addresses, [has_id, has_cidrs], note)| {
            let rights_key = keys::rights(&view(Kind::Node).class);
            let mut labels = vec![(keys::OWNER, owner), (keys::STATE, state), (&rights_key, rights), ("zone", "a")];
            labels.splice(2..2, exclusion.map(|value| (keys::EXCLUDE_FROM_LOAD_BALANCERS, value)));
            let each = |field, values: Vec<&str>| {
                Tree::List(values.into_iter().map(|value| Tree::Object(vec![(field, text(value))])).collect())
            };
            let spec = [
                has_cidrs.then(|| (("podCIDR", 1), text("10.0.0.0/24"))),
                has_id.then(|| (("providerID", 3), text("x://1"))),
                Some((("taints", 5), each(("key", 1), taints))),
                has_cidrs.then(|| (("podCIDRs", 7), texts(vec!["10.0.0.0/24", "fd00::/64"]))),
            ];
            Tree::Object(vec![
                metadata(labels, note, Vec::new()),
                (("spec", 2), Tree::Object(spec.into_iter().flatten().collect())),
                (("status", 3), Tree::Object(vec![(("addresses", 5), each(("type", 1), addresses))])),
            ])
        },
    )
}

fn any_service() -> impl Strategy<Value = Tree> {
    let kind = select(vec!["LoadBalancer", "LoadBalancer", "NodePort", "ClusterIP"]);
    let class = option::of(select(vec!["metes.dev/a", "metes.dev/b", "other"]));
    let finalizers = subsequence(vec!["first", keys::STOCK_FINALIZER, keys::CLEANUP_FINALIZER], 0..=3);
    let stamp =
        option::of((select(vec!["owner.metes.dev/a", "owner.metes.dev/b"]), select(vec!["Owned", "Releasing"])));
    (kind, class, finalizers, stamp, any::<[bool; 2]>(), awkward_text()).prop_map(
        |(kind, class, finalizers, stamp, [has_address, owed], note)| {
            let balanced = kind == "LoadBalancer";
            let mut spec = vec![(("type", 4), text(kind))];
            spec.extend(class.filter(|_| balanced).map(|class| (("loadBalancerClass", 21), text(class))));
            let condition = |kind, reason, message| {
                Tree::Object(vec![
                    (("type", 1), text(kind)),
                    (("reason", 5), text(reason)),
                    (("message", 6), text(message)),
                ])
            };
            let mut conditions: Vec<_> = stamp.map(|(kind, reason)| condition(kind, reason, "")).into_iter().collect();
            conditions.extend(
                (owed && stamp.is_some()).then(|| condition(keys::CLEANUP_OWED_CONDITION, "", keys::STOCK_FINALIZER)),
            );
            let ingress = (has_address && balanced).then(|| Tree::Object(vec![(("ip", 1), text("192.0.2.1"))]));
            let status = vec![
                (("loadBalancer", 1), Tree::Object(vec![(("ingress", 1), Tree::List(ingress.into_iter().collect()))])),
                (("conditions", 2), Tree::List(conditions)),
            ];
            Tree::Object(vec![
                metadata(Vec::new(), note, finalizers),
                (("spec", 2), Tree::Object(spec)),
                (("status", 3), Tree::Object(status)),
            ])
        },
    )
}

fn view(kind: Kind) -> View {
    View::new(kind, "a".parse().unwrap())
}

/// Protobuf must come back byte for byte. In JSON the order of members is free.
fn assert_same<M: Message>(one: &M, other: &M) {
    match M::FORMAT {
        Format::Protobuf => assert_eq!(one.encode(), other.encode()),
        Format::Json => {
            let value = |object: &M| serde_json::from_slice::<serde_json::Value>(&object.encode()).unwrap();
            assert_eq!(value(one), value(other));
        }
    }
}

fn parse<M: Message>(tree: &Tree) -> M {
    M::parse(tree.encode(M::FORMAT).into()).unwrap()
}

fn node_round_trip<M: Message>(tree: &Tree) {
    let original = parse::<M>(tree);
    let mut seen = original.clone();
    let class = view(Kind::Node).class;
    node::mask(&mut seen, &class, false).unwrap();
    node::unmask(&mut seen, &original, &class).unwrap();
    assert_same(&seen, &original);
}

fn service_round_trip<M: Message>(tree: &Tree) {
    let original = parse::<M>(tree);
    let stored = service::facts(&original, &original, &original).unwrap();
    let role = stored.role(&view(Kind::Service).class);
    let mut seen = original.clone();
    view(Kind::Service).apply(&mut seen).unwrap();

    let shown = service::facts(&seen, &seen, &seen).unwrap();
    let class = shown.class.unwrap_or_default();
    assert_eq!(class.starts_with("metes.dev/"), stored.is_load_balancer && role == Role::Foreign);
    assert!(!shown.finalizers.iter().any(|name| name == keys::CLEANUP_FINALIZER));
    assert_eq!(shown.is_load_balancer, stored.is_load_balancer && role != Role::Releasing);
    assert!(role != Role::Releasing || shown.finalizers.iter().any(|name| name == keys::STOCK_FINALIZER));
    assert!(role != Role::Foreign || (!shown.has_address && shown.finalizers.is_empty()));

    service::unmask(&mut seen, &stored, metes_policy::service::Viewer::Ccm, role).unwrap();
    if role == Role::Foreign {
        // As the API server does for the only write that a foreign class may make, which is to the main resource.
        seen.set_child(STATUS, &original.child(STATUS).unwrap());
    }
    assert_same(&seen, &original);
}

fn masked<M: Message>(tree: &Tree, kind: Kind) -> Vec<u8> {
    let mut object = parse::<M>(tree);
    view(kind).apply(&mut object).unwrap();
    object.encode().into()
}

fn envelope(object: &[u8]) -> Vec<u8> {
    [&b"k8s\0"[..], &delimited(1, &delimited(2, b"Kind")), &delimited(2, object), &delimited(3, b""), FUTURE].concat()
}

/// A list or a watch of these encoded objects.
fn body(format: Format, is_watch: bool, objects: &[Vec<u8>]) -> Vec<u8> {
    let each = |wrap: &dyn Fn(&[u8]) -> Vec<u8>| objects.iter().map(|object| wrap(object)).collect::<Vec<_>>();
    match (format, is_watch) {
        (Format::Json, false) => [&b"{\"metadata\":{\"a\":{}},\"items\":["[..], &objects.join(&b','), b"]}\n"].concat(),
        (Format::Json, true) => each(&|object| [b"{\"type\":\"ADDED\",\"object\":", object, b"}\n"].concat()).concat(),
        (Format::Protobuf, false) => {
            envelope(&[delimited(1, b"\x12\x011"), each(&|it| delimited(2, it)).concat(), FUTURE.into()].concat())
        }
        (Format::Protobuf, true) => each(&|object| {
            let event = [delimited(1, b"ADDED"), delimited(2, &delimited(1, &envelope(object)))].concat();
            [&(event.len() as u32).to_be_bytes()[..], &event].concat()
        })
        .concat(),
    }
}

/// The masked body, or `None` if `pieces` are not a whole one.
pub(crate) fn transcode<'a>(
    format: Format,
    is_watch: bool,
    kind: Kind,
    pieces: impl Iterator<Item = &'a [u8]>,
) -> Option<Vec<u8>> {
    fn run<'a>(transcoder: &mut impl Transcoder, mut pieces: impl Iterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
        let mut out = Vec::new();
        pieces.try_for_each(|piece| transcoder.push(piece, &mut out)).ok()?;
        transcoder.is_complete().then_some(out)
    }
    match (format, is_watch) {
        (Format::Json, _) => run(&mut JsonStream::new(view(kind), is_watch), pieces),
        (Format::Protobuf, true) => run(&mut ProtoWatch::new(view(kind)), pieces),
        (Format::Protobuf, false) => {
            let mut list = ProtoList::new(view(kind));
            let rest = run(&mut list, pieces)?;
            Some([list.head(), rest].concat())
        }
    }
}

fn any_objects() -> impl Strategy<Value = (Kind, Vec<Tree>)> {
    prop_oneof![(Just(Kind::Node), vec(any_node(), 0..4)), (Just(Kind::Service), vec(any_service(), 0..4))]
}

fn any_format() -> impl Strategy<Value = Format> {
    select(vec![Format::Json, Format::Protobuf])
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn mask_then_unmask_gives_the_original(node in any_node(), service in any_service()) {
        node_round_trip::<Proto>(&node);
        node_round_trip::<Json>(&node);
        service_round_trip::<Proto>(&service);
        service_round_trip::<Json>(&service);
    }

    #[test]
    fn unknown_protobuf_fields_survive(node in any_node(), service in any_service()) {
        let unknown = |bytes: &[u8]| bytes.windows(FUTURE.len()).filter(|window| *window == FUTURE).count();
        prop_assert_eq!(unknown(&masked::<Proto>(&node, Kind::Node)), unknown(&node.encode(Format::Protobuf)));

        let seen = Proto::parse(masked::<Proto>(&service, Kind::Service).into()).unwrap();
        for message in [seen.child(METADATA).unwrap(), seen.child(SPEC).unwrap(), seen.child(STATUS).unwrap(), seen] {
            prop_assert!(message.encode().ends_with(FUTURE));
        }
    }

    #[test]
    fn a_stream_cut_at_any_byte_decodes_the_same(
        (kind, trees) in any_objects(), format in any_format(), is_watch: bool, size in 1..200_usize,
    ) {
        let mask = if format == Format::Json { masked::<Json> } else { masked::<Proto> };
        let input = body(format, is_watch, &trees.iter().map(|tree| tree.encode(format)).collect::<Vec<_>>());
        let expected = body(format, is_watch, &trees.iter().map(|tree| mask(tree, kind)).collect::<Vec<_>>());
        for size in [1, size, input.len().max(1)] {
            prop_assert_eq!(transcode(format, is_watch, kind, input.chunks(size)), Some(expected.clone()));
        }
    }

    #[test]
    fn a_list_that_lacks_an_item_is_never_taken_for_whole((kind, trees) in any_objects(), format in any_format(), cut: Index) {
        let input = body(format, false, &trees.iter().map(|tree| tree.encode(format)).collect::<Vec<_>>());
        let after_the_list = if format == Format::Json { 1 } else { 2 + FUTURE.len() };
        let short = &input[..cut.index(input.len() - after_the_list)];
        prop_assert_eq!(transcode(format, false, kind, [short].into_iter()), None);
    }

    #[test]
    fn damaged_input_fails_or_passes_alike_however_it_is_cut(
        (kind, trees) in any_objects(), format in any_format(), is_watch: bool, damage in vec(any::<(Index, u8)>(), 1..4),
    ) {
        let mut input = body(format, is_watch, &trees.iter().map(|tree| tree.encode(format)).collect::<Vec<_>>());
        input.push(b' ');
        for (at, byte) in damage {
            *at.get_mut(&mut input) = byte;
        }
        let whole = transcode(format, is_watch, kind, [&input[..]].into_iter());
        prop_assert_eq!(whole, transcode(format, is_watch, kind, input.chunks(7)));
    }
}
