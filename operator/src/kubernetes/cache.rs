//! Watches of everything that a reconcile reads, so that one with nothing to do makes no call.
//! Of the objects that the operator writes, it keeps only the metadata.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::Arc;
use std::time::Duration;

use futures_util::{Stream, StreamExt};
use k8s_openapi::NamespaceResourceScope;
use k8s_openapi::api::core::v1::Pod;
use kube::api::{DynamicObject, PartialObjectMeta};
use kube::runtime::reflector::store::Writer;
use kube::runtime::reflector::{self, ObjectRef, Store};
use kube::runtime::{Predicate, WatchStreamExt, predicates, watcher};
use kube::{Api, Client, Resource, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;

use super::crd::SyncCluster;
use super::location::usage::{Termination, terminations};
use super::objects::{CLUSTER, Kind, Role};
use super::{Settings, wake};

/// A kind whose CRD is not installed holds up the others for this long.
const MISSING_KIND_WAIT: Duration = Duration::from_secs(10);

pub type Metadata = PartialObjectMeta<DynamicObject>;
/// The clusters that something has happened to.
pub type Changes = UnboundedReceiver<ObjectRef<SyncCluster>>;

pub struct Cache {
    pub clusters: Store<SyncCluster>,
    pods: Store<Pod>,
    wake_requests: Store<DynamicObject>,
    objects: HashMap<Kind, Store<Metadata>>,
    _watches: JoinSet<()>,
}

impl Cache {
    /// Starts the watches, and returns once each has read its first list.
    pub async fn fill(
        client: &Client,
        settings: &Settings,
        ended: UnboundedSender<Termination>,
    ) -> (Self, Changes) {
        let (sender, changes) = unbounded_channel();
        let mut watches = JoinSet::new();
        let ours = watcher::Config::default().labels(CLUSTER);
        let scope = settings.scope();

        let (clusters, writer) = reflector::store();
        let changed = sender.clone();
        // A change of status starts no reconcile, since we wrote it.
        let news =
            predicates::generation.combine(predicates::annotations).combine(predicates::finalizers);
        let stream = follow(within(client, scope), watcher::Config::default(), writer, |_| {});
        let stream = stream.map(Ok).predicate_filter(news, Default::default());
        watches.spawn(stream.for_each(move |cluster| {
            if let Ok(cluster) = cluster {
                let _ = changed.send(ObjectRef::from_obj(&cluster));
            }
            async {}
        }));

        let (known, settings_copy) = (clusters.clone(), settings.clone());
        let touch = Arc::new(move |metadata: &kube::api::ObjectMeta| {
            let owner = metadata.labels.as_ref().and_then(|labels| labels.get(CLUSTER));
            let affected = match owner {
                Some(name) => vec![ObjectRef::new(name).within(&settings_copy.namespace_of(name))],
                None => readers_of(&known, metadata),
            };
            affected.into_iter().for_each(|cluster| drop(sender.send(cluster)));
            async {}
        });

        let (pods, writer) = reflector::store();
        let stream = follow(within(client, scope), ours.clone(), writer, |pod: &mut Pod| {
            pod.spec = None;
        });
        let changed = touch.clone();
        watches.spawn(stream.for_each(move |pod| {
            terminations(&pod).for_each(|it| drop(ended.send(it)));
            changed(&pod.metadata)
        }));

        let writer = Writer::<DynamicObject>::new(Kind::SyncKnock.resource());
        let (wake_requests, changed) = (writer.as_reader(), touch.clone());
        let stream = follow(wake::api(client, scope), ours.clone(), writer, |_| {});
        watches.spawn(stream.for_each(move |object| changed(&object.metadata)));

        let mut objects = HashMap::new();
        for kind in Kind::watched(settings) {
            let resource = kind.resource();
            let namespace =
                if Kind::ROUTING.contains(&kind) { Some(&*settings.namespace) } else { scope };
            let api = match namespace {
                Some(namespace) => Api::namespaced_with(client.clone(), namespace, &resource),
                None => Api::all_with(client.clone(), &resource),
            };
            // A cluster's upstream Secret is its owner's, and has no label of ours.
            let which = if kind == Kind::Secret { Default::default() } else { ours.clone() };
            let writer = Writer::<Metadata>::new(resource);
            objects.insert(kind, writer.as_reader());
            let changed = touch.clone();
            let stream = follow(api, which, writer, |_| {});
            watches.spawn(stream.for_each(move |object| changed(&object.metadata)));
        }

        let _ = clusters.wait_until_ready().await;
        let _ = pods.wait_until_ready().await;
        let _ = wake_requests.wait_until_ready().await;
        for (kind, store) in &objects {
            let patience = if kind.may_be_missing() { MISSING_KIND_WAIT } else { Duration::MAX };
            let _ = tokio::time::timeout(patience, store.wait_until_ready()).await;
        }
        (Self { clusters, pods, wake_requests, objects, _watches: watches }, changes)
    }

    /// A cluster's pods, each with its role and ordinal.
    pub fn pods(&self, namespace: &str, cluster: &str) -> Vec<(Role, u32, Arc<Pod>)> {
        let pod = |(role, ordinal): (Role, u32)| {
            let key = ObjectRef::new(&role.pod(cluster, ordinal)).within(namespace);
            Some((role, ordinal, self.pods.get(&key)?))
        };
        Role::places().filter_map(pod).collect()
    }

    /// A cluster's `SyncKnock`.
    pub fn wake_request(&self, namespace: &str, cluster: &str) -> Option<Arc<DynamicObject>> {
        self.wake_requests
            .get(&ObjectRef::new_with(cluster, Kind::SyncKnock.resource()).within(namespace))
    }

    pub fn get(&self, kind: Kind, namespace: &str, name: &str) -> Option<Arc<Metadata>> {
        let mut key = ObjectRef::new_with(name, kind.resource());
        key.namespace = (kind != Kind::Namespace).then(|| namespace.into());
        self.objects.get(&kind)?.get(&key)
    }

    /// A cluster's objects of one kind. This scans every object of that kind.
    pub fn of_cluster(&self, kind: Kind, cluster: &str) -> Vec<Arc<Metadata>> {
        let is_its = |object: &Metadata| object.labels().get(CLUSTER).is_some_and(|c| c == cluster);
        self.objects.get(&kind).map(|store| store.state_filter(is_its)).unwrap_or_default()
    }
}

/// The clusters whose `upstreamSecret` is this Secret.
fn readers_of(
    clusters: &Store<SyncCluster>,
    secret: &kube::api::ObjectMeta,
) -> Vec<ObjectRef<SyncCluster>> {
    let readers = clusters.state_filter(|cluster| {
        cluster.metadata.namespace == secret.namespace
            && cluster.spec.upstream_secret == secret.name
    });
    readers.iter().map(|cluster| ObjectRef::from_obj(&**cluster)).collect()
}

/// The API for one namespace, or for all.
pub fn within<K>(client: &Client, namespace: Option<&str>) -> Api<K>
where
    K: Resource<Scope = NamespaceResourceScope, DynamicType = ()>,
{
    match namespace {
        Some(namespace) => Api::namespaced(client.clone(), namespace),
        None => Api::all(client.clone()),
    }
}

/// Keeps a store current, and yields each object that changes. While the API server is away, the
/// store keeps what it has.
pub fn follow<K>(
    api: Api<K>,
    which: watcher::Config,
    writer: Writer<K>,
    trim: fn(&mut K),
) -> impl Stream<Item = K> + Send + use<K>
where
    K: Resource + Clone + DeserializeOwned + Debug + Send + Sync + 'static,
    K::DynamicType: Eq + std::hash::Hash + Clone + Send + Sync,
{
    let path = api.resource_url().to_owned();
    // These are configured by their annotations, so a change to them is drift.
    let is_routing = Kind::ROUTING.iter().any(|kind| path.ends_with(&kind.resource().plural));
    let events = watcher(api, which).default_backoff().modify(move |object| {
        object.meta_mut().managed_fields = None;
        // kubectl keeps a copy of the whole object in one, a Secret's values included.
        object.annotations_mut().retain(|key, _| is_routing || key.starts_with("syncline.dev/"));
        trim(object);
    });
    events.reflect(writer).touched_objects().filter_map(move |object| {
        let object = object.inspect_err(|error| tracing::warn!(%error, "cannot watch {path}"));
        std::future::ready(object.ok())
    })
}
