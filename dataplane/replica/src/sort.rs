//! Sorts index entries in bounded memory, through nameless files beside the replica.
//!
//! SQLite's own sorter would spill to the system's temporary folder, and would hold a read
//! transaction, and with it the write-ahead log, until the last entry was stored.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::collections::binary_heap::PeekMut;
use std::io::{self, BufRead, BufReader, BufWriter, Cursor, Seek, Write};
use std::ops::Range;
use std::path::Path;

use crate::file::ROWS_IN_A_STATEMENT;

/// A key and the id of its row.
pub(crate) type Entry = (Vec<u8>, i64);

pub(crate) struct Sorter<'a> {
    folder: &'a Path,
    run_bytes: usize,
    keys: Vec<u8>,
    /// Each key's first bytes, which settle most comparisons without a look at `keys`.
    entries: Vec<([u128; 2], Range<u32>, i64)>,
    runs: Vec<Box<dyn BufRead>>,
}

impl<'a> Sorter<'a> {
    pub fn new(folder: &'a Path, run_bytes: usize) -> Self {
        Self { folder, run_bytes, keys: Vec::new(), entries: Vec::new(), runs: Vec::new() }
    }

    pub fn push(&mut self, key: &[u8], id: i64) -> io::Result<()> {
        let (mut head, known) = ([[0; 16]; 2], key.len().min(32));
        head.as_flattened_mut()[..known].copy_from_slice(&key[..known]);
        let start = self.keys.len() as u32;
        self.keys.extend_from_slice(key);
        self.entries.push((head.map(u128::from_be_bytes), start..self.keys.len() as u32, id));
        if self.keys.len() + size_of_val(&self.entries[..]) >= self.run_bytes {
            let mut file = BufWriter::new(tempfile::tempfile_in(self.folder)?);
            self.write_run(&mut file)?;
            let mut file = file.into_inner()?;
            file.rewind()?;
            self.runs.push(Box::new(BufReader::with_capacity(64 << 10, file)));
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<Sorted> {
        let mut last = Vec::new();
        self.write_run(&mut last)?;
        self.runs.push(Box::new(Cursor::new(last)));
        let mut heads = BinaryHeap::new();
        for (at, run) in self.runs.iter_mut().enumerate() {
            heads.extend(read_entry(run)?.map(|entry| Reverse((entry, at))));
        }
        Ok(Sorted { runs: self.runs, heads })
    }

    fn write_run(&mut self, out: &mut impl Write) -> io::Result<()> {
        let bytes = |key: &Range<u32>| &self.keys[key.start as usize..key.end as usize];
        self.entries.sort_unstable_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| (bytes(&a.1), a.2).cmp(&(bytes(&b.1), b.2)))
        });
        for (_, key, id) in self.entries.drain(..) {
            out.write_all(&(key.len() as u32).to_le_bytes())?;
            out.write_all(&id.to_le_bytes())?;
            out.write_all(bytes(&key))?;
        }
        self.keys.clear();
        Ok(())
    }
}

pub(crate) struct Sorted {
    runs: Vec<Box<dyn BufRead>>,
    heads: BinaryHeap<Reverse<(Entry, usize)>>,
}

impl Sorted {
    /// The next entries, few enough to store in well under a millisecond. None at the end.
    pub fn batch(&mut self) -> io::Result<Vec<Entry>> {
        std::iter::from_fn(|| self.pop().transpose()).take(4 * ROWS_IN_A_STATEMENT).collect()
    }

    fn pop(&mut self) -> io::Result<Option<Entry>> {
        let Some(mut head) = self.heads.peek_mut() else { return Ok(None) };
        let Reverse((entry, run)) = &mut *head;
        Ok(Some(match read_entry(&mut self.runs[*run])? {
            Some(next) => std::mem::replace(entry, next),
            None => PeekMut::pop(head).0.0,
        }))
    }
}

fn read_entry(run: &mut impl BufRead) -> io::Result<Option<Entry>> {
    if run.fill_buf()?.is_empty() {
        return Ok(None);
    }
    let (mut length, mut id) = ([0; 4], [0; 8]);
    run.read_exact(&mut length)?;
    run.read_exact(&mut id)?;
    let mut key = vec![0; u32::from_le_bytes(length) as usize];
    run.read_exact(&mut key)?;
    Ok(Some((key, i64::from_le_bytes(id))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn entries_come_back_sorted_across_runs() {
        let folder = tempfile::tempdir().unwrap();
        // Keys differ before, at and after the end of the bytes that are compared first.
        let key = |id: i64| [vec![0; id as usize % 40], vec![(id * 37 % 11) as u8]].concat();
        let mut entries: Vec<Entry> = (0..500).map(|id| (key(id), 500 - id)).collect();
        let mut sorter = Sorter::new(folder.path(), 1000);
        entries.iter().for_each(|(key, id)| sorter.push(key, *id).unwrap());
        assert!(sorter.runs.len() > 5);
        let mut sorted = sorter.finish().unwrap();
        entries.sort();
        assert_eq!(std::iter::from_fn(|| sorted.pop().unwrap()).collect::<Vec<_>>(), entries);
    }
}
