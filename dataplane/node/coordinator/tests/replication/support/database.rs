use std::time::Duration;

use serde_json::Value as Json;
use syncline_coordinator::Config;
use syncline_local_postgres::Postgres;
use tempfile::TempDir;
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

/// A server of its own, a superuser's session on it, and a folder for replicas.
pub struct Database {
    pub postgres: Postgres,
    client: Client,
    folder: TempDir,
}

impl Database {
    pub async fn new(setup: &str) -> Self {
        Self::with_settings(&[], setup).await
    }

    pub async fn with_settings(settings: &[(&str, &str)], setup: &str) -> Self {
        let database = Self::on(Postgres::temporary(settings).unwrap()).await;
        database.run(setup).await;
        database
    }

    pub async fn on(postgres: Postgres) -> Self {
        let client = open(&postgres.url("postgres")).await;
        Self { postgres, client, folder: TempDir::new().unwrap() }
    }

    pub async fn session(&self) -> Client {
        open(&self.postgres.url("postgres")).await
    }

    pub async fn restart(&mut self) {
        tokio::task::block_in_place(|| self.postgres.restart()).unwrap();
        self.client = self.session().await;
    }

    /// The defaults, but quick to notice things.
    pub fn config(&self) -> Config {
        self.config_at(&self.postgres.url("postgres"))
    }

    pub fn config_at(&self, url: &str) -> Config {
        let mut config =
            Config::new(url.parse().unwrap(), "test".into(), self.folder.path().join("data"));
        config.poll_interval = Duration::from_millis(100);
        config
    }

    pub async fn run(&self, sql: &str) {
        if let Err(error) = self.client.batch_execute(sql).await {
            panic!("{sql}: {error:?}");
        }
    }

    pub async fn column(&self, query: &str) -> Vec<String> {
        let cell = |message| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("null").to_owned()),
            _ => None,
        };
        self.client.simple_query(query).await.unwrap().into_iter().filter_map(cell).collect()
    }

    pub async fn holds(&self, condition: &str) -> bool {
        self.column(&format!("SELECT {condition}")).await == ["t"]
    }

    pub async fn version(&self) -> u32 {
        self.column("SHOW server_version_num").await[0].parse().unwrap()
    }

    pub async fn slots(&self) -> Vec<String> {
        self.column("SELECT slot_name FROM pg_replication_slots ORDER BY 1").await
    }

    /// Postgres's own JSON for each row, so that no decoder of ours is part of the oracle.
    pub async fn rows(&self, source: &str) -> Vec<Json> {
        let rows = self.column(&format!("SELECT to_jsonb(found) FROM {source} found")).await;
        let mut rows: Vec<Json> = rows.iter().map(|row| row.parse().unwrap()).collect();
        rows.sort_by_cached_key(Json::to_string);
        rows
    }

    /// Fills whole WAL segments with a table that is not published.
    pub async fn write_unpublished(&self, megabytes: u32) {
        self.run(&format!(
            "CREATE SCHEMA IF NOT EXISTS noise; CREATE TABLE IF NOT EXISTS noise.log (line text);
             INSERT INTO noise.log SELECT repeat('x', 1000) FROM generate_series(1, {megabytes}000);
             SELECT pg_switch_wal()"
        ))
        .await;
    }
}

async fn open(url: &str) -> Client {
    let (client, connection) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(connection);
    client
}
