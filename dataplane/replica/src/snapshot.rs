//! Whole copies of a replica, from which followers start.

use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::Connection;
use rusqlite::backup::Backup;

use crate::file::{self, Folder, all};
use crate::state::Counters;
use crate::{Durability, Error, Options, Replica, Result, build, reclaim};

/// The prefix of the names of files that a crash may leave behind.
pub(crate) const SCRATCH_PREFIX: &str = "scratch-";
const UNJOURNALED: &str = "PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF";

impl Replica {
    /// Copies the replica as of its last commit, with history and shadow tables, into a nameless
    /// file. Commits go on meanwhile, and from now on they are logged.
    pub fn snapshot(&self) -> Result<File> {
        self.copy_without(&["log", "meta", "entries"])
    }

    /// Like [`Self::snapshot`], but with the owner's state.
    pub fn snapshot_for_standby(&self) -> Result<File> {
        self.copy_without(&["log"])
    }

    /// Logs every commit from now on, for followers.
    pub fn keep_log(&self) -> Result<()> {
        let mut tx = self.begin()?;
        tx.counters.logging = true;
        tx.commit(Durability::Unsynced).map(drop)
    }

    fn copy_without(&self, left_out: &[&str]) -> Result<File> {
        self.make_room_for_copy()?;
        self.keep_log()?;

        let folder = &self.shared().folder;
        let copy = tempfile::Builder::new().prefix(SCRATCH_PREFIX).tempfile_in(&folder.path)?;
        let mut db = file::connect(copy.path())?;
        db.execute_batch(file::SHRINKABLE)?;
        db.execute_batch(UNJOURNALED)?;
        match reclaim::measure(self.shared())?.favours_copying_pages() {
            true => copy_pages(&folder.database(), &mut db, left_out)?,
            false => copy_rows(&folder.database(), &db, left_out)?,
        }
        let counters = Counters { logging: false, log_bytes: 0, ..file::load_counters(&db)? };
        file::save_counters(&db, &counters)?;
        drop(db);
        // Waits for the writer, so the copy holds no commit that is still being synced.
        drop(self.begin()?);
        Ok(copy.into_file())
    }

    /// Reads the whole file to see that its structure is sound.
    pub fn verify(&self) -> Result<()> {
        check_pages(&self.connect()?.db)
    }

    /// Builds the indexes that `model` has on tables of the same names, before replacing it.
    pub fn copy_indexes(&self, model: &Self) -> Result<()> {
        let models = model.catalog();
        for table in self.catalog().tables.values() {
            let listed = models.tables.get(&table.name);
            if let Some(model) = listed.and_then(|listed| model.shared().layout(listed.id)) {
                build::build_like(self.shared(), table.id, &model)?;
            }
        }
        Ok(())
    }
}

/// Copies the whole file in order, and then frees the pages of what is left out.
fn copy_pages(source: &Path, db: &mut Connection, left_out: &[&str]) -> Result<()> {
    // In one step, since a commit between two would make it start again.
    let (source, retry) = (file::connect(source)?, Duration::from_millis(10));
    Backup::new(&source, db)?.run_to_completion(i32::MAX, retry, None)?;
    // The source's journal mode came with its first page.
    db.execute_batch(UNJOURNALED)?;
    left_out.iter().try_for_each(|name| Ok(db.execute_batch(&format!("DELETE FROM {name}"))?))
}

/// Copies table by table. That is slower, but takes no space for free pages or what is left out.
fn copy_rows(source: &Path, db: &Connection, left_out: &[&str]) -> Result<()> {
    db.execute("ATTACH ?1 AS source", [source.as_os_str().as_encoded_bytes()])?;
    db.execute_batch(&format!("BEGIN; PRAGMA user_version = {}", file::FORMAT))?;
    let sql = "SELECT name, sql FROM source.sqlite_schema WHERE type = 'table'";
    let tables: Vec<(String, String)> = all(db, sql, [], |r| Ok((r.get(0)?, r.get(1)?)))?;
    for (name, create) in tables {
        db.execute_batch(&create)?;
        if !left_out.contains(&name.as_str()) {
            db.execute_batch(&format!("INSERT INTO main.{name} SELECT * FROM source.{name}"))?;
        }
    }
    Ok(db.execute_batch("COMMIT; DETACH source")?)
}

/// A snapshot that is being received. Until it is finished, nothing in its folder can be opened,
/// and dropping it removes the folder.
pub struct Download {
    file: File,
    path: PathBuf,
    folder: Folder,
}

impl Download {
    pub fn start(path: &Path) -> Result<Self> {
        let folder = Folder::lock(path)?;
        folder.set_discarded(true);
        folder.remove_database()?;
        let path = path.join(format!("{SCRATCH_PREFIX}download"));
        Ok(Self { file: File::create(&path)?, path, folder })
    }

    pub fn write(&mut self, bytes: &[u8]) -> Result<()> {
        Ok(self.file.write_all(bytes)?)
    }

    /// Checks every page of the snapshot, makes it durable and opens it.
    pub fn finish(self, options: Options) -> Result<Replica> {
        let Self { file, path, folder } = self;
        // The disk writes while the processor checks.
        std::thread::scope(|scope| -> Result<()> {
            let synced = std::thread::Builder::new().spawn_scoped(scope, || file.sync_all())?;
            check_pages(&file::connect(&path)?)?;
            Ok(synced.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))?)
        })?;
        drop(file);
        fs::rename(&path, folder.database())?;
        folder.sync()?;
        let replica = Replica::open_in(folder, options)?
            .ok_or_else(|| Error::Damaged("the snapshot is not a replica of this format".into()))?;
        replica.shared().folder.set_discarded(false);
        Ok(replica)
    }
}

fn check_pages(db: &Connection) -> Result<()> {
    let verdict: String = db.query_row("PRAGMA quick_check(1)", [], |row| row.get(0))?;
    if verdict == "ok" { Ok(()) } else { Err(Error::Damaged(verdict)) }
}
