//! One run of a view's plan over particular copies of its tables, from their first row on.
//!
//! The tables are read from the replica, in the order of their keys and a slice at a time, while
//! the stream goes on writing to them. A change is pushed through the view if its row has been
//! read. Otherwise the read will come to it.

use serde::{Deserialize, Serialize};
use syncline_query::{Row, TableId};
use syncline_replica::Transaction;
use syncline_upstream::catalog::{CompiledView, SourceColumn};
use syncline_views::{Batch, Datum, Halt, Run, Source, Tally, Type};

use super::host::ReplicaHost;
use crate::layout::RowLayout;
use crate::store::tables::Tables;

/// The most steps that one batch of rows may take. A step reads or writes an entry or a row.
pub const MAX_STEPS: u64 = 1_000_000;
/// The steps after which a recursion pauses, until the view is whole.
const PAUSE_STEPS: u64 = 5000;
/// The most steps that recursions may take after pauses. One that never ends is found so.
const MAX_RESUMED_STEPS: u64 = 20 * MAX_STEPS;
const MAX_BATCH_ROWS: usize = 256;

/// Why a computation cannot go on.
pub enum Stop {
    Halted(Halt),
    Storage(syncline_replica::Error),
}

impl From<syncline_replica::Error> for Stop {
    fn from(error: syncline_replica::Error) -> Self {
        Self::Storage(error)
    }
}

