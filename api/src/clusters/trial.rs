//! Tries a change from the cluster's location, before anything that works is touched.

use syncline_model::cluster::Phase;
use syncline_model::cluster::settings::{self, Section};
use syncline_model::insights::{CheckReport, CheckRequest, Trial};
use syncline_model::replication::Problem;

use super::rules::{self, Settings};
use super::{Cluster, ClusterName, ClusterSettings, find, read_locations, require_not_held};
use crate::access::{Caller, OrgId, Role};
use crate::error::FieldErrors;
use crate::locations::Location;
use crate::{Api, Error, inquiries, locations, throttle};

const FORCE: &str = "Nothing was changed. To save it anyway, force it.";

/// Refuses a change that would not work, or that would erase history that is to be kept. It holds no
/// lock, since a trial can take half a minute.
pub(super) async fn vet(
    api: &Api,
    caller: &Caller,
    at: &ClusterName,
    request: &ClusterSettings,
) -> Result<(), Error> {
    let org = caller.require(api, &at.org, Role::Developer).await?.id;
    let mut db = api.db.acquire().await?;
    let cluster = find(&mut *db, org, &at.name).await?;
    require_not_held(&cluster)?;
    // The new half of a move serves nobody yet, and neither does a cluster that has never run.
    let is_move = request
        .location
        .as_ref()
        .is_some_and(|to| !to.trim().eq_ignore_ascii_case(&cluster.location));
    if is_move || cluster.status.observed_generation == 0 || cluster.status.phase == Phase::Deleting
    {
        return Ok(());
    }
    let location = locations::store::get(&mut db, org, cluster.location_id).await?;
    let old = super::settings::read(api, &mut db, &cluster).await?;
    let new = rules::changed(&cluster.name, &old, request.clone(), &location, api.config.parsers)?;
    let home = read_locations::Home { org, cluster: &cluster, old: &old, new: &new };
    let planned = read_locations::plan(api, &mut db, home, request.read_locations.clone()).await?;
    drop(db);
    if request.force != Some(true) {
        try_in(api, org, (Part::Home, &cluster, &location), (&old, &new)).await?;
        for read_locations::Planned { location, existing, settings } in &planned {
            if let Some((it, old)) = existing
                && it.status.observed_generation > 0
            {
                let tried =
                    try_in(api, org, (Part::ReadLocation, it, location), (old, settings)).await;
                tried.map_err(|error| read_locations::blame(&location.name, error))?;
            }
        }
    }
    match loss(&old, &new).filter(|_| request.keep_history == Some(true) && !cluster.spec.paused) {
        Some(loss) => Err(Error::invalid("keep_history", loss)),
        None => Ok(()),
    }
}

enum Part {
    Home,
    ReadLocation,
}

/// Has one location try whatever changes of its database and endpoints.
async fn try_in(
    api: &Api,
    org: OrgId,
    (part, cluster, location): (Part, &Cluster, &Location),
    (old, new): (&Settings, &Settings),
) -> Result<(), Error> {
    let fields = new.fields_changed_from(old);
    let changes = |in_database| {
        let tried = settings::all().filter(|setting| setting.is_tried());
        let mut part =
            tried.filter(|setting| (setting.section == Section::Database) == in_database);
        part.any(|setting| fields.iter().any(|field| field == setting.field))
    };
    let (database, endpoints) = match part {
        Part::Home => (changes(true), changes(false)),
        // Its Secret holds only the endpoints' keys.
        Part::ReadLocation => (false, changes(true) || changes(false)),
    };
    if database || endpoints {
        if !location.connected {
            let why = format!(
                "The location `{}` is not connected, so it cannot try this. {FORCE}",
                location.name
            );
            return Err(Error::Conflict(why));
        }
        throttle::trial(api, org).await?;
        // In another database the cluster starts afresh, so none of its objects count there.
        let id = if moves_database(old, new) { rules::random_id() } else { cluster.id.clone() };
        let check = check_of(new, database, endpoints);
        if let Some(answer) = inquiries::check(api, location.id, &id, &check).await? {
            refuse_if_blocked(inquiries::parse(&answer)?, &fields)?;
        }
    }
    Ok(())
}

/// An operator that knows of no trials reads the other fields, and checks the database.
fn check_of(new: &Settings, database: bool, endpoints: bool) -> CheckRequest {
    let Settings { spec, secrets, .. } = new.clone();
    CheckRequest {
        upstream_url: secrets.upstream_url.clone(),
        upstream_secret: spec.upstream_secret.clone(),
        upstream_ca: spec.upstream_ca.clone(),
        app_id: spec.app_id.clone(),
        shard_num: spec.shard_num,
        publications: spec.publications.clone(),
        change: Some(Trial { spec, secrets, database, endpoints }),
    }
}

/// Puts the first blocking finding of each part on the field that most likely caused it.
fn refuse_if_blocked(report: CheckReport, changed: &[String]) -> Result<(), Error> {
    let is_changed = |field: &str| changed.iter().any(|it| it == field);
    let field_of = |finding: &Problem| match finding.code.as_str() {
        "query_endpoint" => "query_url",
        "mutate_endpoint" => "mutate_url",
        "missing_publication" => "publications",
        _ => ["upstream_url", "upstream_secret", "publications", "upstream_ca", "mutate_url"]
            .into_iter()
            .find(|field| is_changed(field))
            .unwrap_or("query_url"),
    };
    let (mut errors, mut blamed) = (FieldErrors::default(), Vec::new());
    for finding in report.findings.iter().filter(|finding| finding.blocking) {
        let field = field_of(finding);
        if !blamed.contains(&field) {
            errors.add(field, format!("{finding} {FORCE}"));
            blamed.push(field);
        }
    }
    errors.finish(())
}

fn moves_database(old: &Settings, new: &Settings) -> bool {
    old.secrets.database != new.secrets.database
}

/// Says what history a change erases, if any.
fn loss(old: &Settings, new: &Settings) -> Option<&'static str> {
    let (was, is) = (&old.spec, &new.spec);
    if moves_database(old, new) {
        Some(
            "another host, database or role drops the slot, erases the history and copies every \
             table again",
        )
    } else if was.upstream_secret != is.upstream_secret {
        Some(
            "if this Secret names another host, database or role, the slot is dropped and the \
             history erased",
        )
    } else if was.publications != is.publications {
        Some("other publications drop the slot, erase the history and copy every table again")
    } else if is.history_hours < was.history_hours || is.history_bytes < was.history_bytes {
        Some("a smaller history erases its oldest part")
    } else {
        None
    }
}
