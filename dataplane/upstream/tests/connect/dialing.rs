use syncline_upstream::{ConnectOptions, DialError, Error, LoginError, ReplicationClient, connect};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_postgres::error::SqlState;

use crate::support::{Database, ask_both, free_port};

async fn user_at(text: &str) -> Result<String, Error> {
    ask_both(&text.parse().unwrap(), "SELECT current_user").await
}

#[tokio::test]
async fn awkward_passwords_log_in_by_every_method_and_never_show() {
    let db = Database::start(&[]).await;
    db.run(
        "CREATE ROLE scram LOGIN REPLICATION PASSWORD 'a:b';
         CREATE ROLE clear LOGIN REPLICATION PASSWORD 'p@ss#1/x';
         CREATE ROLE trusted LOGIN REPLICATION;
         SET password_encryption = md5;
         CREATE ROLE md5 LOGIN REPLICATION PASSWORD 'p@ss';",
    )
    .await;
    let db = db
        .restart_with_rules(
            "host all clear all password\nhost all trusted all trust\nhost all all all md5",
        )
        .await;
    for credentials in ["scram:a:b", "md5:p%40ss", "clear:p%40ss%231%2Fx", "trusted:"] {
        let user = credentials.split(':').next().unwrap();
        let pasted = format!("psql '{}?schema=public&connection_limit=5'\n", db.url(credentials));
        assert_eq!(user_at(&pasted).await.unwrap(), user);
    }
    for user in ["scram", "md5", "clear"] {
        let wrong = user_at(&db.url(&format!("{user}:hunter2"))).await.unwrap_err();
        assert!(wrong.is(&SqlState::INVALID_PASSWORD));
        assert!(!format!("{wrong} {wrong:?}").contains("hunter"));
        let missing = user_at(&db.url(user)).await;
        assert!(matches!(missing, Err(Error::Login(LoginError::NoPassword))), "{missing:?}");
    }
}

#[tokio::test]
async fn our_settings_beat_the_roles_and_the_strings() {
    let db = Database::start(&[]).await;
    db.run(
        "CREATE ROLE u LOGIN REPLICATION PASSWORD 'p';
         ALTER ROLE u SET statement_timeout = '1ms';
         ALTER ROLE u SET idle_session_timeout = '1h';
         ALTER ROLE u SET client_encoding = 'LATIN1';
         ALTER DATABASE postgres SET search_path = public;",
    )
    .await;
    if db.admin.server_version() >= 170_000 {
        db.run("ALTER ROLE u SET transaction_timeout = '1h'").await;
    }
    let url = db.url("u:p") + "?options=-c%20work_mem%3D7MB%20-c%20TimeZone=Asia/Tokyo";
    let sql = "SELECT string_agg(coalesce(current_setting(name, true), '0'), ' ') FROM unnest(
                 '{work_mem,TimeZone,statement_timeout,idle_session_timeout,transaction_timeout,
                   client_encoding,search_path,application_name}'::text[]) name";
    let settings = ask_both(&url.parse().unwrap(), sql).await.unwrap();
    assert_eq!(settings, "7MB UTC 0 0 0 UTF8 pg_catalog syncline");
}

#[tokio::test]
async fn errors_keep_their_code_and_hide_row_values() {
    let db = Database::start(&[]).await;
    let sql = "SELECT 'secret'::text::int";
    let mut replication = ReplicationClient::connect(&db.options()).await.unwrap();
    for error in [
        db.admin.batch_execute(sql).await.unwrap_err().into(),
        replication.simple_query(sql).await.unwrap_err(),
    ] {
        assert!(error.is(&SqlState::INVALID_TEXT_REPRESENTATION) && error.mentions("secret"));
        assert_eq!(error.to_string(), "Postgres reported an error (SQLSTATE 22P02)");
        assert!(!format!("{error:?}").contains("secret"));
    }
    assert_eq!(replication.identify_system().await.unwrap().timeline, 1);
}

