//! A cluster's read locations. Their parts in releases and restores are with those.

use serde_json::{Value, json};

use crate::harness::*;
use crate::ledger::measure;
use crate::moves::{obey, patch, post, told};

/// The cluster `app` runs `here`, with a read location `far`, whose agent this returns.
async fn spread() -> (World, Agent) {
    let world = World::new().await;
    let far = world.server.link(&world.agent, "far").await;
    let mut new = new_cluster("app");
    (new["read_locations"], new["query_api_key"]) = (json!([" Far"]), json!("marker-key"));
    let (status, cluster) = world.as_owner("POST", CLUSTERS, new).await;
    assert_eq!(status, 201, "{cluster}");
    (world, far)
}

async fn change(world: &World, mut change: Value) -> Value {
    change["force"] = true.into();
    let (status, cluster) = patch(world, change).await;
    assert_eq!(status, 200, "{cluster}");
    cluster
}

async fn refusal(world: &World, list: Value) -> String {
    let (_, problem) = patch(world, json!({"read_locations": list})).await;
    assert_eq!(fields(&problem), ["read_locations"]);
    text(&problem["errors"][0]["detail"])
}

async fn linked_vpc(world: &World) -> Agent {
    let vpc = world.add_vpc("vpc").await;
    world.server.report_key(&vpc, &vpc.public_key()).await;
    vpc
}

#[tokio::test]
async fn each_end_hears_of_the_other_and_only_the_home_of_the_database() {
    let (world, far) = spread().await;
    let (cluster, sent) = (world.read(APP).await.1, told(&world, &far).await.remove(0));
    let shown = &cluster["read_locations"][0];
    assert_eq!((&shown["location"], &shown["id"]), (&json!("far"), &sent["id"]));
    assert_ne!(shown["url"], cluster["url"]);
    assert_eq!(column(&world.read(CLUSTERS).await.1, "name"), ["app"]);
    let home = json!({"cluster": cluster["id"], "public_key": world.agent.public_key(), "url": cluster["url"]});
    assert_eq!(sent["spec"]["peers"]["home"], home);
    assert!(!sent.to_string().contains("db.test"), "{sent}");
    assert_eq!(sent["secrets"]["query_api_key"], "marker-key");
    let listed = |key: &str| json!([{"cluster": sent["id"], "public_key": key}]);
    assert_eq!(world.desired().await["spec"]["peers"]["read_locations"], listed(&far.public_key()));

    let status =
        json!({"phase": "ready", "observed_generation": 1, "lag_ms": 81, "connections": 7});
    world.server.report(&far, &sent["id"], json!({"status": status})).await;
    let shown = &world.read(APP).await.1["read_locations"][0]["status"];
    assert_eq!((&shown["lag_ms"], &shown["connections"]), (&json!(81), &json!(7)));

    let revision = world.server.desired(&world.agent, &json!(0), 0).await["revision"].take();
    let key = Agent::new().public_key();
    for reported in [&key, "x'; y"] {
        world.server.report_key(&far, reported).await;
    }
    let news = world.server.desired(&world.agent, &revision, 0).await;
    assert_eq!(news["clusters"][0]["spec"]["peers"]["read_locations"], listed(&key));

    let revision = world.server.desired(&far, &json!(0), 0).await["revision"].take();
    let (staff, url) =
        (world.server.staff().await, json!({"url_template": "https://{id}.new.test"}));
    assert_eq!(world.server.call("PATCH", "/v1/staff/locations/here", &staff, url).await.0, 200);
    let news = world.server.desired(&far, &revision, 0).await;
    assert!(text(&news["clusters"][0]["spec"]["peers"]["home"]["url"]).ends_with(".new.test"));
}

#[tokio::test]
async fn settings_follow_the_cluster_unless_they_are_the_locations_own() {
    let (world, far) = spread().await;
    let sent = async || {
        let Value::Object(mut it) = told(&world, &far).await.remove(0) else { panic!() };
        let (spec, secrets) = (it["spec"].take(), it["secrets"].take());
        json!([spec["workers"]["max"], spec["query_url"], secrets["query_api_key"]])
    };
    let change_far = |mut own: Value| {
        own["location"] = "far".into();
        json!([own])
    };
    let home = json!({"workers": {"max": 3}, "query_url": "https://app.test/q", "query_api_key": "b",
        "history_hours": 5, "standby": true});
    let shown = &change(&world, home).await["read_locations"][0];
    assert_eq!((&shown["history_hours"], &shown["standby"]), (&json!(5), &json!(false)));
    assert_eq!(sent().await, json!([3, "https://app.test/q", "b"]));

    let own = json!({"workers": {"max": 9}, "query_url": "https://us.test/q"});
    assert!(refusal(&world, change_far(own.clone())).await.contains("`query_api_key` of `far`"));
    let mut own = own;
    own["query_api_key"] = "b".into();
    change(&world, json!({"read_locations": change_far(own)})).await;
    change(&world, json!({"workers": {"max": 4}, "query_api_key": "c"})).await;
    assert_eq!(sent().await, json!([9, "https://us.test/q", "b"]));
    let wider = json!({"query_url_patterns": ["https://*.evil.test"], "query_api_key": "d"});
    assert_eq!(fields(&patch(&world, wider).await.1), ["read_locations"], "it would get the key b");

    let generation = change(&world, json!({})).await["generation"].take();
    assert_eq!(change(&world, json!({"read_locations": ["far"]})).await["generation"], generation);
    change(&world, json!({"read_locations": change_far(json!({"query_url": ""}))})).await;
    assert_eq!(sent().await, json!([9, "https://app.test/q", "c"]));

    for (verb, paused) in [("pause", true), ("resume", false)] {
        post(&world, verb).await;
        assert_eq!(told(&world, &far).await[0]["spec"]["paused"], paused);
    }
}

