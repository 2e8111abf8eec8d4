//! Moving a cluster between locations. Its domains' part is with the domains.

use serde_json::{Value, json};
use syncline_api::Error;
use syncline_api::access::Caller;
use syncline_api::clusters::{UpgradeSetting, update_all};
use syncline_model::Secret;
use syncline_model::cluster::Channel;

use crate::harness::*;

pub async fn told(world: &World, agent: &Agent) -> Vec<Value> {
    world.server.desired(agent, &json!(0), 0).await["clusters"].as_array().unwrap().clone()
}

pub async fn post(world: &World, verb: &str) -> (u16, Value) {
    world.as_owner("POST", &format!("{APP}/{verb}"), json!({})).await
}

pub async fn patch(world: &World, change: Value) -> (u16, Value) {
    world.as_owner("PATCH", APP, change).await
}

/// Reports every cluster of the location as ready, or as removed.
pub async fn obey(world: &World, agent: &Agent) {
    for cluster in told(world, agent).await {
        let observed = match cluster["tombstone"] == true {
            true => json!({"removed": {"leftovers": null}}),
            false => {
                json!({"status": {"phase": "ready", "observed_generation": cluster["generation"]}})
            }
        };
        world.server.report(agent, &cluster["id"], observed).await;
    }
}

/// The cluster `app` has begun to move from the region to the VPC, whose agent this returns.
async fn moving() -> (World, Agent) {
    let world = World::new().await;
    let vpc = world.add_vpc("vpc").await;
    world.create("app").await;
    patch(&world, json!({"query_api_key": "marker-key", "history_hours": 5})).await;
    let (status, cluster) =
        patch(&world, json!({"location": "vpc", "upstream_secret": "db"})).await;
    assert_eq!(status, 200, "{cluster}");
    (world, vpc)
}

#[tokio::test]
async fn a_cluster_moves_to_a_vpc_and_back_and_no_secret_crosses() {
    let (world, vpc) = moving().await;
    let old = world.read(APP).await.1;
    let new = &old["moving_to"];
    assert_eq!((&old["location"], &new["location"]), (&json!("here"), &json!("vpc")));
    assert_ne!(old["url"], new["url"]);
    let sent = told(&world, &vpc).await.remove(0);
    assert_eq!((&sent["id"], &sent["spec"]["history_hours"]), (&new["id"], &json!(5)));
    assert!(sent["secrets"].as_object().unwrap().values().all(Value::is_null), "{sent}");
    assert_eq!(column(&world.read(CLUSTERS).await.1, "name"), ["app"]);
    assert_eq!(world.as_owner("POST", CLUSTERS, new_cluster("app")).await.0, 409);

    assert_eq!(post(&world, "finish-move").await.0, 409, "the new half is not ready");
    obey(&world, &vpc).await;
    assert_eq!(world.desired().await["tombstone"], false);
    let (_, moved) = post(&world, "finish-move").await;
    assert_eq!((&moved["id"], &moved["created_at"]), (&new["id"], &old["created_at"]));
    assert_eq!((&moved["moving_to"], &moved["retiring_from"]), (&Value::Null, &json!(["here"])));
    assert_eq!(world.desired().await["tombstone"], true);
    obey(&world, &world.agent).await;
    assert_eq!(world.read(APP).await.1["retiring_from"], json!([]));
    let kinds = column(&world.read(&format!("{APP}/events")).await.1, "kind");
    assert_eq!((&*kinds[0], &*kinds[kinds.len() - 1]), ("moved", "created"));

    assert_eq!(fields(&patch(&world, json!({"location": "here"})).await.1), ["upstream_url"]);
    patch(&world, json!({"location": "here", "upstream_url": UPSTREAM})).await;
    let back = world.desired().await;
    assert!(
        back["spec"]["upstream_secret"].is_null() && back["secrets"]["query_api_key"].is_null()
    );
    assert_ne!(back["id"], old["id"]);
    obey(&world, &world.agent).await;
    assert_eq!(post(&world, "finish-move").await.1["location"], "here");
    assert!(!json!(told(&world, &vpc).await).to_string().contains("marker"));
}

#[tokio::test]
async fn a_change_reaches_both_halves_unless_it_names_the_new_location() {
    let (world, vpc) = moving().await;
    let specs = async |field: &str| {
        let new = told(&world, &vpc).await.remove(0);
        assert!(!new.to_string().contains("marker"));
        json!([world.desired().await["spec"][field], new["spec"][field]])
    };
    patch(&world, json!({"history_hours": 7, "upstream_url": format!("{UPSTREAM}2")})).await;
    assert_eq!(specs("history_hours").await, json!([7, 7]));
    patch(&world, json!({"location": "vpc", "mutate_url": "http://10.0.0.1/m"})).await;
    assert_eq!(specs("mutate_url").await, json!(["https://app.test/mutate", "http://10.0.0.1/m"]));
    let (_, problem) = patch(&world, json!({"location": "vpc", "domains": ["a.test"]})).await;
    assert_eq!(fields(&problem), ["domains"]);

    for (verb, paused) in [("pause", true), ("resume", false)] {
        post(&world, verb).await;
        assert_eq!(specs("paused").await, json!([paused, paused]));
    }
    let (staff, suspension) = (world.server.staff().await, "/v1/staff/orgs/acme/suspension");
    world.server.call("PUT", suspension, &staff, json!({"reason": "A test."})).await;
    assert_eq!(specs("paused").await, json!([true, true]));
}

