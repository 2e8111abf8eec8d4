//! `GROUP BY` and `DISTINCT`. A group is one entry, with its number of rows and its accumulators.
//!
//! `min`, `max` and `DISTINCT` aggregates also count each value of the group, in entries that sort
//! with the extreme first. So deleting the extreme takes one seek to replace.

use std::collections::BTreeMap;

use super::{Batch, Halt, Input, Result, Run, Sink, state};
use crate::plan::{Aggregate, Aggregation, Fold};
use crate::value::{Datum, Numeric, Operator, Raise, Tuple, Type, codec};

const GROUPS: u8 = 0;
const VALUES: u8 = 1;

/// The changes to one group.
#[derive(Default)]
struct Changes {
    key: Tuple,
    /// Each row's arguments.
    rows: Batch,
}

pub(super) fn push(
    run: &mut Run<'_>,
    aggregate: &Aggregate,
    input: Input<'_>,
    out: Sink<'_>,
) -> Result {
    if matches!(input, Input::Start) && aggregate.key.is_empty() {
        let changes = update(run, aggregate, &[], &Changes::default())?;
        out(run, changes)?;
    }
    run.push(&aggregate.input, input, &mut |run, batch| {
        let mut changes = Batch::new();
        for (group, rows) in split(run, aggregate, batch) {
            changes.extend(update(run, aggregate, &group, &rows)?);
        }
        changes.sort_by_key(|(_, weight)| *weight);
        out(run, changes)
    })
}

fn split(run: &mut Run<'_>, aggregate: &Aggregate, batch: Batch) -> BTreeMap<Vec<u8>, Changes> {
    let mut groups = BTreeMap::<_, Changes>::new();
    for (row, weight) in batch {
        let exprs =
            aggregate.key.iter().chain(aggregate.aggregations.iter().map(|it| &it.argument));
        let values = exprs.map(|expr| expr.eval(&row)).collect();
        let Some(mut key) = run.check::<Tuple>(values, weight) else { continue };
        let (arguments, mut group) = (key.split_off(aggregate.key.len()), Vec::new());
        key.iter().for_each(|datum| codec::push_sort_key(&mut group, datum));
        key.iter_mut().filter(|datum| datum.is_loose()).for_each(|datum| *datum = Datum::Null);
        let changes = groups.entry(group).or_insert_with(|| Changes { key, rows: Batch::new() });
        changes.rows.push((arguments, weight));
    }
    groups
}

/// Applies the changes to a group, and returns those to its row.
fn update(
    run: &mut Run<'_>,
    aggregate: &Aggregate,
    group: &[u8],
    changes: &Changes,
) -> Result<Batch> {
    let entry = [&state::prefix(aggregate.id, GROUPS)[..], group].concat();
    let old = run.get(&entry)?;
    let mut stored = old.iter().cloned();
    let rows = take_int(&mut stored) + changes.rows.iter().map(|(_, weight)| weight).sum::<i64>();
    if rows < 0 {
        return Err(Halt::Mismatch);
    }
    let (mut new, mut before, mut after) = (vec![Datum::Int(rows)], Tuple::new(), Tuple::new());
    for (at, aggregation) in aggregate.aggregations.iter().enumerate() {
        let mut accumulator = Accumulator::load(&mut stored);
        before.push(accumulator.result(aggregation.fold));
        let values = changes.rows.iter().map(|(arguments, weight)| (&arguments[at], *weight));
        let values = values.filter(|(value, _)| !value.is_null());
        let prefix = || {
            [&state::prefix(aggregate.id, VALUES)[..], group, &(at as u16).to_be_bytes()[..]]
                .concat()
        };
        accumulator.take(run, aggregation, values, prefix)?;
        after.push(accumulator.result(aggregation.fold));
        accumulator.store(&mut new);
    }
    if rows == 0 && !aggregate.key.is_empty() {
        new.clear();
    }
    run.put(&entry, &old, &new)?;

    let [before, after] = [(before, &old), (after, &new)].map(|(results, value)| {
        (!value.is_empty()).then(|| [results, changes.key.clone()].concat())
    });
    if before == after {
        return Ok(Batch::new());
    }
    Ok(before.map(|row| (row, -1)).into_iter().chain(after.map(|row| (row, 1))).collect())
}

fn take_int(stored: &mut impl Iterator<Item = Datum>) -> i64 {
    stored.next().map_or(0, |datum| datum.as_int())
}

/// What one aggregation knows of one group.
struct Accumulator {
    /// The extreme, or the sum of the finite values.
    value: Datum,
    /// How many values there are of each class. In a sum, a class is a scale, since the sum has the
    /// largest among its values, or else one of [`SPECIALS`]. Otherwise there is only class 0.
    classes: BTreeMap<i64, i64>,
}

