//! The folder of a worker's replicas. One is current, and any other is being downloaded or removed.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use syncline_replica::{Options, Replica, Result};

/// The file that names the current replica.
const POINTER: &str = "current";

#[derive(Clone)]
pub(crate) struct ReplicaDir(PathBuf);

impl ReplicaDir {
    pub fn new(data_dir: &Path) -> Self {
        Self(data_dir.join("follower"))
    }

    /// Opens the current replica if it is sound, and removes all else.
    pub fn open(&self, options: Options) -> Result<Option<Replica>> {
        fs::create_dir_all(&self.0)?;
        let name = match fs::read(self.0.join(POINTER)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            name => name?,
        };
        let mut current = None;
        let mut others = Vec::new();
        for entry in fs::read_dir(&self.0)? {
            let entry = entry?;
            if entry.file_name().as_encoded_bytes() == name {
                current = open_sound(&entry.path(), options.clone())?;
                others.extend(current.is_none().then(|| entry.path()));
            } else if entry.file_type()?.is_dir() {
                others.push(entry.path());
            }
        }
        others.iter().try_for_each(fs::remove_dir_all)?;
        Ok(current)
    }

    pub fn unused_path(&self) -> PathBuf {
        self.0.join(format!("{:016x}", rand::random::<u64>()))
    }

    pub fn clear_current(&self) -> Result<()> {
        self.set_current(Path::new(""))
    }

    pub fn set_current(&self, replica: &Path) -> Result<()> {
        let draft = self.0.join("next");
        let mut file = File::create(&draft)?;
        file.write_all(replica.file_name().unwrap_or_default().as_encoded_bytes())?;
        file.sync_all()?;
        fs::rename(draft, self.0.join(POINTER))?;
        Ok(File::open(&self.0)?.sync_all()?)
    }
}

fn open_sound(path: &Path, options: Options) -> Result<Option<Replica>> {
    let Some(replica) = Replica::open(path, options)? else { return Ok(None) };
    match replica.verify() {
        Err(error) if error.is_damage() => {
            tracing::warn!(%error, "replacing the replica");
            Ok(None)
        }
        verdict => verdict.map(|()| Some(replica)),
    }
}
