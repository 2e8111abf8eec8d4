//! Notes for an owner who has not yet chosen which tables and columns may leave the database.

use syncline_model::columns::{is_credential, looks_personal};
use syncline_query::ColumnKind;

use super::{Finding, Report};
use crate::catalog::{SourceTable, Survey};
use crate::quote::identifier;
use crate::{Client, Error, Scope};

/// How many names a note lists before it counts the rest.
const MAX_NAMES: usize = 20;

pub async fn add_notes(
    client: &Client,
    survey: &Survey,
    scope: &Scope,
    report: &mut Report,
) -> Result<(), Error> {
    let app_tables = scope.app_tables();
    let tables = survey.readable();
    let mut tables = Vec::from_iter(tables.filter(|table| !app_tables.contains(&table.name)));
    tables.sort_by_key(|table| &table.name);
    report.notes.extend(personal_columns(&tables));
    if scope.publications.is_empty() {
        // No publication has a view, which has no leaves.
        tables.retain(|table| table.partitioned || !table.leaves.is_empty());
        report.publications = publications(client, &tables).await?;
        report.notes.extend(publication_note(&report.publications, tables.is_empty()));
        report.notes.extend(other_schemas(client).await?);
    }
    Ok(())
}

/// Lists the customer's tables that are left out for lying outside `public`.
async fn other_schemas(client: &Client) -> Result<Option<Finding>, Error> {
    // Zero's own schemas, such as `zero_0` and `zero_0/cvr`, are known by their numbers.
    let query = "
        SELECT format('%I.%I', nspname, relname) FROM pg_class c
        JOIN pg_namespace n ON n.oid = relnamespace
        WHERE relkind IN ('r', 'p') AND NOT relispartition AND c.oid >= 16384
          AND nspname !~ '^(public|zero|information_schema)$|^pg_|_[0-9]+(/.*)?$'
          AND NOT EXISTS (
            SELECT FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = c.oid AND deptype = 'e')
        ORDER BY 1";
    let rows = client.query(query, &[]).await?;
    let names = rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?;
    let fix =
        "To sync some of them, put every table that clients need in a publication, and sync that.";
    Ok(list(names).map(|names| {
        let message =
            format!("These tables are not synced, because they are outside public: {names}.");
        Finding::warning("other_schemas", message, Some(fix.into()))
    }))
}

fn personal_columns(tables: &[&SourceTable]) -> Option<Finding> {
    let (mut credentials, mut personal) = (Vec::new(), Vec::new());
    for table in tables.iter().filter(|table| !table.has_column_list) {
        for column in table.columns.iter().filter(|c| c.pg_type.kind() != ColumnKind::Hidden) {
            let name = || format!("{}.{}", identifier(&table.name), identifier(&column.name));
            if is_credential(&column.name) {
                credentials.push(name());
            } else if looks_personal(&column.name) {
                personal.push(name());
            }
        }
    }
    let personal = list(personal).map(|names| {
        format!(
            "These columns look personal, and a client that may read their rows can ask for them: \
             {names}."
        )
    });
    let credentials = list(credentials).map(|names| {
        format!("These look like credentials, which no client gets but Syncline copies: {names}.")
    });
    let sentences = Vec::from_iter(personal.into_iter().chain(credentials));
    let fix = "List the columns that clients may get: `syncline columns` makes the list from your \
               Zero schema. To keep a column inside Postgres, sync a publication of your own \
               whose column list leaves it out.";
    (!sentences.is_empty())
        .then(|| Finding::warning("personal_columns", sentences.join(" "), Some(fix.into())))
}

/// Looks for publications of the customer's that could be synced in place of all of `public`.
async fn publications(client: &Client, tables: &[&SourceTable]) -> Result<Vec<String>, Error> {
    // Another cluster's publication is known by its `clients` table, and Supabase's by its name.
    let query = "
        SELECT pubname::text FROM pg_publication p
        JOIN pg_publication_rel ON prpubid = p.oid JOIN pg_class c ON c.oid = prrelid
        WHERE pubinsert AND pubupdate AND pubdelete AND pubtruncate AND NOT puballtables
          AND pubname !~ '^supabase_realtime' AND NOT EXISTS (
            SELECT FROM pg_publication_namespace
            WHERE pnpubid = p.oid AND pnnspid = to_regnamespace('public'))
        GROUP BY pubname
        HAVING (cardinality($1::oid[]) = 0 OR bool_or(relnamespace = to_regnamespace('public')))
          AND pubname !~ '^_.*_metadata_[0-9]+$'
          AND NOT bool_or(pubname ~ '^syncline_' AND relname = 'clients'
                          AND relnamespace <> to_regnamespace('public'))
          AND (bool_or(prqual IS NOT NULL OR prattrs IS NOT NULL) OR NOT array_agg(prrelid) @> $1
               OR cardinality($1) = 0)
        ORDER BY pubname";
    let oids = Vec::from_iter(tables.iter().map(|table| table.oid));
    let rows = client.query(query, &[&oids]).await?;
    Ok(rows.iter().map(|row| row.try_get(0)).collect::<Result<_, _>>()?)
}

fn publication_note(names: &[String], is_idle: bool) -> Option<Finding> {
    let listed = list(names.iter().map(|name| identifier(name)).collect())?;
    let message = match is_idle {
        true => format!("This database has a publication that could be synced: {listed}."),
        false => format!(
            "Syncline would copy all of public, though this database has a narrower publication: \
             {listed}."
        ),
    };
    let fix = format!(
        "If it holds what your app syncs, set ZERO_APP_PUBLICATIONS, or a hosted cluster's \
         publications, to {}.",
        if let [name] = names { name } else { "its name" }
    );
    Some(Finding::warning("narrower_publication", message, Some(fix)))
}

fn list(mut names: Vec<String>) -> Option<String> {
    if names.len() > MAX_NAMES {
        let others = names.split_off(MAX_NAMES).len();
        names.push(format!("and {others} more"));
    }
    (!names.is_empty()).then(|| names.join(", "))
}
