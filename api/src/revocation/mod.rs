//! Replaces the secrets that a member or an API key was shown, once it loses the right to them. The
//! audit log says which those are.

mod store;

use std::collections::HashMap;

use sqlx::PgConnection;

use crate::access::OrgId;
use crate::audit::Entry;
use crate::change::Change;
use crate::clusters::{self, rules};
use crate::keyring::Table;
use crate::{Error, events, revisions};

/// Replaces the inspector passwords that `readers` have read, and ends the unspent enrolment tokens
/// that `issuers` made. Both are actors of the audit log. Returns a sentence for each.
pub(crate) async fn replace_secrets(
    change: &mut Change<'_>,
    org: OrgId,
    readers: &[String],
    issuers: &[String],
) -> Result<Vec<String>, Error> {
    let (mut ended, mut changed) = (Vec::new(), Vec::new());
    let mut passwords = HashMap::new();
    for (location, id, name) in store::lock_clusters_read_by(&mut change.tx, org, readers).await? {
        let sealed = clusters::store::secrets(&mut *change.tx, &id).await?;
        let secrets = clusters::open_secrets(change.api, &id, sealed);
        // A customer's own location keeps its own password.
        let Some(mut secrets) = secrets.filter(|it| it.inspector_password.is_some()) else {
            continue;
        };
        let is_first = !passwords.contains_key(&name);
        let password = passwords.entry(name.clone()).or_insert_with(rules::new_inspector_password);
        secrets.inspector_password = Some(password.clone());
        let sealed = change.api.config.keyring.seal(Table::Clusters, id.as_str(), &secrets)?;
        store::set_secrets(&mut change.tx, &id, sealed).await?;
        changed.push((location, id.clone()));
        if !is_first {
            continue;
        }
        let why = "The inspector's password was replaced, because someone who read it lost access.";
        events::add(&mut change.tx, &id, "changed", why).await?;
        change.record(Entry::new("cluster.inspector_password_replaced", &name)).await?;
        ended.push(format!("The cluster {name} has a new inspector password."));
    }
    let locations: Vec<_> = changed.iter().map(|(location, _)| *location).collect();
    store::lock_locations(&mut change.tx, org, &locations).await?;
    revisions::publish_each(&mut change.tx, changed).await?;

    for name in store::end_enrolments(&mut change.tx, Some(org), issuers).await? {
        change.record(Entry::new("location.token_revoked", &name)).await?;
        ended.push(format!("The unspent enrolment token of the location {name} is revoked."));
    }
    Ok(ended)
}

/// Revokes the enrolment tokens that a former staff member made, because a region's token leads to
/// its tenants' passwords.
pub(crate) async fn end_staff_enrolments(
    tx: &mut PgConnection,
    addresses: &[String],
) -> Result<(), Error> {
    store::end_enrolments(tx, None, addresses).await?;
    Ok(())
}
