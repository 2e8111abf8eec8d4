//! Works out one table's columns, keys and fingerprint by the rules that pgoutput follows.

use super::raw::{Column, Entry, Index, Publication, RawCatalog, Relation};
use super::reason::Reason;
use super::{LeafFile, SourceTable};
use crate::PgType;

pub struct Candidate<'a> {
    pub catalog: &'a RawCatalog,
    pub relation: &'a Relation,
    pub descendants: Vec<&'a Relation>,
    /// The publications that include the relation, or will.
    pub publications: Vec<&'a Publication>,
    /// Whether our publication would be the one to answer for refused writes.
    pub is_ours: bool,
    /// Whether it is published only because a view reads it.
    pub is_private: bool,
    pub server_version: u32,
}

impl<'a> Candidate<'a> {
    pub fn describe(&self) -> Result<SourceTable, Reason> {
        let relation = self.relation;
        if relation.schema == "public" && relation.name.contains('.') {
            return Err(Reason::DottedName);
        }
        if let Some(heir) = &relation.heir {
            return Err(Reason::Inherited(heir.clone()));
        }
        if let Some(leaf) = self.leaves().find(|leaf| !leaf.logged) {
            return Err(Reason::NotLogged(leaf.sql_name()));
        }
        if !self.publications.iter().any(|p| p.all_actions) {
            return Err(Reason::PartialPublication(self.publication_name()));
        }
        let as_partitions = self.streams_as_partitions()?;
        let published = self.published_columns()?;
        let keys = self.eligible_keys(&published);
        let key = self.choose_key(&keys, &published)?;

        let mut columns = Vec::new();
        let mut numbers = Vec::new();
        let is_wanted = |column: &&&Column| {
            !self.is_private || column.in_view || key.columns.contains(&column.number)
        };
        for column in published.iter().filter(is_wanted) {
            if let (Some(pg_type), _) = self.catalog.resolve(column.type_oid) {
                columns.push(self.catalog.source_column(column, pg_type));
                numbers.push(column.number);
            }
        }
        let visible = |number: &i16| numbers.iter().position(|n| n == number);
        let mut unique_keys: Vec<Vec<usize>> = Vec::new();
        for index in &keys {
            let key = index.columns.iter().map(visible).collect::<Option<_>>();
            unique_keys.extend(key.filter(|key| !unique_keys.contains(key)));
        }
        if unique_keys.is_empty() {
            return Err(Reason::UnsupportedKey);
        }
        let mut key_columns = Vec::new();
        for number in &key.columns {
            match visible(number).filter(|&column| columns[column].pg_type.is_exact()) {
                Some(column) => key_columns.push(column),
                None => {
                    let column = published.iter().find(|c| c.number == *number);
                    key_columns.push(columns.len());
                    columns.push(
                        self.catalog.source_column(column.ok_or(Reason::NoKey)?, PgType::RAW),
                    );
                }
            }
        }

        for column in published.iter().filter(|column| column.in_view) {
            if !columns.iter().any(|it| it.number == column.number && it.pg_type.is_exact()) {
                columns.push(self.catalog.source_column(column, PgType::RAW));
            }
        }

        let listed = self.entries().find_map(|entry| entry.columns.as_ref());
        let skipped = relation.columns.iter().filter(|column| {
            !self.is_private
                && !numbers.contains(&column.number)
                && listed.is_none_or(|l| l.contains(&column.number))
        });
        let unsynced = relation.columns.iter();
        let unsynced = unsynced.filter(|c| !numbers.contains(&c.number) && c.generated.is_empty());
        let leaves: Vec<_> = self.leaves().map(|leaf| leaf.oid).collect();
        Ok(SourceTable {
            oid: relation.oid,
            name: relation.client_name(),
            sql_name: relation.sql_name(),
            partitioned: relation.partitioned,
            streams_as: if as_partitions { leaves.clone() } else { vec![relation.oid] },
            leaves,
            files: self.leaves().map(|leaf| (leaf.oid, self.file(leaf))).collect(),
            attributes: relation.columns.iter().map(|c| (c.number, c.name.clone())).collect(),
            last_attribute: relation.last_attribute,
            stays_logged: !relation.partitioned && self.entries().next().is_some(),
            reads_system_columns: relation.wholly_readable,
            filters: self.filters(),
            fingerprint: self.fingerprint(key),
            skipped_columns: skipped.map(|column| column.name.clone()).collect(),
            unsynced_columns: unsynced.map(|column| column.name.clone()).collect(),
            own_publication: !self.is_ours,
            is_private: self.is_private,
            has_column_list: listed.is_some(),
            columns,
            key: key_columns,
            key_is_deferrable: !key.immediate,
            unique_keys,
        })
    }

