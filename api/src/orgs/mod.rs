//! Organisations: the tenants.

pub(crate) mod routes;
pub(crate) mod store;
mod suspension;

use serde_json::json;
use sqlx::PgConnection;
pub use syncline_model::rest::orgs::{NewOrg, Org, OrgChange};

pub(crate) use suspension::{BY_STAFF, set_suspension};
pub use suspension::{Suspension, suspend};

use crate::access::{Caller, OrgId, Role};
use crate::audit::Entry;
use crate::change::Change;
use crate::{Api, Error, names};

const MAX_ORGS_PER_USER: i64 = 100;
const MAX_JURISDICTIONS: usize = 50;

pub async fn create(api: &Api, caller: &Caller, request: NewOrg) -> Result<Org, Error> {
    let user = caller.user()?;
    let name = names::normalise(&request.name).map_err(|detail| Error::invalid("name", detail))?;
    let mut change = Change::begin(api, caller).await?;
    if store::count_owned(&mut change.tx, user.id).await? >= MAX_ORGS_PER_USER {
        return Err(Error::Conflict(format!(
            "You own {MAX_ORGS_PER_USER} organisations. Delete one."
        )));
    }
    let id = insert_with_owner(&mut change.tx, &name, user.id).await?;
    change.enter(id).await?;
    let org = store::get(&mut *change.tx, id).await?;
    change.commit(Entry::new("org.created", &name), org).await
}

pub async fn get(api: &Api, caller: &Caller, org: &str) -> Result<Org, Error> {
    Ok(store::get(&api.db, caller.require(api, org, Role::Viewer).await?.id).await?)
}

pub async fn update(
    api: &Api,
    caller: &Caller,
    org: &str,
    request: OrgChange,
) -> Result<Org, Error> {
    let (mut change, access) = Change::in_org(api, caller, org, Role::Owner).await?;
    let org = store::get(&mut *change.tx, access.id).await?;
    change.check_version(&org.version)?;
    let allowed = request.jurisdictions.map(jurisdictions).transpose();
    let allowed = allowed.map_err(|detail| Error::invalid("jurisdictions", detail))?;
    let allowed = allowed.filter(|allowed| *allowed != org.jurisdictions);
    let required = request.require_second_factor.filter(|&it| it != org.require_second_factor);
    if allowed.is_none() && required.is_none() {
        return change.commit_unchanged(org).await;
    }
    let (tx, mut details) = (&mut *change.tx, json!({}));
    if let Some(allowed) = &allowed {
        if let Some(name) = store::a_cluster_outside(tx, access.id, allowed).await? {
            return Err(Error::Conflict(format!(
                "The cluster `{name}` runs in another jurisdiction, or has a read location there \
                 that is not erased yet. Remove that first, or allow the jurisdiction."
            )));
        }
        details["jurisdictions"] = json!(allowed);
    }
    if let Some(required) = required {
        // A key has no second factor, so it must not be the way to lift the requirement.
        if !store::has_second_factor(tx, caller.user()?.id).await? {
            return Err(Error::Conflict(
                "Set up a second factor for your own account first.".into(),
            ));
        }
        details["require_second_factor"] = json!(required);
    }
    let allowed = allowed.unwrap_or(org.jurisdictions);
    store::update(tx, access.id, &allowed, required.unwrap_or(org.require_second_factor)).await?;
    let org = store::get(&mut *change.tx, access.id).await?;
    change.commit(Entry::new("org.changed", &access.name).with(details), org).await
}

pub(crate) async fn enter_as_staff(
    change: &mut Change<'_>,
    org: &str,
) -> Result<(OrgId, String), Error> {
    let name = names::normalise(org).unwrap_or_default();
    let id = store::find(&mut *change.tx, &name).await?;
    let id = id.ok_or_else(|| Error::NotFound("No organisation has this name.".into()))?;
    change.enter(id).await?;
    Ok((id, name))
}

pub(crate) async fn insert_with_owner(
    tx: &mut PgConnection,
    name: &str,
    owner: i64,
) -> Result<OrgId, Error> {
    let org = store::insert(tx, name, owner).await?.ok_or_else(|| name_is_taken(name))?;
    store::add_member(tx, org, owner, Role::Owner).await?;
    Ok(org)
}

pub(crate) async fn check_name_is_free(api: &Api, name: &str) -> Result<(), Error> {
    store::find(&api.db, name).await?.map_or(Ok(()), |_| Err(name_is_taken(name)))
}

fn name_is_taken(name: &str) -> Error {
    Error::Conflict(format!("The organisation name `{name}` is taken. Choose another."))
}

fn jurisdictions(given: Vec<String>) -> Result<Vec<String>, String> {
    if given.len() > MAX_JURISDICTIONS {
        return Err(format!("list at most {MAX_JURISDICTIONS}"));
    }
    let unique: Result<std::collections::BTreeSet<_>, _> =
        given.iter().map(|name| names::normalise(name)).collect();
    Ok(unique?.into_iter().collect())
}

/// Fails if the organisation is suspended or being deleted, and so may start nothing.
pub(crate) fn require_active(org: &Org) -> Result<(), Error> {
    match &org.suspension {
        _ if org.deleting => Err(Error::Conflict("The organisation is being deleted.".into())),
        Some(reason) => Err(Error::Forbidden(format!("The organisation is suspended: {reason}"))),
        None => Ok(()),
    }
}
