use syncline_local_postgres::{Options, Postgres};
use syncline_model::advice;
use syncline_upstream::check::{Report, check, explain};
use syncline_upstream::{DialError, Error, Lsn, ReplicationClient, Scope, connect};
use tokio_postgres::error::SqlState;

use crate::support::{Database, ask_both, free_port, scalar};

/// A name that is only safe when quoted.
const ROLE: &str = r#""Sync ""er""""#;
const CREDENTIALS: &str = "Sync%20%22er%22:p";

pub fn scope() -> Scope {
    Scope {
        cluster_id: "c1".into(),
        app_id: "zero".into(),
        shard: 0,
        publications: Vec::new(),
        views: Vec::new(),
    }
}

async fn run(url: &str) -> Report {
    check(&url.parse().unwrap(), &scope()).await
}

/// Blockers are marked with `!`.
pub fn codes(report: &Report) -> String {
    let codes =
        report.findings.iter().map(|f| format!("{}{}", f.code, ["", "!"][f.blocking as usize]));
    codes.collect::<Vec<_>>().join(" ")
}

fn fix<'a>(report: &'a Report, code: &str) -> &'a str {
    report.findings.iter().find(|finding| finding.code == code).expect(code).fix.as_ref().unwrap()
}

async fn apply_fixes(db: &Database, report: &Report) {
    for fix in report.findings.iter().filter_map(|finding| advice::sql(finding.fix.as_ref()?)) {
        db.run(fix).await;
    }
}

