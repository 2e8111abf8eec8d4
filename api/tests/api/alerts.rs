use std::sync::Arc;

use aws_lc_rs::hmac;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Redirect};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::harness::*;

/// A webhook endpoint on loopback that answers its first call with a redirect to itself.
struct Receiver {
    port: u16,
    calls: Arc<Mutex<Vec<(HeaderMap, String)>>>,
}

impl Receiver {
    async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let receiver = Self { port: listener.local_addr().unwrap().port(), calls: Arc::default() };
        let calls = receiver.calls.clone();
        let answer = async move |headers: HeaderMap, body: String| {
            let mut calls = calls.lock();
            calls.push((headers, body));
            if calls.len() == 1 {
                Redirect::temporary("/followed").into_response()
            } else {
                StatusCode::OK.into_response()
            }
        };
        let router = axum::Router::new().route("/", axum::routing::post(answer));
        tokio::spawn(axum::serve(listener, router).into_future());
        receiver
    }

    async fn call(&self, n: usize) -> (HeaderMap, String) {
        eventually("a webhook", async || self.calls.lock().get(n).cloned()).await
    }
}

async fn add_webhook(world: &World, server: &Server, url: String) -> (u16, Value) {
    server.call("POST", &format!("{ORG}/webhooks"), &world.owner, json!({"url": url})).await
}

fn end_the_grace(world: &World) {
    world.sql("UPDATE cluster_statuses SET alert_at = now() WHERE alert_at IS NOT NULL");
}

#[tokio::test]
async fn a_lasting_fault_and_its_end_are_told_by_mail_and_signed_webhooks() {
    let ((world, mail), receiver) = (World::with_mail().await, Receiver::start().await);
    let (_, webhook) =
        add_webhook(&world, &world.server, format!("http://127.0.0.1:{}/", receiver.port)).await;
    world.member("viewer", "viewer").await;
    let cluster = world.create("app").await;
    world.report(&cluster, "ready").await;

    let ((first, _), (headers, body)) = (receiver.call(0).await, receiver.call(1).await);
    assert_eq!(first["webhook-id"], headers["webhook-id"]);
    let header = |name: &str| headers[name].to_str().unwrap();
    let key =
        BASE64_STANDARD.decode(text(&webhook["secret"]).strip_prefix("whsec_").unwrap()).unwrap();
    let signed = format!("{}.{}.{body}", header("webhook-id"), header("webhook-timestamp"));
    let signature = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), signed.as_bytes());
    assert_eq!(header("webhook-signature"), format!("v1,{}", BASE64_STANDARD.encode(signature)));
    let event: Value = serde_json::from_str(&body).unwrap();
    assert_eq!((&event["type"], &event["data"]["id"]), (&json!("cluster.ready"), &cluster["id"]));

    // The first fault is over before its grace is, so nobody hears of it.
    for phase in ["degraded", "ready"] {
        world.report(&cluster, phase).await;
    }
    let settled =
        async || (world.sql("SELECT count(alert_at) FROM cluster_statuses") == "0").then_some(());
    eventually("the alert to lapse", settled).await;
    let status = json!({"phase": "degraded", "reason": "It lags.", "observed_generation": 1});
    world.server.report(&world.agent, &cluster["id"], json!({"status": status})).await;
    end_the_grace(&world);
    assert!(receiver.call(2).await.1.contains("It lags."));
    assert!(mail.text("me@acme.test", "acme/app is degraded").await.contains("It lags."));
    world.report(&cluster, "ready").await;
    assert!(receiver.call(3).await.1.contains("cluster.ready"));
    mail.text("me@acme.test", "acme/app is ready").await;
    assert_eq!(mail.find("me@acme.test", "acme/app").await.len(), 2);
    assert!(mail.find("viewer@acme.test", "").await.is_empty());
}

#[tokio::test]
async fn a_silent_location_is_told_of_once() {
    let (world, mail) = World::with_mail().await;
    world.server.staff().await;
    let cluster = world.create("app").await;
    world.report(&cluster, "ready").await;
    world.sql("UPDATE locations SET last_seen_at = now() - interval '2 min'");
    for _ in 0..2 {
        world.server.api.sweep().await.unwrap();
    }
    end_the_grace(&world);
    assert!(mail.text("me@acme.test", "is degraded").await.contains("stopped reporting"));
    eventually("the outbox to empty", async || {
        (world.sql("SELECT count(*) FROM jobs") == "0").then_some(())
    })
    .await;
    assert_eq!(mail.find("staff@service.test", "here has stopped reporting").await.len(), 1);
    assert_eq!(world.read(APP).await.1["status"]["conditions"][0]["kind"], "location");
    world.report(&cluster, "ready").await;
    mail.text("me@acme.test", "is ready").await;
}

#[tokio::test]
async fn the_guard_keeps_webhooks_off_loopback_when_added_and_when_sent() {
    let (world, receiver) = (World::new().await, Receiver::start().await);
    let unguarded = world.copy(|config| config.webhook_guard = None).await;
    for host in ["127.0.0.1", "localhost"] {
        let url = format!("http://{host}:{}/", receiver.port);
        assert_eq!(add_webhook(&world, &world.server, url.clone()).await.0, 422);
        assert_eq!(add_webhook(&world, &unguarded, url).await.0, 201);
    }
    world.server.api.start_background_work().unwrap();
    world.report(&world.create("app").await, "ready").await;
    let list = eventually("both attempts", async || {
        let (_, list) = world.read(&format!("{ORG}/webhooks")).await;
        [0, 1].iter().all(|&n| list["items"][n]["last_error"].is_string()).then_some(list)
    });
    assert_eq!(
        column(&list.await, "last_error"),
        ["The address is not on the public internet."; 2]
    );
    assert!(receiver.calls.lock().is_empty());
}
