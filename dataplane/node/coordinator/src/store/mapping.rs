//! Matches the columns that the stream sends at some position to those of a stored table.

use syncline_query::ColumnKind;
use syncline_upstream::PgType;
use syncline_upstream::catalog::{SourceColumn, SourceTable};
use syncline_upstream::pgoutput::Relation;

pub struct Mapping {
    /// For each stored column, its place in the stream's tuples and how to decode it.
    pub cells: Vec<Option<(usize, PgType)>>,
    /// Whether changes applied through it leave the table right. If not, they are still the best
    /// there is until the table has been copied again.
    pub exact: bool,
}

impl Mapping {
    /// `None` if the stream no longer says which row a change is for.
    pub fn new(table: &SourceTable, relation: &Relation) -> Option<Self> {
        let mut exact = true;
        let mut cell = |column: &SourceColumn| {
            let found = locate(table, column, relation);
            let sent = found.map(|index| &relation.columns[index]);
            // A partition has its own order. Elsewhere, a name that moved may be another column's.
            let in_place = relation.id != table.oid || found == Some(column.position);
            exact &= in_place && sent.is_some_and(|sent| sent.type_oid == column.type_oid);
            let kind = column.pg_type.kind();
            let pg_type = match sent?.type_oid {
                oid if oid == column.type_oid || kind == ColumnKind::Hidden => column.pg_type,
                oid => PgType::builtin(oid).filter(|new| new.kind() == kind)?,
            };
            Some((found?, pg_type))
        };
        let cells: Vec<_> = table.columns.iter().map(&mut cell).collect();

        // A root's flags are not those of the partitions that log its rows.
        let flags_apply = !(table.partitioned && relation.id == table.oid);
        let identified = |&column: &usize| {
            cells[column].is_some_and(|(index, _)| !flags_apply || relation.columns[index].is_key)
        };
        table.key.iter().all(identified).then_some(Self { cells, exact })
    }
}

/// By name, or else in its old place if that has its type and a new name: a rename.
fn locate(table: &SourceTable, column: &SourceColumn, relation: &Relation) -> Option<usize> {
    relation.columns.iter().position(|sent| sent.name == column.name).or_else(|| {
        let sent = relation.columns.get(column.position).filter(|_| relation.id == table.oid)?;
        let renamed = sent.type_oid == column.type_oid
            && table.columns.iter().all(|known| known.name != sent.name);
        renamed.then_some(column.position)
    })
}
