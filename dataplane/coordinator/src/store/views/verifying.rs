//! What the verification of views asks of the store.

use std::sync::Arc;

use jiff::Timestamp;
use syncline_query::{Row, TableId};

use super::tracked::Condition;
use crate::failure::Failure;
use crate::layout::RowLayout;
use crate::store::Store;

/// The next rows of a live view to verify.
pub struct Sample {
    pub layout: Arc<RowLayout>,
    /// The table that they are from, which changes if the view is computed again.
    pub output: TableId,
    pub rows: Vec<Row>,
    /// Whether they are all of the view's rows.
    pub is_whole: bool,
    /// The key after which the next sample begins, unless that is the first.
    pub last: Option<Row>,
}

/// `None` unless the view is live.
pub fn sample(store: &mut Store, name: &str) -> Result<Option<Sample>, Failure> {
    store.views.follow(store.tx.get()?, &store.tables)?;
    let view =
        store.views.by_name.get(name).filter(|it| it.condition(&store.tables) == Condition::Live);
    let Some((compiled, computation)) =
        view.and_then(|it| it.compiled.as_ref().zip(it.computation.as_ref()))
    else {
        return Ok(None);
    };
    let (output, after) = (computation.output, computation.verified_until.as_ref());
    let limit = store.tx.rows_in_a_job(output) + 1;
    let rows = store.tx.get()?.range(output, after, limit)?;
    let last = rows.get(limit - 1).map(|row| row.project(&compiled.table.key));
    let layout = Arc::new(RowLayout::new(compiled.table.clone()));
    Ok(Some(Sample { layout, output, rows, is_whole: after.is_none() && last.is_none(), last }))
}

/// Records the verdict on a sample, unless the view has been computed again. Returns whether it did.
pub fn end(store: &mut Store, name: &str, sample: Sample, is_equal: bool) -> Result<bool, Failure> {
    let view =
        store.views.by_name.get_mut(name).filter(|view| view.output() == Some(sample.output));
    let (Some(view), tx) = (view, store.tx.get()?) else { return Ok(false) };
    match &mut view.computation {
        Some(it) if is_equal => {
            (it.verified_at, it.verified_until) = (Some(Timestamp::now()), sample.last)
        }
        _ => view.discard(tx)?,
    }
    store.batch.frees_table = true;
    Ok(true)
}