/// It is saved with the replica, so its fields' names are a stored format.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Computation {
    pub fingerprint: String,
    /// The table of the view's rows, which is a shadow until it is first listed.
    pub output: TableId,
    pub is_listed: bool,
    /// The smallest table is first, so that few stored rows match each row of a later one.
    inputs: Vec<Input>,
    /// Whether every table has been read, and every recursion has ended.
    pub is_whole: bool,
    resumed_steps: u64,
    batch_rows: usize,
    pub tally: Tally,
    row_bytes: u64,
    pub verified_at: Option<jiff::Timestamp>,
    /// The key after which verification goes on.
    pub verified_until: Option<Row>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Input {
    oid: u32,
    /// The copy of the table that is followed.
    id: TableId,
    read: Progress,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Progress {
    Nothing,
    /// The rows up to this key.
    Until(Row),
    Everything,
}

impl Computation {
    /// Starts one. None of the view's tables may be behind.
    pub fn start(tx: &mut Transaction, tables: &Tables, view: &CompiledView) -> Result<Self, Stop> {
        let mut inputs = Vec::new();
        for &Source { table: oid, .. } in &view.plan.sources {
            let id = tables
                .whole(oid)
                .and_then(|it| it.stored.id())
                .ok_or(Stop::Halted(Halt::Mismatch))?;
            inputs.push((tx.size(id)?.rows, Input { oid, id, read: Progress::Nothing }));
        }
        inputs.sort_by_key(|(rows, _)| *rows);
        let output = tx.create_table(RowLayout::new(view.table.clone()).to_table())?.id;
        // Reading builds the table's key, without which a write cannot tell what it replaces.
        tx.range(output, None, 1)?;
        Ok(Self {
            fingerprint: view.fingerprint.clone(),
            output,
            is_listed: false,
            inputs: inputs.into_iter().map(|(_, input)| input).collect(),
            is_whole: false,
            resumed_steps: 0,
            batch_rows: 0,
            tally: Tally::default(),
            row_bytes: 0,
            verified_at: None,
            verified_until: None,
        })
    }

    pub fn bytes(&self) -> u64 {
        self.row_bytes + self.tally.state_bytes
    }

    pub fn tables(&self) -> impl Iterator<Item = u32> {
        self.inputs.iter().map(|input| input.oid)
    }

    /// Whether the copies that it follows still have exactly the rows that it was told of.
    pub fn is_intact(&self, tables: &Tables) -> bool {
        self.inputs
            .iter()
            .all(|input| tables.whole(input.oid).and_then(|it| it.stored.id()) == Some(input.id))
    }

    /// Pushes changes to a table through the view, and takes its steps out of `steps`.
    pub fn follow(
        &mut self,
        tx: &mut Transaction,
        view: &CompiledView,
        layout: &RowLayout,
        written: &[(Row, i64)],
        steps: &mut u64,
    ) -> Result<(), Stop> {
        let oid = layout.source.oid;
        let Some(input) = self.inputs.iter().find(|input| input.oid == oid) else { return Ok(()) };
        let was_read = |(row, _): &&(Row, i64)| match &input.read {
            Progress::Nothing => false,
            Progress::Until(last) => {
                layout.key.iter().map(|&field| row.get(field)).le(last.values())
            }
            Progress::Everything => true,
        };
        let batch = to_batch(view, layout, written.iter().filter(was_read).cloned())?;
        self.run(tx, view, steps, |run| run.apply(&view.plan, oid, batch))
    }

    /// Does the next short part of the work that makes the view whole.
    pub fn advance(
        &mut self,
        tx: &mut Transaction,
        tables: &Tables,
        view: &CompiledView,
    ) -> Result<(), Stop> {
        let mut steps = MAX_STEPS;
        let unread = self.inputs.iter_mut().find(|input| input.read != Progress::Everything);
        if self.batch_rows == 0 {
            self.run(tx, view, &mut steps, |run| run.start(&view.plan))?;
        } else if let Some(input) = unread {
            let (oid, table) =
                (input.oid, tables.whole(input.oid).ok_or(Stop::Halted(Halt::Mismatch))?);
            let after = if let Progress::Until(last) = &input.read { Some(last) } else { None };
            let rows = tx.range(input.id, after, self.batch_rows)?;
            input.read = rows
                .last()
                .map_or(Progress::Everything, |it| Progress::Until(it.project(&table.layout.key)));
            // Large rows count as many steps, so that few are in memory at a time.
            steps -= (rows.iter().map(|row| row.as_bytes().len() as u64).sum::<u64>() >> 8)
                .min(PAUSE_STEPS);
            let batch = to_batch(view, &table.layout, rows.into_iter().map(|row| (row, 1)))?;
            self.run(tx, view, &mut steps, |run| run.apply(&view.plan, oid, batch))?;
        } else {
            self.is_whole = self.run(tx, view, &mut steps, |run| run.resume(&view.plan))?;
            self.resumed_steps += MAX_STEPS - steps;
            if self.resumed_steps > MAX_RESUMED_STEPS {
                return Err(Stop::Halted(Halt::OutOfSteps));
            }
        }
        let was_light = MAX_STEPS - steps < PAUSE_STEPS;
        self.batch_rows = if was_light { self.batch_rows * 2 } else { self.batch_rows / 4 }
            .clamp(1, MAX_BATCH_ROWS);
        Ok(())
    }

    fn run<T>(
        &mut self,
        tx: &mut Transaction,
        view: &CompiledView,
        steps: &mut u64,
        work: impl FnOnce(&mut Run<'_>) -> Result<T, Halt>,
    ) -> Result<T, Stop> {
        let (output, table, row_bytes) = (self.output, &*view.table, &mut self.row_bytes);
        let mut host = ReplicaHost { tx, output, table, row_bytes, error: None };
        let pauses_below = if self.is_whole { 0 } else { steps.saturating_sub(PAUSE_STEPS) };
        let mut run = Run { host: &mut host, tally: &mut self.tally, steps: *steps, pauses_below };
        let outcome = work(&mut run);
        *steps = run.steps;
        outcome.map_err(|halt| host.error.map_or(Stop::Halted(halt), Stop::Storage))
    }
}

/// A table's stored rows as the view's plan reads them.
fn to_batch(
    view: &CompiledView,
    layout: &RowLayout,
    rows: impl Iterator<Item = (Row, i64)>,
) -> Result<Batch, Stop> {
    let source = view.plan.sources.iter().find(|source| source.table == layout.source.oid);
    // A column that clients get rounded is there a second time, hidden and as Postgres's text.
    let exact_field = |number: i16| {
        let is_it = |column: &SourceColumn| column.number == number && column.pg_type.is_exact();
        (0..layout.fields.len()).find(|&field| layout.column(field).is_some_and(is_it))
    };
    let place = |column: &Option<(i16, Type)>| match *column {
        Some((number, ty)) => exact_field(number).map(|field| Some((field, ty))),
        None => Some(None),
    };
    let places: Option<Vec<_>> =
        source.and_then(|source| source.columns.iter().map(place).collect());
    let places = places.ok_or(Stop::Halted(Halt::Mismatch))?;
    let read = |(row, weight): (Row, i64)| {
        let row = row.extended(&layout.defaults);
        let datum = |place: &Option<(usize, Type)>| {
            place.map_or(Datum::Null, |(field, ty)| Datum::read(ty, row.get(field)))
        };
        (places.iter().map(datum).collect(), weight)
    };
    Ok(rows.map(read).collect())
}
