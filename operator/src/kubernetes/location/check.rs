//! Which database and endpoints a check may reach from this location.

use k8s_openapi::api::core::v1 as core;
use kube::Api;
use syncline_model::insights::{CheckReport, Trial};

use crate::PendingInquiry;
use crate::kubernetes::settings::Region;
use crate::kubernetes::{Context, cluster_secrets, secret_text};

pub async fn answer(context: &Context, mut inquiry: PendingInquiry) {
    let Some(request) = inquiry.check.take() else { return };
    let (is_change, trial) = (request.change.is_some(), crate::check::trial(request));
    let region = context.config.settings.region.as_ref();
    let trial = match region {
        Some(region) if region.exposure().is_some() => {
            let fix = "Choose another region, or tell the service's staff.";
            Some(Err(CheckReport::blocked("region_not_ready", Region::NOT_READY, fix)))
        }
        Some(_) => Some(Ok(trial)),
        None => within_lists(context, trial, is_change).await,
    };
    let Some(trial) = trial else { return };
    let guard = region.map(Region::guard_variables);
    crate::check::answer(context.config.program.clone(), inquiry, trial, guard);
}

/// Gives a trial the values of its Secret, if the chart allows all that it names. A customer's own
/// location ignores any secrets that the control plane sends.
async fn within_lists(
    context: &Context,
    mut trial: Trial,
    is_change: bool,
) -> Option<Result<Trial, CheckReport>> {
    let settings = &context.config.settings;
    // Only a whole spec is held to the lists of hosts, so nothing else may call an endpoint.
    if let (true, Err(refusal)) = (is_change, settings.allow.check_settings(&trial.spec)) {
        return Some(Err(CheckReport::blocked("not_allowed", refusal, "Then try again.")));
    }
    trial.secrets = Default::default();
    // A read location's endpoints may need no key.
    let Some(name) = trial.spec.upstream_secret.clone() else {
        return (!trial.database).then_some(Ok(trial));
    };
    if !settings.allow.secrets.contains(&name) {
        return Some(Err(CheckReport::blocked(
            "secret_not_allowed",
            format!("This location does not allow the Secret {name}."),
            format!("Add {name} to `allow.secrets` in its chart's values."),
        )));
    }
    if let Err(refusal) = settings.allow.check_authorities(&trial.spec.upstream_ca) {
        let fix = "Or give the CA's text as `sslrootcert` in the Secret's connection string.";
        return Some(Err(CheckReport::blocked("authorities_not_allowed", refusal, fix)));
    }
    let namespace = &settings.namespace;
    let secrets = Api::<core::Secret>::namespaced(context.config.client.clone(), namespace);
    let secret = secrets.get_opt(&name).await.ok()?;
    trial.secrets = cluster_secrets(secret.map(secret_text).unwrap_or_default());
    let has_url = trial.secrets.upstream_url.as_ref().is_some_and(|url| !url.expose().is_empty());
    Some((has_url || !trial.database).then_some(trial).ok_or_else(|| {
        CheckReport::blocked(
            "secret_missing",
            format!("No Secret {name} with the key upstream_url is in the namespace {namespace}."),
            format!(
                "Create it with your connection string: `kubectl create secret generic {name} \
                 --namespace {namespace} --from-literal=upstream_url=…`."
            ),
        )
    }))
}
