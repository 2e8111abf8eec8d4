//! How far the running copies have got.

use std::time::Instant;

use parking_lot::Mutex;
use syncline_model::replication::CopyProgress;

#[derive(Default)]
pub struct Progress(Mutex<Totals>);

#[derive(Default)]
struct Totals {
    started: Option<Instant>,
    expected_rows: u64,
    copied: Amount,
}

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub rows: u64,
    pub bytes: u64,
}

impl Progress {
    pub fn reset(&self) {
        *self.0.lock() = Totals::default();
    }

    pub fn expect(&self, rows: u64) {
        let mut totals = self.0.lock();
        totals.started.get_or_insert_with(Instant::now);
        totals.expected_rows += rows;
    }

    /// Replaces what one table has copied.
    pub fn revise(&self, from: Amount, to: Amount) {
        let copied = &mut self.0.lock().copied;
        copied.rows = (copied.rows + to.rows).saturating_sub(from.rows);
        copied.bytes = (copied.bytes + to.bytes).saturating_sub(from.bytes);
    }

    pub fn read(&self) -> CopyProgress {
        let Totals { started, expected_rows, copied: Amount { rows, bytes } } = *self.0.lock();
        // Postgres's estimate is zero or too low for tables that it has not analysed.
        let estimated_rows = (expected_rows >= rows.max(1)).then_some(expected_rows);
        let seconds_left =
            estimated_rows.zip(started).filter(|_| rows > 0).map(|(all, started)| {
                (started.elapsed().as_secs_f64() * (all - rows) as f64 / rows as f64).ceil() as u64
            });
        CopyProgress { rows, bytes, estimated_rows, seconds_left }
    }
}
