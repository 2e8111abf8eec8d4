//! A node's settings: zero-cache's `ZERO_*` variables, and a few of our own.
//! `docs/settings.md` lists them.

mod authorities;
mod guard;
mod locations;
mod resources;
mod variables;

use std::net::{Ipv6Addr, SocketAddr};
use std::path::PathBuf;
use std::time::Duration;

pub use guard::guard_upstream;
use secrecy::{ExposeSecret, SecretString};
use syncline_model::cluster::{ClusterSpec, Size};
use syncline_model::columns::Columns;
use syncline_model::replication::Problem;
use syncline_model::size::memory_budget;
use syncline_resume::RecordLimits;
use syncline_server::Trusted;
use syncline_worker::{AdminPassword, ColumnPolicy, EndpointConfig, InspectorAccess, is_secret};
use url::Url;
pub use variables::{SettingError, Variables};

use crate::NodeError;
use crate::tokens::AdminTokens;

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_hours(1);
const JWT_SETTINGS: [&str; 5] = [
    "ZERO_AUTH_SECRET",
    "ZERO_AUTH_JWK",
    "ZERO_AUTH_JWKS_URL",
    "ZERO_AUTH_ISSUER",
    "ZERO_AUTH_AUDIENCE",
];
const READ_BY_THE_PROGRAM: [&str; 5] = [
    "ZERO_LOG_LEVEL",
    "ZERO_LOG_FORMAT",
    "SYNCLINE_LOWEST_VERSION",
    "SYNCLINE_FAULT_POINTS",
    "SYNCLINE_NODE_METRICS_LISTEN",
];
const SHORTEST_CLUSTER_KEY: usize = 16;

/// What all roles have in common. Each role's own settings are read only by that role.
pub struct Settings {
    variables: Variables,
    pub listen: SocketAddr,
    pub(crate) data_dir: PathBuf,
    pub(crate) cluster_key: Option<SecretString>,
    pub(crate) records: RecordLimits,
    /// Silence on `/keepalive` for this long starts a drain.
    pub(crate) keepalive_timeout: Option<Duration>,
    /// The size that the node reports its usage under.
    pub(crate) size: Size,
    /// Where it writes its final usage as it exits.
    pub(crate) usage_file: Option<PathBuf>,
    pub(crate) trusted: Trusted,
    /// Whether the cluster has two coordinators, of which one stands by.
    pub(crate) standby: bool,
    pub(crate) cluster_id: String,
    app_id: String,
    shard: u32,
    replica: syncline_replica::Options,
}

impl Settings {
    pub fn read(variables: Variables) -> Result<Self, SettingError> {
        let app_id = identifier(&variables, "ZERO_APP_ID", 50)?.unwrap_or("zero").to_owned();
        let shard = variables.parsed("ZERO_SHARD_NUM", "a whole number")?.unwrap_or(0);
        let cluster_id = match identifier(&variables, "SYNCLINE_CLUSTER_ID", 32)? {
            Some(id) => id.to_owned(),
            None => {
                Some(format!("{app_id}_{shard}")).filter(|id| id.len() <= 32).ok_or_else(|| {
                    SettingError::new(
                        "SYNCLINE_CLUSTER_ID",
                        "must be set, since ZERO_APP_ID is too long to name slots",
                    )
                })?
            }
        };
        if variables
            .text("SYNCLINE_CLUSTER_KEY")
            .is_some_and(|key| key.len() < SHORTEST_CLUSTER_KEY)
        {
            let problem = format!(
                "must have at least {SHORTEST_CLUSTER_KEY} characters; try `openssl rand -hex 32`"
            );
            return Err(SettingError::new("SYNCLINE_CLUSTER_KEY", problem));
        }
        let port = variables.parsed("ZERO_PORT", "a port number")?.unwrap_or(4848);
        let listen = variables.parsed("SYNCLINE_LISTEN", "an address such as 127.0.0.1:4848")?;
        // Beside zero-cache's file and not in it, so that going back finds that as it was.
        let beside =
            || format!("{}.syncline", variables.text("ZERO_REPLICA_FILE").unwrap_or("zero.db"));

        let mut replica = syncline_replica::Options::default();
        assign(&mut replica.history_age, variables.duration("SYNCLINE_HISTORY_HOURS", HOUR)?);
        assign(&mut replica.history_bytes, variables.count("SYNCLINE_HISTORY_BYTES")?);
        assign(&mut replica.max_bytes, variables.count("SYNCLINE_REPLICA_MAX_BYTES")?);
        let mut records = RecordLimits::default();
        let inactivity = "ZERO_CVR_GARBAGE_COLLECTION_INACTIVITY_THRESHOLD_HOURS";
        assign(&mut records.age, variables.duration(inactivity, HOUR)?);
        // ECS gives no other sign that a task has been taken out of service.
        let on_ecs = variables.text("ECS_CONTAINER_METADATA_URI_V4").map(|_| 20 * SECOND);

        Ok(Self {
            listen: listen.unwrap_or((Ipv6Addr::UNSPECIFIED, port).into()),
            data_dir: variables.text("SYNCLINE_DATA_DIR").map_or_else(beside, str::to_owned).into(),
            cluster_key: variables.secret("SYNCLINE_CLUSTER_KEY"),
            keepalive_timeout: variables
                .duration("ZERO_KEEPALIVE_TIMEOUT_MS", SECOND / 1_000)?
                .or(on_ecs),
            size: variables.parsed("SYNCLINE_SIZE", "small, medium or large")?.unwrap_or_default(),
            usage_file: variables.text("SYNCLINE_USAGE_FILE").map(PathBuf::from),
            trusted: Trusted {
                proxies: guard::ranges(&variables, "SYNCLINE_TRUSTED_PROXIES")?,
                gateways: guard::ranges(&variables, "SYNCLINE_TRUSTED_GATEWAYS")?,
            },
            standby: variables.flag("SYNCLINE_STANDBY")?.unwrap_or(false),
            records,
            cluster_id,
            app_id,
            shard,
            replica,
            variables,
        })
    }

