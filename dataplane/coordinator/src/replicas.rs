//! The replicas in the data directory, each in a folder whose number is its epoch or, for a
//! standby's snapshot, only higher than those before it.

use std::fs;
use std::path::PathBuf;
use std::time::SystemTime;

use syncline_replica::{Replica, Result};

use crate::Config;

const PREFIX: &str = "replica-";

/// Opens the newest whole replica, and deletes the others.
pub fn open_newest(config: &Config) -> Result<Option<Replica>> {
    fs::create_dir_all(&config.data_dir)?;
    let mut newest = None;
    for epoch in epochs(config)?.into_iter().rev() {
        let path = folder(config, epoch);
        if newest.is_none() {
            newest = Replica::open(&path, config.replica.clone())?;
            if newest.is_some() {
                continue;
            }
        }
        fs::remove_dir_all(path)?;
    }
    Ok(newest)
}

/// Starts an epoch that is later than the clock, than every one here, and than `after`.
pub fn create(config: &Config, after: u64) -> Result<Replica> {
    let epoch = next_number(config, after)?;
    Replica::create(&folder(config, epoch), epoch, config.replica.clone())
}

pub fn folder_for_snapshot(config: &Config) -> Result<PathBuf> {
    Ok(folder(config, next_number(config, 0)?))
}

fn next_number(config: &Config, after: u64) -> Result<u64> {
    Ok(epochs(config)?.into_iter().fold(clock_millis().max(after), u64::max).saturating_add(1))
}

pub fn clock_millis() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64
}

fn folder(config: &Config, epoch: u64) -> PathBuf {
    config.data_dir.join(format!("{PREFIX}{epoch}"))
}

fn epochs(config: &Config) -> Result<Vec<u64>> {
    let mut epochs = Vec::new();
    for entry in fs::read_dir(&config.data_dir)? {
        let name = entry?.file_name();
        epochs
            .extend(name.to_str().and_then(|name| name.strip_prefix(PREFIX)?.parse::<u64>().ok()));
    }
    epochs.sort_unstable();
    Ok(epochs)
}