    /// What would make a copy by our role fail, or come back incomplete.
    pub fn unreadable(&self, table: &SourceTable) -> Option<Reason> {
        let copied = |column: &&Column| table.columns.iter().any(|c| c.name == column.name);
        let readable = self.relation.columns.iter().filter(copied).all(|column| column.readable);
        if !readable || !self.relation.schema_usable {
            return Some(Reason::NoSelect);
        }
        self.relation.row_security.then_some(Reason::RowSecurity)
    }

    pub fn estimated_rows(&self) -> u64 {
        self.leaves().map(|leaf| leaf.estimated_rows).sum()
    }

    fn leaves(&self) -> impl Iterator<Item = &'a Relation> {
        let all = std::iter::once(self.relation).chain(self.descendants.iter().copied());
        all.filter(|relation| !relation.partitioned)
    }

    fn publication_name(&self) -> String {
        self.publications.first().map(|p| p.name.clone()).unwrap_or_default()
    }

    /// The publications whose filters and column lists count. One that publishes through the
    /// root overrides those that do not.
    fn deciding(&self) -> impl Iterator<Item = &'a Publication> {
        let via_root = self.relation.partitioned && self.publications.iter().any(|p| p.via_root);
        self.publications.iter().copied().filter(move |p| p.via_root || !via_root)
    }

    fn entries(&self) -> impl Iterator<Item = &'a Entry> {
        self.deciding().filter_map(|p| p.tables.get(&self.relation.oid))
    }

    fn streams_as_partitions(&self) -> Result<bool, Reason> {
        if !self.relation.partitioned || self.publications.iter().any(|p| p.via_root) {
            return Ok(false);
        }
        let differs = |p: &Publication, part: &Relation| {
            p.tables.get(&part.oid).is_some_and(|entry| entry.filtered || entry.columns.is_some())
                || part.partitioned && p.via_root && p.includes(part)
        };
        let all = &self.catalog.publications;
        if self.descendants.iter().any(|part| all.iter().any(|p| differs(p, part))) {
            return Err(Reason::UnevenPartitions(self.publication_name()));
        }
        Ok(true)
    }

    fn filters(&self) -> Vec<u32> {
        let filter = |p: &Publication| {
            let entry = p.tables.get(&self.relation.oid)?;
            (entry.filtered && !p.includes_schema_of(self.relation)).then_some(entry.oid)
        };
        self.deciding().map(filter).collect::<Option<_>>().unwrap_or_default()
    }

    fn published_columns(&self) -> Result<Vec<&'a Column>, Reason> {
        let columns_of = |p: &Publication| -> Vec<i16> {
            let list = p.tables.get(&self.relation.oid).and_then(|entry| entry.columns.as_ref());
            let published = |column: &&Column| match (list, column.generated.as_str()) {
                (Some(list), _) => list.contains(&column.number),
                (None, "") => true,
                (None, generated) => generated == "s" && p.generated,
            };
            self.relation.columns.iter().filter(published).map(|column| column.number).collect()
        };
        let mut lists = self.deciding().map(columns_of);
        let first = lists.next().unwrap_or_default();
        if lists.any(|list| list != first) {
            return Err(Reason::ConflictingColumns);
        }
        Ok(first.iter().filter_map(|&number| self.relation.column(number)).collect())
    }

    /// Unique indexes over published, non-null columns: the primary key, then the shortest.
    fn eligible_keys(&self, published: &[&Column]) -> Vec<&'a Index> {
        let usable = |number: &i16| published.iter().any(|c| c.number == *number && c.not_null);
        let indexes = self.relation.unique_indexes.iter();
        let mut keys: Vec<_> = indexes.filter(|index| index.columns.iter().all(usable)).collect();
        keys.sort_by_key(|index| (!index.primary, index.columns.len(), &index.columns));
        keys
    }

    /// The key that the stream identifies rows by.
    fn choose_key(&self, keys: &[&'a Index], published: &[&Column]) -> Result<&'a Index, Reason> {
        // A new partition starts with the default identity, and refuses updates without this.
        let inherited = |index: &&Index| index.primary && index.immediate;
        if self.is_ours && self.relation.partitioned && !keys.iter().any(inherited) {
            return Err(Reason::NoKey);
        }
        // Since 18, an identity with an unpublished generated column refuses updates too.
        let omits_generated =
            self.server_version >= 180000
                && self.relation.columns.iter().any(|c| {
                    !c.generated.is_empty() && published.iter().all(|p| p.number != c.number)
                });
        if omits_generated && let Some(leaf) = self.leaves().find(|leaf| leaf.identity == 'f') {
            return Err(Reason::GeneratedInIdentity(leaf.sql_name()));
        }
        let uncovered = |index: &Index| {
            let columns = index.columns.iter().filter_map(|&number| self.relation.column(number));
            let names: Vec<_> = columns.map(|column| column.name.as_str()).collect();
            self.leaves().find(|leaf| !leaf.identity_covers(&names))
        };
        let mut keys = keys.to_vec();
        keys.sort_by_key(|index| !index.immediate);
        if let Some(key) = keys.iter().find(|index| uncovered(index).is_none()) {
            return Ok(key);
        }
        let best = keys.first().ok_or(Reason::NoKey)?;
        // An identity that names an index is lost with it, as when a migration replaces the index
        // by a primary key. It is the advice only where FULL would make Postgres refuse updates.
        let refuses_full = omits_generated || self.entries().any(|entry| entry.columns.is_some());
        let identity = match (best.immediate, best.primary) {
            (true, true) => "DEFAULT".to_owned(),
            (true, false) if refuses_full && !self.relation.partitioned => {
                format!("USING INDEX {}", crate::quote::identifier(&best.name))
            }
            _ => "FULL".to_owned(),
        };
        let leaf = uncovered(best).unwrap_or(self.relation).sql_name();
        Err(Reason::NoIdentity { leaf, identity })
    }

    fn file(&self, leaf: &'a Relation) -> LeafFile {
        // Detaching a partition that has partitions of its own detaches those too.
        let parent = |part: &&Relation| {
            let oid = part.parent.filter(|&oid| oid != self.relation.oid)?;
            self.descendants.iter().copied().find(|parent| parent.oid == oid)
        };
        let attached = std::iter::successors(Some(leaf), parent).map(|part| &part.attached);
        let missing = |column: &Column| Some((column.name.clone(), column.missing.clone()?));
        LeafFile {
            stamp: format!("{}{:?}", leaf.file, Vec::from_iter(attached)),
            missing_values: leaf.columns.iter().filter_map(missing).collect(),
        }
    }

    fn fingerprint(&self, key: &Index) -> String {
        let mut parts = vec![format!("k{:?}{}", key.columns, key.immediate)];
        for publication in &self.publications {
            let entry = publication.tables.get(&self.relation.oid).map(|entry| entry.oid);
            let schema = publication.schemas.get(&self.relation.schema_oid);
            let schema = schema.map(|entry| (entry, &self.relation.moved));
            parts.push(format!("p{}:{}:{entry:?}:{schema:?}", publication.oid, publication.stamp));
        }
        blake3::hash(parts.join(" ").as_bytes()).to_hex()[..32].to_owned()
    }
}
