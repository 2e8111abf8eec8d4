//! What a zero-cache that has been switched off leaves in the database. We only ever point at it.

use std::collections::BTreeSet;

use super::Finding;
use super::facts::Facts;
use crate::Scope;
use crate::quote::{identifier, literal};

pub fn findings(facts: &Facts, scope: &Scope) -> Vec<Finding> {
    // Each zero-cache has a publication `_<app>_metadata_<shard>`.
    let installed = facts.publications.iter().filter_map(|name| {
        let (app, shard) = name.strip_prefix('_')?.rsplit_once("_metadata_")?;
        Some((app, shard.parse().ok()?))
    });
    let apps: BTreeSet<_> = installed.chain([(&*scope.app_id, scope.shard)]).collect();
    apps.into_iter().flat_map(|(app, shard)| left_by(app, shard, facts, scope)).collect()
}

fn left_by(app: &str, shard: u32, facts: &Facts, scope: &Scope) -> Vec<Finding> {
    let (prefix, ours) = (format!("{app}_{shard}"), scope.slot_names());
    let slots = facts.slots.iter().filter(|slot| {
        let suffix = slot.name.strip_prefix(&prefix);
        let named = suffix.is_some_and(|suffix| suffix.is_empty() || suffix.starts_with('_'));
        named && slot.in_this_database && !ours.contains(&slot.name)
    });
    // It is running beside us, and needs all of these.
    if slots.clone().any(|slot| slot.active) {
        return Vec::new();
    }
    let mut findings = Vec::from_iter(slots.map(|slot| {
        let message = format!(
            "Nothing reads zero-cache's slot {}, so it keeps WAL until the disk fills. Drop it if \
             zero-cache is gone for good.",
            identifier(&slot.name)
        );
        let fix = format!("SELECT pg_drop_replication_slot({});", literal(&slot.name));
        Finding::warning("zero_cache_slot", message, Some(fix))
    }));
    let triggers = facts.event_triggers.iter().filter(|name| {
        ["start", "end"].iter().any(|event| **name == format!("{app}_ddl_{event}_{shard}"))
    });
    let drops =
        Vec::from_iter(triggers.map(|name| format!("DROP EVENT TRIGGER {};", identifier(name))));
    if !drops.is_empty() {
        let message = "zero-cache's event triggers still run at every schema change. Syncline does \
                       not use them. Drop them if zero-cache is gone for good.";
        findings.push(Finding::warning("zero_cache_triggers", message, Some(drops.join("\n"))));
    }
    findings
}
