use std::time::Duration;

use syncline_local_postgres::Postgres;
use syncline_upstream::pgoutput::{self, Message};
use syncline_upstream::{
    Client, ConnectOptions, Error, Lsn, ReplicationClient, ReplicationStream, StreamEvent, connect,
};
use tokio::time::{sleep, timeout};
use tokio_postgres::SimpleQueryMessage;

pub const DEADLINE: Duration = Duration::from_secs(60);

/// A server and a superuser's connection to it.
pub struct Database {
    pub admin: Client,
    pub postgres: Postgres,
}

impl Database {
    pub async fn start(settings: &[(&str, &str)]) -> Self {
        Self::open(Postgres::temporary(settings).unwrap()).await
    }

    pub async fn open(postgres: Postgres) -> Self {
        let admin = connect(&postgres.url("postgres").parse().unwrap()).await.unwrap();
        admin.batch_execute("SET search_path = public").await.unwrap();
        Self { admin, postgres }
    }

    pub fn options(&self) -> ConnectOptions {
        self.postgres.url("postgres").parse().unwrap()
    }

    pub fn url(&self, credentials: &str) -> String {
        format!("postgres://{credentials}@127.0.0.1:{}/postgres", self.postgres.port())
    }

    pub async fn run(&self, sql: &str) {
        self.admin.batch_execute(sql).await.unwrap_or_else(|error| panic!("{sql:.500}: {error:?}"));
    }

    pub async fn wait_until(&self, condition: &str) {
        let poll = async {
            while scalar(&self.admin, &format!("SELECT coalesce(({condition}), false)")).await
                != "t"
            {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(DEADLINE, poll).await.unwrap_or_else(|_| panic!("never true: {condition}"));
    }

    /// Replaces `pg_hba.conf` for everyone but the superuser.
    pub async fn restart_with_rules(self, rules: &str) -> Self {
        let mut postgres = self.postgres;
        let rules = format!("host all postgres 127.0.0.1/32 scram-sha-256\n{rules}\n");
        std::fs::write(postgres.data_dir().join("pg_hba.conf"), rules).unwrap();
        postgres.restart().unwrap();
        Self::open(postgres).await
    }

    /// Streams every table from now on, through the slot `slot`.
    pub async fn stream(&self) -> ReplicationStream {
        self.run(r#"CREATE PUBLICATION "it's ""all""\" FOR ALL TABLES"#).await;
        let mut client = ReplicationClient::connect(&self.options()).await.unwrap();
        let create = "CREATE_REPLICATION_SLOT slot LOGICAL pgoutput NOEXPORT_SNAPSHOT";
        client.simple_query(create).await.unwrap();
        client.start("slot", Lsn(0), &[r#"it's "all"\"#.into()]).await.unwrap()
    }
}

pub async fn scalar(client: &tokio_postgres::Client, sql: &str) -> String {
    let replies = client.simple_query(sql).await.unwrap();
    let first = replies.iter().find_map(|reply| match reply {
        SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    first.unwrap().to_owned()
}

/// Asks over both kinds of connection, which must agree on the answer or on the failure.
pub async fn ask_both(options: &ConnectOptions, sql: &str) -> Result<String, Error> {
    let ordinary = async { Ok(scalar(&*connect(options).await?, sql).await) }.await;
    let replication: Result<_, Error> = async {
        let mut client = ReplicationClient::connect(options).await?;
        client.identify_system().await?;
        Ok(client.simple_query(sql).await?[0][0].clone().unwrap())
    }
    .await;
    assert_eq!(format!("{ordinary:?}"), format!("{replication:?}"));
    ordinary
}

/// The pgoutput messages up to and including the next commit.
pub async fn next_transaction(stream: &mut ReplicationStream) -> Vec<bytes::Bytes> {
    let mut payloads = Vec::new();
    loop {
        let event = timeout(DEADLINE, stream.next()).await.unwrap().unwrap();
        if let StreamEvent::Data { payload, .. } = event {
            payloads.push(payload.clone());
            if matches!(pgoutput::decode(&payload).unwrap(), Message::Commit { .. }) {
                return payloads;
            }
        }
    }
}

pub fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}
