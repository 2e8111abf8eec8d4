//! `syncline api` and `syncline staff`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};
use syncline_local_postgres::Postgres;

use crate::harness::{APP, eventually};
use crate::sql;

const CLUSTERS: &str = "/v1/orgs/acme/clusters";
const STATE: &str =
    "SELECT (SELECT count(*) FROM clusters), (SELECT count(deleted_at) FROM clusters),
    (SELECT count(*) FROM events), (SELECT count(*) FROM replies),
    revision - (SELECT count(DISTINCT revision) FROM journal_pages) FROM locations";

fn syncline(postgres: &Postgres, args: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_syncline"));
    command.args(args.split(' ')).envs([
        ("SYNCLINE_DATABASE_URL", &*postgres.url("postgres")),
        ("SYNCLINE_ENCRYPTION_KEYS", &format!("{}=", "A".repeat(43))),
        ("SYNCLINE_PUBLIC_URL", "https://api.test"),
        ("SYNCLINE_SMTP_URL", "stdout"),
        ("SYNCLINE_OIDC_ISSUER", ""),
    ]);
    command
}

fn staff(postgres: &Postgres, args: &str) -> String {
    let output = syncline(postgres, &format!("staff {args}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap().trim().into()
}

/// Killed when dropped.
struct Killed(Child);

impl Drop for Killed {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

fn start(postgres: &Postgres) -> (Killed, String) {
    let mut command = syncline(postgres, "api --listen 127.0.0.1:0");
    let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
    let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    (Killed(child), line.strip_prefix("listening on ").unwrap().into())
}

#[tokio::test]
async fn a_copy_killed_in_the_middle_of_a_create_or_delete_leaves_nothing_and_another_finishes() {
    let postgres = Postgres::temporary(&[]).unwrap();
    let token = staff(&postgres, "add Ops@Service.test");
    staff(&postgres, "location here --jurisdiction eu --url-template https://{id}.sync.test");
    let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
    let call = |url: &str, method: &str, path: &str, body: &Value| {
        let request = http.request(method.parse().unwrap(), format!("{url}{path}")).json(body);
        let reply = request.bearer_auth(&token).header("idempotency-key", path).send();
        async { reply.await.ok().map(|reply| reply.status().as_u16()) }
    };
    let (_survivor, other) = start(&postgres);
    assert_eq!(call(&other, "GET", "/readyz", &Value::Null).await, Some(200));
    assert_eq!(call(&other, "POST", "/v1/orgs", &json!({"name": "acme"})).await, Some(201));
    let cluster = json!({
        "name": "app",
        "location": "here",
        "upstream_url": "host=db.test user=app password=secret",
        "query_url": "https://app.test/query",
        "query_url_patterns": ["https://*.app.test/query"],
        "mutate_url": "https://app.test/mutate",
    });

    for (method, path, status, after) in
        [("POST", CLUSTERS, 201, "1|0|1|2|2"), ("DELETE", APP, 202, "1|1|2|2|3")]
    {
        let (before, (victim, url)) = (sql(&postgres, STATE), start(&postgres));
        // The audit entry comes after every other write, so this holds the request there.
        let mut psql = postgres.command("psql");
        let mut lock = Killed(psql.args(["-Xq"]).stdin(Stdio::piped()).spawn().unwrap());
        lock.0.stdin.as_mut().unwrap().write_all(b"BEGIN; LOCK audit;\n").unwrap();
        let locks = "SELECT count(*) FROM pg_locks WHERE relation = 'audit'::regclass";
        eventually("the lock is held", async || sql(&postgres, locks) == "1").await;
        let (outcome, ()) = tokio::join!(call(&url, method, path, &cluster), async {
            eventually("the request waits", async || sql(&postgres, locks) == "2").await;
            drop(victim);
        });
        drop(lock.0.stdin.take());
        eventually("both have left", async || sql(&postgres, locks) == "0").await;
        assert_eq!((outcome, sql(&postgres, STATE)), (None, before));

        for _ in 0..2 {
            assert_eq!(call(&other, method, path, &cluster).await, Some(status));
        }
        assert_eq!(sql(&postgres, STATE), after);
    }

    assert_eq!(call(&other, "GET", "/v1/staff/audit", &Value::Null).await, Some(200));
    let tasks = staff(&postgres, "tasks");
    assert!(tasks.lines().any(|row| row.split_whitespace().take(2).eq(["mail", "ok"])), "{tasks}");
    staff(&postgres, "tasks --run mail");
    let unknown = syncline(&postgres, "staff tasks --run post").output().unwrap();
    assert!(!unknown.status.success() && String::from_utf8_lossy(&unknown.stderr).contains("mail"));
    staff(&postgres, "remove ops@service.test");
    assert_eq!(call(&other, "GET", "/v1/staff/audit", &Value::Null).await, Some(403));
}
