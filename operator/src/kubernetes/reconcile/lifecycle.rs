//! Carries out the lifecycle's orders, which pause a cluster, delete it or change its database.
//!
//! The coordinator's Secret is the record of the slot: while it exists, the database that it names
//! may hold one. Teardown runs in the operator's own pod, since a namespace that is being deleted
//! admits no new one.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Stdio;
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use k8s_openapi::api::core::v1::{self as core, Pod};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use kube::api::{DeleteParams, ListParams, ObjectMeta, PatchParams};
use kube::runtime::events::EventType;
use serde_json::json;
use syncline_model::Secret;
use syncline_model::cluster::{ClusterId, Phase};
use syncline_model::environment::HOME_URL;
use tokio_util::task::AbortOnDropHandle;

use super::inputs::SecretReader;
use super::outcome::{Outcome, SOON};
use super::target::Target;
use super::{heal, symptoms, write};
use crate::kubernetes::crd::Status;
use crate::kubernetes::objects::{self, CLUSTER, DATABASE, Kind, Object, Role};
use crate::kubernetes::{secret_text, unless_absent};
use crate::rules::Symptom;
use crate::rules::lifecycle::{DELETING, Goal, Lifecycle, Order, Slot};
use crate::{subprocess, teardown};

/// The key, in the ConfigMap that [`leftovers_name`] names, of what the database's owner must run.
pub const LEFTOVERS: &str = "advice";
/// After this long, a deletion no longer waits for pods or volumes, which others' finalizers keep.
const DELETION_WAIT_SECONDS: i64 = 120;
/// How long past a pod's grace period its machine has to remove it.
const REMOVAL_TIME: Duration = Duration::from_secs(20);

pub fn leftovers_name(cluster: &ClusterId) -> String {
    objects::name(cluster.as_str(), "leftovers")
}

#[derive(Default)]
pub struct LifecycleDriver {
    rules: Lifecycle,
    /// It runs in the background, so that a database that does not answer holds up no other
    /// cluster.
    teardown: Option<AbortOnDropHandle<Result<(), String>>>,
}

impl LifecycleDriver {
    /// Returns `None` once `goal` is reached, and until then what to report. `database` is the hash
    /// of the one to run on. Without it, the one on record counts as current.
    pub async fn advance(
        &mut self,
        target: Target<'_>,
        goal: Goal,
        database: Option<&str>,
        secrets: &mut SecretReader,
        last: &Status,
    ) -> kube::Result<Option<Outcome>> {
        let name = Role::Coordinator.name(target.id.as_str());
        // The watches are enough for a cluster that just runs, which then makes no call.
        let cached =
            slot(target.cached(Kind::Secret, &name).as_deref().map(|it| &it.metadata), database);
        if goal == Goal::Run && cached != Slot::InPreviousDatabase && !self.rules.is_detaching() {
            return Ok(None);
        }
        let record = target.api::<core::Secret>().get_opt(&name).await?;
        let slot = slot(record.as_ref().map(|it| &it.metadata), database);
        self.teardown.take_if(|_| slot == Slot::Nowhere);
        // Without a record, the rules order nothing that reads it.
        let record = record.unwrap_or_default();
        loop {
            match self.rules.next(Instant::now(), goal, slot) {
                Order::StopNodes => match stop_nodes(target).await? {
                    true => self.rules.nodes_stopped(),
                    false => break,
                },
                Order::TearDown => match self.poll_teardown(target, &record, secrets).await {
                    Some(result) => self.rules.torn_down(result),
                    None => break,
                },
                Order::Detach { leftovers } => {
                    if !delete_all(target, Kind::PersistentVolumeClaim).await? {
                        break;
                    }
                    // They are read as the result of a deletion. A move has its event instead.
                    if let Some(leftovers) = leftovers.filter(|_| goal == Goal::Delete) {
                        store_leftovers(target, &leftovers).await?;
                    }
                    delete_record(target, &record).await?;
                    self.rules.detached();
                }
                Order::Retry { phase, reason, after } => {
                    return Ok(Some(Outcome::new(phase, reason, after)));
                }
                Order::FinishMove { leftovers } => {
                    if let Some(message) = leftovers {
                        target.record_event(EventType::Warning, "Leftovers", message.clone()).await;
                        target.report_event("leftovers", database.unwrap_or_default(), message);
                    }
                    break;
                }
                Order::Serve | Order::StayPaused => return Ok(None),
                Order::Remove { leftovers } => {
                    return remove(target, leftovers).await.map(|()| None);
                }
            }
        }
        Ok(Some(in_progress(goal, last)))
    }

