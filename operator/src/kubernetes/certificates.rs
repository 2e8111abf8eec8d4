//! The certificates of a gateway that ends TLS, from Secrets in its namespace.
//!
//! That namespace also has database passwords. So the gateway may read only the Secrets that a Role
//! names, and watches each by its name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use k8s_openapi::api::core::v1::Secret;
use kube::api::{ApiResource, DynamicObject, GroupVersionKind};
use kube::runtime::reflector::Store;
use kube::runtime::reflector::store::Writer;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client};
use syncline_model::routing::Routes;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use super::cache;
use super::crd::SyncCluster;
use super::objects::certificate_secret;

const INTERVAL: Duration = Duration::from_secs(1);
/// How long a new gateway waits for domains' Secrets that it cannot read yet.
const DOMAINS_WAIT: Duration = Duration::from_secs(10);

/// What has become of a certificate. Without a domain, it is the gateway's own.
pub enum Change<'a> {
    Read { domain: Option<&'a str>, chain: Vec<u8>, key: Vec<u8> },
    Removed { domain: &'a str },
}

/// Takes a change, and says whether the certificate is good.
pub type Apply = Arc<dyn Fn(Change<'_>) -> bool + Send + Sync>;

#[derive(Clone, Copy, PartialEq)]
enum Found {
    Unknown,
    Nothing,
    Bad,
    Good,
}

#[derive(Clone)]
pub struct Secrets {
    api: Api<Secret>,
    apply: Apply,
}

/// The watch of one Secret, which ends on drop.
struct Watch {
    found: watch::Receiver<Found>,
    task: AbortOnDropHandle<()>,
}

impl Secrets {
    pub fn new(client: Client, namespace: &str, apply: Apply) -> Self {
        Self { api: Api::namespaced(client, namespace), apply }
    }

    /// Follows the gateway's own certificate. It returns once that is good, so that a gateway
    /// without one replaces none that has one. If `may_be_missing`, because the gateway must serve
    /// for it to be issued, that is enough too.
    pub async fn follow_own(&self, name: &str, may_be_missing: bool) {
        let Watch { mut found, task } = self.watch(name, None);
        task.detach();
        let is_enough =
            |it: &Found| *it == Found::Good || (may_be_missing && *it == Found::Nothing);
        let _ = found.wait_for(|it| *it != Found::Unknown).await;
        if !is_enough(&found.borrow()) {
            tracing::warn!("waiting for a certificate in the Secret {name}");
        }
        let _ = found.wait_for(is_enough).await;
    }

    /// Follows the certificates of the domains that are routed. It returns once it has read them.
    pub async fn follow_domains(
        self,
        clusters: Store<SyncCluster>,
        routes: watch::Receiver<Routes>,
    ) {
        let mut watches = HashMap::new();
        self.reconcile(&mut watches, wanted(&clusters.state(), &routes.borrow()));
        let _ = tokio::time::timeout(DOMAINS_WAIT, async {
            for (_, watch) in watches.values_mut() {
                let _ = watch.found.wait_for(|it| *it != Found::Unknown).await;
            }
        })
        .await;
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(INTERVAL).await;
                let wanted = wanted(&clusters.state(), &routes.borrow());
                self.reconcile(&mut watches, wanted);
            }
        });
    }

    fn reconcile(
        &self,
        watches: &mut HashMap<String, (String, Watch)>,
        wanted: HashMap<String, String>,
    ) {
        for (domain, (_, watch)) in watches.extract_if(|domain, _| !wanted.contains_key(domain)) {
            drop(watch);
            (self.apply)(Change::Removed { domain: &domain });
        }
        for (domain, secret) in wanted {
            if watches.get(&domain).is_none_or(|(watched, _)| *watched != secret) {
                let watch = self.watch(&secret, Some(domain.clone()));
                watches.insert(domain, (secret, watch));
            }
        }
    }

    /// A Secret that is deleted keeps its certificate, since that is how one is issued anew.
    fn watch(&self, name: &str, domain: Option<String>) -> Watch {
        let (sender, found) = watch::channel(Found::Unknown);
        let (apply, name) = (self.apply.clone(), name.to_owned());
        let events = watcher::watch_object(self.api.clone(), &name).default_backoff();
        let task = tokio::spawn(events.for_each(move |event| {
            match event {
                Ok(Some(secret)) => {
                    let mut data = secret.data.unwrap_or_default();
                    let mut take = |key| data.remove(key).unwrap_or_default().0;
                    let (chain, key) = (take("tls.crt"), take("tls.key"));
                    let is_good = apply(Change::Read { domain: domain.as_deref(), chain, key });
                    sender.send_replace(if is_good { Found::Good } else { Found::Bad });
                }
                Ok(None) => drop(sender.send_replace(Found::Nothing)),
                Err(error) => tracing::warn!(%error, "cannot watch the Secret {name}"),
            }
            async {}
        }));
        Watch { found, task: AbortOnDropHandle::new(task) }
    }
}

/// The Secret of each domain, as the cluster that it is routed to names it.
fn wanted(clusters: &[Arc<SyncCluster>], routes: &Routes) -> HashMap<String, String> {
    let secrets = clusters.iter().filter_map(|cluster| {
        let (id, route) = routes.get_key_value(&cluster.id()?)?;
        let routed = cluster.spec.domains.iter().filter(|it| route.domains.contains(&it.name));
        Some(
            routed
                .map(move |domain| (domain.name.clone(), certificate_secret(id.as_str(), domain))),
        )
    });
    secrets.flatten().collect()
}

/// Follows cert-manager's challenges. The function gives the answer to an HTTP-01 token.
pub fn challenges(
    client: Client,
    namespace: &str,
) -> impl Fn(&str) -> Option<String> + Clone + use<> {
    let kind = GroupVersionKind::gvk("acme.cert-manager.io", "v1", "Challenge");
    let resource = ApiResource::from_gvk(&kind);
    let api = Api::namespaced_with(client, namespace, &resource);
    let writer = Writer::<DynamicObject>::new(resource);
    let store = writer.as_reader();
    tokio::spawn(cache::follow(api, Default::default(), writer, |_| {}).for_each(|_| async {}));
    move |token| {
        let challenge = store.find(|challenge| {
            let spec = &challenge.data["spec"];
            spec["type"] == "HTTP-01" && spec["token"] == token
        })?;
        challenge.data["spec"]["key"].as_str().map(String::from)
    }
}
