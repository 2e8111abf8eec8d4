//! A write transaction, and its operations on whole tables.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::time::SystemTime;

use syncline_query::{Catalog, IndexHint, Table, TableId, Version};

use crate::changes::ChangeSet;
use crate::file::{UNDER_PREFIX, first, run};
use crate::index::{Index, IndexDef, IndexKind};
use crate::log::{LogWriter, Op};
use crate::plan::ascending;
use crate::replica::Shared;
use crate::state::{Counters, StoredTable, TableLayout, TablePhase};
use crate::writer::WriteGuard;
use crate::{Error, Replica, Result, TableSize, search};

/// Up to this many rows, work on a whole table is done at once.
pub(crate) const SMALL_TABLE: u64 = 1000;

/// A write transaction. It uses bounded memory whatever its size, and rolls back when dropped.
/// After an error it cannot be committed.
pub struct Transaction {
    pub(crate) db: WriteGuard,
    pub(crate) counters: Counters,
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) touched: BTreeMap<TableId, Touched>,
    pub(crate) changes: ChangeSet,
    pub(crate) log: LogWriter,
    /// SQLite tables for the maintenance thread to delete.
    pub(crate) garbage: Vec<String>,
    /// The index hints, if it has replaced them.
    pub(crate) hints: Option<Arc<[IndexHint]>>,
    pub(crate) failed: bool,
    pub(crate) last_upstream_time: Option<SystemTime>,
    /// The size of the rows that it has written and replaced.
    pub(crate) row_bytes: u64,
    /// Set when it has given up keeping history and a log, in order to fit on the disk.
    pub(crate) skips_history: bool,
    /// A handle that keeps the maintenance thread from being stopped, and so waited for, while this
    /// holds the writer. Background work has none.
    replica: Option<Replica>,
}

/// A table as this transaction sees it.
pub(crate) struct Touched {
    pub stored: StoredTable,
    /// Whether the transaction has put it in the catalog, if only for a while.
    pub published: bool,
    /// Whether it has gained columns, or fallen behind or caught up. Rows that were read before
    /// that cannot be brought up to date by its changes.
    pub reshaped: bool,
    /// How many rows and history entries the transaction has added, net.
    pub differences: u64,
    pub has_new_history: bool,
}

impl Touched {
    fn new(stored: StoredTable) -> Self {
        Self { stored, published: false, reshaped: false, differences: 0, has_new_history: false }
    }

    pub fn layout_mut(&mut self) -> &mut TableLayout {
        Arc::make_mut(&mut self.stored.layout)
    }
}

impl Transaction {
    pub(crate) fn begin(shared: Arc<Shared>, replica: Option<Replica>) -> Result<Self> {
        let db = WriteGuard::take(shared);
        run(&db, "BEGIN IMMEDIATE", [])?;
        let (counters, catalog) = {
            let state = db.shared.state.read();
            (state.counters, state.catalog_at(Version::MAX))
        };
        Ok(Self {
            db,
            counters,
            catalog,
            touched: BTreeMap::new(),
            changes: ChangeSet::default(),
            log: LogWriter::new(&counters),
            garbage: Vec::new(),
            hints: None,
            failed: false,
            last_upstream_time: None,
            row_bytes: 0,
            skips_history: false,
            replica,
        })
    }

    /// The catalog with this transaction's changes.
    pub fn catalog(&self) -> &Arc<Catalog> {
        &self.catalog
    }

    /// A live or shadow table, as it was last created or published.
    pub fn table(&mut self, id: TableId) -> Result<Arc<Table>> {
        Ok(self.writable(id)?.table.clone())
    }

    /// The size of a live or shadow table, with this transaction's changes.
    pub fn size(&mut self, id: TableId) -> Result<TableSize> {
        Ok(self.touch(id)?.stored.size)
    }

