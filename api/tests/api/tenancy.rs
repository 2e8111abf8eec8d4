//! What one tenant cannot do to another, or to its own organisation.

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::harness::*;

async fn add(world: &World, token: &str, things: &str, body: Value) -> (u16, Value) {
    world.server.call("POST", &format!("{ORG}/{things}"), token, body).await
}

async fn add_key(world: &World, role: &str) -> Value {
    add(world, &world.owner, "api-keys", json!({"name": "CI", "role": role, "expires_in_days": 1}))
        .await
        .1
}

async fn invite(world: &World, token: &str, role: &str) -> (u16, Value) {
    add(world, token, "invitations", json!({"email": "me@guest.test", "role": role})).await
}

#[tokio::test]
async fn an_invitation_ends_with_its_key_and_an_admin_takes_away_nothing_of_an_owners() {
    let world = World::new().await;
    let (key, admin) = (add_key(&world, "owner").await, world.member("admin", "admin").await);
    let (_, invitation) = invite(&world, &text(&key["token"]), "owner").await;
    assert_eq!(invitation["expires_at"], key["expires_at"]);

    let key = format!("{ORG}/api-keys/{}", key["id"]);
    for path in [&key, &format!("{ORG}/invitations/{}", invitation["id"])] {
        assert_eq!(world.server.call("DELETE", path, &admin, json!("")).await.0, 403);
    }
    assert_eq!(invite(&world, &admin, "viewer").await.0, 403);
    assert_eq!(world.sql("SELECT role FROM invitations"), "owner");
    assert_eq!(world.as_owner("DELETE", &key, json!("")).await.0, 204);
    assert_eq!(world.sql("SELECT count(*) FROM invitations"), "0");
}

#[tokio::test]
async fn a_change_that_waits_for_the_lock_is_judged_by_the_rights_it_then_has() {
    let world = World::new().await;
    let mut db = PgConnection::connect(&world.postgres.url("postgres")).await.unwrap();
    let id = |name| format!("(SELECT id FROM users WHERE email = '{name}@acme.test')");
    for (token, loss, status) in [
        (text(&add_key(&world, "admin").await["token"]), "DELETE FROM api_keys".into(), 401),
        (
            world.member("a", "admin").await,
            format!("DELETE FROM members WHERE user_id = {}", id("a")),
            404,
        ),
        (
            world.member("b", "admin").await,
            format!("UPDATE members SET role = 'viewer' WHERE user_id = {}", id("b")),
            403,
        ),
        (
            world.member("c", "admin").await,
            format!("DELETE FROM sessions WHERE user_id = {}", id("c")),
            401,
        ),
    ] {
        let mut tx = db.begin().await.unwrap();
        sqlx::query("SELECT FROM orgs FOR NO KEY UPDATE").execute(&mut *tx).await.unwrap();
        let (reply, ()) = tokio::join!(invite(&world, &token, "viewer"), async {
            let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
            eventually("the change to wait", async || (world.sql(waiting) != "0").then_some(()))
                .await;
            sqlx::query(AssertSqlSafe(loss)).execute(&mut *tx).await.unwrap();
            tx.commit().await.unwrap();
        });
        assert_eq!(reply.0, status);
    }
}

#[tokio::test]
async fn events_keys_locations_and_reports_are_bounded() {
    let world = World::new().await;
    let id = &world.create("app").await["id"];
    world.sql("INSERT INTO events (cluster_id, kind, message) SELECT id, 'old', '' FROM clusters, generate_series(1, 999)");
    let event = json!({"event": {"key": "k", "kind": "new", "message": ""}});
    world.server.report(&world.agent, id, event).await;
    assert_eq!(world.sql("SELECT count(*), min(kind), max(kind) FROM events"), "1000|new|old");

    world.sql(
        "INSERT INTO api_keys (org_id, name, role, token_hash, expires_at)
         SELECT id, 'key', 'viewer', int4send(n), now() FROM orgs, generate_series(1, 499) n;
         INSERT INTO locations (org_id, kind, name, jurisdiction, url_template, outbound_addresses)
         SELECT id, 'customer', 'l' || n, 'eu', '', '{}' FROM orgs, generate_series(1, 99) n",
    );
    for (name, status) in [("last", 201), ("over", 409)] {
        let key = json!({"name": name, "role": "viewer"});
        assert_eq!(add(&world, &world.owner, "api-keys", key).await.0, status);
        assert_eq!(add(&world, &world.owner, "locations", new_location(name)).await.0, status);
    }

    let other = world.server.add_location("there").await;
    let strict = world.copy(|config| config.requests_per_minute = 1.try_into().unwrap()).await;
    for (agent, status) in [(&world.agent, 204), (&world.agent, 429), (&other, 204)] {
        assert_eq!(
            strict.call("POST", "/v1/agent/report", &agent.token(), json!({})).await.0,
            status
        );
    }
}

