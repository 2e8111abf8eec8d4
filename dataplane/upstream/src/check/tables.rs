//! The tables and columns that are left out, and why.

use std::collections::BTreeMap;

use syncline_model::replication::NOTHING_TO_SYNC;

use super::Finding;
use crate::Scope;
use crate::catalog::{Definition, SourceView, Survey};
use crate::quote::identifier;

pub fn table_findings(survey: &Survey, scope: &Scope) -> Vec<Finding> {
    let mut findings = Vec::from_iter(survey.missing_publications.iter().map(|name| {
        let name = identifier(name);
        let message = format!("The publication {name} does not exist in this database.");
        let fix = format!(
            "Correct its name in the list of publications, or create it for the tables to sync: \
             `CREATE PUBLICATION {name} FOR TABLE …`."
        );
        Finding::blocker("missing_publication", message, fix)
    }));

    // One grant often fixes many tables, and is then given once.
    let app_tables = scope.app_tables();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for table in &survey.unsynced {
        // Without the app's tables, no mutation is ever acknowledged.
        let blocking = app_tables.contains(&table.table);
        let key = (table.code, &table.reason, &table.fix, blocking);
        groups.entry(key).or_default().push(&table.table);
    }
    for ((code, reason, fix, blocking), tables) in groups {
        let message = match tables.len() {
            1 => format!("The table {} is not synced: {reason}.", list(tables)),
            _ => format!("The tables {} are not synced. For each, {reason}.", list(tables)),
        };
        findings.push(Finding { code, blocking, message, fix: Some(fix.clone()) });
    }

    for SourceView { name, definition } in &survey.views {
        if let Definition::Refused(refusal) = definition {
            let message = SourceView::explain(name, refusal);
            findings.push(Finding::warning(refusal.code, message, refusal.fix.clone()));
        }
    }

    for table in survey.readable() {
        if !table.skipped_columns.is_empty() {
            let message = format!(
                "The table {} syncs without {}. Clients cannot hold every type, and Postgres does \
                 not stream every generated column.",
                identifier(&table.name),
                list(&table.skipped_columns),
            );
            findings.push(Finding::warning("skipped_columns", message, None));
        }
    }
    findings
}

/// The finding for a database of which no table is synced. It does not stop a cluster from starting,
/// since the app's first migration may follow.
pub fn nothing_to_sync(survey: &Survey, scope: &Scope) -> Option<Finding> {
    let app_tables = scope.app_tables();
    let mut tables = survey.tables.iter().chain(&survey.joining).chain(&survey.unreadable);
    let fix = match scope.publications.is_empty() {
        true => {
            "Create your app's tables in `public`, mend what keeps them out, or sync a publication."
        }
        false => "Add your app's tables to the publication, or mend what keeps them out.",
    };
    tables.all(|table| app_tables.contains(&table.name)).then(|| {
        Finding::warning(
            NOTHING_TO_SYNC,
            "No table is synced, so clients get no data.",
            Some(fix.into()),
        )
    })
}

pub fn syncable(survey: &Survey, scope: &Scope) -> Vec<String> {
    let app_tables = scope.app_tables();
    let names = survey.readable().map(|table| table.name.clone());
    let mut names = Vec::from_iter(names.filter(|name| !app_tables.contains(name)));
    names.sort();
    names
}

fn list<'a>(names: impl IntoIterator<Item = &'a String>) -> String {
    names.into_iter().map(|name| identifier(name)).collect::<Vec<_>>().join(", ")
}
