//! Whether the server can give us a replication stream.

use tokio_postgres::error::SqlState;

use super::facts::Facts;
use super::provider::Provider;
use super::{Finding, MIN_SERVER_VERSION, explain};
use crate::quote::identifier;
use crate::{ConnectOptions, Error, Scope};

/// Postgres's own default for both slots and senders.
const USUAL_LIMIT: usize = 10;

pub fn findings(facts: &Facts, provider: Provider, scope: &Scope) -> Vec<Finding> {
    let mut findings = Vec::new();
    if facts.version < MIN_SERVER_VERSION {
        let (found, needed) = (facts.version / 10_000, MIN_SERVER_VERSION / 10_000);
        let message = format!("This is Postgres {found}, and Syncline needs {needed} or later.");
        findings.push(Finding::blocker("old_version", message, "Upgrade Postgres."));
    }
    if facts.standby {
        let message = "This server is a read-only standby.";
        findings.push(Finding::blocker("standby", message, "Use the primary's address."));
    }
    if !facts.logical_wal {
        let message = "wal_level is not logical, so Postgres cannot stream row changes.";
        findings.push(Finding::blocker("wal_level", message, provider.enable_logical_wal()));
    }
    if facts.own_slots(scope).next().is_none() {
        findings.extend(room_for_a_slot(facts, provider, scope));
    }
    if facts.encoding == "SQL_ASCII" {
        findings.push(Finding::warning(
            "sql_ascii",
            "The database's encoding is SQL_ASCII, so it accepts text that is not UTF-8. Postgres \
             cannot send such a row, and syncing stops at it.",
            Some("Dump the database and restore it into one created with ENCODING 'UTF8'.".into()),
        ));
    }
    findings
}

fn room_for_a_slot(facts: &Facts, provider: Provider, scope: &Scope) -> Option<Finding> {
    if scope.slot_names().iter().all(|name| facts.slots.iter().any(|slot| slot.name == *name)) {
        return Some(Finding::blocker(
            "slot_names_taken",
            "Other databases on this server use all the slot names of this cluster id.",
            "Give this cluster its own SYNCLINE_CLUSTER_ID.",
        ));
    }
    if facts.slots.len() < facts.max_slots {
        return None;
    }
    let mut message =
        format!("No replication slot is free: max_replication_slots is {}.", facts.max_slots);
    let idle = facts.slots.iter().filter(|slot| !slot.active).map(|slot| identifier(&slot.name));
    let idle = idle.collect::<Vec<_>>().join(", ");
    if !idle.is_empty() {
        message += &format!(" Dropping an abandoned slot frees one too. Not in use now: {idle}.");
    }
    let fix = provider.set("max_replication_slots", &(facts.max_slots + USUAL_LIMIT).to_string());
    Some(Finding::blocker("no_free_slot", message, fix))
}

/// Explains why a replication connection was refused. Postgres names only its first objection, so
/// the others are read from the catalog.
pub fn replication_findings(
    facts: &Facts,
    provider: Provider,
    scope: &Scope,
    refusal: Option<Error>,
    options: &ConnectOptions,
) -> Vec<Finding> {
    let Some(refusal) = refusal else { return Vec::new() };
    let mut findings = Vec::new();
    if !facts.may_replicate {
        let role = identifier(&facts.role);
        let message = format!("The role {role} may not open a replication connection.");
        let fix = provider.grant_replication(&role);
        findings.push(Finding::blocker("no_replication_right", message, fix));
    }
    let full = refusal.is(&SqlState::TOO_MANY_CONNECTIONS) && refusal.mentions("max_wal_senders");
    if full || facts.senders >= facts.max_senders {
        let message = format!("No WAL sender is free: max_wal_senders is {}.", facts.max_senders);
        let fix = provider.set("max_wal_senders", &(facts.max_senders + USUAL_LIMIT).to_string());
        // If one of them serves this cluster, it needs no other.
        let blocking = !facts.own_slots(scope).any(|slot| slot.active);
        findings.push(Finding { blocking, ..Finding::blocker("no_free_sender", message, fix) });
    }
    if findings.is_empty() {
        let mut finding = explain(&refusal, options);
        finding.message.insert_str(0, "Ordinary connections work, but replication does not. ");
        findings.push(finding);
    }
    findings
}
