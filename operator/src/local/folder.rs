//! What the driver keeps in a cluster's folder, to carry on from after a restart.

use std::path::{Path, PathBuf};
use std::{fs, io};

use syncline_model::agent::DesiredCluster;
use syncline_model::environment::Site;

use super::Config;
use crate::rules::Saved;
use crate::{files, random};

/// The file that says that the database holds nothing of this cluster's.
const RELEASED: &str = "released";
/// The file with a digest of the database that the slot is in.
const DATABASE: &str = "database";
/// The file with what the rules have decided.
const DECIDED: &str = "decided.json";

pub struct Folder(PathBuf);

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self(path)
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    pub fn load_site(&self, config: &Config) -> io::Result<Site> {
        Ok(Site {
            cluster_key: files::keep_secret(&self.0.join("cluster.key"), random::secret)?,
            // The control plane's inspector password takes its place.
            admin_password: random::secret(),
            jwks_file: Some(config.jwks_file().to_string_lossy().into()),
            allowed_ranges: None,
        })
    }

    pub fn decided(&self) -> Saved {
        let text = fs::read(self.0.join(DECIDED)).unwrap_or_default();
        serde_json::from_slice(&text).unwrap_or_default()
    }

    pub fn note_decided(&self, saved: &Saved) {
        let text = serde_json::json!(saved).to_string();
        if let Err(error) = files::replace(&self.0.join(DECIDED), &text) {
            tracing::warn!(%error, "cannot note what was decided for the cluster");
        }
    }

    pub fn is_released(&self) -> bool {
        self.0.join(RELEASED).exists()
    }

    pub fn note_released(&self) {
        let _ = fs::write(self.0.join(RELEASED), "");
    }

    pub fn note_in_use(&self) {
        let _ = fs::remove_file(self.0.join(RELEASED));
    }

    /// Whether the database changed while this driver was down, or before it had left the old one.
    pub fn missed_a_move(&self, desired: &DesiredCluster) -> bool {
        let noted = fs::read_to_string(self.0.join(DATABASE)).ok();
        noted.zip(database_digest(desired)).is_some_and(|(old, new)| old != new)
            && !self.is_released()
    }

    pub fn note_database(&self, desired: &DesiredCluster) {
        let Some(digest) = database_digest(desired) else { return };
        if let Err(error) = files::replace(&self.0.join(DATABASE), &digest) {
            tracing::warn!(%error, "cannot note which database the slot is in");
        }
    }
}

fn database_digest(desired: &DesiredCluster) -> Option<String> {
    let database = desired.secrets.database.as_ref()?;
    Some(blake3::hash(database.expose().as_bytes()).to_string())
}