    pub fn coordinator(&self) -> Result<syncline_coordinator::Config, SettingError> {
        const NAME: &str = "ZERO_UPSTREAM_DB";
        let variables = &self.variables;
        let upstream = variables.text(NAME).ok_or_else(|| {
            SettingError::new(
                NAME,
                "is not set; give it your database's postgres:// connection string",
            )
        })?;
        let upstream = upstream
            .parse()
            .map_err(|why| SettingError::new(NAME, format!("cannot be used: {why}")))?;
        let mut config = syncline_coordinator::Config::new(
            guard_upstream(upstream, variables)?,
            self.cluster_id.clone(),
            self.data_dir.clone(),
        );
        (config.app_id, config.shard, config.replica) =
            (self.app_id.clone(), self.shard, self.replica.clone());
        config.publications = variables.list("ZERO_APP_PUBLICATIONS")?;
        config.views =
            syncline_upstream::parse_views(variables.text("SYNCLINE_VIEWS").unwrap_or_default())
                .map_err(|why| SettingError::new("SYNCLINE_VIEWS", why))?;
        assign(&mut config.view_limit_bytes, variables.count("SYNCLINE_VIEW_LIMIT_BYTES")?);
        assign(
            &mut config.max_connections,
            variables.parsed("ZERO_UPSTREAM_MAX_CONNS", "a whole number")?,
        );
        assign(&mut config.auto_reset, variables.flag("ZERO_AUTO_RESET")?);
        assign(
            &mut config.slot_failover,
            variables.flag("ZERO_UPSTREAM_PG_REPLICATION_SLOT_FAILOVER")?,
        );
        config.stream_timeout = stream_timeout(variables)?;
        assign(&mut config.resyncs, variables.parsed("SYNCLINE_RESYNCS", "a whole number")?);
        assign(&mut config.wal_limit_bytes, variables.count("SYNCLINE_WAL_LIMIT_BYTES")?);
        assign(
            &mut config.verify_interval,
            variables.duration("SYNCLINE_VERIFY_INTERVAL_HOURS", HOUR)?,
        );
        let rate = variables.parsed("SYNCLINE_VERIFY_ROWS_PER_SECOND", "a whole number")?;
        assign(&mut config.verify_rows_per_second, rate);
        Ok(config)
    }

