//! All that the control plane knows of a cluster at one revision. Its location keeps an encrypted
//! copy, the record, which outlasts a restore and which it can neither read nor forge.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;
use sqlx::{PgExecutor, Postgres, QueryBuilder};
use syncline_model::agent::{DesiredCluster, Record};
use syncline_model::cluster::{ClusterId, ClusterSecrets, ClusterSpec};

use crate::clusters::rules::Settings;
use crate::releases::Upgrades;
use crate::{Api, Error, clusters};

/// Locations store these, so a new field needs a default.
#[derive(Serialize, Deserialize)]
pub struct Snapshot {
    pub id: ClusterId,
    pub location: i64,
    pub revision: i64,
    pub generation: i64,
    pub org: Org,
    pub name: String,
    pub twin_of: Option<ClusterId>,
    pub spec: ClusterSpec,
    pub upgrades: Upgrades,
    /// `None` if no key opens them.
    pub secrets: Option<ClusterSecrets>,
    /// Each with the id that its TXT record names.
    pub proved_domains: BTreeMap<String, String>,
    pub deleted: bool,
    pub suspended: bool,
    pub created_at: Timestamp,
    pub placed_at: Timestamp,
    pub lifetime_seconds: Option<f64>,
    pub expires_at: Option<Timestamp>,
}

/// A restored database gives lost ids and names out again, so the time is part of its identity.
#[derive(Serialize, Deserialize)]
pub struct Org {
    pub id: i64,
    pub created_at: Timestamp,
    pub name: String,
    pub owner: Option<String>,
}

impl Snapshot {
    /// What the location is to run. It hears only of the domains that are proved.
    pub fn desired(&self) -> DesiredCluster {
        let mut spec = self.spec.clone();
        spec.paused |= self.suspended;
        spec.domains.retain(|domain| self.proved_domains.contains_key(&domain.name));
        DesiredCluster {
            id: self.id.clone(),
            generation: self.generation,
            spec,
            secrets: self.secrets.clone().unwrap_or_default(),
            tombstone: self.deleted,
        }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            spec: self.spec.clone(),
            upgrades: self.upgrades.clone(),
            secrets: self.secrets.clone().unwrap_or_default(),
        }
    }

    /// The names of what differs. It has no values, so it can be shown and logged.
    pub fn fields_changed_from(&self, old: &Self) -> Vec<String> {
        let others = [
            ("deleted", self.deleted != old.deleted),
            ("suspension", self.suspended != old.suspended),
            ("expires_at", self.expires_at != old.expires_at),
            ("proved_domains", self.proved_domains != old.proved_domains),
        ];
        let mut fields = self.settings().fields_changed_from(&old.settings());
        fields
            .extend(others.iter().filter(|(_, differs)| *differs).map(|(name, _)| (*name).into()));
        fields
    }

    pub fn seal(&self, api: &Api) -> Result<Record, Error> {
        let keyring = &api.config.keyring;
        Ok(Record {
            cluster: self.id.clone(),
            revision: self.revision,
            key: keyring.current_key_id(),
            sealed: BASE64_STANDARD.encode(keyring.seal_for(&purpose(&self.id), self)?),
        })
    }

    /// `None` if the key is missing, or the text is not a record of this cluster.
    pub fn open(api: &Api, cluster: &ClusterId, sealed: &str) -> Option<Self> {
        api.config.keyring.open_for(&purpose(cluster), BASE64_STANDARD.decode(sealed).ok()?)
    }
}

fn purpose(cluster: &ClusterId) -> String {
    format!("records/{cluster}")
}

/// Reads the first `limit` clusters that changed in a range of a location's revisions, except those
/// that are held.
pub async fn changed(
    api: &Api,
    location: i64,
    (after, upto): (i64, i64),
    limit: usize,
) -> Result<Vec<Snapshot>, Error> {
    let mut select = select();
    select.push("c.location_id = ").push_bind(location);
    select.push(" AND c.revision > ").push_bind(after).push(" AND c.revision <= ").push_bind(upto);
    select.push(
        " AND NOT EXISTS (
             SELECT FROM differences d WHERE d.cluster_id = c.id AND d.location_id = c.location_id)
         ORDER BY c.revision LIMIT ",
    );
    select.push_bind(limit as i64);
    fetch(api, &api.db, select).await
}

/// Reads those of the clusters that exist and are not removed.
pub async fn of(
    api: &Api,
    db: impl PgExecutor<'_>,
    ids: Vec<&str>,
) -> Result<BTreeMap<ClusterId, Snapshot>, Error> {
    let mut select = select();
    select.push("c.id = ANY (").push_bind(ids).push(")");
    Ok(fetch(api, db, select).await?.into_iter().map(|it| (it.id.clone(), it)).collect())
}

/// Starts a query, which ends where a condition goes. A twin has its cluster's domains.
fn select() -> QueryBuilder<Postgres> {
    QueryBuilder::new(
        "SELECT json_build_object(
             'id', c.id, 'location', c.location_id, 'revision', c.revision,
             'generation', c.generation, 'name', c.name, 'twin_of', c.twin_of,
             'org', json_build_object('id', o.id, 'created_at', o.created_at, 'name', o.name,
                 'owner', (SELECT email FROM users WHERE id = o.founder_id)),
             'spec', c.spec || jsonb_build_object('release', c.release, 'peers', jsonb_build_object(
                 'home', (
                     SELECT jsonb_build_object('cluster', h.id, 'public_key', coalesce(public_key, ''),
                         'url', replace(url_template, '{id}', h.id))
                     FROM clusters h JOIN locations l ON l.id = h.location_id WHERE h.id = c.home_id),
                 'read_locations', ARRAY(
                     SELECT jsonb_build_object('cluster', r.id, 'public_key', public_key)
                     FROM clusters r JOIN locations l ON l.id = r.location_id
                     WHERE r.home_id = c.id AND r.deleted_at IS NULL AND public_key IS NOT NULL
                     ORDER BY r.id))),
             'upgrades', c.upgrades,
             'proved_domains', (
                 SELECT coalesce(json_object_agg(name, record_id), '{}') FROM domains
                 WHERE cluster_id = coalesce(c.twin_of, c.id) AND proved),
             'deleted', c.deleted_at IS NOT NULL,
             'suspended', EXISTS (SELECT FROM suspensions WHERE org_id = o.id),
             'created_at', c.created_at, 'placed_at', c.placed_at,
             'lifetime_seconds', extract(epoch FROM c.lifetime), 'expires_at', c.expires_at),
             c.secrets
         FROM clusters c JOIN orgs o ON o.id = c.org_id WHERE c.removed_at IS NULL AND ",
    )
}

async fn fetch(
    api: &Api,
    db: impl PgExecutor<'_>,
    mut select: QueryBuilder<Postgres>,
) -> Result<Vec<Snapshot>, Error> {
    let rows: Vec<(Json<Snapshot>, Vec<u8>)> = select.build_query_as().fetch_all(db).await?;
    let with_secrets = |(Json(row), sealed): (Json<Snapshot>, _)| Snapshot {
        secrets: clusters::open_secrets(api, &row.id, sealed),
        ..row
    };
    Ok(rows.into_iter().map(with_secrets).collect())
}
