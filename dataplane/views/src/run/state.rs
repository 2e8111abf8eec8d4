//! How operators read and write their state. Each key begins with its operator's id.

use super::{Halt, Result, Run};
use crate::plan::StateId;
use crate::value::{Datum, Tuple, codec};

/// How many entries are read at a time.
pub const PAGE: u32 = 256;
/// Roughly what the host adds to each entry.
const ENTRY_OVERHEAD: usize = 12;

/// The start of the keys in one part of an operator's state.
pub fn prefix(id: StateId, part: u8) -> Vec<u8> {
    let mut key = Vec::with_capacity(64);
    key.extend(id.to_be_bytes());
    key.push(part);
    key
}

/// The first key after all those that begin with `prefix`.
pub fn after(prefix: &[u8]) -> Vec<u8> {
    let mut end = prefix.to_vec();
    while end.pop_if(|byte| *byte == u8::MAX).is_some() {}
    end.last_mut().into_iter().for_each(|byte| *byte += 1);
    end
}

pub fn decode(bytes: &[u8]) -> Result<Tuple> {
    codec::decode(bytes).ok_or(Halt::Mismatch)
}

/// A stored value as counts, which are all zero if it is missing.
pub fn counts<const N: usize>(value: &[Datum]) -> [i64; N] {
    std::array::from_fn(|at| value.get(at).map_or(0, Datum::as_int))
}

impl Run<'_> {
    /// An entry's value, which is empty if there is none.
    pub(super) fn get(&mut self, key: &[u8]) -> Result<Tuple> {
        self.step(1)?;
        decode(&self.host.get(key)?.unwrap_or_default())
    }

    /// Replaces the value that was read. An empty one deletes the entry.
    pub(super) fn put(&mut self, key: &[u8], old: &[Datum], new: &[Datum]) -> Result {
        if old == new {
            return Ok(());
        }
        self.step(1)?;
        let [old, new] = [old, new].map(|value| {
            let mut bytes = Vec::new();
            codec::encode(&mut bytes, value);
            Some(bytes).filter(|bytes| !bytes.is_empty())
        });
        let size = |value: &Option<Vec<u8>>| {
            value.as_ref().map_or(0, |value| (key.len() + value.len() + ENTRY_OVERHEAD) as u64)
        };
        self.tally.state_bytes = (self.tally.state_bytes + size(&new)).saturating_sub(size(&old));
        self.host.set(key, new.as_deref())
    }

    /// Adds to the count that an entry's value begins with, and sets the `rest` of that value. The
    /// entry goes when its count is zero. Returns the count before.
    pub(super) fn add(&mut self, key: &[u8], weight: i64, rest: &[Datum]) -> Result<i64> {
        let old = self.get(key)?;
        let [before] = counts(&old);
        let new = match before.checked_add(weight).ok_or(Halt::OutOfSteps)? {
            ..0 => return Err(Halt::Mismatch),
            0 => Tuple::new(),
            count => [&[Datum::Int(count)][..], rest].concat(),
        };
        self.put(key, &old, &new).map(|()| before)
    }

    pub(super) fn range(
        &mut self,
        start: &[u8],
        end: &[u8],
        limit: u32,
    ) -> Result<Vec<(Vec<u8>, Tuple)>> {
        let entries = self.host.range(start, end, limit)?;
        self.step(entries.len().max(1))?;
        entries.into_iter().map(|(key, value)| Ok((key, decode(&value)?))).collect()
    }
}