    pub(crate) fn follower(
        &self,
        key: String,
    ) -> Result<syncline_link::FollowConfig, SettingError> {
        const NAME: &str = "SYNCLINE_COORDINATOR_URL";
        let urls = self.variables.list::<Url>(NAME).unwrap_or_default();
        if urls.is_empty() || urls.iter().any(|url| !url.scheme().starts_with("http")) {
            let problem = "must be a URL such as http://coordinator:4848. With a standby, it must \
                lead to both coordinators, or list their URLs with a comma between";
            return Err(SettingError::new(NAME, problem));
        }
        let config = syncline_link::FollowConfig::new(urls, key, self.data_dir.clone());
        let config = syncline_link::FollowConfig { replica: self.replica.clone(), ..config };
        Ok(if self.standby { config.with_standby() } else { config })
    }

    pub(crate) fn worker(
        &self,
        cluster_key: SecretString,
        inspector: InspectorAccess,
        memory_in_use: fn() -> usize,
    ) -> Result<syncline_worker::Config, SettingError> {
        let variables = &self.variables;
        if let Some(name) = JWT_SETTINGS.iter().find(|name| variables.text(name).is_some()) {
            return Err(SettingError::new(
                name,
                "is set, but Syncline does not check JWTs, and ignoring it would drop a check. \
                 Verify tokens in your query and mutate endpoints, then unset it",
            ));
        }
        let defaults = ClusterSpec::default();
        let every =
            |name, default| Ok(variables.duration(name, SECOND)?.unwrap_or(default * SECOND));
        let frame_bytes = variables.count("ZERO_WEBSOCKET_MAX_PAYLOAD_BYTES")?.unwrap_or(10 << 20);
        let most = variables.count("ZERO_PER_USER_MUTATION_LIMIT_MAX")?;
        let window =
            variables.duration("ZERO_PER_USER_MUTATION_LIMIT_WINDOW_MS", SECOND / 1_000)?;
        Ok(syncline_worker::Config {
            mutation_limit: most.map(|most| syncline_worker::MutationLimit {
                most: usize::try_from(most).unwrap_or(usize::MAX),
                window: window.unwrap_or(60 * SECOND),
            }),
            cluster_id: self.cluster_id.clone(),
            cluster_key,
            app_id: self.app_id.clone(),
            shard: self.shard,
            query: endpoint(variables, "ZERO_QUERY", "ZERO_GET_QUERIES")?,
            mutate: endpoint(variables, "ZERO_MUTATE", "ZERO_PUSH")?,
            address_guard: guard::read(variables)?,
            endpoint_tls: authorities::for_endpoints(variables)?,
            is_managed: variables.text("SYNCLINE_SIZE").is_some(),
            columns: ColumnPolicy::new(columns(variables)?),
            inspector,
            revalidate_every: every(
                "ZERO_AUTH_REVALIDATE_INTERVAL_SECONDS",
                defaults.revalidate_interval_seconds,
            )?,
            retransform_every: every(
                "ZERO_AUTH_RETRANSFORM_INTERVAL_SECONDS",
                defaults.retransform_interval_seconds,
            )?,
            renew_every: (self.replica.history_age / 4).clamp(5 * SECOND, 600 * SECOND),
            slow_load: variables
                .parsed("ZERO_LOG_SLOW_HYDRATE_THRESHOLD", "a whole number of milliseconds")?
                .map_or(defaults.slow_load_ms * SECOND / 1_000, Duration::from_millis),
            max_frame_bytes: usize::try_from(frame_bytes).unwrap_or(usize::MAX),
            compression: variables
                .flag("ZERO_WEBSOCKET_COMPRESSION")?
                .unwrap_or(defaults.websocket_compression),
            worker_shards: resources::worker_shards(variables)?,
            memory_budget: memory_budget(resources::memory_limit(variables)?),
            memory_in_use,
        })
    }

    /// Calls the app's endpoints once, as a worker with these settings would reach them.
    pub async fn try_endpoints(&self) -> Result<Vec<Problem>, NodeError> {
        let config = self.worker("unused".into(), InspectorAccess::Local, || 0)?;
        Ok(syncline_worker::try_endpoints(&config).await?)
    }

    /// The `ZERO_*` and `SYNCLINE_*` variables that are set, and that nothing has asked for so far.
    pub fn ignored_variables(&self) -> Vec<&str> {
        let is_ours = |name: &&str| name.starts_with("ZERO_") || name.starts_with("SYNCLINE_");
        let mut names = self.variables.unread();
        names.retain(|name| is_ours(name) && !READ_BY_THE_PROGRAM.contains(name));
        names
    }

