//! `WITH RECURSIVE`, by deleting and rederiving.
//!
//! Each row counts its derivations: from the base, and by a step from the rows that are present.
//! Counts alone cannot tell that a cycle has been cut off, since its rows derive each other. So a
//! row that loses any derivation is taken out, unless the base has it, and so in turn are the rows
//! that it derived. Those that still have a derivation afterwards are put back. Both kinds of
//! work wait in queues, which are part of the state.

use super::state::{self, PAGE};
use super::{Batch, Halt, Input, Result, Run, Sink};
use crate::plan::Recursion;
use crate::value::{Datum, Tuple, codec};

const ROWS: u8 = 0;
/// The queues. That of rows to take out sorts first, and must be empty before the other is read.
const TO_REMOVE: u8 = 1;
const TO_ADD: u8 = 2;

pub(super) fn push(
    run: &mut Run<'_>,
    recursion: &Recursion,
    input: Input<'_>,
    out: Sink<'_>,
) -> Result {
    let mut closure = Closure { recursion, has_queued: matches!(input, Input::Resume) };
    run.push(&recursion.base, input, &mut |run, batch| closure.count(run, batch, true))?;
    run.push(&recursion.step, input, &mut |run, batch| closure.count(run, batch, false))?;
    while closure.has_queued
        && !run.is_paused()
        && let Some(changes) = closure.next(run)?
    {
        let input = Input::Feedback(recursion.id, &changes);
        run.push(&recursion.step, input, &mut |run, batch| closure.count(run, batch, false))?;
        out(run, changes)?;
    }
    Ok(())
}

struct Closure<'a> {
    recursion: &'a Recursion,
    has_queued: bool,
}

/// What is stored of a row.
struct Derivations {
    base: i64,
    step: i64,
    is_present: bool,
}

impl Closure<'_> {
    /// Counts changes to rows' derivations, and queues the rows that they may remove or add.
    fn count(&mut self, run: &mut Run<'_>, batch: Batch, is_base: bool) -> Result {
        for (row, weight) in batch {
            let raised =
                row.iter().find_map(|it| if let Datum::Raised(it) = it { Some(*it) } else { None });
            if run.check(raised.map_or(Ok(()), Err), weight).is_none() {
                continue;
            }
            let mut encoded = Vec::new();
            codec::encode(&mut encoded, &row);
            let queue = self.edit(run, &encoded, |row| {
                *if is_base { &mut row.base } else { &mut row.step } += weight;
                match row.is_present {
                    true => (weight < 0 && row.base == 0).then_some(TO_REMOVE),
                    false => (weight > 0).then_some(TO_ADD),
                }
            })?;
            queue.map_or(Ok(()), |queue| self.enqueue(run, queue, &encoded))?;
        }
        Ok(())
    }

    /// Works through a page of the first queue that has any rows, and returns the rows that it
    /// took out or added. `None` if both are empty.
    fn next(&mut self, run: &mut Run<'_>) -> Result<Option<Batch>> {
        let [start, adding, end] =
            [TO_REMOVE, TO_ADD, TO_ADD + 1].map(|part| state::prefix(self.recursion.id, part));
        let mut page = run.range(&start, &end, PAGE)?;
        let Some(is_adding) = page.first().map(|(key, _)| *key >= adding) else { return Ok(None) };
        page.retain(|(key, _)| (*key >= adding) == is_adding);
        let mut changes = Batch::new();
        for (key, value) in page {
            run.put(&key, &value, &[])?;
            let encoded = &key[start.len()..];
            let has_changed = self.edit(run, encoded, |row| {
                let should_be = row.base > 0 || is_adding && row.step > 0;
                let changes = should_be == is_adding && row.is_present != is_adding;
                row.is_present ^= changes;
                changes
            })?;
            if has_changed {
                changes.push((state::decode(encoded)?, if is_adding { 1 } else { -1 }));
            }
            if has_changed && !is_adding {
                self.enqueue(run, TO_ADD, encoded)?;
            }
        }
        Ok(Some(changes))
    }

    fn edit<T>(
        &self,
        run: &mut Run<'_>,
        encoded: &[u8],
        change: impl FnOnce(&mut Derivations) -> T,
    ) -> Result<T> {
        let key = self.key(ROWS, encoded);
        let old = run.get(&key)?;
        let [base, step, present] = state::counts(&old);
        let mut row = Derivations { base, step, is_present: present != 0 };
        let outcome = change(&mut row);
        let new = match [row.base, row.step, row.is_present.into()] {
            [base, step, _] if base < 0 || step < 0 => return Err(Halt::Mismatch),
            [0, 0, 0] => Tuple::new(),
            counts => counts.map(Datum::Int).to_vec(),
        };
        run.put(&key, &old, &new).map(|()| outcome)
    }

    fn enqueue(&mut self, run: &mut Run<'_>, queue: u8, encoded: &[u8]) -> Result {
        self.has_queued = true;
        let key = self.key(queue, encoded);
        let old = run.get(&key)?;
        run.put(&key, &old, &[Datum::Null])
    }

    fn key(&self, part: u8, encoded: &[u8]) -> Vec<u8> {
        [&state::prefix(self.recursion.id, part)[..], encoded].concat()
    }
}
