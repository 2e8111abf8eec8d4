//! A store, a graph and clients that apply patches, wired as a worker wires them.

use std::sync::Arc;

use serde_json::{Value as Json, json};
use syncline_query::*;

use crate::build::{declare, row};
use crate::naive::{Naive, Stored, to_json};
use crate::store::Store;

pub struct World {
    pub store: Store,
    pub graph: Graph,
    pub schema: ClientSchema,
    views: Views,
    shapes: Shapes,
}

#[derive(Default)]
pub struct Client {
    pub queries: Vec<(Json, QueryId)>,
    pub stored: Stored,
    pub outbox: Priors,
    holdings: Holdings,
}

impl World {
    /// With a client schema that declares everything.
    pub fn new(tables: impl IntoIterator<Item = Table>) -> Self {
        let store = Store::new(tables);
        let tables =
            store.catalog.tables.values().map(|t| declare(t, &t.key, usize::MAX)).collect();
        Self::with_schema(store, ClientSchema { tables })
    }

    pub fn with_schema(store: Store, schema: ClientSchema) -> Self {
        let views = Views::declared(&store.catalog, &schema).unwrap();
        Self { graph: Graph::new(store.head()), store, schema, views, shapes: Shapes::default() }
    }

    pub fn plan(&mut self, query: &Json) -> Result<Arc<Plan>, String> {
        let query = serde_json::from_value(query.clone()).map_err(|error| error.to_string())?;
        Plan::new(&query, &self.views, &mut self.shapes).map(Arc::new).map_err(|e| e.to_string())
    }

    /// Returns the rows read.
    pub fn subscribe(&mut self, client: &mut Client, query: Json) -> u64 {
        let plan = self.plan(&query).unwrap();
        let mut load = Load { source: &self.store, budget: Budget::new(u64::MAX), donor: None };
        client.queries.push((query, self.graph.subscribe(&plan, &mut load).unwrap()));
        let spent = load.budget.spent();
        self.update(client);
        spent
    }

    pub fn unsubscribe(&mut self, client: &mut Client, position: usize) -> Json {
        let (query, id) = client.queries.remove(position);
        self.graph.unsubscribe(id);
        self.update(client);
        query
    }

    pub fn update(&mut self, client: &mut Client) {
        let queries = client.queries.iter().map(|query| query.1);
        client.holdings.update(&mut self.graph, queries, &mut [&mut client.outbox]);
    }

    /// Commits rows to put and keys to delete, and moves the graph and the clients along.
    pub fn commit(
        &mut self,
        puts: &[(&str, Json)],
        deletes: &[(&str, Json)],
        clients: &mut [&mut Client],
    ) -> Step {
        self.store.begin();
        for (name, key) in deletes {
            let table = self.store.catalog.tables[*name].clone();
            self.store.write(&table).remove(&row(key)).unwrap();
        }
        for (name, values) in puts {
            let (table, row) = (self.store.catalog.tables[*name].clone(), row(values));
            self.store.write(&table).insert(row.project(&table.key), row);
        }
        let changes = self.store.changes(self.graph.version(), self.store.head());
        self.advance(&changes, 20_000, clients)
    }

    pub fn advance(&mut self, changes: &Changes, budget: u64, clients: &mut [&mut Client]) -> Step {
        let step = self.graph.advance(self.store.head(), changes, &self.store, budget);
        for client in clients {
            let has_any = |of: &[QueryId]| client.queries.iter().any(|query| of.contains(&query.1));
            if has_any(&step.moved) {
                self.update(client);
            } else if has_any(&step.changed) {
                client.holdings.follow(&self.graph, &mut [&mut client.outbox]);
            }
        }
        self.graph.settle();
        step
    }

    /// Sends the client its patches, checks that it now equals the oracle, and counts them.
    pub fn poke(&self, client: &mut Client) -> usize {
        let patches = client.holdings.patches(&self.graph, std::mem::take(&mut client.outbox));
        let name = |row: &Held| {
            let key: Vec<Json> = row.key().map(|(_, value)| to_json(value)).collect();
            format!("{}{}", row.view.table.name, json!(key))
        };
        for patch in &patches {
            match patch {
                RowPatch::Put { row, replaces } => {
                    let columns = row.columns().map(|(name, v)| (name.to_owned(), to_json(v)));
                    let old = client.stored.insert(name(row), columns.collect());
                    assert_eq!(old.is_some(), replaces.is_some());
                    assert_ne!(old.as_ref(), client.stored.get(&name(row)), "a needless put");
                }
                RowPatch::Delete(row) => {
                    assert!(client.stored.remove(&name(row)).is_some(), "a delete of no row");
                }
            }
        }
        let naive = Naive::new(&self.store, &self.schema, self.graph.version());
        let mut expected = Stored::new();
        client.queries.iter().for_each(|(query, _)| naive.sync(query, &mut expected));
        let queries = || json!(client.queries.iter().map(|query| &query.0).collect::<Vec<_>>());
        assert_eq!(client.stored, expected, "for {}", queries());
        patches.len()
    }

    /// Fills a client's outbox from nothing but the queries and version that it once had.
    pub fn resume(&mut self, client: &mut Client, queries: &[Json], version: Version) {
        let mut past = Graph::new(version);
        client.outbox = Priors::default();
        for query in queries {
            let plan = self.plan(query).unwrap();
            let donor = Some(&self.graph);
            let mut load = Load { source: &self.store, budget: Budget::new(u64::MAX), donor };
            let id = past.subscribe(&plan, &mut load).unwrap();
            past.rows(id).for_each(|row| client.outbox.note(row, true));
        }
        client.holdings.note_all(&self.graph, &mut client.outbox);
    }
}

impl Client {
    /// The first column of the key of each row stored of a table, in ascending order.
    pub fn ids(&self, table: &str) -> Vec<i64> {
        let keys = self.stored.keys().filter_map(|name| name.strip_prefix(table));
        let first = |key| serde_json::from_str::<Json>(key).unwrap()[0].as_f64().unwrap() as i64;
        let mut ids: Vec<i64> = keys.map(first).collect();
        ids.sort_unstable();
        ids
    }
}
