//! The gateway's routes, from `SyncCluster` objects and their nodes' EndpointSlices.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use k8s_openapi::api::discovery::v1::{EndpointConditions, EndpointSlice};
use kube::runtime::reflector::Store;
use kube::runtime::{reflector, watcher};
use kube::{Client, ResourceExt};
use syncline_model::cluster::ClusterId;
use syncline_model::routing::{Route, Routes, WorkerAddress};
use tokio::sync::{Notify, mpsc, watch};

use super::cache::{follow, within};
use super::crd::SyncCluster;
use super::objects::{CLUSTER, PORT, ROLE, Role};
use super::{describe, wake};

/// Changes that come within this time of each other are handled together.
const DEBOUNCE: Duration = Duration::from_millis(20);
/// How often routes are rebuilt anyway, since a watch that restarts does not say what was deleted.
const REFRESH: Duration = Duration::from_secs(10);
const WAKE_TIMEOUT: Duration = Duration::from_secs(5);
const WAKES_AT_ONCE: usize = 64;

/// Returns the routes and their clusters once they are known, and keeps them current while anyone
/// listens. Without a `namespace` it looks in all. With a `host`, in which `{id}` stands for the
/// cluster, clusters are told apart by host name and not by path. The clusters in `wake_requests`
/// are woken.
pub async fn discover(
    client: Client,
    namespace: Option<&str>,
    host: Option<String>,
    wake_requests: mpsc::UnboundedReceiver<ClusterId>,
) -> (watch::Receiver<Routes>, Store<SyncCluster>) {
    let ((clusters, cluster_writer), (slices, slice_writer)) =
        (reflector::store(), reflector::store());
    let nodes = watcher::Config::default().labels(&format!("{CLUSTER},{ROLE}"));
    let changes = stream::select(
        follow(within(&client, namespace), Default::default(), cluster_writer, |_| {}).map(drop),
        follow(within(&client, namespace), nodes, slice_writer, |_| {}).map(drop),
    );
    let changed = Arc::new(Notify::new());
    let notify = changed.clone();
    let watches = tokio::spawn(async move {
        let mut changes = pin!(changes);
        while changes.next().await.is_some() {
            notify.notify_one();
        }
    });
    let _ = tokio::join!(clusters.wait_until_ready(), slices.wait_until_ready());

    tokio::spawn(forward_wake_requests(client, clusters.clone(), wake_requests));
    let known = clusters.clone();
    let current = move || routes(clusters.state(), &slices.state(), host.as_deref());
    let (sender, receiver) = watch::channel(current());
    tokio::spawn(async move {
        while !sender.is_closed() {
            let _ = tokio::time::timeout(REFRESH, changed.notified()).await;
            tokio::time::sleep(DEBOUNCE).await;
            let next = current();
            sender.send_if_modified(|routes| std::mem::replace(routes, next) != *routes);
        }
        watches.abort();
    });
    (receiver, known)
}

/// Writes wake requests to Kubernetes. One that is lost is repeated by the client that still waits.
async fn forward_wake_requests(
    client: Client,
    clusters: Store<SyncCluster>,
    mut wake_requests: mpsc::UnboundedReceiver<ClusterId>,
) {
    let permits = Arc::new(tokio::sync::Semaphore::new(WAKES_AT_ONCE));
    while let Some(id) = wake_requests.recv().await {
        let named = clusters.state_filter(|it| it.metadata.name.as_deref() == Some(id.as_str()));
        let oldest = named.iter().min_by_key(|it| (it.creation_timestamp(), it.uid()));
        let Some(namespace) = oldest.and_then(|cluster| cluster.namespace()) else { continue };
        let Ok(permit) = permits.clone().try_acquire_owned() else { continue };
        let api = wake::api(&client, Some(&namespace));
        tokio::spawn(tokio::time::timeout(WAKE_TIMEOUT, async move {
            if let Err(error) = wake::request(&api, id.as_str()).await {
                tracing::warn!(%id, error = describe(&error), "cannot wake a cluster");
            }
            drop(permit);
        }));
    }
}

