//! Measures what a file's aliases expand to, without expanding them.

use std::{array, collections::HashMap};

use serde_saphyr::granit_parser::{Event, Parser};

use crate::Limits;

/// A number of parser events, of keys and values, and of bytes in scalars.
type Size = [usize; 3];

fn sum(one: Size, other: Size) -> Size {
    array::from_fn(|index| one[index].saturating_add(other[index]))
}

/// The line of the alias with which the file passes the limits, if there is one.
///
/// The parser enforces the same limits, but only after it has built all the values that are within them.
pub(crate) fn first_excess(text: &str, Limits { mebibytes, values }: Limits) -> Option<u64> {
    let (mut anchors, mut open) = (HashMap::<usize, Size>::new(), Vec::<(usize, Size)>::new());
    let (mut total, mut repeated_events) = (Size::default(), 0_usize);
    for (event, span) in Parser::new_from_str(text).map_while(Result::ok) {
        match event {
            Event::Scalar(scalar, _, anchor, _) => {
                total = sum(total, [1, 1, scalar.len()]);
                anchors.insert(anchor, [1, 1, scalar.len()]);
            }
            Event::SequenceStart(_, anchor, _) | Event::MappingStart(_, anchor, _) => {
                open.push((anchor, total));
                total = sum(total, [1, 1, 0]);
            }
            Event::SequenceEnd | Event::MappingEnd => {
                total = sum(total, [1, 0, 0]);
                anchors.extend(open.pop().map(|(anchor, start)| (anchor, array::from_fn(|it| total[it] - start[it]))));
            }
            Event::Alias(anchor) => {
                let size = anchors.get(&anchor).copied().unwrap_or_default();
                (total, repeated_events) = (sum(total, size), repeated_events.saturating_add(size[0]));
                if repeated_events.max(total[1]) > values || total[2] > mebibytes << 20 {
                    return Some(span.start.line() as u64);
                }
            }
            Event::DocumentStart(..) => repeated_events = 0,
            _ => {}
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use crate::{File, Limits};

    #[test]
    fn a_file_whose_aliases_pass_a_limit_is_refused_before_any_value_is_built() {
        let read =
            |text: &str| File::read("f".into(), text.as_bytes(), Limits { mebibytes: 1, values: 1000 }).map(drop);
        let level = |it: usize| format!("l{it}: &l{it} [{}]\n", format!("*l{}, ", it - 1).repeat(10));
        let nested = |levels: usize| format!("l0: &l0 x\n{}", (1..=levels).map(level).collect::<String>());
        let long = |times: usize| format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a, ".repeat(times));
        for (within, beyond, line) in [(nested(2), nested(30), 4), (long(9), long(10), 2)] {
            assert!(read(&within).is_ok());
            let error = read(&beyond).unwrap_err().to_string();
            assert!(error.starts_with(&format!("f:{line}: with its aliases expanded")), "{error}");
        }
    }
}
