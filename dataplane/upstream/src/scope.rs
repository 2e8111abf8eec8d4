//! What a cluster syncs, and the names of the objects it keeps in the customer's database.

pub(crate) const CLIENTS_TABLE: &str = "clients";
pub(crate) const MUTATIONS_TABLE: &str = "mutations";
pub(crate) const CLIENT_SCHEMAS_TABLE: &str = "syncline_client_schemas";
pub(crate) const CLIENT_GROUPS_TABLE: &str = "syncline_client_groups";
pub(crate) const COORDINATORS_TABLE: &str = "syncline_coordinators";
pub(crate) const INDEXES_TABLE: &str = "syncline_indexes";
pub(crate) const SHARD_CONFIG_TABLE: &str = "shardConfig";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Scope {
    pub cluster_id: String,
    pub app_id: String,
    pub shard: u32,
    /// The customer's publications. With none, ours lists the tables in `public`.
    pub publications: Vec<String>,
    /// The views to sync, as the owner wrote their names.
    pub views: Vec<String>,
}

/// Reads a list of views, which is JSON or else separated by commas.
pub fn parse_views(list: &str) -> Result<Vec<String>, &'static str> {
    let names: Vec<String> = match list.trim_start().starts_with('[') {
        true => serde_json::from_str(list).map_err(|_| "is not a valid JSON list of strings")?,
        false => list.split(',').map(|name| name.trim().to_owned()).collect(),
    };
    if names.iter().any(|name| name.contains(char::is_control)) {
        return Err("has a name with a control character");
    }
    Ok(names.into_iter().filter(|name| !name.is_empty()).collect())
}

impl Scope {
    pub fn own_publication(&self) -> String {
        format!("syncline_{}", self.cluster_id)
    }

    /// Every publication that the stream reads.
    pub fn all_publications(&self) -> Vec<String> {
        let mut names = self.publications.clone();
        names.push(self.own_publication());
        names.sort();
        names.dedup();
        names
    }

    /// The views to sync, as clients name them: without quotes, or the schema `public`.
    pub fn view_names(&self) -> Vec<String> {
        let plain = |name: &String| {
            let name = name.replace('"', "");
            name.strip_prefix("public.").unwrap_or(&name).to_owned()
        };
        std::collections::BTreeSet::from_iter(self.views.iter().map(plain)).into_iter().collect()
    }

    /// The only names that the cluster's slots take, in order of preference. The set is small and
    /// fixed because some providers fail over only slots that were registered in advance.
    pub fn slot_names(&self) -> Vec<String> {
        ('a'..='d').map(|letter| format!("syncline_{}_{letter}", self.cluster_id)).collect()
    }

    /// The schema of the tables that the app's mutations write.
    pub fn app_schema(&self) -> String {
        format!("{}_{}", self.app_id, self.shard)
    }

    /// Those tables, as the replica names them.
    pub fn app_tables(&self) -> [String; 2] {
        [CLIENTS_TABLE, MUTATIONS_TABLE].map(|table| format!("{}.{table}", self.app_schema()))
    }
}
