//! What a reconcile reads besides the spec: Secrets, and the choices that the cluster keeps.

use std::collections::{BTreeMap, HashMap};

use k8s_openapi::api::core::v1 as core;
use kube::ResourceExt;
use semver::Version;
use syncline_model::Secret;
use syncline_model::cluster::{ClusterSecrets, Release};

use super::outcome::Error;
use super::target::Target;
use crate::kubernetes::crd::{Home, Pinned, Spec};
use crate::kubernetes::objects::{self, INPUTS, Inputs, Kind, REVISION, Revision, Role, Template};
use crate::kubernetes::{Settings, cluster_secrets, secret_text};
use crate::random;

/// Reads a cluster's Secrets, each only when the watches show that it has changed.
#[derive(Default)]
pub struct SecretReader {
    cached: HashMap<String, Contents>,
}

struct Contents {
    version: Option<String>,
    values: BTreeMap<String, Secret>,
}

impl SecretReader {
    pub async fn inputs(&mut self, target: Target<'_>) -> Result<Inputs, Error> {
        // Going on without the list would let more columns leave than its owner meant.
        if let Err(why) = target.cluster.spec.parse_columns() {
            return Err(Error::Unusable(format!("spec.columns cannot be used: {why}.")));
        }
        let (secrets, database) = self.upstream(target).await?;
        let name = objects::name(target.id.as_str(), "keys");
        let mut keys = self.read(target, &name).await?.unwrap_or_default();
        let mut key = |name| keys.remove(name).unwrap_or_else(random::secret);
        let (cluster_key, admin_password) = (key("cluster_key"), key("admin_password"));
        let home = target.cluster.spec.peers().home;
        let home_key = home.map(|home| target.context.key.to_home(target.id, &home));
        let home_key = home_key.transpose().map_err(Error::Unusable)?;
        Ok(Inputs { secrets, database, cluster_key, admin_password, home_key, kept: Vec::new() })
    }

    /// The owner's Secret, and the hash of the database that it names. A read location's home takes
    /// the place of a database.
    pub async fn upstream(
        &mut self,
        target: Target<'_>,
    ) -> Result<(ClusterSecrets, String), Error> {
        let name = target.cluster.spec.upstream_secret.as_deref().unwrap_or_default();
        let values =
            if name.is_empty() { Some(BTreeMap::new()) } else { self.read(target, name).await? };
        if let Some(Home { peer, .. }) = &target.cluster.spec.home {
            let missing =
                || format!("No Secret {name} is in the namespace {}. Create it.", target.namespace);
            let secrets = cluster_secrets(values.ok_or_else(|| Error::Unusable(missing()))?);
            let mark = objects::database_mark(&format!("the cluster {}", peer.name));
            return Ok((ClusterSecrets { upstream_url: None, ..secrets }, mark));
        }
        let secrets = cluster_secrets(values.unwrap_or_default());
        let url = secrets.upstream_url.as_ref().ok_or_else(|| {
            Error::Unusable(format!(
                "No Secret {name} with the key upstream_url is in the namespace {}. Create it.",
                target.namespace
            ))
        })?;
        let database = (target.context.config.database_of)(url.expose()).map_err(|why| {
            Error::Unusable(format!("The upstream_url in the Secret {name} cannot be used: {why}"))
        })?;
        Ok((secrets, objects::database_mark(&database)))
    }

    /// Only the API server can say that a Secret is absent. The watch may lag, and new keys would
    /// then replace good ones.
    pub async fn read(
        &mut self,
        target: Target<'_>,
        name: &str,
    ) -> kube::Result<Option<BTreeMap<String, Secret>>> {
        let watched = target.cached(Kind::Secret, name);
        if let (Some(watched), Some(known)) = (watched, self.cached.get(name))
            && watched.metadata.resource_version == known.version
        {
            return Ok(Some(known.values.clone()));
        }
        let Some(secret) = target.api::<core::Secret>().get_opt(name).await? else {
            return Ok(None);
        };
        let version = secret.metadata.resource_version.clone();
        let values = secret_text(secret);
        self.cached.insert(name.into(), Contents { version, values: values.clone() });
        Ok(Some(values))
    }
}

/// What a role's pods should run with, given the revision that its StatefulSet has now.
pub fn template(target: Target<'_>, inputs: &Inputs, role: Role) -> Template {
    let live = target.cached(Kind::StatefulSet, &role.name(target.id.as_str())).and_then(|set| {
        let read = |key| set.annotations().get(key).cloned();
        Some(Revision { name: read(REVISION)?, inputs: read(INPUTS)? })
    });
    Template::new(target.settings(), (target.id, target.cluster), inputs, role, live)
}

/// The error for a spec that names too low a version. A control plane's cluster gets none, since
/// the control plane is told the lowest version and sees which one runs.
pub fn refused_version(target: Target<'_>, pinned: &Pinned) -> Option<Error> {
    let named = target.cluster.spec.version.as_ref().filter(|it| **it != pinned.version)?;
    let lowest = &target.settings().image.lowest_version;
    let reason = format!("This location runs {lowest} or later, so not {named}.");
    target.cluster.control_generation().is_none().then_some(Error::Unusable(reason))
}

/// Chooses the release to run. A cluster keeps its own until its spec names another, or the chart's
/// lowest version passes it. A spec that names one below that may be a rollback, so it gets
/// `proven`, the last release that ran on every node.
pub fn pin(
    settings: &Settings,
    spec: &Spec,
    before: Option<Pinned>,
    proven: Option<Release>,
) -> Pinned {
    let is_allowed = |release: &Release| {
        Version::parse(&release.version).is_ok_and(|it| it >= settings.image.lowest_version)
    };
    let proven = proven.filter(|_| spec.version.is_some());
    let candidates = [spec.to_model().release, proven.or(before.as_ref().map(Pinned::release))];
    let own = || Release {
        version: settings.image.version.to_string(),
        digest: settings.image.digest.clone(),
    };
    let Release { version, digest } =
        candidates.into_iter().flatten().find(is_allowed).unwrap_or_else(own);
    match before {
        Some(before) => Pinned { version, digest, ..before },
        None => Pinned {
            version,
            digest,
            storage_class: settings.storage_class.clone(),
            first_storage_gib: objects::storage_gib(spec),
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::crd::SyncCluster;

    #[test]
    fn a_cluster_keeps_its_version_within_the_charts_limit() {
        let version = |named: Option<&str>, before: Option<&str>| {
            let spec = Spec { version: named.map(String::from), ..SyncCluster::example().spec };
            let before = before.map(|version| Pinned {
                version: version.into(),
                digest: None,
                storage_class: None,
                first_storage_gib: 10,
            });
            let proven = Release { version: "1.1.5".into(), digest: None };
            pin(&Settings::example(false), &spec, before, Some(proven)).version
        };
        assert_eq!(version(None, None), "1.2.0");
        assert_eq!(version(None, Some("1.1.0")), "1.1.0");
        assert_eq!(version(None, Some("1.0.9")), "1.2.0");
        assert_eq!(version(Some("1.10.0"), Some("1.1.0")), "1.10.0");
        assert_eq!(version(Some("1.1.0-rc.1"), Some("1.5.0")), "1.1.5");
    }
}