    pub(crate) fn admin_access(&self) -> Result<InspectorAccess, SettingError> {
        const NAME: &str = "ZERO_ADMIN_PASSWORD";
        match (self.variables.secret(NAME), self.variables.text("NODE_ENV")) {
            (Some(password), _) => {
                Ok(InspectorAccess::Password(AdminPassword::new(password).into()))
            }
            (None, Some("development")) => Ok(InspectorAccess::Local),
            (None, _) => Err(SettingError::new(
                NAME,
                "is not set; it guards the status and the inspector. Set it, or NODE_ENV=development",
            )),
        }
    }

    pub(crate) fn admin_tokens(&self) -> Option<AdminTokens> {
        let file = self.variables.text("SYNCLINE_ADMIN_JWKS_FILE")?;
        Some(AdminTokens::new(file.into(), &self.cluster_id))
    }

    /// Opens the status routes but, unlike the admin password, no client's queries. Guesses at it
    /// are not limited, so one that is also the admin password counts only as that.
    pub(crate) fn operator_password(&self) -> Option<SecretString> {
        let admin = self.variables.secret("ZERO_ADMIN_PASSWORD");
        let password = self.variables.secret("ZERO_OPERATOR_PASSWORD")?;
        let is_admins = admin.is_some_and(|admin| is_secret(&admin, password.expose_secret()));
        (!is_admins).then_some(password)
    }
}

fn assign<T>(default: &mut T, setting: Option<T>) {
    if let Some(setting) = setting {
        *default = setting;
    }
}

fn identifier<'a>(
    variables: &'a Variables,
    name: &str,
    longest: usize,
) -> Result<Option<&'a str>, SettingError> {
    let is_allowed = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    match variables.text(name) {
        Some(id) if id.len() > longest || !id.bytes().all(is_allowed) => {
            Err(SettingError::new(name, format!("must be up to {longest} of a-z, 0-9 and _")))
        }
        id => Ok(id),
    }
}

fn stream_timeout(variables: &Variables) -> Result<Option<Duration>, SettingError> {
    const NAME: &str = "ZERO_UPSTREAM_PG_STREAM_INBOUND_TIMEOUT_MS";
    match variables.duration(NAME, SECOND / 1_000)? {
        Some(timeout) if timeout < SECOND / 10 => {
            Err(SettingError::new(NAME, "must be at least 100; it is in milliseconds"))
        }
        timeout => Ok(timeout),
    }
}

fn columns(variables: &Variables) -> Result<Option<Columns>, SettingError> {
    const NAME: &str = "SYNCLINE_COLUMNS";
    let parsed = variables.text(NAME).map(str::parse).transpose();
    parsed.map_err(|why| SettingError::new(NAME, format!("cannot be used: {why}")))
}

/// Reads one endpoint's settings, each of which zero-cache takes under two prefixes.
fn endpoint(
    variables: &Variables,
    prefix: &str,
    other: &str,
) -> Result<EndpointConfig, SettingError> {
    let name = |setting: &str| {
        let [name, other] = [prefix, other].map(|prefix| format!("{prefix}_{setting}"));
        if variables.text(&name).is_none() && variables.text(&other).is_some() {
            other
        } else {
            name
        }
    };
    Ok(EndpointConfig {
        urls: variables.list(&name("URL"))?,
        api_key: variables.parsed(&name("API_KEY"), "one line of text")?,
        forward_cookies: variables.flag(&name("FORWARD_COOKIES"))?.unwrap_or(false),
        cookie_origins: Some(variables.list("SYNCLINE_COOKIE_ORIGINS")?)
            .filter(|list| !list.is_empty()),
        client_headers: variables.list(&name("ALLOWED_CLIENT_HEADERS"))?,
        request_headers: variables.list(&name("ALLOWED_REQUEST_HEADERS"))?,
    })
}

#[cfg(test)]
mod tests {
    use syncline_model::Secret;
    use syncline_model::cluster::{ClusterId, ClusterSecrets};
    use syncline_model::environment::{Role, Site, environment};

    use super::*;

    fn worker(pairs: &[(&str, &str)]) -> Result<syncline_worker::Config, SettingError> {
        let variables = [("NODE_ENV", "development")].iter().chain(pairs).copied().collect();
        let settings = Settings::read(variables)?;
        settings.worker("key".into(), settings.admin_access()?, || 0)
    }

