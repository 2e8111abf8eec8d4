//! Tries a cluster's new database settings and endpoints, while the old ones go on serving.
//!
//! The nodes' Secrets say what runs. The control plane tries its own changes, so for its clusters
//! only a new connection string in the owner's Secret is left to try here.

use std::time::{Duration, Instant};

use futures_util::FutureExt;
use kube::ResourceExt;
use serde_json::json;
use syncline_model::cluster::Phase;
use syncline_model::cluster::settings::{self, Nodes};
use syncline_model::environment::Env;
use syncline_model::insights::CheckReport;
use tokio_util::task::AbortOnDropHandle;

use super::inputs::{self, SecretReader};
use super::target::Target;
use crate::check;
use crate::kubernetes::objects::{self, DATABASE, Inputs, Kind, Role};

/// On a `SyncCluster`: the mark of one change that is to be made without its trial.
const FORCE: &str = "syncline.dev/force";
const RETRY: Duration = Duration::from_secs(10);

/// The trial of one change, which is known by its mark.
#[derive(Default)]
pub struct TrialRunner {
    mark: String,
    running: Option<AbortOnDropHandle<CheckReport>>,
    last: Option<(Instant, CheckReport)>,
}

impl TrialRunner {
    /// Keeps the running values in `inputs` until their replacements have passed. Meanwhile it
    /// returns what to report.
    pub async fn hold_back(
        &mut self,
        target: Target<'_>,
        secrets: &mut SecretReader,
        inputs: &mut Inputs,
    ) -> kube::Result<Option<(Phase, String)>> {
        let (mut wanted, mut kept) = (Env::new(), Vec::new());
        let secret_of = |role: Role| role.name(target.id.as_str());
        for role in Role::BOTH {
            let env = inputs::template(target, inputs, role).env;
            let names = tried(target, role);
            let has_run = target.cached(Kind::Secret, &secret_of(role)).is_some();
            if has_run
                && !names.is_empty()
                && let Some(running) = secrets.read(target, &secret_of(role)).await?
                && names.iter().any(|name| env.get(name) != running.get(*name))
            {
                kept.extend(names.iter().map(|&name| (role, name, running.get(name).cloned())));
            }
            wanted.extend(env);
        }
        let new_values = Vec::from_iter(kept.iter().map(|(_, name, _)| wanted.get(name)));
        let mark = objects::hash(&json!([inputs.cluster_key, new_values]));
        if mark != self.mark {
            *self = Self { mark, ..Self::default() };
        }
        if kept.is_empty() || target.cluster.annotations().get(FORCE) == Some(&self.mark) {
            return Ok(None);
        }
        let changes = |role| kept.iter().any(|kept| kept.0 == role);
        let parts = (changes(Role::Coordinator), changes(Role::Worker));
        let record = target.cached(Kind::Secret, &secret_of(Role::Coordinator));
        let database = record.and_then(|record| record.annotations().get(DATABASE).cloned());
        if database.as_ref() != Some(&inputs.database) {
            // In another database the cluster starts afresh, so none of its objects count there.
            wanted.insert("SYNCLINE_CLUSTER_ID", syncline_model::Secret::new(&self.mark));
        }
        let verdict = match self.poll(target, wanted, parts) {
            Some(report) if report.ok => return Ok(None),
            Some(report) => (Phase::Degraded, refusal(target, report, &self.mark)),
            None => (Phase::Provisioning, "Trying the new settings. The old ones serve.".into()),
        };
        inputs.database = database.unwrap_or_else(|| inputs.database.clone());
        inputs.kept = kept;
        Ok(Some(verdict))
    }

    /// Returns the last report, and has a failed trial repeated in the background.
    fn poll(&mut self, target: Target<'_>, env: Env, parts: (bool, bool)) -> Option<CheckReport> {
        if let Some(joined) = self.running.as_mut().and_then(FutureExt::now_or_never) {
            (self.running, self.last) = (None, joined.ok().map(|report| (Instant::now(), report)));
        }
        let is_due = self.last.as_ref().is_none_or(|(at, last)| !last.ok && at.elapsed() > RETRY);
        if self.running.is_none() && is_due {
            let program = target.context.config.program.clone();
            let trial = tokio::spawn(async move { check::run(&program, &env, parts).await });
            self.running = Some(AbortOnDropHandle::new(trial));
        }
        self.last.clone().map(|(_, report)| report)
    }
}

/// The role's variables whose new values are tried here.
fn tried(target: Target<'_>, role: Role) -> Vec<&'static str> {
    let nodes = if role == Role::Coordinator { Nodes::Coordinator } else { Nodes::Workers };
    let is_tried_here = |field| match target.cluster.control_generation() {
        _ if role == Role::Coordinator && target.cluster.spec.home.is_some() => false,
        Some(_) => field == "upstream_url" && target.settings().region.is_none(),
        None => true,
    };
    let all =
        settings::all().filter(|it| it.nodes == nodes && it.is_tried() && is_tried_here(it.field));
    all.flat_map(|setting| setting.variables).copied().collect()
}

fn refusal(target: Target<'_>, report: CheckReport, mark: &str) -> String {
    let finding = report.findings.first().map(ToString::to_string).unwrap_or_default();
    format!(
        "A change is not applied, and the old settings go on serving. {finding} To apply it anyway: \
         `kubectl annotate synccluster {} --namespace {} --overwrite {FORCE}={mark}`.",
        target.id, target.namespace
    )
}
