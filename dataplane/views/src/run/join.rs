//! Joins. Each side's rows are stored in the order of their keys, and a changed row is paired with
//! the other side's rows as they are at that moment.
//!
//! An entry's key is the side, the join's key, the value of its range and the row. Its value is how
//! many times the row is there, how many matches it has if it is on the left of an outer join, and
//! the length of the row.

use super::state::{self, PAGE};
use super::{Batch, Halt, Input, Result, Run, Sink, consolidate};
use crate::expr::all_hold;
use crate::plan::Join;
use crate::value::{Datum, codec};

/// How many rows are handed on at a time.
const BATCH_ROWS: usize = 1024;

pub(super) fn push(run: &mut Run<'_>, join: &Join, input: Input<'_>, out: Sink<'_>) -> Result {
    for (at, side) in join.sides.iter().enumerate() {
        run.push(&side.input, input, &mut |run, mut batch| {
            for (row, _) in &mut batch {
                let unused = row.iter_mut().enumerate().filter(|it| !side.kept.contains(&it.0));
                unused.for_each(|(_, datum)| *datum = Datum::Null);
            }
            // A recursion must hear of every derivation that goes, even if an equal one comes.
            let batch = if side.input.is_looped { batch } else { consolidate(batch) };
            let mut pairing = Pairing { join, side: at, changes: Batch::new() };
            for (row, weight) in &batch {
                pairing.change(run, row, *weight, &mut *out)?;
            }
            out(run, pairing.changes)
        })?;
    }
    Ok(())
}

/// Works through the changes to one side.
struct Pairing<'a> {
    join: &'a Join,
    side: usize,
    /// The changes to the join's rows that have yet to be handed on.
    changes: Batch,
}

impl Pairing<'_> {
    fn change(&mut self, run: &mut Run<'_>, row: &[Datum], weight: i64, out: Sink<'_>) -> Result {
        let is_kept_alone = self.join.is_outer && self.side == 0;
        let mut matches = 0;
        if let Some((key, bound)) = self.place(run, row, weight) {
            matches = self.pair_all(run, (&key, &bound), row, weight, out)?;
            let mut entry = [state::prefix(self.join.id, self.side as u8), key, bound].concat();
            let start = entry.len();
            codec::encode(&mut entry, row);
            let rest = [if is_kept_alone { matches } else { 0 }, (entry.len() - start) as i64];
            run.add(&entry, weight, &rest.map(Datum::Int))?;
        }
        if is_kept_alone && matches == 0 {
            self.emit_alone(row, weight);
        }
        Ok(())
    }

    /// The row's key and its value in the range, as bytes. `None` if it can match nothing.
    fn place(&self, run: &mut Run<'_>, row: &[Datum], weight: i64) -> Option<(Vec<u8>, Vec<u8>)> {
        let (mut key, mut bound) = (Vec::new(), Vec::new());
        for expr in &self.join.sides[self.side].key {
            let value = run.check(expr.eval(row), weight).filter(|value| !value.is_null())?;
            codec::push_sort_key(&mut key, &value);
        }
        if let Some(range) = &self.join.range {
            let value = run.check(range.values[self.side].eval(row), weight);
            codec::push_sort_key(&mut bound, &value.filter(|value| !value.is_null())?);
        }
        Some((key, bound))
    }

    /// Pairs a row with those of the other side, and returns how many it matches.
    fn pair_all(
        &mut self,
        run: &mut Run<'_>,
        (key, bound): (&[u8], &[u8]),
        row: &[Datum],
        weight: i64,
        out: Sink<'_>,
    ) -> Result<i64> {
        let all = [&state::prefix(self.join.id, 1 - self.side as u8)[..], key].concat();
        let bounded = [&all[..], bound].concat();
        let (mut start, end) = match &self.join.range {
            Some(range) if range.lesser == self.side => (bounded, state::after(&all)),
            _ => (all, state::after(&bounded)),
        };
        let mut matches = 0;
        loop {
            let page = run.range(&start, &end, PAGE)?;
            for (entry, value) in &page {
                matches += self.pair(run, row, weight, entry, value)?;
            }
            if self.changes.len() >= BATCH_ROWS {
                out(run, std::mem::take(&mut self.changes))?;
            }
            let Some((last, _)) = page.get(PAGE as usize - 1) else { return Ok(matches) };
            start = [&last[..], &[0][..]].concat();
        }
    }

    /// Pairs a row with one entry of the other side, and returns how many rows of it match.
    fn pair(
        &mut self,
        run: &mut Run<'_>,
        row: &[Datum],
        weight: i64,
        entry: &[u8],
        value: &[Datum],
    ) -> Result<i64> {
        let [count, matches, length] = state::counts(value);
        let start = entry.len().checked_sub(length as usize).ok_or(Halt::Mismatch)?;
        let other = state::decode(&entry[start..])?;
        let pair = if self.side == 0 { [row, &other[..]] } else { [&other[..], row] }.concat();
        let pairs = weight.checked_mul(count).ok_or(Halt::OutOfSteps)?;
        if run.check(all_hold(&self.join.conditions, &pair), pairs) != Some(true) {
            return Ok(0);
        }
        let counts_matches = self.join.is_outer && self.side == 1;
        if counts_matches && matches == 0 {
            self.emit_alone(&other, -count);
        }
        self.changes.push((pair, pairs));
        if counts_matches {
            run.put(entry, value, &[count, matches + weight, length].map(Datum::Int))?;
            if matches + weight == 0 {
                self.emit_alone(&other, count);
            }
        }
        Ok(count)
    }

    fn emit_alone(&mut self, left: &[Datum], weight: i64) {
        let mut row = left.to_vec();
        row.resize(left.len() + self.join.sides[1].input.width, Datum::Null);
        self.changes.push((row, weight));
    }
}