    /// Starts the teardown on the first call, and returns its result once it has one.
    async fn poll_teardown(
        &mut self,
        target: Target<'_>,
        record: &core::Secret,
        secrets: &mut SecretReader,
    ) -> Option<Result<(), String>> {
        if let Some(task) = &mut self.teardown {
            let joined = task.now_or_never()?;
            self.teardown = None;
            return Some(joined.unwrap_or_else(|_| Err(teardown::leftovers(target.id, ""))));
        }
        let mut env = secret_text(record.clone());
        // A relay has put nothing in any database.
        if env.contains_key(HOME_URL) {
            return Some(Ok(()));
        }
        // The password may have changed since the coordinator last ran.
        if let Ok((secrets, database)) = secrets.upstream(target).await
            && record.annotations().get(DATABASE) == Some(&database)
        {
            env.extend(secrets.upstream_url.map(|url| ("ZERO_UPSTREAM_DB".into(), url)));
        }
        let (permits, id) = (target.context.teardowns.clone(), target.id.clone());
        let program = target.context.config.program.clone();
        self.teardown = Some(AbortOnDropHandle::new(tokio::spawn(async move {
            let _permit = permits.acquire().await;
            run_teardown(&program, env).await.map_err(|sql| teardown::leftovers(&id, &sql))
        })));
        None
    }
}

fn slot(record: Option<&ObjectMeta>, database: Option<&str>) -> Slot {
    let Some(record) = record else { return Slot::Nowhere };
    let recorded = record.annotations.as_ref().and_then(|annotations| annotations.get(DATABASE));
    match recorded.zip(database) {
        Some((recorded, wanted)) if recorded != wanted => Slot::InPreviousDatabase,
        _ => Slot::InCurrentDatabase,
    }
}

/// What is reported while a step is under way.
fn in_progress(goal: Goal, last: &Status) -> Outcome {
    match goal {
        Goal::Run => Outcome::new(Phase::Provisioning, "Leaving the previous database.", SOON),
        // A retry leaves the last failure on show.
        Goal::Pause if last.phase == Phase::Degraded => {
            Outcome::new(Phase::Degraded, last.reason.clone().unwrap_or_default(), SOON)
        }
        Goal::Pause => Outcome::new(Phase::Provisioning, "Pausing.", SOON),
        Goal::Delete => Outcome::new(Phase::Deleting, DELETING, SOON),
    }
}

/// Returns whether the pods are gone. It asks the API server and not the watches, because a
/// coordinator that they missed would make a new slot.
async fn stop_nodes(target: Target<'_>) -> kube::Result<bool> {
    let sets_gone = delete_all(target, Kind::StatefulSet).await?;
    let pods = target.api::<Pod>().list(&own_objects(target)).await?.items;
    for pod in pods.iter().filter(|pod| is_left_behind(pod)) {
        heal::delete_pod(target, &pod.metadata, 0).await?;
    }
    Ok((sets_gone && pods.is_empty()) || is_overdue(target))
}

/// Whether the pod has been told to stop, and its machine will not say that it has.
fn is_left_behind(pod: &Pod) -> bool {
    let symptom = symptoms::of_pod(pod, Timestamp::now() - REMOVAL_TIME);
    pod.metadata.deletion_timestamp.is_some()
        && matches!(
            symptom,
            Some(Symptom::MachineNotReady | Symptom::NotStopped | Symptom::NotRemoved)
        )
}

/// Deletes the cluster's objects of one kind, and returns whether there is none left to wait for.
async fn delete_all(target: Target<'_>, kind: Kind) -> kube::Result<bool> {
    let api = write::dynamic(target.client(), kind, target.namespace);
    let objects = api.list(&own_objects(target)).await?.items;
    for object in &objects {
        write::delete(target, kind, object).await?;
    }
    Ok(objects.is_empty() || is_overdue(target))
}

fn own_objects(target: Target<'_>) -> ListParams {
    ListParams::default().labels(&format!("{CLUSTER}={}", target.id))
}