    /// Adds an empty shadow table under a new id; the id in `table` is ignored.
    pub fn create_table(&mut self, table: Table) -> Result<Arc<Table>> {
        self.guarded(|tx| {
            check_columns(&table)?;
            let id = tx.counters.next_table;
            tx.counters.next_table += 1;
            let table = Arc::new(Table { id: TableId(id), ..table });
            tx.log.push(&tx.db, Op::Create, table.id, &serde_json::to_vec(&table)?)?;
            tx.db.execute_batch(&format!(
                "CREATE TABLE rows_{id} (id INTEGER PRIMARY KEY, written INT, row BLOB);
                 CREATE TABLE history_{id}
                     (id INTEGER PRIMARY KEY, written INT, replaced INT, row BLOB);
                 CREATE TABLE values_{id} (id INTEGER PRIMARY KEY, refs INT, value BLOB);"
            ))?;
            let on_key = |kind| IndexDef::dense(kind, ascending(&table.key));
            let layout = Arc::new(TableLayout {
                table: table.clone(),
                phase: TablePhase::Shadow,
                keyed: false,
                key: tx.create_index(&table, on_key(IndexKind::Live), true)?,
                key_history: tx.create_index(&table, on_key(IndexKind::History), false)?,
                indexes: Vec::new(),
                building: Vec::new(),
            });
            let stored = StoredTable { layout, written: 0, size: TableSize::default(), purged: 0 };
            tx.touched.insert(table.id, Touched::new(stored));
            Ok(table)
        })
    }

    /// Lists a stored table under `table.name`, in place of any other. Names, kinds and unique
    /// keys may differ from what it had, and it may have more columns, which the stored rows get
    /// from its defaults. A table that ends up unlisted is frozen.
    pub fn publish(&mut self, table: Table) -> Result<()> {
        self.guarded(|tx| {
            check_columns(&table)?;
            let (id, stored) = (table.id, tx.table(table.id)?);
            if stored.key != table.key || stored.columns.len() > table.columns.len() {
                let reason = "its key cannot change, and its columns keep their places";
                return Err(Error::BadTable { table: table.name, reason });
            }
            if tx.catalog.tables.get(&table.name).is_some_and(|listed| **listed == table) {
                return Ok(());
            }
            tx.need_key(id)?;
            tx.log.push(&tx.db, Op::Publish, id, &serde_json::to_vec(&table)?)?;
            let table = Arc::new(table);
            let catalog = &mut Arc::make_mut(&mut tx.catalog).tables;
            if catalog.get(&stored.name).is_some_and(|listed| listed.id == id) {
                catalog.remove(&stored.name);
            }
            let displaced = catalog.insert(table.name.clone(), table.clone());
            let touched = tx.touch(id)?;
            touched.published = true;
            touched.reshaped |=
                (stored.columns.len(), stored.behind) != (table.columns.len(), table.behind);
            touched.layout_mut().table = table;
            if let Some(displaced) = displaced {
                tx.inherit_indexes(id, displaced.id)?;
            }
            Ok(())
        })
    }

    /// Takes a table out of the catalog, if it is there.
    pub fn unpublish(&mut self, name: &str) -> Result<()> {
        self.guarded(|tx| {
            let Some(id) = tx.catalog.tables.get(name).map(|table| table.id) else { return Ok(()) };
            Arc::make_mut(&mut tx.catalog).tables.remove(name);
            tx.touch(id)?;
            tx.log.push(&tx.db, Op::Unpublish, id, name.as_bytes())
        })
    }

    pub fn drop_shadow(&mut self, id: TableId) -> Result<()> {
        self.guarded(|tx| {
            let layout = tx.writable(id)?;
            if layout.phase != TablePhase::Shadow || tx.is_listed(&layout.table) {
                let reason = "only a shadow table can be dropped";
                return Err(Error::BadTable { table: layout.table.name.clone(), reason });
            }
            tx.touch(id)?.layout_mut().phase = TablePhase::Frozen(0);
            tx.log.push(&tx.db, Op::Drop, id, &[])
        })
    }

    /// Empties a table and returns its id from now on: a large one is replaced by a new one.
    pub fn truncate(&mut self, id: TableId) -> Result<TableId> {
        self.guarded(|tx| {
            let layout = tx.writable(id)?;
            if tx.touch(id)?.stored.size.rows <= SMALL_TABLE {
                let mut rows = tx.range(id, None, 16)?;
                while let Some(row) = rows.pop() {
                    tx.delete(id, &row.project(&layout.table.key))?;
                    if rows.is_empty() {
                        rows = tx.range(id, None, 16)?;
                    }
                }
                return Ok(id);
            }
            let empty = tx.create_table(Table::clone(&layout.table))?;
            if tx.is_listed(&layout.table) {
                tx.publish(Table::clone(&empty))?;
            } else if layout.phase == TablePhase::Shadow {
                tx.drop_shadow(id)?;
            }
            Ok(empty.id)
        })
    }

