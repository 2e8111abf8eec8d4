//! Compares what a location has with a restored database, and holds the clusters that differ.

use sqlx::PgConnection;
use syncline_model::agent::{DesiredCluster, Inventory, Receipt, Record};
use syncline_model::cluster::ClusterId;

use super::snapshot::{self, Snapshot};
use super::store;
use crate::mailer::Mail;
use crate::{Api, Error, mail, throttle};

/// No real revision comes near this. Anyone can run an agent, and the counter must not overflow.
const MAX_REVISION: i64 = 1 << 53;
const UNREADABLE: &str = "None of the control plane's encryption keys opens this location's \
    records. Add the key that was in use before the restore to SYNCLINE_ENCRYPTION_KEYS.";

/// Whether the agent has heard something that this database does not remember telling it.
pub fn is_ahead(receipt: &Receipt, location: i64, delivered: i64) -> bool {
    receipt.location != location || receipt.revision > delivered
}

/// Takes one part of a location's inventory. The last part ends the location's hold, and leaves
/// only the clusters that differ held. Any part may be repeated.
pub async fn compare(
    api: &Api,
    location: i64,
    inventory: Inventory,
    has_read_journal: bool,
) -> Result<Receipt, Error> {
    let Inventory { receipt, records, clusters, .. } = inventory;
    if receipt.revision > MAX_REVISION {
        return Err(Error::invalid("receipt.revision", "give the receipt as it was sent"));
    }
    let mut tx = api.db.begin().await?;
    let delivered = store::lock_comparison(&mut tx, location).await?;
    if !is_ahead(&receipt, location, delivered) {
        return Ok(receipt);
    }
    if !has_read_journal || !compare_records(api, &mut tx, (location, delivered), &records).await? {
        store::set_hold_reason(&mut tx, location, UNREADABLE).await?;
        alert_staff(api, &mut tx).await?;
        tx.commit().await?;
        return Err(Error::Conflict(UNREADABLE.into()));
    }
    let Some(clusters) = clusters else {
        tx.commit().await?;
        return Ok(receipt);
    };
    // An agent that served another location has been sent none of this one's clusters.
    let complete_at = if receipt.location == location { receipt.complete_at } else { 0 };
    store::hold_missing(&mut tx, location, &clusters, complete_at).await?;
    let revision = store::release(&mut tx, location, receipt.revision).await?;
    let held = store::count(&mut tx, location).await?;
    if held > 0 {
        tracing::warn!(location, held, "a location is ahead of the database; clusters are held");
        alert_staff(api, &mut tx).await?;
    }
    tx.commit().await?;
    Ok(Receipt { location, revision, complete_at })
}

/// Holds each cluster whose record is news and differs from its row. False if one cannot be read.
async fn compare_records(
    api: &Api,
    tx: &mut PgConnection,
    (location, delivered): (i64, i64),
    records: &[Record],
) -> Result<bool, Error> {
    let ids: Vec<_> = records.iter().map(|record| record.cluster.as_str()).collect();
    let known = store::known(tx, &ids).await?;
    let held = store::held(tx, location, &ids).await?;
    let rows = snapshot::of(api, &mut *tx, ids).await?;
    for Record { cluster, revision, sealed, .. } in records {
        let row = rows.get(cluster).filter(|row| row.location == location);
        let is_news = match row {
            // Up to `delivered`, the record is in the row's own past.
            Some(_) => *revision > delivered || held.contains(cluster.as_str()),
            // One that is removed, or is another location's, is nothing to adopt.
            None => !known.contains(cluster.as_str()),
        };
        if !is_news {
            continue;
        }
        let Some(theirs) = Snapshot::open(api, cluster, sealed) else { return Ok(false) };
        if row.is_some_and(|row| theirs.fields_changed_from(row).is_empty()) {
            store::settle(tx, location, cluster, theirs.generation).await?;
        } else {
            store::hold(tx, location, cluster, sealed).await?;
        }
    }
    Ok(true)
}

/// The held clusters, as their records have them. Sending those lets a driver that has restarted
/// run them again. Only a full read needs them, unless the staff have removed one.
pub async fn held_clusters(
    api: &Api,
    location: i64,
    revisions: (i64, i64),
) -> Result<Vec<DesiredCluster>, Error> {
    let desired = |held: store::Held| {
        let desired = held.open(api)?.desired();
        Some(DesiredCluster { tombstone: desired.tombstone || held.removing, ..desired })
    };
    Ok(store::due(&api.db, location, revisions).await?.into_iter().filter_map(desired).collect())
}

/// Notes that a location has removed a cluster, in case that was held.
pub async fn note_removal(
    api: &Api,
    tx: &mut PgConnection,
    location: i64,
    cluster: &ClusterId,
    leftovers: Option<&str>,
) -> Result<(), Error> {
    store::lock_comparison(tx, location).await?;
    let had_no_row = store::drop_record(tx, location, cluster).await?;
    let Some(body) = leftovers.filter(|_| had_no_row) else { return Ok(()) };
    let subject = format!("The removed cluster {cluster} left something in its database");
    mail::queue_for_staff(api, tx, Mail { subject, body: body.into() }).await
}

async fn alert_staff(api: &Api, tx: &mut PgConnection) -> Result<(), Error> {
    let subject = "Clusters are held after a restore of the control plane";
    if !throttle::may_alarm(tx, subject).await? {
        return Ok(());
    }
    let body = format!(
        "A location has seen changes that the control plane's database lacks. It keeps those \
         clusters as they are, and their owners cannot change them. Adopt or remove each at \
         {}/console/staff/recovery, or with `syncline staff recovery`.",
        api.config.public_url
    );
    mail::queue_for_staff(api, tx, Mail { subject: subject.into(), body }).await
}