fn is_overdue(target: Target<'_>) -> bool {
    target.cluster.metadata.deletion_timestamp.as_ref().is_some_and(|since| {
        Timestamp::now().as_second() - since.0.as_second() > DELETION_WAIT_SECONDS
    })
}

async fn delete_record(target: Target<'_>, record: &core::Secret) -> kube::Result<()> {
    let (api, name) = (target.api::<core::Secret>(), record.name_any());
    if let Some(patch) = write::finalizer_patch(&record.metadata, false) {
        unless_absent(api.patch_metadata(&name, &PatchParams::default(), &patch).await)?;
    }
    unless_absent(api.delete(&name, &DeleteParams::default()).await)
}

/// Writes them to the operator's namespace, where they outlast the cluster's and the operator's
/// pod.
async fn store_leftovers(target: Target<'_>, leftovers: &str) -> kube::Result<()> {
    let (name, data) = (leftovers_name(target.id), json!({"data": {LEFTOVERS: leftovers}}));
    let namespace = &target.settings().namespace;
    let object = Object::new(Kind::ConfigMap, target.id.as_str(), namespace, name, data);
    match write::apply(target.client(), &object).await {
        // That namespace is being deleted too, which leaves only the log.
        Err(kube::Error::Api(status)) if status.is_forbidden() => Ok(()),
        result => result.map(drop),
    }
}

/// Deletes what the `SyncCluster` does not own, and removes its finalizer. Kubernetes does the
/// rest.
async fn remove(target: Target<'_>, leftovers: Option<String>) -> kube::Result<()> {
    match leftovers {
        Some(note) => target.record_event(EventType::Warning, "Leftovers", note).await,
        None => tracing::info!("removed"),
    }
    write::delete_routes_except(target, &[]).await?;
    if let Some(namespace) = target.cached(Kind::Namespace, target.namespace) {
        write::delete(target, Kind::Namespace, &namespace).await?;
    }
    write::set_finalizer(target, false).await
}

/// The error is the SQL to run instead, or empty if the command printed none.
async fn run_teardown(program: &Path, env: BTreeMap<String, Secret>) -> Result<(), String> {
    let mut command = subprocess::command(program);
    command.arg("teardown").envs(env.iter().map(|(name, value)| (name, value.expose())));
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(teardown::TIMEOUT, output).await {
        Ok(Ok(output)) if output.status.success() => Ok(()),
        Ok(Ok(output)) => Err(String::from_utf8_lossy(&output.stdout).into()),
        _ => Err(String::new()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slot_is_elsewhere_only_if_the_record_names_another_database() {
        let annotations = Some([(DATABASE.into(), "first".into())].into());
        let record = ObjectMeta { annotations, ..Default::default() };
        assert_eq!(slot(None, Some("first")), Slot::Nowhere);
        assert_eq!(slot(Some(&record), Some("first")), Slot::InCurrentDatabase);
        assert_eq!(slot(Some(&record), Some("second")), Slot::InPreviousDatabase);
        assert_eq!(slot(Some(&record), None), Slot::InCurrentDatabase);
        assert_eq!(slot(Some(&ObjectMeta::default()), Some("first")), Slot::InCurrentDatabase);
    }

    #[tokio::test]
    async fn teardown_gets_the_operators_trusted_certificates_and_none_of_its_secrets() {
        // A process cannot safely change its own environment, so the test runs itself in another.
        if std::env::var_os("OPERATOR_SECRET").is_none() {
            let mut again = std::process::Command::new(std::env::current_exe().unwrap());
            again.arg("teardown_gets_the_operators_trusted_certificates");
            again.envs([("SSL_CERT_FILE", "/ca.pem"), ("OPERATOR_SECRET", "token")]);
            let report = String::from_utf8(again.output().unwrap().stdout).unwrap();
            return assert!(report.contains("1 passed"), "{report}");
        }
        let program = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/operator/failing-teardown.sh");
        let env = [("ZERO_APP_ID".into(), Secret::new("shop"))].into();
        let printed = run_teardown(program.as_ref(), env).await.unwrap_err();
        assert!(
            printed.contains("SSL_CERT_FILE=/ca.pem\n") && printed.contains("ZERO_APP_ID=shop\n")
        );
        assert!(!printed.contains("OPERATOR_SECRET"));
    }
}