#[tokio::test]
async fn one_run_lists_everything_with_each_providers_fix_and_changes_nothing() {
    let settings = [
        ("wal_level", "replica"),
        ("max_replication_slots", "1"),
        ("max_wal_senders", "0"),
        ("autovacuum", "off"),
    ];
    let db = Database::start(&settings).await;
    db.run(&format!("CREATE ROLE {ROLE} LOGIN PASSWORD 'p'; CREATE TABLE log (line text)")).await;
    db.run("SELECT pg_create_physical_replication_slot('old')").await;
    let url = db.url(CREDENTIALS) + "?schema=public";

    // Every change to a database takes a transaction id, except one to a slot.
    let state = "SELECT pg_current_snapshot() || ' ' || count(*) FROM pg_replication_slots";
    let before = scalar(&db.admin, state).await;
    let report = run(&url).await;
    assert_eq!(scalar(&db.admin, state).await, before);

    let expected = "wal_level! no_free_slot! no_replication_right! no_free_sender! no_create_right! \
                    no_key ignored_parameter";
    assert_eq!(codes(&report), expected);
    assert!(report.findings[1].message.contains(r#""old""#));
    for code in ["wal_level", "no_free_slot", "no_free_sender"] {
        db.run(fix(&report, code)).await;
    }
    let pending = "SELECT string_agg(name || '=' || setting, ' ' ORDER BY name) \
                   FROM pg_file_settings WHERE sourcefile LIKE '%auto.conf'";
    let expected = "max_replication_slots=11 max_wal_senders=10 wal_level=logical";
    assert_eq!(scalar(&db.admin, pending).await, expected);

    for (role, setting, grant) in [
        ("azure_pg_admin", "server parameter wal_level", "REPLICATION;"),
        ("cloudsqlsuperuser", "cloudsql.logical_decoding", "REPLICATION;"),
        ("neon_superuser", "Neon console", "Neon console"),
        ("rds_replication", "rds.logical_replication", "GRANT rds_replication TO"),
    ] {
        db.run(&format!("CREATE ROLE {role}")).await;
        let report = run(&url).await;
        assert!(fix(&report, "wal_level").contains(setting), "{report:?}");
        assert!(fix(&report, "no_replication_right").contains(grant), "{report:?}");
        db.run(&format!("DROP ROLE {role}")).await;
    }
}

#[tokio::test]
async fn running_the_fixes_as_given_clears_the_findings() {
    let db = Database::start(&[]).await;
    db.run(&format!(
        r#"CREATE ROLE {ROLE} LOGIN PASSWORD 'p';
           ALTER ROLE {ROLE} SET default_transaction_read_only = on;
           CREATE ROLE app;
           GRANT CREATE ON SCHEMA public TO app;
           CREATE SCHEMA zero_0 AUTHORIZATION app;
           CREATE TABLE zero_0.syncline_client_schemas ();
           DO $$ DECLARE f regprocedure; BEGIN
             FOR f IN SELECT oid FROM pg_proc WHERE proname = 'pg_logical_emit_message' LOOP
               EXECUTE format('REVOKE EXECUTE ON FUNCTION %s FROM PUBLIC', f);
             END LOOP;
           END $$;
           SET ROLE app;
           CREATE TABLE zero_0.clients (id text PRIMARY KEY);
           CREATE TABLE "a""; DROP TABLE b; --" (id int PRIMARY KEY);
           CREATE TABLE b (id int PRIMARY KEY, outline polygon);
           RESET ROLE;"#
    ))
    .await;
    let url = db.url(CREDENTIALS);
    let report = run(&url).await;
    let expected = "no_replication_right! no_create_right! read_only! no_schema_right! \
                    no_table_right! no_message_right! not_owner! not_owner";
    assert_eq!(codes(&report), expected);

    apply_fixes(&db, &report).await;
    let report = run(&url).await;
    assert_eq!(codes(&report), "skipped_columns");
    assert!(report.findings[0].message.contains(r#""b" syncs without "outline""#));
    assert_eq!(report.tables, [r#"a"; DROP TABLE b; --"#, "b"]);

    db.run("DROP TABLE b; CREATE PUBLICATION syncline_c1").await;
    let scope = Scope { publications: vec!["Mine".into()], ..scope() };
    let report = check(&url.parse().unwrap(), &scope).await;
    assert_eq!(codes(&report), "publication_not_owned! missing_publication!");
    apply_fixes(&db, &report).await;
    db.run(r#"CREATE PUBLICATION "Mine""#).await;
    let report = check(&url.parse().unwrap(), &scope).await;
    assert_eq!((&*codes(&report), report.nothing_to_sync.is_some()), ("", true));
}

#[tokio::test]
async fn row_security_is_found_before_a_copy_and_never_filters_one() {
    let db = Database::start(&[]).await;
    db.run(&format!(
        "CREATE ROLE {ROLE} LOGIN REPLICATION PASSWORD 'p';
         GRANT CREATE ON DATABASE postgres TO {ROLE};
         CREATE TABLE guarded AS SELECT 1 AS id;
         ALTER TABLE guarded ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY,
           FORCE ROW LEVEL SECURITY, OWNER TO {ROLE};"
    ))
    .await;
    let url = db.url(CREDENTIALS);
    let report = run(&url).await;
    assert_eq!(codes(&report), "row_security");
    assert!(report.findings[0].message.contains(r#""guarded""#) && report.tables.is_empty());
    let client = connect(&url.parse().unwrap()).await.unwrap();
    let refused = client.simple_query("TABLE public.guarded").await.unwrap_err();
    assert_eq!(refused.code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));

    apply_fixes(&db, &report).await;
    assert_eq!(run(&url).await, Report { tables: vec!["guarded".into()], ..Report::default() });
    assert_eq!(scalar(&client, "TABLE public.guarded").await, "1");
}

#[tokio::test]
async fn notes_name_sensitive_columns_and_a_narrower_publication_until_it_is_used() {
    let db = Database::start(&[]).await;
    db.run(
        "CREATE TABLE users (id int PRIMARY KEY, name text, email text, password_hash text);
         CREATE TABLE posts (id int PRIMARY KEY);
         CREATE PUBLICATION everything FOR ALL TABLES;
         CREATE PUBLICATION _zero_public_0 FOR TABLES IN SCHEMA public;
         CREATE PUBLICATION as_wide FOR TABLE users, posts;
         CREATE PUBLICATION empty;
         CREATE PUBLICATION inserts FOR TABLE posts WITH (publish = 'insert');
         CREATE PUBLICATION supabase_realtime FOR TABLE posts;
         CREATE SCHEMA other_0; CREATE TABLE other_0.clients (id int PRIMARY KEY);
         CREATE PUBLICATION syncline_other FOR TABLE posts, other_0.clients;
         CREATE PUBLICATION to_sync FOR TABLE users (id, name), posts",
    )
    .await;
    let report = check(&db.options(), &scope()).await;
    assert_eq!(codes(&report), "");
    let [personal, narrower] = &report.notes[..] else { panic!("{report:?}") };
    assert_eq!((personal.code, narrower.code), ("personal_columns", "narrower_publication"));
    assert!(personal.message.contains(r#"for them: "users"."email". "#), "{personal:?}");
    assert!(personal.message.ends_with(r#"copies: "users"."password_hash"."#), "{personal:?}");
    assert!(narrower.message.ends_with(r#"publication: "to_sync"."#), "{narrower:?}");

    for (publication, expected) in [("to_sync", &[][..]), ("as_wide", &["personal_columns"])] {
        let scope = Scope { publications: vec![publication.into()], ..scope() };
        let notes = check(&db.options(), &scope).await.notes;
        assert_eq!(Vec::from_iter(notes.iter().map(|note| note.code)), expected);
    }
}

#[tokio::test]
async fn the_advised_replica_identity_keeps_the_table_writable() {
    let db = Database::start(&[]).await;
    db.run(
        "CREATE TABLE links (a int NOT NULL, b int NOT NULL); CREATE UNIQUE INDEX ab ON links (a, b);
         CREATE TABLE listed (id int NOT NULL UNIQUE, private text);
         CREATE PUBLICATION p FOR TABLE links, listed (id)",
    )
    .await;
    let scope = Scope { publications: vec!["p".into()], ..scope() };
    let report = check(&db.options(), &scope).await;
    assert_eq!(codes(&report), "no_replica_identity no_replica_identity");
    apply_fixes(&db, &report).await;
    // What Prisma 6 does to its join tables.
    db.run("ALTER TABLE links ADD PRIMARY KEY (a, b); DROP INDEX ab").await;
    db.run("DELETE FROM links; DELETE FROM listed").await;
    let report = check(&db.options(), &scope).await;
    assert_eq!((&*codes(&report), report.tables.join(" ")), ("", "links listed".into()));
}

#[tokio::test]
async fn a_cluster_is_not_blocked_by_its_own_slot_and_sender() {
    let db = Database::start(&[("max_replication_slots", "1"), ("max_wal_senders", "1")]).await;
    db.run("SELECT pg_create_logical_replication_slot('syncline_c1_a', 'pgoutput')").await;
    let client = ReplicationClient::connect(&db.options()).await.unwrap();
    let _stream = client.start("syncline_c1_a", Lsn(0), &["any".into()]).await.unwrap();
    assert_eq!(codes(&check(&db.options(), &scope()).await), "no_free_sender");
    let another = Scope { cluster_id: "c2".into(), ..scope() };
    assert_eq!(codes(&check(&db.options(), &another).await), "no_free_slot! no_free_sender!");
}

#[tokio::test]
async fn what_zero_cache_left_is_listed_only_once_it_has_stopped() {
    let db = Database::start(&[]).await;
    for slot in ["zero_0_a", "zero_0_1700000000", "shop_2", "zero_01", "debezium"] {
        db.run(&format!("SELECT pg_create_logical_replication_slot('{slot}', 'pgoutput')")).await;
    }
    db.run(
        "CREATE PUBLICATION _shop_metadata_2;
         CREATE FUNCTION noop() RETURNS event_trigger LANGUAGE plpgsql AS 'BEGIN END';
         CREATE EVENT TRIGGER zero_ddl_start_0 ON ddl_command_start EXECUTE FUNCTION noop();
         CREATE EVENT TRIGGER zero_ddl_end_0 ON ddl_command_end EXECUTE FUNCTION noop();
         CREATE EVENT TRIGGER audit ON ddl_command_end EXECUTE FUNCTION noop();",
    )
    .await;
    let zero_cache = ReplicationClient::connect(&db.options()).await.unwrap();
    let stream = zero_cache.start("zero_0_a", Lsn(0), &["any".into()]).await.unwrap();
    let report = check(&db.options(), &scope()).await;
    assert_eq!(codes(&report), "zero_cache_slot");
    assert_eq!(fix(&report, "zero_cache_slot"), "SELECT pg_drop_replication_slot('shop_2');");

    drop(stream);
    db.wait_until("SELECT NOT bool_or(active) FROM pg_replication_slots").await;
    apply_fixes(&db, &check(&db.options(), &scope()).await).await;
    let left = "SELECT string_agg(name, ' ' ORDER BY name) FROM (SELECT evtname FROM \
                pg_event_trigger UNION SELECT slot_name FROM pg_replication_slots) AS kept (name)";
    assert_eq!(scalar(&db.admin, left).await, "audit debezium zero_01");
}

#[tokio::test]
async fn each_way_of_being_turned_away_has_its_own_advice() {
    let db = Database::start(&[]).await;
    db.run("CREATE DATABASE legacy ENCODING 'SQL_ASCII' TEMPLATE template0").await;
    db.run(
        "CREATE ROLE u LOGIN PASSWORD 'p';
         CREATE ROLE locked PASSWORD 'p';
         CREATE ROLE crowded LOGIN PASSWORD 'p' CONNECTION LIMIT 0;
         REVOKE CONNECT ON DATABASE legacy FROM PUBLIC;",
    )
    .await;
    let db = db.restart_with_rules("host all stranger all reject\nhost all all all md5").await;
    let closed = format!("hostaddr=127.0.0.1 port={} user=u", free_port());
    for (url, expected) in [
        (db.url("u:hunter2"), "login_failed!"),
        (db.url("u"), "password_missing!"),
        (db.url("locked:p"), "login_not_allowed!"),
        (db.url("stranger:p"), "login_not_allowed!"),
        (db.url("crowded:p"), "too_many_connections!"),
        (db.url("u:p") + "?dbname=absent", "unknown_database!"),
        (db.url("u:p") + "?dbname=legacy", "no_connect_right!"),
        (db.url("u:p") + "?sslmode=require", "tls_not_offered!"),
        (db.postgres.url("legacy"), "sql_ascii"),
        (closed.clone(), "connection_refused!"),
        (closed + " host=ep-1-pooler.aws.neon.tech", "connection_refused! pooler!"),
    ] {
        let report = run(&url).await;
        assert_eq!(codes(&report), expected, "{url}");
        assert!(report.findings[0].fix.is_some() && !format!("{report:?}").contains("hunter"));
    }

    let supabase = "postgres://u@db.project.supabase.co/d".parse().unwrap();
    let finding = explain(&Error::Dial(DialError::NoIpv6Route), &supabase);
    assert!(
        finding.message.contains("no IPv6 route") && finding.fix.unwrap().contains("IPv4 add-on")
    );
}

#[tokio::test]
async fn a_standby_is_refused_alone_and_passed_over_in_a_list() {
    let db = Database::start(&[]).await;
    let folder = tempfile::tempdir().unwrap();
    db.postgres.give_to_server(folder.path()).unwrap();
    let data_dir = folder.path().join("standby");
    let mut backup = db.postgres.command("pg_basebackup");
    let backup = backup.args(["-R", "-N", "-c", "fast", "-D"]).arg(&data_dir).output().unwrap();
    assert!(backup.status.success(), "{backup:?}");
    let standby = Postgres::start(Options { data_dir, ..Options::default() }).unwrap();
    assert_eq!(codes(&run(&standby.url("postgres")).await), "standby!");

    let both = db.postgres.url("postgres").replace('@', &format!("@127.0.0.1:{},", standby.port()));
    assert_eq!(ask_both(&both.parse().unwrap(), "SELECT pg_is_in_recovery()").await.unwrap(), "f");
}
