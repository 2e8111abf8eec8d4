//! Between the resource's spec and the one that the control plane and the rules use.

use syncline_model::cluster::{self, ClusterSpec, Release};

use super::{Domain, Home, Peer, PlainSettings, Spec, Workers};

impl Spec {
    pub fn from_model(spec: ClusterSpec, upstream_secret: Option<String>) -> Self {
        let domain =
            |domain: cluster::Domain| Domain { name: domain.name, tls_secret: domain.tls_secret };
        let peer = |peer: &cluster::Peer| Peer {
            name: peer.cluster.to_string(),
            public_key: peer.public_key.clone(),
        };
        Self {
            read_locations: spec.peers.read_locations.iter().map(peer).collect(),
            home: spec
                .peers
                .home
                .as_ref()
                .map(|it| Home { peer: peer(&it.peer), url: it.url.clone() }),
            upstream_secret,
            plain: PlainSettings::of(&spec),
            version: spec.release.as_ref().map(|release| release.version.clone()),
            digest: spec.release.and_then(|release| release.digest),
            size: spec.size,
            workers: Workers {
                min: spec.workers.min,
                max: Some(spec.workers.max),
                idle_seconds: spec.workers.idle_seconds,
            },
            storage_gib: None,
            columns: spec.columns.map(|columns| columns.to_string()),
            domains: spec.domains.into_iter().map(domain).collect(),
            paused: spec.paused,
            resyncs: spec.resyncs,
        }
    }

    pub fn to_model(&self) -> ClusterSpec {
        let spec = self.clone();
        let domain =
            |domain: Domain| cluster::Domain { name: domain.name, tls_secret: domain.tls_secret };
        let Workers { min, idle_seconds, .. } = spec.workers;
        ClusterSpec {
            peers: self.peers(),
            upstream_secret: spec.upstream_secret,
            size: spec.size,
            workers: cluster::Workers { min, max: self.most_workers(), idle_seconds },
            release: spec.version.map(|version| Release { version, digest: spec.digest }),
            // The reconciler starts no node while the text is wrong.
            columns: self.parse_columns().unwrap_or_default(),
            domains: spec.domains.into_iter().map(domain).collect(),
            paused: spec.paused,
            resyncs: spec.resyncs,
            ..spec.plain.into_spec()
        }
    }

    pub fn peers(&self) -> cluster::Peers {
        let peer = |Peer { name, public_key }: &Peer| {
            Some(cluster::Peer {
                cluster: name.clone().try_into().ok()?,
                public_key: public_key.clone(),
            })
        };
        let home =
            |home: &Home| Some(cluster::Home { peer: peer(&home.peer)?, url: home.url.clone() });
        cluster::Peers {
            home: self.home.as_ref().and_then(home),
            read_locations: self.read_locations.iter().filter_map(peer).collect(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kubernetes::crd::SyncCluster;

    #[test]
    fn columns_pass_through_the_resource_unchanged() {
        for text in ["", "all", r#"users(id,"odd, name"),auth.teams(id)"#] {
            let spec = Spec { columns: Some(text.into()), ..SyncCluster::example().spec };
            let model = spec.to_model();
            assert_eq!(model.columns, text.parse().ok());
            assert_eq!(Spec::from_model(model.clone(), Some("database".into())).to_model(), model);
        }
    }
}
