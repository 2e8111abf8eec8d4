//! Staff and billing can each suspend an organisation, which pauses its clusters.

use serde_json::json;
use sqlx::PgConnection;
pub use syncline_model::rest::orgs::Suspension;

use super::{Org, enter_as_staff, store};
use crate::access::{Caller, OrgId};
use crate::audit::{self, Entry};
use crate::change::Change;
use crate::mailer::Mail;
use crate::{Api, Error, mail, names, revisions};

const MAX_REASON_CHARS: usize = 500;
pub(crate) const BY_STAFF: &str = "staff";

/// Suspends an organisation on the staff's behalf, or with `None` lifts their suspension.
pub async fn suspend(
    api: &Api,
    caller: &Caller,
    org: &str,
    request: Option<Suspension>,
) -> Result<Org, Error> {
    let mut change = Change::by_staff(api, caller).await?;
    let reason = request.map(|request| names::line(&request.reason, MAX_REASON_CHARS)).transpose();
    let reason = reason.map_err(|detail| Error::invalid("reason", detail))?;
    let (id, name) = enter_as_staff(&mut change, org).await?;
    let changed = set_suspension(api, &mut change.tx, id, BY_STAFF, reason.as_deref()).await?;
    let org = store::get(&mut *change.tx, id).await?;
    match changed {
        true => change.commit(entry(&name, BY_STAFF, reason.as_deref()), org).await,
        false => change.commit_unchanged(org).await,
    }
}

/// Imposes or lifts the suspension for one cause, and tells the admins. False if it was already
/// so. Clusters keep their own `paused`, so each returns to what its owner chose. The organisation
/// must be locked.
pub(crate) async fn set_suspension(
    api: &Api,
    tx: &mut PgConnection,
    id: OrgId,
    cause: &str,
    reason: Option<&str>,
) -> Result<bool, Error> {
    if !store::set_suspension(tx, id, cause, reason).await? {
        return Ok(false);
    }
    revisions::publish_all(tx, id).await?;
    let Org { name, suspension, .. } = store::get(&mut *tx, id).await?;
    if cause != BY_STAFF {
        audit::record(tx, Some(id), "billing", entry(&name, cause, reason)).await?;
    }
    let (state, body) = match suspension {
        Some(reason) => {
            ("suspended", format!("{reason}\n\nIts clusters are paused. Nothing is deleted."))
        }
        None => ("active again", "Its clusters are starting.".into()),
    };
    let mail = Mail { subject: format!("The organisation {name} is {state}"), body };
    mail::queue_for_org(api, tx, id, mail).await?;
    Ok(true)
}

fn entry(org: &str, cause: &str, reason: Option<&str>) -> Entry {
    let action = if reason.is_some() { "org.suspended" } else { "org.reinstated" };
    Entry::new(action, org).with(json!({"cause": cause, "reason": reason}))
}
