use serde_json::{Value, json};

use crate::harness::*;

#[tokio::test]
async fn a_cluster_is_created_changed_and_removed() {
    let world = World::new().await;
    let created = world.create(" App ").await;
    let id = &created["id"];
    assert_eq!(created["url"], format!("https://{}.sync.test", id.as_str().unwrap()));
    assert_eq!(created["status"]["phase"], "provisioning");
    assert!(!created.to_string().contains("marker"));
    assert_eq!(world.read(APP).await, (200, created.clone()));
    assert_eq!(world.read(CLUSTERS).await.1["items"], json!([created]));
    assert_eq!(world.as_owner("POST", CLUSTERS, new_cluster("app")).await.0, 409);

    let same = json!({"upstream_url": UPSTREAM, "workers": {"min": 1}});
    assert_eq!(world.as_owner("PATCH", APP, same).await.1["generation"], 1);
    let (_, scaled) = world.as_owner("PATCH", APP, json!({"workers": {"min": 3}})).await;
    assert_eq!(
        (&scaled["generation"], &scaled["workers"]),
        (&json!(2), &json!({"min": 3, "max": 3}))
    );

    for _ in 0..2 {
        let (status, deleted) = world.as_owner("DELETE", APP, json!("")).await;
        assert_eq!((status, &deleted["status"]["phase"]), (202, &json!("deleting")));
        assert_eq!(deleted["generation"], 3);
    }
    assert_eq!(world.as_owner("PATCH", APP, json!({})).await.0, 409);
    world.server.report(&world.agent, id, json!({"removed": {"leftovers": null}})).await;
    assert_eq!(world.read(APP).await.0, 404);
    assert_eq!(world.sql("SELECT count(secrets) FROM clusters"), "0");
    assert_ne!(&world.create("app").await["id"], id);
}

#[tokio::test]
async fn what_a_deletion_left_behind_is_shown() {
    let world = World::new().await;
    let id = &world.create("app").await["id"];
    world.as_owner("DELETE", APP, json!("")).await;
    world.server.report(&world.agent, id, json!({"removed": {"leftovers": "DROP\0 IT"}})).await;
    let (status, problem) = world.read(APP).await;
    assert_eq!((status, &problem["detail"]), (410, &json!("DROP IT")));
    let list = json!({"items": [], "leftovers": [{"name": "app", "detail": "DROP IT"}]});
    assert_eq!(world.read(CLUSTERS).await.1, list);
}

#[tokio::test]
async fn bad_input_is_refused_by_field_without_being_repeated() {
    let world = World::new().await;
    for (field, value, fault) in [
        ("name", json!("a/b"), "name"),
        ("location", json!("mars"), "location"),
        ("upstream_url", json!(""), "upstream_url"),
        ("upstream_url", json!("marker\0"), "upstream_url"),
        ("query_url", json!(UPSTREAM), "query_url"),
        ("size", json!(UPSTREAM), "size"),
        ("workers", json!(UPSTREAM), "workers"),
        ("workers", json!({"min": -1}), "workers.min"),
        ("workers", json!({"min": 3, "max": 2}), "workers"),
        ("publications", json!(["a\0"]), "publications"),
        ("app_id", json!("A'"), "app_id"),
        ("upstreamUrl", json!(UPSTREAM), "upstreamUrl"),
        ("mutate_url", Value::Null, "mutate_url"),
    ] {
        let mut body = new_cluster("app");
        body[field] = value;
        body.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        let (status, problem) = world.as_owner("POST", CLUSTERS, body).await;
        assert_eq!((status, fields(&problem)), (422, vec![fault]));
        assert!(!problem.to_string().contains("marker"), "{problem}");
    }
    for (method, path, body, status) in [
        ("POST", CLUSTERS, "{".into(), 400),
        ("POST", CLUSTERS, "[".repeat(100_000), 400),
        ("POST", CLUSTERS, " ".repeat((1 << 20) + 1), 413),
        ("PUT", CLUSTERS, String::new(), 405),
        ("GET", "/v1/nothing", String::new(), 404),
        ("GET", "/v1/orgs/acme/clusters/%00", String::new(), 404),
        ("GET", "/v1/orgs/%ff/clusters", String::new(), 400),
    ] {
        assert_eq!(world.as_owner(method, path, json!(body)).await.0, status, "{method} {path}");
    }
    assert_eq!(world.read(CLUSTERS).await.1["items"], json!([]));
}

/// Walks the OpenAPI document, so a new route is covered without being listed here.
#[tokio::test]
async fn every_route_refuses_those_it_is_not_for() {
    let world = World::new().await;
    let before = world.create("app").await;
    let outsider = world.server.sign_up("rival").await;
    let (_, document) = world.server.get("/v1/openapi.json", "").await;
    let mut public = Vec::new();
    for (template, operations) in document["paths"].as_object().unwrap() {
        let path = template.replace("{org}", "acme").replace("{name}", "app");
        for (method, operation) in operations.as_object().unwrap() {
            let method = method.to_uppercase();
            let body = if method == "POST" { new_cluster("new") } else { json!({}) };
            let status =
                async |token: &str| world.server.call(&method, &path, token, body.clone()).await.0;
            let scheme = &operation["security"][0];
            if scheme.is_null() {
                public.push(path);
                break;
            }
            assert_eq!(status("").await, 401, "{method} {path}");
            if scheme["agent"].is_array() {
                assert_eq!(status(&world.owner).await, 401, "{method} {path}");
                continue;
            }
            assert_eq!(status(&world.agent.token()).await, 401, "{method} {path}");
            assert_eq!(status(&outsider).await, 404, "{method} {path}");
            world.sql("UPDATE members SET role = 'viewer'");
            let expected = if method == "GET" { 200 } else { 403 };
            assert_eq!(status(&world.owner).await, expected, "{method} {path}");
        }
    }
    public.sort();
    assert_eq!(public, ["/v1/agent/enrol", "/v1/login", "/v1/signup"]);
    assert_eq!(world.read(CLUSTERS).await.1["items"], json!([before]));
    assert_eq!(world.server.get("/v1/orgs/rival/clusters/app", &outsider).await.0, 404);
    assert_eq!(world.server.get("/v1/orgs/rival/clusters", &outsider).await.1["items"], json!([]));
}
