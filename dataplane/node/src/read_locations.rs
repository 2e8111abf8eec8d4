//! Keeps a coordinator's list of read locations in step with its setting.

use std::path::{Path, PathBuf};
use std::time::Duration;

use syncline_link::{Listing, ReadLocations};

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) enum LocationList {
    Fixed(Vec<Listing>),
    File(PathBuf),
}

impl LocationList {
    pub fn follow(self) -> ReadLocations {
        let locations = ReadLocations::default();
        match self {
            Self::Fixed(listings) => locations.list(&listings),
            Self::File(path) => {
                let faults = load(&path, &locations, &[]);
                tokio::spawn(reload(path, locations.clone(), faults));
            }
        }
        locations
    }
}

async fn reload(path: PathBuf, locations: ReadLocations, mut faults: Vec<String>) {
    loop {
        tokio::time::sleep(INTERVAL).await;
        let (path, locations) = (path.clone(), locations.clone());
        let loaded = tokio::task::spawn_blocking(move || load(&path, &locations, &faults)).await;
        faults = loaded.unwrap_or_default();
    }
}

/// Lists what the file has, and returns its faults. What cannot be read has no access, so that a
/// mistake never keeps a removed location in.
fn load(path: &Path, locations: &ReadLocations, logged: &[String]) -> Vec<String> {
    let (mut listings, mut faults) = (Vec::<Listing>::new(), Vec::new());
    let text = std::fs::read_to_string(path).unwrap_or_else(|error| {
        faults.push(error.to_string());
        String::new()
    });
    let entries = text.trim_start_matches('\u{feff}').split([',', '\n']).map(str::trim);
    for (number, entry) in (1..).zip(entries.filter(|entry| !entry.is_empty())) {
        match entry.parse::<Listing>() {
            Ok(listing) if listings.iter().any(|it| it.name() == listing.name()) => {
                faults.push(format!("entry {number}: `{}` is listed twice", listing.name()));
            }
            Ok(listing) => listings.push(listing),
            Err(error) => faults.push(format!("entry {number}: {error}")),
        }
    }
    locations.list(&listings);
    for fault in faults.iter().filter(|fault| !logged.contains(fault)) {
        tracing::warn!("cannot use all of SYNCLINE_READ_LOCATIONS_FILE: {fault}");
    }
    faults
}
