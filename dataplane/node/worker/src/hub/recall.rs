//! The rows that returning clients held. Those who left together held much the same, so the
//! costly windows of their versions are kept for a moment.

use std::collections::HashMap;
use std::sync::Arc;

use syncline_query::{Graph, Load, Plan, Priors, QueryFault, Version};

use crate::clock::Millis;

const KEPT_FOR: Millis = 5_000;
/// A query that reads fewer rows than this is simply run again.
const COSTLY_READS: usize = 100;
const MOST_KEPT_ROWS: usize = 50_000;

/// For one epoch.
#[derive(Default)]
pub(super) struct Recall {
    graphs: HashMap<Version, Graph>,
    kept_rows: usize,
    /// When it should be replaced with an empty one.
    pub expires_at: Option<Millis>,
}

impl Recall {
    /// The rows that a client with these queries held at a version.
    pub fn rows_held(
        &mut self,
        plans: &[Arc<Plan>],
        version: Version,
        load: &mut Load<'_>,
        now: Millis,
    ) -> Result<Priors, QueryFault> {
        let mut graph = self.graphs.remove(&version).unwrap_or_else(|| Graph::new(version));
        let mut held = Priors::default();
        let outcome = plans.iter().try_for_each(|plan| {
            let spent = load.budget.spent();
            let query = graph.subscribe(plan, load)?;
            let rows = graph.row_count(query);
            held.reserve(rows);
            graph.rows(query).for_each(|row| held.note(row, true));
            let reads = (load.budget.spent() - spent) as usize;
            let kept_rows = self.kept_rows + rows.max(reads);
            if reads >= COSTLY_READS && kept_rows <= MOST_KEPT_ROWS {
                self.kept_rows = kept_rows;
                self.expires_at.get_or_insert(now + KEPT_FOR);
            } else {
                graph.unsubscribe(query);
            }
            Ok(())
        });
        if graph.window_count() > 0 {
            self.graphs.insert(version, graph);
        }
        outcome.map(|()| held)
    }
}