    /// Stores the owner's own state with this commit. Of its followers, only a standby keeps it.
    pub fn set_meta(&mut self, name: &str, value: &[u8]) -> Result<()> {
        let sql = "INSERT INTO meta VALUES (?1, ?2) ON CONFLICT DO UPDATE SET value = ?2";
        self.guarded(|tx| {
            run(&tx.db, sql, (name, value))?;
            tx.log.push_meta(&tx.db, Op::SetMeta, name.as_bytes(), value)
        })
    }

    /// Removes an entry of the owner's state, and returns it.
    pub fn take_meta(&mut self, name: &str) -> Result<Option<Vec<u8>>> {
        let sql = "DELETE FROM meta WHERE name = ?1 RETURNING value";
        self.guarded(|tx| {
            tx.log.push_meta(&tx.db, Op::DeleteMeta, name.as_bytes(), &[])?;
            first(&tx.db, sql, [name], |row| Ok(row.get(0)?))
        })
    }

    /// Removes the entries whose names begin with `prefix`.
    pub fn delete_meta_under(&mut self, prefix: &str) -> Result<()> {
        let sql = format!("DELETE FROM meta WHERE {UNDER_PREFIX}");
        self.guarded(|tx| {
            run(&tx.db, &sql, [prefix])?;
            tx.log.push_meta(&tx.db, Op::DeleteMetaUnder, prefix.as_bytes(), &[])
        })
    }

    /// Records when the upstream committed the first and the last of what this transaction holds.
    pub fn set_upstream_times(&mut self, first: SystemTime, last: SystemTime) {
        self.log.upstream_time = Some(first);
        self.last_upstream_time = Some(last);
    }

    /// Runs `work`, and refuses all further work if it fails. SQLite may roll back by itself on an
    /// error, after which further writes would each commit.
    pub(crate) fn guarded<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.failed {
            return Err(Error::Aborted);
        }
        work(self).inspect_err(|error| {
            if !std::mem::replace(&mut self.failed, true) && self.replica.is_some() {
                self.db.shared.space.note_failure(error);
            }
        })
    }

    pub(crate) fn touch(&mut self, id: TableId) -> Result<&mut Touched> {
        Ok(match self.touched.entry(id) {
            Entry::Occupied(entry) => entry.into_mut(),
            Entry::Vacant(entry) => {
                let stored = self.db.shared.state.read().tables.get(&id).cloned();
                entry.insert(Touched::new(stored.ok_or(Error::NoTable(id))?))
            }
        })
    }

    pub(crate) fn writable(&mut self, id: TableId) -> Result<Arc<TableLayout>> {
        let layout = &self.touch(id)?.stored.layout;
        match layout.phase {
            TablePhase::Frozen(_) => Err(Error::NoTable(id)),
            TablePhase::Shadow | TablePhase::Live => Ok(layout.clone()),
        }
    }

    pub(crate) fn is_listed(&self, table: &Table) -> bool {
        self.catalog.tables.get(&table.name).is_some_and(|listed| listed.id == table.id)
    }

    pub(crate) fn create_index(
        &mut self,
        table: &Table,
        def: IndexDef,
        unique: bool,
    ) -> Result<Arc<Index>> {
        let rows = self.touched.get(&table.id).map_or(0, |touched| touched.stored.size.rows);
        let buckets = search::buckets_for(!def.columns.is_empty(), rows);
        let index = Index::new(self.counters.next_index, def, table.defaults.clone(), buckets);
        self.counters.next_index += 1;
        self.db.execute_batch(&format!(
            "CREATE TABLE {} (key BLOB, id INT, PRIMARY KEY ({})) WITHOUT ROWID",
            index.name(),
            if unique { "key" } else { "key, id" },
        ))?;
        Ok(Arc::new(index))
    }
}

fn check_columns(table: &Table) -> Result<()> {
    let fits = |key: &Vec<usize>| !key.is_empty() && key.iter().all(|&c| c < table.columns.len());
    if fits(&table.key) && table.unique_keys.iter().all(fits) {
        return Ok(());
    }
    let reason = "each key must name some of its columns";
    Err(Error::BadTable { table: table.name.clone(), reason })
}
