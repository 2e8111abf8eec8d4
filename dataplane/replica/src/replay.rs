//! Repeating another replica's log.

use std::thread;
use std::time::SystemTime;

use syncline_query::{Row, Table, TableId, Version};

use crate::log::{Header, Op, split_entry, split_meta, split_update, take_header, take_operation};
use crate::state::TablePhase;
use crate::{Durability, Error, Replica, Result, Transaction, build, large};

/// Applies log entries in order. A commit that is cut short is rolled back when this is dropped.
///
/// A replica that [keeps a log](Replica::keep_log) is a standby's: it logs each commit in turn, and
/// keeps the owner's state too, so that it can take its leader's place.
pub struct Replayer {
    open: Option<OpenCommit>,
    replica: Replica,
}

struct OpenCommit {
    tx: Transaction,
    header: Header,
    last_operations: Vec<u8>,
}

/// A commit that was repeated.
#[derive(Clone, Copy, Debug)]
pub struct Replayed {
    pub head: Version,
    pub upstream_time: Option<SystemTime>,
}

impl Replayer {
    pub fn new(replica: Replica) -> Self {
        Self { open: None, replica }
    }

    /// Commits, without syncing, if this entry is the last of its commit.
    pub fn apply(&mut self, mut entry: &[u8]) -> Result<Option<Replayed>> {
        let open = match self.open.take() {
            Some(mut open) => {
                self.run(&mut open.tx, entry)?;
                open.header.parts -= 1;
                open
            }
            None => {
                let header = take_header(&mut entry)?;
                OpenCommit { tx: self.begin(&header)?, header, last_operations: entry.to_vec() }
            }
        };
        if open.header.parts > 0 {
            self.open = Some(open);
            return Ok(None);
        }
        let OpenCommit { mut tx, header, last_operations } = open;
        self.run(&mut tx, &last_operations)?;
        tx.counters.moment = header.moment;
        tx.log.upstream_time = header.upstream_time;
        header.needs.iter().for_each(|&table| tx.log.need_prepared(table));
        let head = tx.commit_as(Durability::Unsynced, Some((header.position, header.head)))?;
        Ok(Some(Replayed { head, upstream_time: header.upstream_time }))
    }

    fn begin(&self, header: &Header) -> Result<Transaction> {
        for &table in &header.needs {
            if self
                .replica
                .shared()
                .layout(table)
                .is_some_and(|layout| layout.phase == TablePhase::Shadow)
            {
                build::prepare(self.replica.shared(), table)?;
            }
        }
        let tx = self.replica.begin()?;
        if tx.counters.position == header.follows { Ok(tx) } else { Err(Error::LogGap) }
    }

    fn run(&self, tx: &mut Transaction, mut operations: &[u8]) -> Result<()> {
        while !operations.is_empty() {
            let (op, table, payload) = take_operation(&mut operations)?;
            match op {
                Op::Create => {
                    if tx.create_table(serde_json::from_slice::<Table>(payload)?)?.id != table {
                        return Err(Error::Damaged("its tables are numbered differently".into()));
                    }
                }
                Op::Upsert => drop(tx.upsert(table, &Row::from_bytes(payload))?),
                Op::Update => {
                    let (key, difference) = split_update(payload)?;
                    let old = tx.get(table, &key)?.unwrap_or_default();
                    tx.upsert(table, &large::apply(&old, difference)?)?;
                }
                Op::Delete => drop(tx.delete(table, &Row::from_bytes(payload))?),
                Op::Publish => tx.publish(serde_json::from_slice(payload)?)?,
                Op::Unpublish => tx.unpublish(&String::from_utf8_lossy(payload))?,
                Op::Drop => tx.drop_shadow(table)?,
                Op::Hints => tx.set_hints(serde_json::from_slice(payload)?)?,
                Op::SetMeta | Op::DeleteMeta | Op::DeleteMetaUnder if !tx.counters.logging => {}
                Op::SetEntry | Op::DeleteEntry if !tx.counters.logging => {}
                Op::SetEntry | Op::DeleteEntry => {
                    let (key, value) = split_entry(payload)?;
                    tx.set_entry(key, (op == Op::SetEntry).then_some(value))?;
                }
                Op::SetMeta => {
                    let (name, value) = split_meta(payload)?;
                    tx.set_meta(name, value)?;
                }
                Op::DeleteMeta => drop(tx.take_meta(split_meta(payload)?.0)?),
                Op::DeleteMetaUnder => tx.delete_meta_under(split_meta(payload)?.0)?,
                Op::Prepare => self.prepare_meanwhile(table)?,
            }
        }
        Ok(())
    }

    /// Prepares a shadow table in the background, as the leader does, while listed tables go on
    /// following the log.
    fn prepare_meanwhile(&self, table: TableId) -> Result<()> {
        let replica = self.replica.clone();
        // The commit that needs the table tries again, and reports what fails.
        let prepare = move || drop(build::prepare(replica.shared(), table));
        thread::Builder::new().name("replica-prepare".into()).spawn(prepare)?;
        Ok(())
    }
}
