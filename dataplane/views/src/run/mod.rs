//! Pushes changes through a plan.
//!
//! A change is a row with a weight, which is negative if the row goes. Each operator turns a batch
//! of changes to one input into changes to its output, given its state, and hands them on a batch
//! at a time. So memory is bounded however many rows one change affects.
//!
//! Rows go before their replacements come. After every batch, each operator's rows are thus what it
//! would have for some contents of the tables: no count is negative, and no key is there twice.

mod aggregate;
mod join;
mod recursion;
mod state;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::expr::all_hold;
use crate::plan::{Node, Operator, Plan, StateId};
use crate::value::{Datum, Raise, Tuple};

/// Rows, each with how many times it is added.
pub type Batch = Vec<(Tuple, i64)>;
/// A row of the view, as text that Postgres would read.
pub type TextRow = Vec<Option<String>>;
/// A key and its value.
pub type Entry = (Vec<u8>, Vec<u8>);

type Result<T = ()> = std::result::Result<T, Halt>;
type Sink<'a> = &'a mut dyn FnMut(&mut Run<'_>, Batch) -> Result;

/// Why a run stopped. The view's state and rows are then of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Halt {
    /// The host's storage failed. The host knows why.
    Storage,
    OutOfSteps,
    /// The changes do not fit the state, or two rows have one key.
    Mismatch,
}

/// Where one view's state and rows are stored. The state is an ordered map of bytes.
pub trait Host {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>>;
    /// Stores a value, or deletes the entry.
    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result;
    /// The first entries from `start` up to, but without, `end`.
    fn range(&mut self, start: &[u8], end: &[u8], limit: u32) -> Result<Vec<Entry>>;
    /// Takes rows out of the view, and then adds others.
    fn write(&mut self, removed: &[TextRow], added: &[TextRow]) -> Result;
}

/// Running totals of one view, which are stored with its state.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Tally {
    pub state_bytes: u64,
    /// How many rows raise each error. Such a row goes no further, and is counted until it goes.
    raised: BTreeMap<Raise, i64>,
}

impl Tally {
    /// An error that Postgres raises for the view, given the present rows of its tables.
    pub fn raised(&self) -> Option<Raise> {
        self.raised.keys().next().copied()
    }
}

/// Work on one view.
pub struct Run<'a> {
    pub host: &'a mut dyn Host,
    pub tally: &'a mut Tally,
    /// How many more entries and rows it may read or write.
    pub steps: u64,
    /// With fewer steps left than this, a recursion leaves its work for [`Self::resume`].
    pub pauses_below: u64,
}

/// What sets the operators going.
#[derive(Clone, Copy)]
enum Input<'a> {
    Start,
    Resume,
    Table(u32, &'a Batch),
    Feedback(StateId, &'a Batch),
}

impl Run<'_> {
    /// Writes the rows that the view has while its tables are empty. Call it once, first.
    pub fn start(&mut self, plan: &Plan) -> Result {
        self.push_all(plan, Input::Start)
    }

    /// Follows changes to a table, whose rows have the columns of its [`crate::Source`].
    pub fn apply(&mut self, plan: &Plan, table: u32, changes: Batch) -> Result {
        self.push_all(plan, Input::Table(table, &consolidate(changes)))
    }

    /// Goes on with recursions that have paused. Returns whether the view is now up to date.
    pub fn resume(&mut self, plan: &Plan) -> Result<bool> {
        self.push_all(plan, Input::Resume).map(|()| !self.is_paused())
    }

    fn is_paused(&self) -> bool {
        self.steps < self.pauses_below
    }

    fn push_all(&mut self, plan: &Plan, input: Input<'_>) -> Result {
        self.push(&plan.root, input, &mut |run, batch| run.write(plan, batch))
    }

    fn push(&mut self, node: &Node, input: Input<'_>, out: Sink<'_>) -> Result {
        match (&node.operator, input) {
            (Operator::Unit, Input::Start) => out(self, vec![(Tuple::new(), 1)]),
            (Operator::Scan(own), Input::Table(table, batch)) if *own == table => {
                out(self, batch.clone())
            }
            (Operator::Feedback(own), Input::Feedback(id, batch)) if *own == id => {
                out(self, batch.clone())
            }
            (Operator::Unit | Operator::Scan(_) | Operator::Feedback(_), _) => Ok(()),
            (Operator::Filter(from, conditions), _) => {
                self.push(from, input, &mut |run, mut batch| {
                    batch.retain(|(row, weight)| {
                        run.check(all_hold(conditions, row), *weight) == Some(true)
                    });
                    out(run, batch)
                })
            }
            (Operator::Map(from, exprs), _) => self.push(from, input, &mut |run, mut batch| {
                for (row, _) in &mut batch {
                    *row =
                        exprs.iter().map(|it| it.eval(row).unwrap_or_else(Datum::Raised)).collect();
                }
                out(run, batch)
            }),
            (Operator::Concat(inputs), _) => {
                inputs.iter().try_for_each(|from| self.push(from, input, &mut *out))
            }
            (Operator::Join(join), _) => join::push(self, join, input, out),
            (Operator::Aggregate(aggregate), _) => aggregate::push(self, aggregate, input, out),
            (Operator::Recursion(recursion), _) => recursion::push(self, recursion, input, out),
        }
    }

    fn write(&mut self, plan: &Plan, batch: Batch) -> Result {
        let (mut removed, mut added) = (Vec::new(), Vec::new());
        for (row, weight) in consolidate(batch) {
            self.step(1)?;
            let printed = row.iter().zip(&plan.types).map(|(datum, &ty)| datum.print(ty));
            match (self.check::<TextRow>(printed.collect(), weight), weight) {
                (None, _) => {}
                (Some(row), -1) => removed.push(row),
                (Some(row), 1) => added.push(row),
                _ => return Err(Halt::Mismatch),
            }
        }
        self.host.write(&removed, &added)
    }

    /// The value, or else counts the rows that raise instead.
    fn check<T>(&mut self, outcome: std::result::Result<T, Raise>, weight: i64) -> Option<T> {
        let count = |raise: &Raise| {
            *self.tally.raised.entry(*raise).or_default() += weight;
            self.tally.raised.retain(|_, rows| *rows != 0);
        };
        outcome.inspect_err(count).ok()
    }

    fn step(&mut self, count: usize) -> Result {
        self.steps = self.steps.checked_sub(count as u64).ok_or(Halt::OutOfSteps)?;
        Ok(())
    }
}

/// Adds up the weights of equal rows, and puts the rows that go first.
fn consolidate(mut batch: Batch) -> Batch {
    batch.sort_unstable();
    batch.dedup_by(|later, earlier| {
        let is_same = later.0 == earlier.0;
        earlier.1 += if is_same { later.1 } else { 0 };
        is_same
    });
    batch.retain(|(_, weight)| *weight != 0);
    batch.sort_by_key(|(_, weight)| *weight > 0);
    batch
}
