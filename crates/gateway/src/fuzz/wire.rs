//! Runs the wire code on the output of Go's encoder, and checks the result with Go's decoder.

use bytes::Bytes;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
};
use serde_json::json;

use super::{
    check,
    damage::any_damage,
    go::{Codec, Event, Form, any_kind, generate},
    model::{class, seen},
};
use crate::{
    mask::{View, node, service, tests::transcode},
    route::Kind,
    wire::{self, Format, Json, Message, Proto, field::*, stream},
};

fn any_codec(formats: &[Format], forms: &[Form]) -> impl Strategy<Value = Codec> + use<> {
    (any_kind(), select(formats.to_vec()), select(forms.to_vec()), any::<bool>())
        .prop_map(|(kind, format, form, pretty)| Codec { kind, format, form, pretty })
}

type Seeds = Vec<(u32, &'static str)>;

fn any_seeds() -> impl Strategy<Value = Seeds> {
    vec((any::<u32>(), select(vec!["ADDED", "MODIFIED", "DELETED", "DELETED", "BOOKMARK"])), 1..4)
}

fn events(codec: Codec, seeds: &Seeds) -> Vec<Event> {
    let event = |(seed, kind): &(u32, &str)| Event {
        r#type: if codec.form == Form::Watch { kind.to_string() } else { String::new() },
        object: generate(codec.kind, *seed),
    };
    seeds.iter().take(if codec.form == Form::Object { 1 } else { usize::MAX }).map(event).collect()
}

/// What the gateway makes of a body that arrives in these pieces, unless it refuses it.
fn masked(Codec { kind, format, form, .. }: Codec, body: &[u8], cuts: &[Index]) -> Option<Vec<u8>> {
    if form == Form::Object {
        let mask = if format == Format::Json { stream::object::<Json> } else { stream::object::<Proto> };
        return mask(Bytes::copy_from_slice(body), &View::new(kind, class())).ok().map(Into::into);
    }
    let mut ends: Vec<_> = cuts.iter().map(|cut| cut.index(body.len() + 1)).chain([0, body.len()]).collect();
    ends.sort_unstable();
    transcode(format, form == Form::Watch, kind, ends.windows(2).map(|piece| &body[piece[0]..piece[1]]))
}

/// Go must read in `output` the masked form of `input`.
fn assert_masked(codec: Codec, input: &[Event], output: &[u8]) {
    // Both sides make the same round trip through Go, which drops an empty `fieldsV1`.
    let normal = |events: &[Event]| codec.decode(&codec.encode(events)).unwrap();
    assert_eq!(normal(&codec.decode(output).unwrap()), normal(&seen(codec.kind, input)));
}

#[test]
fn go_reads_the_masked_objects_and_would_write_the_same_protobuf() {
    let codec = any_codec(&[Format::Json, Format::Protobuf], &[Form::Object, Form::List, Form::Watch]);
    check(300, (codec, any_seeds(), vec(any::<Index>(), 0..40)), |(codec, seeds, cuts)| {
        let events = events(codec, &seeds);
        let input = codec.encode(&events);
        let output = masked(codec, &input, &cuts).expect("it was refused");
        assert_masked(codec, &events, &output);
        if codec.format == Format::Protobuf {
            assert_eq!(Bytes::from(output.clone()), codec.encode(&seen(codec.kind, &events)));
        }
        output != input
    });
}

#[test]
fn a_masked_object_that_go_writes_back_is_unmasked_to_the_stored_one() {
    fn unmasked<M: Message>(kind: Kind, written: Bytes, stored: &Json) -> wire::Result<Bytes> {
        let mut object = M::unwrap(written.clone())?;
        if kind == Kind::Node {
            node::unmask(&mut object, stored, &class())?;
        } else {
            let facts = service::facts(stored, stored, stored)?;
            service::unmask(&mut object, &facts, metes_policy::service::Viewer::Ccm, facts.role(&class()))?;
        }
        object.rewrap(written)
    }
    check(200, (any_codec(&[Format::Json, Format::Protobuf], &[Form::Object]), any_seeds()), |(codec, seeds)| {
        let input = codec.encode(&events(codec, &seeds));
        let mut stored = codec.decode(&input).unwrap().remove(0).object;
        let written = codec.reencode(&masked(codec, &input, &[]).unwrap()).unwrap();
        let unmask = if codec.format == Format::Json { unmasked::<Json> } else { unmasked::<Proto> };
        let sent = unmask(codec.kind, written.clone().into(), &Json::from_value(&stored).unwrap()).unwrap();
        let mut sent = codec.decode(&sent).unwrap().remove(0).object;
        // Only a foreign class has the address hidden, and it cannot write the status.
        for object in [&mut stored, &mut sent] {
            object["status"]["loadBalancer"] = json!(null);
        }
        assert_eq!(sent, stored);
        written != input
    });
}

/// Go reads a broken entry of a map on into the fields after it, so any edit of those changes the entry or makes Go refuse
/// the object. The gateway refuses such an entry in the maps that it reads, and leaves a Service's other two to Go.
fn has_broken_entry(service: &[u8]) -> bool {
    let read = |(part, map)| Proto::unwrap(Bytes::copy_from_slice(service))?.child(part)?.map(map);
    [(METADATA, ANNOTATIONS), (SPEC, SELECTOR)].map(read).iter().any(Result::is_err)
}

/// The gateway authorizes a write by what it reads, but the API server stores what Go reads. Both must agree.
#[test]
fn the_gateway_reads_and_edits_in_damaged_protobuf_what_go_does() {
    fn judged_and_sent(kind: Kind, body: &[u8]) -> wire::Result<(String, Bytes)> {
        let body = Bytes::copy_from_slice(body);
        let mut it = Proto::unwrap(body.clone())?;
        let judged = match kind {
            Kind::Node => format!("{:?}", node::shape(&it, &it, &it)?),
            Kind::Service => format!("{:?}", service::facts(&it, &it, &it)?),
        };
        it.set_label("claimed-by", Some("a"))?;
        it.edit(METADATA, |metadata| metadata.set_text(RESOURCE_VERSION, "7"))?;
        stream::Mask::apply(&View::new(kind, class()), &mut it)?;
        Ok((judged, it.rewrap(body)?))
    }
    let codec = any_codec(&[Format::Protobuf], &[Form::Object]);
    check(1000, (codec, any_seeds(), vec(any_damage(), 1..4)), |(codec, seeds, damages)| {
        let body = damages.iter().fold(codec.encode(&events(codec, &seeds)), |body, damage| damage.apply(&body));
        let (Ok((judged, sent)), Ok(clean)) = (judged_and_sent(codec.kind, &body), codec.reencode(&body)) else {
            return false;
        };
        let (should_judge, should_send) = judged_and_sent(codec.kind, &clean).unwrap();
        assert_eq!(judged, should_judge);
        if codec.kind == Kind::Service && has_broken_entry(&body) {
            return true;
        }
        assert_eq!(codec.reencode(&sent).map(Bytes::from), codec.reencode(&should_send).map(Bytes::from));
        true
    });
}

#[test]
fn a_damaged_protobuf_list_is_masked_or_refused() {
    let codec = any_codec(&[Format::Protobuf], &[Form::List]);
    check(300, (codec, any_seeds(), any_damage(), vec(any::<Index>(), 0..9)), |(codec, seeds, damage, cuts)| {
        let input = damage.apply(&codec.encode(&events(codec, &seeds)));
        let (Some(output), Ok(read)) = (masked(codec, &input, &cuts), codec.decode(&input)) else { return false };
        assert_masked(codec, &read, &output);
        true
    });
}

#[test]
fn damaged_json_is_masked_or_refused() {
    let codec = any_codec(&[Format::Json], &[Form::Object, Form::List, Form::Watch]);
    let edit =
        (any::<Index>(), 0..2_usize, select(vec!["", " ", "\n", "\"", "\\", "\\\\", "{", "}", "[", "]", ",", ":"]));
    check(500, (codec, any_seeds(), edit, vec(any::<Index>(), 0..9)), |(codec, seeds, (at, removed, added), cuts)| {
        let mut input = codec.encode(&events(codec, &seeds));
        let at = at.index(input.len());
        input.splice(at..at + removed, added.bytes());
        let output = masked(codec, &input, &cuts);
        assert_eq!(output, masked(codec, &input, &[]));
        let (Some(output), Ok(read)) = (output, codec.decode(&input)) else { return false };
        assert_masked(codec, &read, &output);
        true
    });
}