#[tokio::test]
async fn an_organisation_has_a_bounded_share_of_the_webhook_queue() {
    let world = World::new().await;
    add(&world, &world.owner, "webhooks", json!({"url": "https://hooks.test/"})).await;
    world.sql(
        "INSERT INTO jobs (id, queue, org_id, secrets, attempts, run_at)
         SELECT n, 'webhooks', id, '', (n = 1)::int, now() + interval '1 day'
         FROM orgs, generate_series(1, 1000) n",
    );
    world.report(&world.create("app").await, "ready").await;
    world.server.api.start_background_work().unwrap();
    let queued = "SELECT run_at > now() + interval '5 min' FROM jobs WHERE id LIKE 'msg%'";
    let waits =
        eventually("the alert", async || Some(world.sql(queued)).filter(|row| !row.is_empty()));
    assert_eq!(waits.await, "t");
    assert_eq!(world.sql("SELECT count(*), max(attempts) FROM jobs"), "1000|0");
}

#[tokio::test]
async fn mail_to_one_address_is_limited_without_blocking_its_reset() {
    let world = World::new().await;
    let closed = world.copy(|config| config.open_signup = false).await;
    for n in 0..6 {
        let sign_up = json!({"email": "me@acme.test", "password": PASSWORD});
        assert_eq!(closed.post("/v1/signup", sign_up).await.0, if n < 5 { 202 } else { 429 });
    }
    assert_eq!(closed.post("/v1/password-reset", json!({"email": "me@acme.test"})).await.0, 202);

    for sender in 0..7 {
        let admin = world.member(&format!("admin{sender}"), "admin").await;
        for n in 0..6 {
            let status = if sender < 6 && n < 5 { 201 } else { 429 };
            assert_eq!(invite(&world, &admin, "viewer").await.0, status);
        }
    }
}

#[tokio::test]
async fn stored_credentials_are_neither_shown_nor_sent_somewhere_new() {
    let world = World::new().await;
    world.create("app").await;
    let change = async |body| world.as_owner("PATCH", APP, body).await;
    for endpoint in ["query", "mutate"] {
        let [key, url, patterns] =
            ["api_key", "url", "url_patterns"].map(|field| format!("{endpoint}_{field}"));
        assert_eq!(change(json!({&key: "marker", &patterns: ["https://a.test/*"]})).await.0, 200);
        for body in [json!({&url: "https://other.test/"}), json!({&patterns: ["https://b.test/*"]})]
        {
            assert_eq!(fields(&change(body).await.1), [key.as_str()]);
        }
        for body in [
            json!({&url: "https://app.test/moved", &patterns: []}),
            json!({&url: "https://other.test/", &key: "marker"}),
            json!({&url: "https://third.test/", &key: ""}),
        ] {
            assert_eq!(change(body).await.0, 200);
        }
    }

    let (_, webhook) =
        add(&world, &world.owner, "webhooks", json!({"url": "https://hooks.test/marker"})).await;
    let (_, list) = world.read(&format!("{ORG}/webhooks")).await;
    assert_eq!(column(&list, "origin"), ["https://hooks.test"]);
    let stored = world.sql("SELECT w, encode(secrets, 'escape') FROM webhooks w");
    assert!(!format!("{webhook}{list}{stored}").contains("marker"));
}