    /// A default is not sent to nodes, so the spec's and the node's must be the same.
    #[test]
    fn nodes_run_with_the_values_of_their_clusters_spec() {
        let site = Site {
            cluster_key: Secret::new("k".repeat(SHORTEST_CLUSTER_KEY)),
            admin_password: Secret::new("admin"),
            jwks_file: None,
            allowed_ranges: None,
        };
        let id = ClusterId::try_from("shop".to_owned()).unwrap();
        let upstream_url = Some(Secret::new("postgres://app@db.test/app"));
        let secrets = ClusterSecrets { upstream_url, ..Default::default() };
        let changed = ClusterSpec {
            revalidate_interval_seconds: 20,
            retransform_interval_seconds: 30,
            websocket_compression: false,
            history_bytes: 5 << 30,
            wal_limit_bytes: 6 << 30,
            ..Default::default()
        };
        for spec in [ClusterSpec::default(), changed] {
            let read = |role| {
                let env = environment(&id, &spec, &secrets, &site, role);
                Settings::read(env.iter().map(|(name, value)| (*name, value.expose())).collect())
            };
            let coordinator = read(Role::Coordinator).unwrap().coordinator().unwrap();
            assert_eq!(coordinator.wal_limit_bytes, spec.wal_limit_bytes);
            assert_eq!(coordinator.replica.history_bytes, spec.history_bytes);

            let settings = read(Role::Worker { coordinator_url: "http://c.test" }).unwrap();
            assert_eq!(settings.replica.history_bytes, spec.history_bytes);
            let worker = settings.worker("key".into(), InspectorAccess::Local, || 0).unwrap();
            assert_eq!(worker.revalidate_every, spec.revalidate_interval_seconds * SECOND);
            assert_eq!(worker.retransform_every, spec.retransform_interval_seconds * SECOND);
            assert_eq!(worker.compression, spec.websocket_compression);
        }
    }

    #[test]
    fn values_from_an_env_file_read_like_clean_ones() {
        let config = worker(&[
            ("ZERO_APP_ID", "\"shop\"\r"),
            ("ZERO_SHARD_NUM", ""),
            ("ZERO_PUSH_URL", "'http://a.test/push, http://b.test/push,'"),
            ("ZERO_QUERY_FORWARD_COOKIES", " TRUE "),
            ("ZERO_AUTH_SECRET", "\"\""),
        ])
        .unwrap();
        assert_eq!((config.cluster_id.as_str(), config.mutate.urls.len()), ("shop_0", 2));
        assert!(config.query.forward_cookies && !config.mutate.forward_cookies);
    }

    #[test]
    fn a_worker_takes_the_machines_cores_and_memory_unless_it_is_told_otherwise() {
        let found = worker(&[]).unwrap();
        assert_eq!(found.worker_shards, std::thread::available_parallelism().unwrap());
        // A cgroup without a limit reports one near `i64::MAX`.
        assert!((48 << 20..1 << 50).contains(&found.memory_budget), "{}", found.memory_budget);

        let told = [("SYNCLINE_WORKER_SHARDS", "256"), ("SYNCLINE_MEMORY_BYTES", "67108864")];
        let told = worker(&told).unwrap();
        assert_eq!((told.worker_shards.get(), told.memory_budget), (256, 48 << 20));
    }

    #[test]
    fn a_bad_value_is_named_but_not_shown() {
        for (name, value) in [
            ("ZERO_PORT", "70000"),
            ("ZERO_GET_QUERIES_URL", "http://a.test/q,hunter2"),
            ("ZERO_QUERY_URL", "http://a.test/q?schema=hunter2"),
            ("ZERO_MUTATE_API_KEY", "hunter2\nmore"),
            ("ZERO_QUERY_ALLOWED_CLIENT_HEADERS", "x-a: hunter2"),
            ("ZERO_AUTH_REVALIDATE_INTERVAL_SECONDS", "1e99"),
            ("SYNCLINE_CLUSTER_KEY", "hunter2"),
            ("SYNCLINE_TRUSTED_GATEWAYS", "10.0.0.0/8,hunter2"),
            ("SYNCLINE_WORKER_SHARDS", "0"),
            ("SYNCLINE_WORKER_SHARDS", "257"),
            ("SYNCLINE_MEMORY_BYTES", "67108863"),
            ("SYNCLINE_MEMORY_BYTES", "1Gi"),
        ] {
            let error = worker(&[(name, value)]).err().unwrap().to_string();
            assert!(error.starts_with(name) && !error.contains("hunter2"), "{error}");
        }
    }
}
