//! A table that is being copied, and the changes that it misses meanwhile.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use syncline_replica::Transaction;
use syncline_upstream::copy::Snapshot;
use syncline_upstream::pgoutput::{self, Message, Relation};

use super::feed::Feed;
use super::tables::{Change, Described};
use crate::failure::Failure;

const REPLAY_SLICE_BYTES: u64 = 256 << 10;

pub struct Shadow {
    pub feed: Feed,
    stage: Stage,
}

enum Stage {
    Spooling(Spool),
    /// It has caught up with the stream, which may still be behind the copy's snapshot.
    Following(Arc<Snapshot>),
}

impl Shadow {
    pub fn new(feed: Feed, folder: &Path) -> Self {
        let spool = Spool { folder: folder.to_owned(), ..Spool::default() };
        Self { feed, stage: Stage::Spooling(spool) }
    }

    pub fn is_following(&self) -> bool {
        matches!(self.stage, Stage::Following(_))
    }

    pub fn take(&mut self, tx: &mut Transaction, change: &Change<'_>) -> Result<(), Failure> {
        match &mut self.stage {
            Stage::Spooling(spool) => Ok(spool.push(change)?),
            Stage::Following(snapshot) if snapshot.sees(change.xid) => Ok(()),
            Stage::Following(_) => Ok(change.apply(tx, &mut self.feed)?),
        }
    }

    /// Applies some of the spooled changes that the copy did not see. Returns whether the table
    /// now follows the stream.
    pub fn replay(
        &mut self,
        tx: &mut Transaction,
        snapshot: &Arc<Snapshot>,
    ) -> Result<bool, Failure> {
        let Stage::Spooling(spool) = &mut self.stage else { return Ok(true) };
        let stop = spool.read + REPLAY_SLICE_BYTES;
        while spool.read < stop {
            let Some((xid, payload)) = spool.pop()? else {
                self.stage = Stage::Following(snapshot.clone());
                return Ok(true);
            };
            match pgoutput::decode(&payload)? {
                Message::Relation(relation) => {
                    spool.replayed.insert(relation.id, Arc::new(relation));
                }
                _ if snapshot.sees(xid) => {}
                Message::Truncate { relations } => self.feed.truncate(tx, &relations)?,
                ref change @ (Message::Insert { relation, .. }
                | Message::Update { relation, .. }
                | Message::Delete { relation, .. }) => {
                    let relation = spool.replayed.get(&relation).ok_or_else(corrupt)?;
                    self.feed.apply(tx, relation, change)?;
                }
                _ => return Err(corrupt().into()),
            }
        }
        Ok(false)
    }
}

fn corrupt() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a spool file is corrupt")
}

/// pgoutput messages, each after its transaction id and length, in a file without a name.
#[derive(Default)]
struct Spool {
    folder: PathBuf,
    file: Option<BufWriter<File>>,
    written: u64,
    read: u64,
    /// The description of each relation that is in force at the writing and the reading end.
    recorded: HashMap<u32, Arc<Relation>>,
    replayed: HashMap<u32, Arc<Relation>>,
}

impl Spool {
    fn push(&mut self, change: &Change<'_>) -> io::Result<()> {
        if let Some(Described { relation, payload }) = change.described
            && self.recorded.get(&relation.id).is_none_or(|known| !Arc::ptr_eq(known, relation))
        {
            self.recorded.insert(relation.id, relation.clone());
            self.write(change.xid, payload)?;
        }
        self.write(change.xid, change.payload)
    }

    fn write(&mut self, xid: u32, payload: &[u8]) -> io::Result<()> {
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(BufWriter::new(tempfile::tempfile_in(&self.folder)?)),
        };
        for part in [&xid.to_le_bytes(), &(payload.len() as u32).to_le_bytes(), payload] {
            file.write_all(part)?;
            self.written += part.len() as u64;
        }
        Ok(())
    }

    fn pop(&mut self) -> io::Result<Option<(u32, Vec<u8>)>> {
        let Some(file) = self.file.as_mut().filter(|_| self.read < self.written) else {
            return Ok(None);
        };
        file.flush()?;
        let mut header = [[0; 4]; 2];
        file.get_ref().read_exact_at(header.as_flattened_mut(), self.read)?;
        let [xid, length] = header.map(u32::from_le_bytes);
        let mut payload = vec![0; length as usize];
        file.get_ref().read_exact_at(&mut payload, self.read + 8)?;
        self.read += 8 + u64::from(length);
        Ok(Some((xid, payload)))
    }
}