/// The numbers that are not finite, whose classes are -1, -2 and -3.
const SPECIALS: [Numeric; 3] = [Numeric::NaN, Numeric::Infinity, Numeric::NegativeInfinity];

impl Accumulator {
    fn load(stored: &mut impl Iterator<Item = Datum>) -> Self {
        let value = stored.next().unwrap_or(Datum::Null);
        let classes = (0..take_int(stored)).map(|_| (take_int(stored), take_int(stored)));
        Self { value, classes: classes.collect() }
    }

    fn store(self, stored: &mut Tuple) {
        stored.extend([self.value, Datum::Int(self.classes.len() as i64)]);
        stored.extend(self.classes.into_iter().flat_map(|(a, b)| [a, b]).map(Datum::Int));
    }

    /// Takes changes to the group's values. Their entries, if it needs any, begin with `prefix`.
    fn take<'a>(
        &mut self,
        run: &mut Run<'_>,
        aggregation: &Aggregation,
        values: impl Iterator<Item = (&'a Datum, i64)>,
        prefix: impl Fn() -> Vec<u8>,
    ) -> Result {
        if let Fold::Extreme(order) = aggregation.fold {
            return self.take_extremes(run, order.is_gt(), values, &prefix());
        }
        for (value, mut weight) in values {
            if aggregation.is_distinct {
                let before = run.add(&[prefix(), codec::sort_key(value)].concat(), weight, &[])?;
                weight = (before + weight).signum() - before.signum();
            }
            let class = match (aggregation.fold, value) {
                (Fold::Count, _) => 0,
                (_, Datum::Numeric(number)) => self.add(number, weight),
                (_, integer) => self.add(&integer.as_int().into(), weight),
            };
            *self.classes.entry(class).or_default() += weight;
        }
        self.classes.retain(|_, count| *count != 0);
        Ok(())
    }

    fn take_extremes<'a>(
        &mut self,
        run: &mut Run<'_>,
        is_greatest: bool,
        values: impl Iterator<Item = (&'a Datum, i64)>,
        prefix: &[u8],
    ) -> Result {
        let mut may_change = false;
        for (value, weight) in values {
            let mut entry = [prefix, &codec::sort_key(value)[..]].concat();
            if is_greatest {
                codec::invert(&mut entry[prefix.len()..]);
            }
            if value.is_loose() {
                codec::encode(&mut entry, std::slice::from_ref(value));
            }
            run.add(&entry, weight, std::slice::from_ref(value))?;
            let order = value.compare(&self.value);
            may_change |= self.value.is_null() || order.is_eq() || order.is_gt() == is_greatest;
        }
        if may_change {
            let first = run.range(prefix, &state::after(prefix), 1)?.pop();
            self.value = first.and_then(|(_, mut value)| value.pop()).unwrap_or(Datum::Null);
        }
        Ok(())
    }

    /// Adds a number to the sum `weight` times, and returns its class.
    fn add(&mut self, number: &Numeric, weight: i64) -> i64 {
        let Numeric::Finite { scale, .. } = number else {
            return -1 - SPECIALS.iter().take_while(|special| *special != number).count() as i64;
        };
        let term = number.apply_unchecked(Operator::Multiply, &weight.into());
        self.value = Datum::Numeric(match &self.value {
            Datum::Numeric(sum) => sum.apply_unchecked(Operator::Add, &term),
            _ => term,
        });
        i64::from(*scale)
    }

    fn result(&self, fold: Fold) -> Datum {
        let count = self.classes.values().sum::<i64>();
        let result = match fold {
            Fold::Count => return Datum::Int(count),
            Fold::Extreme(_) => return self.value.clone(),
            _ if count == 0 => return Datum::Null,
            Fold::Sum(Type::Numeric) => self.sum().map(Datum::Numeric),
            Fold::Sum(_) => self.sum().and_then(|sum| sum.to_integer()).map(Datum::Int),
            Fold::Average => {
                let average = self.sum().and_then(|sum| sum.apply(Operator::Divide, &count.into()));
                average.map(Datum::Numeric)
            }
        };
        result.unwrap_or_else(Datum::Raised)
    }

    fn sum(&self) -> std::result::Result<Numeric, Raise> {
        let finite = match (&self.value, self.classes.last_key_value()) {
            (Datum::Numeric(sum), Some((&scale, _))) => sum.round(scale.max(0)),
            _ => 0.into(),
        };
        let specials = SPECIALS.into_iter().zip([-1, -2, -3]);
        let present = specials.filter(|(_, class)| self.classes.contains_key(class));
        let special =
            present.fold(Numeric::from(0), |sum, it| sum.apply_unchecked(Operator::Add, &it.0));
        finite.apply(Operator::Add, &special)
    }
}
