//! A node's folder.

use std::fs::{DirBuilder, File, OpenOptions, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::io::Errno;
use secrecy::SecretString;
use tokio::task::spawn_blocking;
use tokio::time::{sleep, timeout};

const LOCK: &str = "lock";
const PROBE_INTERVAL: Duration = Duration::from_secs(10);
/// A volume that has been detached may leave a write waiting for ever.
const PROBE_TIME: Duration = Duration::from_secs(120);

/// Makes the folder, for its owner's eyes only since it holds rows, and keeps other nodes out of
/// it for as long as the file is open.
pub(crate) fn claim(path: &Path) -> io::Result<File> {
    DirBuilder::new().recursive(true).mode(0o700).create(path)?;
    let lock = OpenOptions::new().create(true).append(true).open(path.join(LOCK))?;
    match lock.try_lock() {
        Ok(()) => Ok(lock),
        Err(TryLockError::WouldBlock) => Err(io::Error::other("another process is using it")),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Waits until the folder is gone, or its disk takes no more writes. A full disk has not failed.
pub(crate) async fn failure(path: &Path) -> io::Error {
    loop {
        sleep(PROBE_INTERVAL).await;
        let lock = path.join(LOCK);
        let probe = spawn_blocking(move || {
            let file = OpenOptions::new().append(true).open(lock)?;
            file.set_modified(SystemTime::now())?;
            file.sync_all()
        });
        match timeout(PROBE_TIME, probe).await {
            Err(_) => return io::ErrorKind::TimedOut.into(),
            Ok(Ok(Err(error))) if is_disk_failure(&error) => return error,
            Ok(_) => {}
        }
    }
}

/// Whether another disk would help, as it would not with a wrong owner or too many open files.
pub(crate) fn is_disk_failure(error: &io::Error) -> bool {
    let failures = [Errno::IO, Errno::ROFS, Errno::NOENT, Errno::STALE, Errno::NXIO, Errno::NODEV];
    error.kind() == io::ErrorKind::TimedOut
        || Errno::from_io_error(error).is_some_and(|errno| failures.contains(&errno))
}

/// The key of an engine that was given none. It is kept beside the replica, and so lasts as long as
/// the cookies that it signs are of use.
pub(crate) fn own_key(path: &Path) -> io::Result<SecretString> {
    const DIGITS: usize = 64;
    let file = path.join("cluster-key");
    if let Some(key) = std::fs::read_to_string(&file).ok().filter(|key| key.len() == DIGITS) {
        return Ok(key.into());
    }
    let key = format!("{:032x}{:032x}", rand::random::<u128>(), rand::random::<u128>());
    std::fs::write(file, &key)?;
    Ok(key.into())
}

/// A random number by which a coordinator knows that it still has the disk that it had.
pub(crate) fn disk_id(path: &Path) -> io::Result<i64> {
    let name = path.join("disk-id");
    if let Some(id) = std::fs::read_to_string(&name).ok().and_then(|id| id.parse().ok()) {
        return Ok(id);
    }
    let (id, mut file) = (rand::random::<i64>(), File::create(name)?);
    write!(file, "{id}")?;
    file.sync_all()?;
    Ok(id)
}