#[tokio::test]
async fn a_new_endpoint_is_tried_from_the_location_that_would_call_it() {
    let (world, far) = spread().await;
    for agent in [&world.agent, &far] {
        obey(&world, agent).await;
    }
    let revision = world.server.desired(&far, &json!(0), 0).await["revision"].take();
    let answer = async {
        let inquiry = world.server.desired(&far, &revision, 25).await["inquiries"][0].take();
        assert!(!inquiry.to_string().contains("db.test"), "{inquiry}");
        let finding =
            json!({"code": "mutate_endpoint", "blocking": true, "message": "It is down."});
        let report = json!({"ok": false, "findings": [finding]}).to_string();
        let body = json!({"inquiry": inquiry["id"], "text": report});
        world.server.call("POST", "/v1/agent/answer", &far.token(), body).await
    };
    let list = json!([{"location": "far", "mutate_url": "https://us.test/m"}]);
    let (why, _) = tokio::join!(refusal(&world, list), answer);
    assert!(why.starts_with("`mutate_url` of `far`: It is down."), "{why}");
}

#[tokio::test]
async fn a_vpc_gets_no_secret_and_is_metered_as_one() {
    let (world, far) = spread().await;
    let vpc = linked_vpc(&world).await;
    let with_key = json!([{"location": "vpc", "query_api_key": "k"}]);
    assert!(refusal(&world, with_key).await.contains("upstream_secret"));
    let list = json!(["far", {"location": "vpc", "upstream_secret": "keys"}]);
    change(&world, json!({"read_locations": list})).await;
    let sent = told(&world, &vpc).await.remove(0);
    assert_eq!(sent["spec"]["upstream_secret"], "keys");
    assert!(sent["secrets"].as_object().unwrap().values().all(Value::is_null), "{sent}");

    world.sql("UPDATE clusters SET placed_at = now() - interval '1 day'");
    for (agent, seconds) in [(&far, 60), (&vpc, 90)] {
        let usage = json!({"process": "p", "uptime_seconds": seconds, "compute_seconds": seconds});
        let reading = json!({"cluster": told(&world, agent).await[0]["id"], "usage": usage});
        measure(&world, agent, json!({"readings": [reading]})).await;
    }
    let ledger =
        "SELECT cluster_name, hosting, sum(compute_seconds) FROM ledger GROUP BY 1, 2 ORDER BY 3";
    assert_eq!(world.sql(ledger), "app|cloud|60\napp|vpc|90");
}

#[tokio::test]
async fn a_list_that_cannot_work_is_refused_with_its_cause() {
    let (world, _far) = spread().await;
    world.server.add_location("silent").await;
    for (list, cause) in [
        (json!(["here"]), "runs in `here` already"),
        (json!(["far", "FAR"]), "listed twice"),
        (json!(["nowhere"]), "use one of"),
        (json!(["silent"]), "has reported no key"),
        (json!(vec!["far"; 9]), "up to 8"),
        (json!([{"location": "far", "mutate_url": "http://10.0.0.1/"}]), "`mutate_url` of `far`"),
        (json!([{"location": "far", "workers": {"min": 99}}]), "1 to 32 workers"),
        (json!([{"location": "far", "upstream_secret": "a"}]), "your own locations"),
    ] {
        let why = refusal(&world, list).await;
        assert!(why.contains(cause), "{why}");
    }
    assert_eq!(patch(&world, json!({"location": "silent"})).await.0, 409);
}

#[tokio::test]
async fn rows_stay_within_the_jurisdictions_until_the_last_copy_is_erased() {
    let (world, far) = spread().await;
    world.sql("UPDATE locations SET jurisdiction = 'us' WHERE name = 'far'");
    let narrow = async || world.as_owner("PATCH", ORG, json!({"jurisdictions": ["eu"]})).await.0;
    assert_eq!(narrow().await, 409);

    let cluster = change(&world, json!({"read_locations": []})).await;
    assert_eq!(
        (&cluster["read_locations"], &cluster["retiring_from"]),
        (&json!([]), &json!(["far"]))
    );
    assert_eq!(world.desired().await["spec"]["peers"], Value::Null);
    assert_eq!(told(&world, &far).await[0]["tombstone"], true);
    assert_eq!(narrow().await, 409, "its replicas are still there");
    obey(&world, &far).await;
    assert_eq!(narrow().await, 200);
    assert!(refusal(&world, json!(["far"])).await.contains("does not allow `us`"));

    let events = column(&world.read(&format!("{APP}/events")).await.1, "message");
    assert_eq!(events[0], "In `far`: Its replicas are erased.");
    let audit = world.sql("SELECT details FROM audit WHERE action = 'cluster.changed'");
    assert!(audit.contains(r#""removed": ["far"]"#), "{audit}");
}

#[tokio::test]
async fn a_deleted_cluster_is_listed_until_every_location_has_let_go() {
    let (world, far) = spread().await;
    let _vpc = linked_vpc(&world).await;
    change(&world, json!({"read_locations": ["far", "vpc"]})).await;
    let location = format!("{ORG}/locations/vpc");
    assert_eq!(world.as_owner("DELETE", &location, json!("")).await.0, 409);

    world.as_owner("DELETE", APP, json!("")).await;
    obey(&world, &world.agent).await;
    assert_eq!(world.read(APP).await.1["status"]["phase"], "deleting");
    assert!(told(&world, &far).await[0]["spec"]["peers"]["home"].is_object());
    obey(&world, &far).await;
    assert_eq!(world.read(APP).await.1["status"]["phase"], "deleting");
    assert_eq!(world.as_owner("DELETE", &location, json!("")).await.0, 204);
    assert_eq!(world.read(APP).await.0, 404, "it left nothing in any database");
}