#[tokio::test]
async fn a_move_is_called_off_and_a_deletion_takes_both_halves() {
    let (world, vpc) = moving().await;
    world.server.add_location("there").await;
    assert_eq!(patch(&world, json!({"location": "there"})).await.0, 409);
    assert_eq!(world.as_owner("DELETE", &format!("{ORG}/locations/vpc"), json!("")).await.0, 409);
    let before = world.desired().await;
    assert_eq!(post(&world, "cancel-move").await.1["retiring_from"], json!(["vpc"]));
    assert_eq!(world.desired().await, before);
    assert_eq!(post(&world, "cancel-move").await.0, 409);

    patch(&world, json!({"location": "vpc", "upstream_secret": "db"})).await;
    world.as_owner("DELETE", APP, json!("")).await;
    obey(&world, &world.agent).await;
    let cluster = world.read(APP).await.1;
    assert_eq!(
        (&cluster["location"], &cluster["status"]["phase"]),
        (&json!("vpc"), &json!("deleting"))
    );
    assert_eq!(told(&world, &vpc).await.len(), 2);
    obey(&world, &vpc).await;
    assert_eq!(world.read(APP).await.0, 404);
    assert_eq!(world.sql("SELECT count(*) FROM clusters WHERE secrets IS NOT NULL"), "0");
}

#[tokio::test]
async fn the_new_location_applies_its_own_rules() {
    let world = World::new().await;
    world.add_vpc("vpc").await;
    let mut ohio = new_location("ohio");
    ohio["jurisdiction"] = json!("us");
    world.server.call("POST", "/v1/staff/locations", &world.server.staff().await, ohio).await;
    let mut inside = new_cluster("app");
    (inside["location"], inside["query_url"]) = (json!("vpc"), json!("http://10.0.0.1/query"));
    (inside["upstream_url"], inside["upstream_secret"]) = (Value::Null, json!("db"));
    world.as_owner("POST", CLUSTERS, inside).await;

    let mut request = json!({"location": "ohio", "upstream_url": UPSTREAM});
    assert_eq!(fields(&patch(&world, request.clone()).await.1), ["query_url"]);
    request["query_url"] = json!("https://app.test/query");
    let allow = async |list| world.as_owner("PATCH", ORG, json!({"jurisdictions": list})).await.0;
    assert_eq!(allow(json!(["eu"])).await, 200);
    assert_eq!(fields(&patch(&world, request.clone()).await.1), ["location"]);
    assert_eq!(allow(json!([])).await, 200);
    assert_eq!(patch(&world, request).await.0, 200);
    assert_eq!(allow(json!(["eu"])).await, 409, "the new half is outside");
}

#[tokio::test]
async fn a_channel_for_every_cluster_reaches_both_halves_and_skips_those_that_have_it() {
    let (world, vpc) = moving().await;
    for name in ["deleted", "other", "rapid"] {
        world.create(name).await;
    }
    world.as_owner("DELETE", &format!("{CLUSTERS}/deleted"), json!("")).await;
    world.as_owner("PATCH", &format!("{CLUSTERS}/rapid"), json!({"channel": "rapid"})).await;
    let revision = async |agent| world.server.desired(agent, &json!(0), 0).await["revision"].take();
    let (here, there) = (revision(&world.agent).await, revision(&vpc).await);
    let set_as = async |token: &str| {
        let caller = Caller::admit(&world.server.api, &Secret::new(token)).await.unwrap();
        update_all(&world.server.api, &caller, "acme", UpgradeSetting::Channel(Channel::Rapid))
            .await
    };
    let refusal = set_as(&world.member("viewer", "viewer").await).await;
    assert!(matches!(refusal, Err(Error::Forbidden(_))));
    set_as(&world.owner).await.unwrap();

    let list = world.read(CLUSTERS).await.1;
    assert_eq!(column(&list, "channel"), ["rapid", "stable", "rapid", "rapid"]);
    assert_eq!(list["items"][0]["moving_to"]["channel"], "rapid");
    let news = async |agent, after: &Value| {
        world.server.desired(agent, after, 0).await["clusters"].as_array().unwrap().len()
    };
    assert_eq!((news(&world.agent, &here).await, news(&vpc, &there).await), (2, 1));
    // A poll that stopped after the first of them still gets the second.
    assert_eq!(news(&world.agent, &json!(here.as_i64().unwrap() + 1)).await, 1);
    let audit = world.read(&format!("{ORG}/audit?limit=3")).await.1;
    assert_eq!(column(&audit, "target"), ["other", "app", "rapid"]);
    let events = world.read(&format!("{APP}/events")).await.1;
    assert_eq!(column(&events, "message")[0], "Settings (channel) changed by me@acme.test.");
}