fn routes(
    mut clusters: Vec<Arc<SyncCluster>>,
    slices: &[Arc<EndpointSlice>],
    host: Option<&str>,
) -> Routes {
    // The oldest keeps a name or a domain that two claim.
    clusters.sort_by_key(|cluster| (cluster.creation_timestamp(), cluster.uid()));
    let mut routes = Routes::new();
    let mut namespaces = std::collections::HashMap::new();
    let mut followed = std::collections::HashSet::new();
    let mut claimed = std::collections::HashSet::new();
    for cluster in &clusters {
        let Some(id) = cluster.id().filter(|id| !routes.contains_key(id)) else { continue };
        let hosts = host.map(|host| host.replace("{id}", id.as_str())).into_iter().collect();
        let domains = cluster.spec.domains.iter().map(|domain| domain.name.clone());
        let domains = domains.filter(|name| claimed.insert(name.clone())).collect();
        namespaces.insert(id.clone(), &cluster.metadata.namespace);
        followed.extend((!cluster.spec.read_locations.is_empty()).then(|| id.clone()));
        let sleeps = cluster.spec.to_model().may_sleep();
        let spreading = cluster.status.as_ref().is_some_and(|status| status.decided.spreading);
        routes.insert(id, Route { hosts, domains, sleeps, spreading, ..Route::default() });
    }
    // An evicted worker serves on while its cluster has no other.
    let mut leaving = std::collections::HashMap::<_, Vec<_>>::new();
    for slice in slices {
        let Some(id) = slice.labels().get(CLUSTER).map(String::as_str) else { continue };
        if let Some(route) = routes.get_mut(id)
            && namespaces.get(id) == Some(&&slice.metadata.namespace)
        {
            if slice.labels().get(ROLE).is_some_and(|role| role == Role::Coordinator.as_str()) {
                let listed = endpoints(slice, |it| it.ready).filter(|_| followed.contains(id));
                route.coordinators.extend(listed.map(|node| node.address));
                continue;
            }
            route.workers.extend(endpoints(slice, |it| it.ready));
            leaving.entry(id).or_default().extend(endpoints(slice, |it| it.serving));
        }
    }
    for (id, route) in &mut routes {
        if route.workers.is_empty() {
            route.workers = leaving.remove(id.as_str()).unwrap_or_default();
        }
        route.workers.sort_by(|a, b| a.name.cmp(&b.name));
        route.coordinators.sort();
    }
    routes
}

fn endpoints(
    slice: &EndpointSlice,
    condition: fn(&EndpointConditions) -> Option<bool>,
) -> impl Iterator<Item = WorkerAddress> {
    slice.endpoints.iter().filter_map(move |endpoint| {
        condition(endpoint.conditions.as_ref()?).filter(|&holds| holds)?;
        let address = std::net::SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, PORT);
        let name = endpoint.target_ref.as_ref()?.name.clone()?;
        Some(WorkerAddress::new(name, address.to_string()))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::kubernetes::crd::{Domain, Peer};

    fn cluster(name: &str, uid: &str) -> Arc<SyncCluster> {
        let mut cluster = SyncCluster::example();
        cluster.metadata.name = Some(name.into());
        (cluster.metadata.namespace, cluster.metadata.uid) = (Some(name.into()), Some(uid.into()));
        cluster.spec.domains = vec![Domain { name: "sync.app.test".into(), tls_secret: None }];
        cluster.into()
    }

    fn slice(namespace: &str, endpoints: &[(&str, bool)]) -> Arc<EndpointSlice> {
        let endpoints = endpoints.iter().map(|(address, ready)| {
            let conditions = json!({"ready": ready, "serving": true});
            json!({"addresses": [address], "conditions": conditions, "targetRef": {"name": "w"}})
        });
        let slice = json!({
            "metadata": {"namespace": namespace, "labels": {CLUSTER: "shop"}},
            "addressType": "IPv6",
            "endpoints": endpoints.collect::<Vec<_>>(),
        });
        Arc::new(serde_json::from_value(slice).unwrap())
    }

    #[test]
    fn a_cluster_gets_only_its_own_ready_workers_and_domains() {
        let slices = [
            slice("shop", &[("fd00::1", true), ("fd00::2", false)]),
            slice("blog", &[("fd00::3", true)]),
        ];
        let clusters = vec![cluster("blog", "2"), cluster("shop", "1")];
        let routes = routes(clusters, &slices, Some("{id}.eu.test"));
        let (shop, blog) = (&routes["shop"], &routes["blog"]);
        let worker = WorkerAddress::new("w".into(), "[fd00::1]:4848".into());
        assert_eq!(shop.workers, [worker]);
        assert_eq!((&*shop.hosts[0], &*shop.domains[0]), ("shop.eu.test", "sync.app.test"));
        assert!(blog.workers.is_empty() && blog.domains.is_empty());
    }

    #[test]
    fn a_coordinator_is_routed_to_only_for_read_locations_and_never_as_a_worker() {
        let mut slice = Arc::unwrap_or_clone(slice("shop", &[("fd00::1", true)]));
        slice.labels_mut().insert(ROLE.into(), "coordinator".into());
        let (slices, mut shop) = ([Arc::new(slice)], Arc::unwrap_or_clone(cluster("shop", "1")));
        assert!(routes(vec![shop.clone().into()], &slices, None)["shop"].coordinators.is_empty());
        shop.spec.read_locations.push(Peer { name: "us".into(), public_key: String::new() });
        let route = &routes(vec![shop.into()], &slices, None)["shop"];
        assert_eq!((&*route.coordinators[0], route.workers.len()), ("[fd00::1]:4848", 0));
    }

    #[test]
    fn a_worker_that_is_leaving_is_used_while_there_is_no_other() {
        let routes =
            routes(vec![cluster("shop", "1")], &[slice("shop", &[("fd00::2", false)])], None);
        assert_eq!(
            routes["shop"].workers,
            [WorkerAddress::new("w".into(), "[fd00::2]:4848".into())]
        );
    }
}
