//! Keeps a withdrawal visible to a CCM that watches one shard.
//!
//! client-go hashes the UID of each event's object, and drops the event if the hash is outside its shard. A tombstone
//! has no UID, so the CCM would keep an object that has left its view. The real UID would let a vendor find and delete
//! the next owner's load balancer. So the tombstone gets a made-up UID that lies in the shard.

use std::ops::Range;

use metes_policy::stable_hash;

use super::{Arrival, Fate, Mask};
use crate::wire::{
    Malformed, Message, Result,
    field::{METADATA, UID},
};

/// Enough for one of ten thousand equal shards.
const ATTEMPTS: u32 = 1 << 18;

/// A mask whose tombstones lie in the watch's shard.
pub(crate) struct Sharded<K> {
    mask: K,
    uid: Option<String>,
}

/// The widest range of a selector such as `shardRange(object.metadata.uid, '0x0', '0x8000000000000000') || …`.
fn widest_range(selector: &str) -> Option<Range<u128>> {
    let literals = selector.split(['\'', '"']).skip(1).step_by(2);
    let bounds: Vec<_> =
        literals.map(|text| u128::from_str_radix(text.strip_prefix("0x")?, 16).ok()).collect::<Option<_>>()?;
    let ranges = bounds.as_chunks().0.iter().map(|[start, end]| *start..*end).filter(|range| !range.is_empty());
    ranges.max_by_key(|range| range.end - range.start)
}

/// No object has such a UID, because its UUID version is 0. Kubernetes hashes with FNV-1a, as `stable_hash` does.
fn uid_in(range: &Range<u128>) -> Result<String> {
    let mut candidates = (0..ATTEMPTS).map(|number| format!("{number:08x}-0000-0000-0000-000000000000"));
    candidates.find(|uid| range.contains(&stable_hash(uid).into())).ok_or_else(|| {
        Malformed("the shardSelector's ranges are too narrow for the gateway; use at most 10,000 shards".into())
    })
}

impl<K> Sharded<K> {
    /// A tombstone keeps its namespace, so only a shard by UID needs care. The API server judges a malformed selector.
    pub(crate) fn new(mask: K, selector: Option<&str>) -> Result<Self> {
        let range = selector.filter(|selector| selector.contains("uid")).and_then(widest_range);
        Ok(Self { mask, uid: range.as_ref().map(uid_in).transpose()? })
    }
}

impl<K: Mask> Mask for Sharded<K> {
    fn apply<M: Message>(&self, object: &mut M) -> Result<bool> {
        self.mask.apply(object)
    }

    fn stream<M: Message>(&self, object: &mut M, arrival: Arrival) -> Result<Fate<M>> {
        let mut fate = self.mask.stream(object, arrival)?;
        if let (Fate::Withdrawn(tombstone), Some(uid)) = (&mut fate, &self.uid) {
            tombstone.edit(METADATA, |metadata| metadata.set_text(UID, uid))?;
        }
        Ok(fate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uid(selector: &str) -> Result<Option<String>> {
        Sharded::new((), Some(selector)).map(|sharded| sharded.uid)
    }

    #[test]
    fn each_shard_gets_a_uid_whose_hash_lies_in_it() {
        for (count, step) in [(1, 1), (7, 1), (10_000, 499)] {
            for index in (0..count).step_by(step) {
                let [start, end] = [index, index + 1].map(|index: u128| (index << 64) / count);
                let selector = format!(
                    "shardRange(object.metadata.uid, '0x0', '0x1') || shardRange(object.metadata.uid, \"{start:#018x}\", '{end:#018x}')"
                );
                assert!((start..end).contains(&stable_hash(&uid(&selector).unwrap().unwrap()).into()), "{selector}");
            }
        }
    }

    #[test]
    fn only_a_well_formed_shard_by_uid_gets_one_and_a_tiny_shard_is_refused() {
        for selector in ["", "uid", "uid '0x2' '0x1'", "uid 'é", "shardRange(object.metadata.namespace, '0x0', '0x1')"]
        {
            assert_eq!(uid(selector), Ok(None), "{selector}");
        }
        assert!(uid("shardRange(object.metadata.uid, '0x0', '0x1')").is_err());
    }
}
