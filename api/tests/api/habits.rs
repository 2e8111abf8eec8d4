//! What holds for every route.

use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn pages_neither_repeat_nor_skip_while_the_list_changes() {
    let world = World::new().await;
    for name in ["b", "c", "d", "e"] {
        world.create(name).await;
    }
    let (_, first) = world.read(&format!("{CLUSTERS}?limit=2")).await;
    world.create("a").await;
    let (_, last) =
        world.read(&format!("{CLUSTERS}?limit=2&cursor={}", text(&first["next_cursor"]))).await;
    assert_eq!([column(&first, "name"), column(&last, "name")].concat(), ["b", "c", "d", "e"]);
    assert!(last["next_cursor"].is_null());
    for (query, field) in [("limit=0", "limit"), ("limit=201", "limit"), ("cursor=AA", "cursor")] {
        assert_eq!(fields(&world.read(&format!("{CLUSTERS}?{query}")).await.1), [field]);
    }
}

#[tokio::test]
async fn a_repeated_request_changes_nothing_and_gets_the_first_reply() {
    let world = World::new().await;
    let (copy, admin) = (world.copy(|_| {}).await, world.member("admin", "admin").await);
    let keys = format!("{ORG}/api-keys");
    let create = async |server: &Server, token: &str, name: &str| {
        let headers = [("idempotency-key", "one"), ("x-request-id", "deploy-7")];
        server.send("POST", &keys, token, json!({"name": name, "role": "viewer"}), &headers).await
    };
    assert_eq!(create(&copy, &world.owner, "").await.0, 422);
    let (a, b) =
        tokio::join!(create(&copy, &world.owner, "CI"), create(&world.server, &world.owner, "CI"));
    assert_eq!((a.0, b.0, &a.1), (201, 201, &b.1));
    assert_ne!(a.2.get("idempotent-replayed"), b.2.get("idempotent-replayed"));
    assert_eq!(fields(&create(&copy, &world.owner, "other").await.1), ["Idempotency-Key"]);
    assert_ne!(create(&copy, &admin, "CI").await.1["token"], a.1["token"]);

    let (_, audit) = world.read(&format!("{ORG}/audit")).await;
    assert_eq!(column(&audit, "action"), ["api_key.created", "api_key.created", "org.created"]);
    assert_eq!(column(&audit, "request_id")[0], "deploy-7");
}

#[tokio::test]
async fn of_two_changes_to_one_version_only_the_first_is_made() {
    let world = World::new().await;
    let cluster = world.create("app").await;
    for (path, a, b) in [
        (APP, json!({"size": "large"}), json!({"size": "medium"})),
        (ORG, json!({"jurisdictions": ["eu"]}), json!({"jurisdictions": ["eu", "us"]})),
    ] {
        let (_, _, headers) = world.server.send("GET", path, &world.owner, json!(""), &[]).await;
        world.report(&cluster, "ready").await;
        let condition = [("if-match", headers["etag"].to_str().unwrap())];
        let change = |body| world.server.send("PATCH", path, &world.owner, body, &condition);
        let ((a, ..), (b, ..)) = tokio::join!(change(a), change(b));
        assert_eq!((a.min(b), a.max(b)), (200, 412), "{path}");
    }
}

#[tokio::test]
async fn a_change_whose_audit_entry_fails_is_not_made() {
    let world = World::new().await;
    world.sql("ALTER TABLE audit ADD CHECK (false) NOT VALID");
    assert_eq!(world.as_owner("POST", CLUSTERS, new_cluster("app")).await.0, 500);
    assert!(world.desired().await.is_null());
}

#[tokio::test]
async fn a_caller_over_the_rate_is_told_when_to_return_and_slows_nobody_else() {
    let world = World::with(|config| config.requests_per_minute = 2.try_into().unwrap()).await;
    let (other, mut last) = (world.member("other", "viewer").await, None);
    for _ in 0..8 {
        last = Some(world.server.send("GET", ORG, &world.owner, json!(""), &[]).await)
            .filter(|r| r.0 == 429)
            .or(last);
    }
    let seconds: u64 = last.unwrap().2["retry-after"].to_str().unwrap().parse().unwrap();
    assert!((1..=31).contains(&seconds));
    assert_eq!(world.server.get(ORG, &other).await.0, 200);
}

#[tokio::test]
async fn the_document_defines_every_type_that_it_names() {
    let world = World::new().await;
    let (_, document) = world.server.get("/v1/openapi.json", "").await;
    for reference in document.to_string().split("#/components/schemas/").skip(1) {
        let name = reference.split('"').next().unwrap();
        assert!(document["components"]["schemas"][name].is_object(), "{name}");
    }
    assert!(text(&world.server.get("/v1/reference", "").await.1).contains("openapi.json"));
}