#[tokio::test]
async fn a_statement_ends_when_its_client_is_dropped() {
    let db = Database::start(&[]).await;
    let sleeping = |count| {
        format!("SELECT count(*) = {count} FROM pg_stat_activity WHERE wait_event = 'PgSleep'")
    };
    let (both_asleep, sleep) = (sleeping(2), "SELECT pg_sleep(600)");
    let ordinary = connect(&db.options()).await.unwrap();
    let mut replication = ReplicationClient::connect(&db.options()).await.unwrap();
    tokio::select! {
        _ = ordinary.batch_execute(sleep) => panic!("woke up"),
        _ = replication.simple_query(sleep) => panic!("woke up"),
        () = db.wait_until(&both_asleep) => {}
    }
    drop((ordinary, replication));
    db.wait_until(&sleeping(0)).await;
}

#[tokio::test]
async fn reaches_ipv6_sockets_and_the_live_one_of_several_hosts() {
    let sockets = tempfile::tempdir().unwrap();
    std::fs::set_permissions(&sockets, std::os::unix::fs::PermissionsExt::from_mode(0o777))
        .unwrap();
    let directory = sockets.path().to_str().unwrap();
    let settings = [("listen_addresses", "127.0.0.1,::1"), ("unix_socket_directories", directory)];
    let db = Database::start(&settings).await;
    db.run("CREATE ROLE u LOGIN REPLICATION").await;
    let db = db.restart_with_rules("host all u all trust\nlocal all u trust").await;
    let port = db.postgres.port();
    let socket = format!("host={directory} port={port} user=u dbname=postgres sslmode=require");
    for text in [
        &format!("postgres://u@[::1]:{port}/postgres"),
        &format!("postgres://u@localhost:{port}/postgres"),
        &format!("postgres://u@127.0.0.1:{},127.0.0.1:{port}/postgres", free_port()),
        &socket,
    ] {
        assert_eq!(user_at(text).await.unwrap(), "u", "{text}");
    }

    let only_ipv6 = async |text: &str| {
        let options = text.parse::<ConnectOptions>().unwrap().restricted_to(|ip| ip.is_ipv6());
        ask_both(&options, "SELECT current_user").await
    };
    assert_eq!(only_ipv6(&format!("postgres://u@[::1]:{port}/postgres")).await.unwrap(), "u");
    for text in [db.url("u"), db.url("u").replace("127.0.0.1", "[::ffff:127.0.0.1]"), socket] {
        assert!(matches!(only_ipv6(&text).await, Err(Error::Dial(DialError::Forbidden))), "{text}");
    }
}

/// Answers each connection's first bytes with `reply`, and keeps it open.
async fn mock(reply: &'static [u8]) -> (String, tokio::sync::mpsc::UnboundedReceiver<Vec<u8>>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("postgres://u:p@{}/d", listener.local_addr().unwrap());
    let (heard, requests) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(async move {
        let mut open = Vec::new();
        while let Ok((mut socket, _)) = listener.accept().await {
            let mut request = Vec::with_capacity(4096);
            socket.read_buf(&mut request).await.unwrap();
            let _ = heard.send(request);
            socket.write_all(reply).await.unwrap();
            open.push(socket);
        }
    });
    (url, requests)
}

#[tokio::test]
async fn each_kind_of_wrong_address_is_named() {
    let closed = format!("postgres://u@127.0.0.1:{}/d", free_port());
    let silent = mock(b"").await.0 + "?connect_timeout=1";
    let web_server = mock(b"HTTP/1.1 400 Bad Request\r\n\r\n").await.0;
    for (url, cause) in [
        (closed, DialError::Refused),
        (silent, DialError::TimedOut),
        (web_server, DialError::NotPostgres),
    ] {
        assert!(
            matches!(user_at(&url).await, Err(Error::Dial(error)) if error == cause),
            "{cause}"
        );
    }
}

#[tokio::test]
async fn options_reach_a_proxy_that_routes_by_them() {
    let (url, mut requests) = mock(b"E\0\0\0\x15SFATAL\0C08004\0M\0\0").await;
    user_at(&(url + "?sslmode=disable&options=endpoint%3Dep-calm-1")).await.unwrap_err();
    for _ in 0..2 {
        let startup = String::from_utf8_lossy(&requests.recv().await.unwrap()).into_owned();
        assert!(startup.contains("\0options\0endpoint=ep-calm-1 -c "), "{startup}");
    }
}
