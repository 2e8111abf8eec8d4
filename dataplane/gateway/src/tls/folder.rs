//! Certificates from a folder, which is read again as the gateway runs.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use super::{Certificates, Pem};

const INTERVAL: Duration = Duration::from_secs(1);

/// Each `NAME.crt` with its `NAME.key`, by the former's path. A missing one of them is empty.
type Files = BTreeMap<PathBuf, Pem>;

#[derive(Debug, thiserror::Error)]
pub enum FolderError {
    #[error("cannot read the certificates in {0}: {1}")]
    Unreadable(PathBuf, io::Error),
    #[error("{0} has no usable certificate. Put each in NAME.crt, with its key in NAME.key")]
    Empty(PathBuf),
}

/// Loads the certificates in a folder and its subfolders, and keeps them current.
pub fn follow_folder(folder: PathBuf, certificates: Arc<Certificates>) -> Result<(), FolderError> {
    let mut seen = read(&folder).map_err(|error| FolderError::Unreadable(folder.clone(), error))?;
    if seen.iter().filter(|(path, pem)| load(&certificates, path, pem)).count() == 0 {
        return Err(FolderError::Empty(folder));
    }
    let mut loaded = seen.clone();
    tokio::spawn(async move {
        loop {
            tokio::time::sleep(INTERVAL).await;
            let path = folder.clone();
            let Ok(Ok(now)) = tokio::task::spawn_blocking(move || read(&path)).await else {
                continue;
            };
            // A change counts once two readings agree on it, since it may be half-written.
            for (path, pem) in now.iter().filter(|(path, pem)| seen.get(*path) == Some(*pem)) {
                if loaded.get(path) != Some(pem) {
                    load(&certificates, path, pem);
                    loaded.insert(path.clone(), pem.clone());
                }
            }
            let is_gone = |path: &PathBuf| !now.contains_key(path) && !seen.contains_key(path);
            for (path, _) in loaded.extract_if(.., |path, _| is_gone(path)) {
                certificates.remove(&path.to_string_lossy());
            }
            seen = now;
        }
    });
    Ok(())
}

fn load(certificates: &Certificates, path: &Path, pem: &Pem) -> bool {
    certificates.update(&path.to_string_lossy(), pem, None)
}

fn read(folder: &Path) -> io::Result<Files> {
    let mut paths = list(folder)?;
    for subfolder in paths.clone().iter().filter(|path| path.is_dir()) {
        paths.extend(list(subfolder).unwrap_or_default());
    }
    let is_half = |path: &&PathBuf| path.extension().is_some_and(|it| it == "crt" || it == "key");
    let pairs = paths.iter().filter(is_half).map(|path| {
        let read = |extension| std::fs::read(path.with_extension(extension)).unwrap_or_default();
        (path.with_extension("crt"), Pem { chain: read("crt"), key: read("key") })
    });
    // A mounted Secret may have its authority's certificate, which has no key.
    Ok(pairs.filter(|(path, pem)| !(path.ends_with("ca.crt") && pem.key.is_empty())).collect())
}

/// A folder's entries, less the hidden ones, where Kubernetes keeps a Secret's versions.
fn list(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries: Vec<_> = std::fs::read_dir(folder)?.collect::<Result<_, _>>()?;
    let shown = entries.iter().filter(|it| !it.file_name().as_encoded_bytes().starts_with(b"."));
    Ok(shown.map(|entry| entry.path()).collect())
}
