//! The table of settings. To add one, write a row under `plain`, have the node read its variable,
//! and print the chart's CRD again. A row's comment is its help everywhere.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::setting::Kind::{self, Bytes, Choice, Flag, Headers, Number, Text, Url, UrlPatterns};
use super::setting::Section::{Capacity, Clients, Database, Mutate, Query, Sites, Upgrades};
use super::setting::{GIB, MIB, Nodes, Setting};
use crate::Secret;
use crate::certificates::{ENDPOINT_CA, UPSTREAM_CA};
use crate::cluster::values::{Channel, Domain, NewDomain, Release, Size, Workers, WorkersChange};
use crate::cluster::{NewReadLocation, Peers};
use crate::columns::Columns;

pub const MAX_WORKERS: u32 = 32;
pub const MAX_IDLE_SECONDS: u32 = 7 * 24 * 3600;

/// Makes the two structs and the two lists below from three blocks of rows.
macro_rules! settings {
    (
        plain { $(
            $(#[doc = $help:literal])+ $name:ident: $type:ty = $default:expr, $setting:expr;
        )* }
        converted { $(
            $(#[doc = $c_help:literal])+ $(#[schema $c_schema:tt])?
            $c_name:ident: $c_given:ty => $c_stored:ty, $c_setting:expr;
        )* }
        stored_apart { $(
            $(#[doc = $a_help:literal])+ $(#[schema $a_schema:tt])?
            $a_name:ident: $a_given:ty, $a_setting:expr;
        )* }
    ) => {
        /// What a cluster should be, without its secrets. Specs are stored and sent between
        /// versions, so every field has a default.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
        #[serde(default)]
        pub struct ClusterSpec {
            $( $(#[doc = $help])+ pub $name: $type, )*
            $( $(#[doc = $c_help])+ pub $c_name: $c_stored, )*
            pub workers: Workers,
            /// What the cluster must run. The service sets it. Without it, the location chooses.
            pub release: Option<Release>,
            /// A paused cluster runs nothing, and holds no slot or publication in its database.
            pub paused: bool,
            /// Raising it has every table copied again.
            pub resyncs: u32,
            /// The service sets it, for locations alone.
            #[serde(skip_serializing_if = "Peers::is_empty")]
            pub peers: Peers,
        }

        impl Default for ClusterSpec {
            fn default() -> Self {
                Self {
                    $( $name: $default, )*
                    $( $c_name: Default::default(), )*
                    workers: Workers::default(),
                    release: None,
                    paused: false,
                    resyncs: 0,
                    peers: Peers::default(),
                }
            }
        }

        /// A request to create or change a cluster. What is left out stays as it is, or takes its
        /// default in a new cluster.
        #[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
        #[serde(deny_unknown_fields)]
        pub struct ClusterSettings {
            /// It cannot change.
            #[schema(example = "shop")]
            #[serde(skip_serializing_if = "Option::is_none")]
            pub name: Option<String>,
            /// Another one starts a move. The request's other settings are then for the new place
            /// alone.
            #[schema(example = "eu-west")]
            #[serde(skip_serializing_if = "Option::is_none")]
            pub location: Option<String>,
            #[serde(skip_serializing_if = "Option::is_none")]
            pub workers: Option<WorkersChange>,
            /// All the further locations that run workers. One that is left out is erased.
            #[schema(example = json!([]))]
            #[serde(skip_serializing_if = "Option::is_none")]
            pub read_locations: Option<Vec<NewReadLocation>>,
            /// Saves a change without first trying its database and endpoints from the location.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub force: Option<bool>,
            /// Refuses a change that would erase any of the cluster's history.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub keep_history: Option<bool>,
            $(
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $name: Option<$type>,
            )*
            $(
                $(#[doc = $c_help])+ $(#[schema $c_schema])?
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $c_name: Option<$c_given>,
            )*
            $(
                $(#[doc = $a_help])+ $(#[schema $a_schema])?
                #[serde(skip_serializing_if = "Option::is_none")]
                pub $a_name: Option<$a_given>,
            )*
        }

        /// The settings that the API and the CRD handle by their [`Kind`] alone.
        pub static PLAIN: &[Setting] = &[$(
            Setting {
                default: || {
                    let default: $type = $default;
                    json!(default)
                },
                ..$setting.named(stringify!($name), concat!($($help),+))
            },
        )*];

        /// The settings that have code of their own in the API and the CRD.
        pub(super) static SPECIAL: &[Setting] = &[
            $( $a_setting.named(stringify!($a_name), concat!($($a_help),+)), )*
            $( $c_setting.named(stringify!($c_name), concat!($($c_help),+)), )*
        ];
    };
}

settings! {
    // `name: type = default`. The type is the same in a request, a spec and a `SyncCluster`.
    plain {
        /// Whether a sleeping cluster also lets go of its database, as a paused one does. Waking it
        /// then copies every table again. It needs the fewest workers to be 0.
        pause_after_idle: bool = false,
            Setting::new(Capacity, "Pause after idle", Flag);
        /// Whether a second coordinator stands by, to take over within seconds if the first fails.
        /// It is billed as one more worker.
        standby: bool = false,
            Setting::new(Capacity, "Standby coordinator", Flag)
                .env(Nodes::All, &["SYNCLINE_STANDBY"])
                .omit_default();

        /// Names the schema that holds clients' mutation ids, as `ZERO_APP_ID` does.
        app_id: String = "zero".into(),
            Setting::new(Database, "App id", Kind::AppId)
                .env(Nodes::All, &["ZERO_APP_ID"])
                .immutable();
        /// Follows the app id in that schema's name, as `ZERO_SHARD_NUM` does.
        shard_num: u32 = 0,
            Setting::new(Database, "Shard", Number(0, u32::MAX as u64))
                .env(Nodes::All, &["ZERO_SHARD_NUM"])
                .immutable();
        /// What to sync. If empty, Syncline keeps a publication of its own.
        publications: Vec<String> = Vec::new(),
            Setting::new(Database, "Publications", Kind::Names)
                .env(Nodes::Coordinator, &["ZERO_APP_PUBLICATIONS"]);
        /// The Postgres views to keep up to date, and to sync as tables.
        views: Vec<String> = Vec::new(),
            Setting::new(Database, "Views", Kind::Views)
                .env(Nodes::Coordinator, &["SYNCLINE_VIEWS"])
                .omit_default();
        /// The WAL that a stalled cluster may retain in the database before it gives up its
        /// replication slot.
        wal_limit_bytes: u64 = 10 * GIB,
            Setting::new(Database, "WAL limit", Bytes(256 * MIB, 100 * GIB))
                .env(Nodes::Coordinator, &["SYNCLINE_WAL_LIMIT_BYTES"])
                .omit_default();
        /// How long a client can be away and still resume without a full download.
        history_hours: u32 = 24,
            Setting::new(Database, "Hours of history", Number(1, 30 * 24))
                .env(Nodes::All, &["SYNCLINE_HISTORY_HOURS"])
                // Nodes refuse a duration of ten years or more.
                .self_hosted_max(87_659);
        /// The most that replaced rows may take of each node's volume. Past it, the history is
        /// shorter than its hours.
        history_bytes: u64 = GIB,
            Setting::new(Database, "Size of history", Bytes(16 * MIB, 100 * GIB))
                .env(Nodes::All, &["SYNCLINE_HISTORY_BYTES"])
                .omit_default();
        /// The only certificate authorities to trust for the database, as PEM text. They replace
        /// the connection string's `sslrootcert`.
        upstream_ca: String = String::new(),
            Setting::new(Database, "Database CA", Kind::Certificates)
                .env(Nodes::Coordinator, &UPSTREAM_CA)
                .omit_default();

        /// The app's endpoint that turns query names into queries.
        query_url: String = String::new(),
            Setting::new(Query, "Query endpoint", Url)
                .env(Nodes::Workers, &["ZERO_QUERY_URL", "ZERO_GET_QUERIES_URL"])
                .example("https://app.test/api/query");
        /// Other URLs, or URL patterns, that a client may name as its query endpoint.
        query_url_patterns: Vec<String> = Vec::new(),
            Setting::new(Query, "Other URLs", UrlPatterns).env(Nodes::Workers, &["ZERO_QUERY_URL"]);
        /// Whether the cookies of clients at the listed origins reach the query endpoint.
        query_forward_cookies: bool = false,
            Setting::new(Query, "Forward cookies", Flag)
                .env(Nodes::Workers, &["ZERO_QUERY_FORWARD_COOKIES", "ZERO_GET_QUERIES_FORWARD_COOKIES"]);
        /// The headers that a client may set on calls to the query endpoint.
        query_allowed_client_headers: Vec<String> = Vec::new(),
            Setting::new(Query, "Client headers", Headers)
                .env(Nodes::Workers, &["ZERO_QUERY_ALLOWED_CLIENT_HEADERS", "ZERO_GET_QUERIES_ALLOWED_CLIENT_HEADERS"])
                .example("x-tenant");
        /// The headers of a client's connection request that reach the query endpoint.
        query_allowed_request_headers: Vec<String> = Vec::new(),
            Setting::new(Query, "Request headers", Headers)
                .env(Nodes::Workers, &["ZERO_QUERY_ALLOWED_REQUEST_HEADERS", "ZERO_GET_QUERIES_ALLOWED_REQUEST_HEADERS"])
                .example("accept-language");

        /// The app's endpoint that runs mutations.
        mutate_url: String = String::new(),
            Setting::new(Mutate, "Mutate endpoint", Url)
                .env(Nodes::Workers, &["ZERO_MUTATE_URL", "ZERO_PUSH_URL"])
                .example("https://app.test/api/mutate");
        /// Other URLs, or URL patterns, that a client may name as its mutate endpoint.
        mutate_url_patterns: Vec<String> = Vec::new(),
            Setting::new(Mutate, "Other URLs", UrlPatterns).env(Nodes::Workers, &["ZERO_MUTATE_URL"]);
        /// Whether the cookies of clients at the listed origins reach the mutate endpoint.
        mutate_forward_cookies: bool = false,
            Setting::new(Mutate, "Forward cookies", Flag)
                .env(Nodes::Workers, &["ZERO_MUTATE_FORWARD_COOKIES", "ZERO_PUSH_FORWARD_COOKIES"]);
        /// The headers that a client may set on calls to the mutate endpoint.
        mutate_allowed_client_headers: Vec<String> = Vec::new(),
            Setting::new(Mutate, "Client headers", Headers)
                .env(Nodes::Workers, &["ZERO_MUTATE_ALLOWED_CLIENT_HEADERS", "ZERO_PUSH_ALLOWED_CLIENT_HEADERS"])
                .example("x-tenant");
        /// The headers of a client's connection request that reach the mutate endpoint.
        mutate_allowed_request_headers: Vec<String> = Vec::new(),
            Setting::new(Mutate, "Request headers", Headers)
                .env(Nodes::Workers, &["ZERO_MUTATE_ALLOWED_REQUEST_HEADERS", "ZERO_PUSH_ALLOWED_REQUEST_HEADERS"])
                .example("accept-language");

        /// The web origins, such as `https://app.example.com`, whose cookies may be forwarded.
        origins: Vec<String> = Vec::new(),
            Setting::new(Sites, "Origins", Kind::Origins)
                .env(Nodes::Workers, &["SYNCLINE_COOKIE_ORIGINS"])
                .example("https://app.example.com");
        /// Certificate authorities to trust for the endpoints besides the public ones, or their
        /// self-signed certificates, as PEM text.
        endpoint_ca: String = String::new(),
            Setting::new(Sites, "Endpoint CA", Kind::Certificates)
                .env(Nodes::Workers, &ENDPOINT_CA)
                .omit_default();

        /// Seconds between checks of each connection's credentials with the app. A revoked user
        /// can go on reading for this long.
        revalidate_interval_seconds: u32 = 300,
            Setting::new(Clients, "Revalidate interval", Number(5, 3600))
                .env(Nodes::Workers, &["ZERO_AUTH_REVALIDATE_INTERVAL_SECONDS"])
                .omit_default();
        /// Seconds between calls that ask the app again what each client group's queries mean.
        retransform_interval_seconds: u32 = 300,
            Setting::new(Clients, "Retransform interval", Number(5, 3600))
                .env(Nodes::Workers, &["ZERO_AUTH_RETRANSFORM_INTERVAL_SECONDS"])
                .omit_default();
        /// Whether a query's first download is compressed.
        websocket_compression: bool = true,
            Setting::new(Clients, "Compression", Flag)
                .env(Nodes::Workers, &["ZERO_WEBSOCKET_COMPRESSION"])
                .omit_default();
        /// A query that takes more milliseconds than this to load is logged, without its values.
        slow_load_ms: u32 = 100,
            Setting::new(Clients, "Slow load", Number(0, 600_000))
                .env(Nodes::Workers, &["ZERO_LOG_SLOW_HYDRATE_THRESHOLD"])
                .omit_default();
    }

    // `name: type in a request => type in a spec`.
    converted {
        /// Each node's CPU, memory and volume. The default is small.
        size: Size => Size,
            Setting::new(Capacity, "Size", Choice(&["small", "medium", "large"]));
        /// In your own location, in place of the connection string and the API keys: the
        /// Kubernetes Secret there that holds them.
        upstream_secret: String => Option<String>,
            Setting::new(Database, "Upstream secret", Text);
        /// The columns that may leave: `all`, or each table's, as in `users(id,name),messages(id)`.
        /// An empty text removes the setting. Without it, a socket gets what its schema names, and
        /// reads that carry no schema are refused.
        #[schema(value_type = Option<Columns>, example = json!({"users": ["id", "name"]}))]
        columns: Value => Option<Columns>,
            Setting::new(Database, "Columns", Kind::Columns).env(Nodes::Workers, &["SYNCLINE_COLUMNS"]);
        /// Your own host names for the cluster. Each is routed once a DNS record proves it, which
        /// the cluster's events give.
        domains: Vec<NewDomain> => Vec<Domain>,
            Setting::new(Sites, "Domains", Kind::Domains);
    }

    // `name: type in a request`. These are not in a spec: they are secrets, or choose the release.
    stored_apart {
        /// The connection string of the Postgres to sync. It is encrypted at rest and never returned.
        #[schema(value_type = Option<String>, format = Password, example = "postgres://app:password@db.test/app")]
        upstream_url: Secret,
            Setting::new(Database, "Connection string", Kind::Secret)
                .env(Nodes::Coordinator, &["ZERO_UPSTREAM_DB"]);
        /// Sent to the query endpoint as `X-Api-Key`, and never returned. An empty one removes it.
        query_api_key: Secret,
            Setting::new(Query, "API key", Kind::Secret)
                .env(Nodes::Workers, &["ZERO_QUERY_API_KEY", "ZERO_GET_QUERIES_API_KEY"]);
        /// Sent to the mutate endpoint as `X-Api-Key`, and never returned. An empty one removes it.
        mutate_api_key: Secret,
            Setting::new(Mutate, "API key", Kind::Secret)
                .env(Nodes::Workers, &["ZERO_MUTATE_API_KEY", "ZERO_PUSH_API_KEY"]);
        /// The releases that it follows. Rapid gets each before stable does. The default is stable.
        channel: Channel,
            Setting::new(Upgrades, "Release channel", Choice(&["stable", "rapid"]));
        /// When upgrades may begin each week, such as `Sunday 02:00-04:00 Europe/Berlin`. An empty
        /// one allows any time.
        #[schema(example = "Sunday 02:00-04:00 Europe/Berlin")]
        maintenance_window: String,
            Setting::new(Upgrades, "Maintenance window", Text).example("Any time");
        /// Runs this version from now on, whatever the channel has. An empty one removes the pin.
        pinned_version: String,
            Setting::new(Upgrades, "Pinned version", Text);
    }
}

/// The parts of `workers`, which the CLI and the dashboard take one by one.
pub(super) static WORKERS: [Setting; 3] = [
    Setting::new(Capacity, "Fewest workers", Number(0, MAX_WORKERS as u64))
        .named("workers.min", "At 0, it sleeps while it has no clients."),
    Setting::new(Capacity, "Most workers", Number(1, MAX_WORKERS as u64))
        .named("workers.max", "Workers are added up to this number."),
    Setting::new(Capacity, "Idle seconds", Number(1, MAX_IDLE_SECONDS as u64))
        .named("workers.idle_seconds", "How long it is without clients before it sleeps."),
];

impl ClusterSpec {
    /// Whether it follows a cluster in another location, and has no database.
    pub fn is_read_location(&self) -> bool {
        self.peers.home.is_some()
    }

    /// Whether a connection may find it without workers, and wake it.
    pub fn may_sleep(&self) -> bool {
        self.workers.min == 0 && !self.paused
    }
}
