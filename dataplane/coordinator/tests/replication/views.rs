//! Views: exact values, first computations, migrations, limits and verification.

use std::time::Duration;

use serde_json::json;
use syncline_coordinator::Config;
use syncline_model::replication::{ViewState, ViewStatus};

use crate::support::{Database, Engine, rows_at};

const SCORES: &str = "
    CREATE TABLE scores (id int PRIMARY KEY, team int NOT NULL, points int);
    INSERT INTO scores SELECT n, n % 3, n FROM generate_series(1, 9) n;
    CREATE VIEW totals AS
        SELECT team, count(*) AS n, sum(points) AS total, max(points) AS best FROM scores GROUP BY team";

fn with_views(database: &Database, views: &[&str]) -> Config {
    Config { views: views.iter().map(|&name| name.to_owned()).collect(), ..database.config() }
}

async fn in_state(engine: &Engine, name: &str, state: ViewState) -> ViewStatus {
    let is_it = |view: &ViewStatus| view.name == name && view.state == state;
    let status = engine.status_when(|status| status.views.iter().any(is_it)).await;
    status.views.into_iter().find(is_it).unwrap()
}

/// Every pair of some awkward values of each type.
const PAIRS: &str = r#"
    CREATE TYPE mood AS ENUM ('glad', 'sad');
    CREATE TABLE single (id serial PRIMARY KEY, n numeric, i bigint, f float8, r real, t timestamptz,
        d date, j jsonb, k json, s varchar(12), c char(4), m mood, u uuid, a int[]);
    INSERT INTO single (n, i, f, r, t, d, j, k, s, c, m, u, a) VALUES
        (0.10, 1, 0.1, 0.1, '2024-03-31 01:30:00.000001Z', '2024-02-29', '{"a": [1.50, {"b": "x\ny"}], "n": 1}',
            '{"a" : 1, "a": [ 2, "\u00e9" ]}', ' 12 ', 'ab', 'glad', 'a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11', '{1}'),
        (-123456789012345678901234567890.5, -9007199254740993, -2.5, 3.5, '2024-10-27 00:30Z', '0044-03-15 BC',
            '[1.5, "n", [2]]', '[null]', '-7', 'ab  ', 'sad', NULL, '{}'),
        (0.00000000000000000003, 4000000000, 1e15, -1e-3, '2024-10-27 01:30Z', '12345-12-31', 'null', 'null', '+0', '', NULL, NULL, NULL),
        (10000, 7, 123456789.123456789, 16777216, '12000-07-01 23:59:59.999999Z', 'infinity', '"n"', '"s"', '99', 'é', 'sad', NULL, NULL),
        ('NaN', -1, 'NaN', 'Infinity', '-infinity', '1970-01-01', '{"n": 1.0}', '{}', NULL, NULL, NULL, NULL, NULL),
        ('Infinity', NULL, '-Infinity', NULL, '0100-01-01 BC', NULL, '1.50', '1e3', NULL, NULL, NULL, NULL, NULL),
        (0.1, 3, 0.5, 1, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);"#;

