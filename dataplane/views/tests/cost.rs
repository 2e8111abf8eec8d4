//! What a change costs, in steps. The coordinator's tests compare the rows with Postgres's.

use std::collections::{BTreeMap, BTreeSet};

use syncline_views::{
    Collation, ColumnSchema, Datum, Entry, Halt, Host, Plan, RelationSchema, Run, Schema, Tally,
    TextRow, Type, compile,
};

#[derive(Default)]
struct Memory {
    state: BTreeMap<Vec<u8>, Vec<u8>>,
    rows: BTreeSet<TextRow>,
}

impl Host for Memory {
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, Halt> {
        Ok(self.state.get(key).cloned())
    }

    fn set(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Halt> {
        self.state.remove(key);
        self.state.extend(value.map(|value| (key.to_vec(), value.to_vec())));
        Ok(())
    }

    fn range(&mut self, start: &[u8], end: &[u8], limit: u32) -> Result<Vec<Entry>, Halt> {
        let entries = self.state.range(start.to_vec()..end.to_vec()).take(limit as usize);
        Ok(entries.map(|(key, value)| (key.clone(), value.clone())).collect())
    }

    fn write(&mut self, removed: &[TextRow], added: &[TextRow]) -> Result<(), Halt> {
        assert!(removed.iter().all(|row| self.rows.remove(row)));
        assert!(added.iter().all(|row| self.rows.insert(row.clone())));
        Ok(())
    }
}

/// A view over the tables `s.t1` and `s.t2`, whose columns are the integers `id`, `a` and `b`.
struct View {
    plan: Plan,
    memory: Memory,
    tally: Tally,
}

impl View {
    fn new(sql: &str) -> Self {
        let mut schema = Schema::default();
        for oid in [1, 2] {
            let column = |(name, number): (&str, i16)| ColumnSchema {
                name: name.into(),
                number,
                ty: Type::Int(32),
                collation: Collation::Default,
                not_null: true,
            };
            let columns = [("id", 1), ("a", 2), ("b", 3)].map(column).into();
            let table = RelationSchema::Table { oid, columns, keys: vec![vec![1]] };
            schema.relations.insert(("s".into(), format!("t{oid}")), table);
        }
        let name = ("s".to_owned(), "v".to_owned());
        let view = RelationSchema::View { sql: format!("{sql};"), columns: Vec::new() };
        schema.relations.insert(name.clone(), view);
        let plan = compile(&schema, &name).unwrap().plan;
        Self { plan, memory: Memory::default(), tally: Tally::default() }
    }

    /// Returns the steps taken.
    fn change(&mut self, table: u32, rows: impl IntoIterator<Item = ([i64; 3], i64)>) -> u64 {
        let batch = rows.into_iter().map(|(row, weight)| (row.map(Datum::Int).to_vec(), weight));
        let (host, tally) = (&mut self.memory, &mut self.tally);
        let mut run = Run { host, tally, steps: u64::MAX, pauses_below: 0 };
        run.apply(&self.plan, table, batch.collect()).unwrap();
        u64::MAX - run.steps
    }

    fn rows(&self) -> Vec<String> {
        let print = |row: &TextRow| Vec::from_iter(row.iter().flatten().cloned()).join(" ");
        self.memory.rows.iter().map(print).collect()
    }
}

#[test]
fn deleting_a_maximum_does_not_read_its_group() {
    let mut view = View::new("SELECT a, count(*), sum(b), max(b) FROM s.t1 GROUP BY a");
    view.change(1, (1..=1000).map(|n| ([n, 0, n], 1)));
    assert!(view.change(1, [([1000, 0, 1000], -1)]) < 10);
    assert_eq!(view.rows(), ["0 999 499500 999"]);

    view.change(1, (1..1000).map(|n| ([n, 0, n], -1)));
    assert_eq!((view.memory.state.len(), view.tally.state_bytes), (0, 0));
}

#[test]
fn a_join_reads_only_the_rows_within_its_inequality() {
    let mut view = View::new(
        "SELECT r.id, count(m.id) FROM s.t1 r LEFT JOIN s.t2 m ON m.a = r.a AND m.b > r.b GROUP BY r.id",
    );
    view.change(2, (1..=1000).map(|n| ([n, 7, n], 1)));
    view.change(1, [([1, 7, 995], 1)]);
    assert!(view.change(1, [([1, 7, 995], -1), ([1, 7, 998], 1)]) < 25);
    assert_eq!(view.rows(), ["1 2"]);
}

#[test]
fn a_subtree_that_is_moved_under_itself_is_cut_off() {
    let mut view = View::new(
        "WITH RECURSIVE r(id) AS (SELECT 0 UNION SELECT t.id FROM s.t1 t JOIN r ON t.a = r.id) \
         SELECT r.id FROM r",
    );
    let (host, tally) = (&mut view.memory, &mut view.tally);
    Run { host, tally, steps: u64::MAX, pauses_below: 0 }.start(&view.plan).unwrap();
    view.change(1, [([1, 0, 0], 1), ([2, 1, 0], 1), ([3, 0, 0], 1)]);
    assert_eq!(view.rows(), ["0", "1", "2", "3"]);
    view.change(1, [([1, 0, 0], -1), ([1, 2, 0], 1)]);
    assert_eq!(view.rows(), ["0", "3"]);
}