/// One expression on each line, over two rows of `single`.
const EXPRESSIONS: &str = r#"
    x.n || ' ' || (x.n + y.n) || ' ' || (x.n - y.n) || ' ' || x.n * y.n
    x.n / y.n || ' ' || x.n % y.n || ' ' || x.i / y.n || ' ' || x.i::numeric / y.i
    round(x.n) || ' ' || round(x.n, -2) || ' ' || round(x.n, 3) || ' ' || abs(-x.n)
    concat(x.n < y.n, x.n = y.n, x.f <= y.f, x.r = y.f, x.i > y.n, x.c = y.c, x.m <> y.m, x.t >= y.t, x.j = y.j)
    x.i / y.i || ' ' || x.i % y.i || ' ' || (x.i + y.id) || ' ' || -x.i || ' ' || (x.i / 7.0)::numeric(30, 2)
    x.f::numeric || ' ' || x.r::numeric || ' ' || (x.f * y.f + x.r / y.r)::numeric
    x.r + y.r
    x.n::float8 / y.i
    CASE WHEN abs(x.f) < 1e9 THEN x.f::int + x.r::int END
    x.s::int + y.s::numeric + length(x.s::varchar(2))
    CASE x.s WHEN '99' THEN 1 WHEN '-7' THEN 2.5 END
    x.s IN ('99', '-7') OR x.id NOT IN (1, 2, NULL) AND x.id = ANY ('{3,4}')
    x.s LIKE '%9' OR x.s COLLATE "C" < y.s OR x.s::text COLLATE "C" = upper(y.s)
    concat(x.c, '|', x.c::text, x.m, x.u, (x.i > 1)::int, x.a IS NULL, x.n IS DISTINCT FROM y.n, (x.i > 1) IS NOT TRUE)
    coalesce(nullif(x.n, y.n), greatest(x.i, y.i), least(x.id, y.id))::text
    x.u = ('{' || upper(y.u::text) || '}')::uuid AND x.m = 'glad' AND x.c = 'ab'
    x.a
    x.j -> 'a'
    concat(x.j ->> 0, '|', x.j -> -1, '|', x.j #>> '{a,1,b}', '|', x.j #> '{a,0}', '|', x.j #>> '{}', '|', x.j ->> 'n')
    concat(x.k -> 'a', '|', x.k #>> '{a,1}', '|', x.k ->> 0, '|', x.k)
    concat(x.j @> y.j, x.j <@ y.j, x.j @> '{"a": [{}]}', x.j @> '[[2]]', x.j @> '[2]', x.j ? 'n', jsonb_typeof(x.j))
    CASE jsonb_typeof(x.j) WHEN 'number' THEN x.j::numeric + x.j::int WHEN 'array' THEN jsonb_array_length(x.j) END
    date_trunc('day', x.t, 'Europe/Paris')
    date_trunc('hour', x.t, 'Asia/Kolkata')
    date_trunc('week', x.t, 'UTC')
    date_trunc('quarter', x.t AT TIME ZONE 'America/New_York')
    (x.t AT TIME ZONE 'UTC' + interval '1 day 1 hour' - interval '1 day') AT TIME ZONE 'Europe/Paris'
    (x.t AT TIME ZONE 'UTC')::date + y.id
    x.d::timestamp < y.t AT TIME ZONE 'UTC' OR x.d > '2000-01-01'
    CASE WHEN x.d < 'infinity' AND y.d < 'infinity' THEN x.d - y.d END"#;

/// Whole queries over `single`, with the key `id`.
const QUERIES: &str = "
    SELECT 1 AS id, sum(n)::text a, avg(n)::text b, sum(i)::text c, avg(i)::text d, min(n)::text e, max(t) f FROM single WHERE id < 5
    SELECT 1 AS id, sum(n) FILTER (WHERE id <> 5)::text a, count(DISTINCT n) b, count(DISTINCT c) c, bool_and(i > 0) d FROM single
    SELECT n AS id, count(*) FROM single WHERE n < 1e6 GROUP BY n
    SELECT date_trunc('year', t, 'UTC') AS id, count(*) FROM single WHERE t IS NOT NULL GROUP BY 1
    SELECT x.id, x.k, count(y.id) FROM single y RIGHT JOIN single x ON x.n = y.n AND x.i < y.i GROUP BY x.id
    SELECT id, x.i FROM single x JOIN single y USING (id), (SELECT max(i) FROM single) top1 WHERE y.i < max
    SELECT id, q FROM (SELECT id, 6 / (id - 1) AS q FROM single) guarded WHERE id > 1";

#[tokio::test(flavor = "multi_thread")]
async fn values_are_exactly_those_of_postgres() {
    let database = Database::new(PAIRS).await;
    let pairs = |expression| {
        format!("SELECT x.id, y.id AS other, {expression} AS value FROM single x, single y")
    };
    let lines = |text: &'static str| text.lines().skip(1).map(str::trim);
    let queries =
        Vec::from_iter(lines(EXPRESSIONS).map(pairs).chain(lines(QUERIES).map(str::to_owned)));
    let mut config = database.config();
    for (n, query) in queries.iter().enumerate() {
        // Postgres's own rows reach the replica as a table, converted as any table's are.
        database
            .run(&format!(
                "CREATE VIEW v{n} AS {query}; CREATE TABLE t{n} AS TABLE v{n};
                 ALTER TABLE t{n} ADD PRIMARY KEY (id{})",
                if query.contains("AS other") { ", other" } else { "" }
            ))
            .await;
        config.views.push(format!("v{n}"));
    }
    let engine = Engine::synced(config).await;
    let mut wrong = Vec::new();
    for (n, query) in queries.iter().enumerate() {
        let status = engine.status().views.into_iter().find(|view| view.name == format!("v{n}"));
        let (ours, theirs) = (engine.rows(&format!("v{n}")), engine.rows(&format!("t{n}")));
        if ours != theirs {
            let difference = ours.iter().zip(&theirs).find(|(ours, theirs)| ours != theirs);
            wrong.push(format!("{query}\n  {:?}\n  {difference:?}", status.unwrap().problem));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_fails_for_as_long_as_postgres_would_raise() {
    let database =
        Database::new("CREATE TABLE t (id int PRIMARY KEY, s text); INSERT INTO t VALUES (1, '1')")
            .await;
    let cases = [
        ("1 / s::int", "0"),
        ("s::int + 1", "2147483647"),
        ("s::smallint", "32768"),
        ("s::numeric(3, 1)", "99.95"),
        ("s::float8 * 1e300", "1e10"),
        ("s::real", "1e-50"),
        ("s::boolean", "o"),
        ("s::numeric::bigint", "NaN"),
        // Postgres reads these since version 16.
        ("s::bigint", "1_000"),
        ("s::numeric", "-0b101"),
    ];
    let mut config = database.config();
    for (n, (expression, _)) in cases.iter().enumerate() {
        database.run(&format!("CREATE VIEW v{n} AS SELECT id, {expression} AS x FROM t")).await;
        config.views.push(format!("v{n}"));
    }
    let (engine, session) = (Engine::synced(config).await, database.session().await);
    for value in cases.iter().map(|case| case.1).chain(["1"]) {
        database.run(&format!("UPDATE t SET s = '{value}'")).await;
        engine.settle().await;
        for view in engine.status().views {
            let raises = session.batch_execute(&format!("TABLE {}", view.name)).await.is_err();
            let table = engine.head().replica.catalog().tables[&view.name].clone();
            assert_eq!(
                (view.state == ViewState::Failed, table.failure.is_some()),
                (raises, raises),
                "{value}: {view:?}"
            );
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn no_version_has_a_view_that_disagrees_with_its_table() {
    let database = Database::new(SCORES).await;
    database.run("INSERT INTO scores SELECT n, n % 3, 1 FROM generate_series(10, 5000) n").await;
    let engine = Engine::start(with_views(&database, &["totals"]));
    let migrations = [
        "ALTER TABLE scores ADD note text DEFAULT 'none'",
        "CREATE OR REPLACE VIEW totals AS SELECT team, count(*) AS n, sum(points) AS total,
            min(points) AS best, count(note) AS notes FROM scores GROUP BY team",
        "ALTER TABLE scores ADD luck float8 DEFAULT random()",
        "DELETE FROM scores WHERE id > 100; TRUNCATE scores",
    ];
    for (round, migration) in migrations.iter().enumerate() {
        // These writes race the view's computation.
        for n in 0..20 {
            let id = 6000 + round * 100 + n;
            let write = format!(
                "INSERT INTO scores VALUES ({id}, 7, 2); UPDATE scores SET team = 8 WHERE id = {n} * 240"
            );
            database.run(&write).await;
        }
        engine.assert_equals(&database, &["totals"]).await;
        database.run(migration).await;
    }
    engine.assert_equals(&database, &["totals"]).await;

    let (head, mut compared) = (engine.head(), 0);
    for version in 1..=head.version {
        let catalog = head.replica.catalog_at(version).unwrap();
        if catalog.tables.get("totals").is_some_and(|view| view.is_readable()) {
            assert!(!catalog.tables["scores"].behind);
            let totals = rows_at(&head.replica, version, "totals");
            let counted: u64 = totals.iter().map(|row| row["n"].as_u64().unwrap()).sum();
            assert_eq!(
                counted,
                rows_at(&head.replica, version, "scores").len() as u64,
                "at {version}"
            );
            compared += 1;
        }
    }
    assert!(compared >= migrations.len());
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_definition_behind_a_lock_holds_only_the_views_readers() {
    let database =
        Database::new(&format!("{SCORES}; CREATE TABLE notes (id int PRIMARY KEY)")).await;
    let config = with_views(&database, &["public.totals"]);
    Engine::synced(config.clone()).await.stop().await;
    let migration = database.session().await;
    migration.batch_execute("BEGIN; LOCK TABLE scores").await.unwrap();
    database.run("INSERT INTO notes VALUES (1)").await;

    let engine = Engine::start(config);
    crate::support::eventually("only the view is behind", async || {
        engine.repairing().await.is_some_and(|behind| behind == ["totals"])
    })
    .await;
    assert!(engine.is_behind("totals"));
    assert_eq!(engine.rows("notes"), [json!({"id": 1})]);
    let kept = engine.table_id("totals");
    migration.batch_execute("ROLLBACK").await.unwrap();
    engine.assert_equals(&database, &["totals"]).await;
    assert_eq!(engine.table_id("totals"), kept);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_table_that_only_a_view_needs_is_stored_in_part_and_cannot_be_read() {
    let database = Database::new(
        "CREATE SCHEMA hr; CREATE TABLE hr.pay (id int PRIMARY KEY, amount numeric NOT NULL, note text);
         INSERT INTO hr.pay VALUES (1, 0.1, 'private'), (2, 0.2, 'private');
         CREATE VIEW payroll AS SELECT 1 AS id, sum(amount) AS total FROM hr.pay",
    )
    .await;
    let engine = Engine::synced(with_views(&database, &["payroll"])).await;
    database.run("INSERT INTO hr.pay VALUES (3, 0.4, 'private')").await;
    engine.settle().await;
    assert_eq!(engine.rows("payroll"), [json!({"id": 1, "total": 0.7})]);
    let table = engine.head().replica.catalog().tables["hr.pay"].clone();
    assert!(!table.is_readable() && table.column("amount").is_none());
    assert_eq!(table.origin.unsynced_columns, ["note"]);
    engine.stop().await;

    let engine = Engine::synced(database.config()).await;
    assert_eq!((engine.table_id("payroll"), engine.table_id("hr.pay")), (None, None));
    assert!(
        database
            .holds("NOT EXISTS (SELECT FROM pg_publication_tables WHERE schemaname = 'hr')")
            .await
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_view_whose_owner_is_under_row_security_is_refused() {
    let secured = "CREATE ROLE guest; ALTER VIEW totals OWNER TO guest; ALTER TABLE scores ENABLE ROW LEVEL SECURITY";
    let database = Database::new(&format!("{SCORES}; {secured}")).await;
    let engine = Engine::synced(with_views(&database, &["totals", "scores"])).await;
    let problem = in_state(&engine, "totals", ViewState::Refused).await.problem.unwrap();
    assert!(problem.message.contains("row-level security"), "{problem}");
    database.run("ALTER VIEW totals SET (security_invoker)").await;
    engine.assert_equals(&database, &["totals", "scores"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_recursion_that_never_ends_fails_alone_and_recovers() {
    let database = Database::new(
        "CREATE TABLE edges (parent int, child int, PRIMARY KEY (parent, child));
         INSERT INTO edges VALUES (1, 2), (2, 1);
         CREATE VIEW depths AS WITH RECURSIVE r (id, depth) AS (
             SELECT 1, 0 UNION SELECT child, depth + 1 FROM r JOIN edges ON parent = id) TABLE r",
    )
    .await;
    let config = Config { view_limit_bytes: 100_000, ..with_views(&database, &["depths"]) };
    let engine = Engine::synced(config).await;
    in_state(&engine, "depths", ViewState::Failed).await;
    engine.problem("view_failed").await;
    database.run("DELETE FROM edges WHERE parent = 2").await;
    engine.assert_equals(&database, &["edges"]).await;
    in_state(&engine, "depths", ViewState::Live).await;
    engine.assert_equals(&database, &["depths"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_large_view_is_verified_by_its_keys_a_part_at_a_time() {
    let database = Database::new(
        "CREATE TABLE events (id int PRIMARY KEY, at timestamptz NOT NULL, rate real NOT NULL);
         INSERT INTO events SELECT n, to_timestamp(n * 3601.5), n / 10.0 FROM generate_series(1, 1200) n;
         CREATE VIEW hours AS SELECT at, rate, count(*) FROM events GROUP BY at, rate",
    )
    .await;
    let config = Config {
        verify_interval: Duration::from_millis(50),
        verify_rows_per_second: 100_000,
        ..with_views(&database, &["hours"])
    };
    let engine = Engine::synced(config).await;
    let mut verified_at = None;
    for _ in 0..3 {
        let status = engine.status_when(|status| status.views[0].verified_at > verified_at).await;
        assert_eq!((status.views[0].rows, status.counters.verification_differences), (1200, 0));
        verified_at = status.views[0].verified_at;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_write_that_changes_too_much_of_a_view_does_not_hold_up_the_stream() {
    let database = Database::new(
        "CREATE TABLE points (id int PRIMARY KEY, x int NOT NULL);
         INSERT INTO points SELECT n, n FROM generate_series(1, 3) n;
         CREATE VIEW pairs AS SELECT a.id FROM points a JOIN points b ON a.x = b.x AND a.id + b.id < 0 GROUP BY a.id",
    )
    .await;
    let engine = Engine::synced(with_views(&database, &["pairs"])).await;
    let before = engine.table_id("pairs");
    database.run("INSERT INTO points SELECT n, 0 FROM generate_series(4, 1100) n").await;
    engine.handle.refresh().await.unwrap();
    assert_eq!(engine.rows("points").len(), 1100);
    assert_ne!(engine.table_id("pairs"), before);
    database.run("DELETE FROM points WHERE id > 3; INSERT INTO points VALUES (-9, 1)").await;
    in_state(&engine, "pairs", ViewState::Live).await;
    engine.assert_equals(&database, &["pairs"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verification_finds_a_row_that_a_small_view_lacks() {
    finds_a_missing_row(Database::new(SCORES).await).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn verification_finds_a_row_that_a_large_view_lacks() {
    let more = "INSERT INTO scores SELECT n, n, n FROM generate_series(10, 1300) n";
    finds_a_missing_row(Database::new(&format!("{SCORES}; {more}")).await).await;
}

async fn finds_a_missing_row(database: Database) {
    let config = Config {
        verify_interval: Duration::from_millis(50),
        verify_rows_per_second: 100_000,
        ..with_views(&database, &["totals"])
    };
    let engine = Engine::synced(config).await;
    let status = engine.status_when(|status| status.views[0].verified_at.is_some()).await;
    assert_eq!(status.counters.verification_differences, 0);

    let (replica, id) = (engine.head().replica, engine.table_id("totals").unwrap());
    tokio::task::block_in_place(|| {
        let mut tx = replica.begin().unwrap();
        tx.delete(id, &[syncline_query::Value::integer(1)].into_iter().collect()).unwrap();
        tx.commit(syncline_replica::Durability::Unsynced).unwrap();
    });
    engine.status_when(|status| status.counters.verification_differences > 0).await;
    engine.assert_equals(&database, &["totals"]).await;
}
