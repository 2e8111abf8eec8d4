//! Restoring the database from a dump, with locations that the test plays.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use syncline_api::Keyring;
use syncline_model::Secret;

use crate::harness::*;
use crate::ledger::measure;

const RECOVERY: &str = "/v1/staff/recovery";

/// A location that keeps what an agent keeps, and obeys at once.
pub struct Location {
    agent: Agent,
    receipt: Value,
    records: BTreeMap<String, Value>,
    pub journal: BTreeMap<String, Value>,
    running: BTreeMap<String, Value>,
}

impl Location {
    pub fn new(agent: Agent) -> Self {
        let [records, journal, running] = Default::default();
        Self { agent, receipt: Value::Null, records, journal, running }
    }

    async fn poll(&self, world: &World) -> Value {
        let receipt = self.receipt.as_object().into_iter().flatten();
        let query: String =
            receipt.map(|(name, value)| format!("&receipt_{name}={value}")).collect();
        let path = format!("/v1/agent/desired?after=0{query}");
        let (status, state) = world.server.get(&path, &self.agent.token()).await;
        assert_eq!(status, 200, "{state}");
        state
    }

    async fn send_inventory(&self, world: &World) -> (u16, Value) {
        let (clusters, records): (Vec<_>, Vec<_>) = self.records.iter().unzip();
        let journal: Vec<_> = self.journal.values().collect();
        let body = json!({
            "receipt": self.receipt, "journal": journal, "records": records, "clusters": clusters,
        });
        world.server.call("POST", "/v1/agent/inventory", &self.agent.token(), body).await
    }

    /// Catches up, and returns whether the control plane was behind.
    pub async fn sync(&mut self, world: &World) -> bool {
        let mut state = self.poll(world).await;
        let was_held = state["held"] == true;
        if was_held {
            assert_eq!(state["clusters"], json!([]));
            let (status, receipt) = self.send_inventory(world).await;
            assert_eq!(status, 200, "{receipt}");
            self.receipt = receipt;
            state = self.poll(world).await;
        }
        self.receipt = state["receipt"].clone();
        for record in state["records"].as_array().unwrap() {
            self.records.insert(text(&record["cluster"]), record.clone());
        }
        for page in state["journal"].as_array().unwrap() {
            self.journal.insert(page["number"].to_string(), page.clone());
        }
        for cluster in state["clusters"].as_array().unwrap() {
            let id = text(&cluster["id"]);
            let observed = if cluster["tombstone"] == true {
                self.records.remove(&id);
                self.running.remove(&id);
                json!({"removed": {}})
            } else {
                self.running.insert(id, cluster.clone());
                json!({"status": {"phase": "ready", "observed_generation": cluster["generation"]}})
            };
            world.server.report(&self.agent, &cluster["id"], observed).await;
        }
        was_held
    }

    /// What it runs, apart from generations.
    fn settings(&self) -> Vec<Value> {
        self.running.values().map(|it| json!([it["id"], it["spec"], it["secrets"]])).collect()
    }
}

pub async fn start() -> (World, Location) {
    let mut world = World::new().await;
    let agent = std::mem::replace(&mut world.agent, Agent::new());
    (world, Location::new(agent))
}

fn dump_file(world: &World) -> String {
    format!("--file={}", world.postgres.data_dir().join("backup.sql").display())
}

pub fn back_up(world: &World) {
    world.run("pg_dump", &["--clean", "--if-exists", &dump_file(world)]);
}

pub async fn restore(world: &mut World) {
    world.server.api.close().await;
    world.run("psql", &["-X", "--set=ON_ERROR_STOP=1", &dump_file(world)]);
    world.server = world.copy(|_| {}).await;
}

pub async fn as_staff(world: &World, method: &str, path: &str, body: Value) -> (u16, Value) {
    world.server.call(method, path, &world.server.staff().await, body).await
}

async fn listed(world: &World) -> Vec<Value> {
    let (status, recovery) = as_staff(world, "GET", RECOVERY, json!("")).await;
    assert_eq!(status, 200, "{recovery}");
    assert!(!recovery.to_string().contains("marker-"), "{recovery}");
    recovery["differences"].as_array().unwrap().clone()
}

/// Each difference as its kind, its name and its fields.
pub async fn differences(world: &World) -> Vec<String> {
    let words = |it: &Value| {
        let fields = it["fields"].as_array().unwrap().iter();
        [&it["kind"], &it["name"]].into_iter().chain(fields).map(text).collect::<Vec<_>>().join(" ")
    };
    listed(world).await.iter().map(words).collect()
}

pub async fn decide(
    world: &World,
    verb: &str,
    (kind, name): (&str, &str),
    body: Value,
) -> (u16, Value) {
    let all = listed(world).await;
    let id = &all.iter().find(|it| it["kind"] == kind && it["name"] == name).unwrap()["id"];
    as_staff(world, "POST", &format!("{RECOVERY}/{id}/{verb}"), body).await
}

async fn adopt_all(world: &World) -> Value {
    as_staff(world, "POST", &format!("{RECOVERY}/adopt"), json!("")).await.1
}

async fn change(world: &World, method: &str, name: &str, mut body: Value) {
    if method == "PATCH" {
        body["force"] = true.into();
    }
    let (status, reply) = world.as_owner(method, &format!("{CLUSTERS}/{name}"), body).await;
    assert!(status < 300, "{reply}");
}

#[tokio::test]
async fn what_happened_after_the_backup_is_held_and_adopted_however_far_the_revision_has_moved() {
    let (mut world, mut here) = start().await;
    for name in ["app", "reused", "untouched", "undone"] {
        world.create(name).await;
    }
    assert!(!here.sync(&world).await);
    back_up(&world);
    let new_url = UPSTREAM.replace("password", "rotated");
    change(&world, "PATCH", "app", json!({"upstream_url": new_url, "size": "large"})).await;
    change(&world, "POST", "undone/pause", json!({})).await;
    change(&world, "POST", "undone/resume", json!({})).await;
    change(&world, "DELETE", "reused", json!("")).await;
    assert!(!here.sync(&world).await);
    let reused = world.create("reused").await;
    assert!(!here.sync(&world).await);
    let (before, generation) = (here.settings(), world.read(APP).await.1["generation"].clone());

    restore(&mut world).await;
    let after = world.create("after").await;
    for hours in 1..20 {
        change(&world, "PATCH", "untouched", json!({"history_hours": hours})).await;
    }
    let revision: i64 = world.sql("SELECT revision FROM locations").parse().unwrap();
    assert!(Some(revision) > here.receipt["revision"].as_i64());
    assert_eq!(here.poll(&world).await["held"], true);
    assert_eq!(here.send_inventory(&world).await.0, 200, "its reply is lost");
    assert_eq!(here.send_inventory(&world).await.0, 200);
    here.running.clear();
    here.sync(&world).await;
    let expected = ["deleted reused", "changed app size upstream_url", "created reused"];
    assert_eq!(differences(&world).await, expected);
    let now = here.settings();
    assert_eq!(before.iter().filter(|cluster| now.contains(cluster)).count(), 3);
    assert_eq!(now.len(), 5, "{now:?}");
    assert!(here.running.contains_key(&text(&after["id"])));
    assert!(here.running.values().any(|cluster| cluster["spec"]["history_hours"] == 19));

    let status = &world.read(APP).await.1["status"];
    assert!(status["phase"] == "degraded" && text(&status["reason"]).contains("backup"));
    for method in ["PATCH", "PUT", "DELETE"] {
        assert_eq!(world.as_owner(method, APP, json!({"size": "medium"})).await.0, 409);
    }
    assert_eq!(decide(&world, "adopt", ("created", "reused"), json!({})).await.0, 409);
    assert_eq!(decide(&world, "revert", ("created", "reused"), json!({})).await.0, 409);

    assert_eq!(adopt_all(&world).await, json!({"adopted": 3, "refused": []}));
    assert!(!here.sync(&world).await);
    assert_eq!(here.settings(), now);
    assert!(listed(&world).await.is_empty());
    let app = world.read(APP).await.1;
    assert_eq!((&app["size"], &app["status"]["phase"]), (&json!("large"), &json!("ready")));
    assert!(app["generation"].as_i64() > generation.as_i64());
    let adopted = world.read(&format!("{CLUSTERS}/reused")).await.1;
    assert_eq!((&adopted["url"], &adopted["created_at"]), (&reused["url"], &reused["created_at"]));
    assert_eq!(world.sql("SELECT count(*) FROM clusters WHERE secrets IS NULL"), "1");

    restore(&mut world).await;
    assert!(here.sync(&world).await, "the same backup is noticed again");
    assert_eq!(here.settings(), now);
    assert_eq!(listed(&world).await.len(), 5);
}

#[tokio::test]
async fn staff_remove_or_revert_instead_and_a_backup_that_has_differences_is_compared_afresh() {
    let (mut world, mut here) = start().await;
    let (app, gone) = (world.create("app").await, world.create("gone").await);
    world.create("doomed").await;
    here.sync(&world).await;
    back_up(&world);
    world.create("new").await;
    change(&world, "PATCH", "app", json!({"size": "large"})).await;
    change(&world, "PATCH", "doomed", json!({"query_api_key": "marker-key"})).await;
    change(&world, "DELETE", "gone", json!("")).await;
    here.sync(&world).await;
    restore(&mut world).await;
    here.sync(&world).await;
    back_up(&world);

    for (verb, difference) in [
        ("remove", ("created", "new")),
        ("remove", ("changed", "doomed")),
        ("revert", ("changed", "app")),
        ("revert", ("deleted", "gone")),
    ] {
        assert_eq!(decide(&world, verb, difference, json!({})).await.0, 204);
    }
    assert_eq!(differences(&world).await, ["removing new"]);
    let sent = here.poll(&world).await["clusters"].to_string();
    assert!(sent.contains("marker-key"), "a removal uses the location's secrets");
    here.sync(&world).await;
    assert!(listed(&world).await.is_empty());
    assert_eq!(here.running.len(), 2);
    assert_eq!(here.running[&text(&app["id"])]["spec"]["size"], "small");
    assert!(here.running.contains_key(&text(&gone["id"])));

    restore(&mut world).await;
    assert!(here.sync(&world).await);
    assert_eq!(differences(&world).await, ["deleted doomed"]);
    assert_eq!(here.running.len(), 2);
}

#[tokio::test]
async fn a_backup_that_lost_nothing_and_a_location_made_anew_hold_nothing() {
    let (mut world, mut here) = start().await;
    world.create("app").await;
    here.sync(&world).await;
    change(&world, "PATCH", "app", json!({"size": "large"})).await;
    back_up(&world);
    here.sync(&world).await;
    restore(&mut world).await;
    here.sync(&world).await;
    assert!(listed(&world).await.is_empty());
    assert!(!here.sync(&world).await);

    // The operator keeps its records, and enrols as a location that already has a cluster.
    here.agent = world.server.add_location("there").await;
    let mut waiting = new_cluster("waiting");
    waiting["location"] = "there".into();
    assert_eq!(world.as_owner("POST", CLUSTERS, waiting).await.0, 201);
    here.receipt["complete_at"] = i64::MAX.into();
    here.sync(&world).await;
    assert!(listed(&world).await.is_empty());
    assert_eq!(here.running.len(), 2);
    assert_eq!(world.sql("SELECT count(*) FROM jobs"), "0");
}

#[tokio::test]
async fn a_lost_organisations_cluster_goes_only_where_the_staff_say_with_its_usage() {
    let (mut world, _) = start().await;
    back_up(&world);
    let founder = world.server.sign_up("globex").await;
    let mut there = Location::new(world.server.add_location("there").await);
    let mut new = new_cluster("app");
    new["location"] = "there".into();
    let cluster = world.server.call("POST", "/v1/orgs/globex/clusters", &founder, new).await.1;
    world.sql("UPDATE clusters SET placed_at = now() - interval '1 day'");
    there.sync(&world).await;

    restore(&mut world).await;
    assert_eq!(world.server.get("/v1/agent/desired", &there.agent.token()).await.0, 401);
    let stranger = world.server.sign_up("globex").await;
    let token = world.server.enrolment_token("there").await;
    assert_eq!(world.server.enrol(&token, &there.agent).await, 204);
    assert!(there.sync(&world).await);
    assert_eq!(listed(&world).await[0]["lost_owner"], "me@globex.test");
    assert_eq!(adopt_all(&world).await["adopted"], 0);
    let adopt = async |org| decide(&world, "adopt", ("created", "app"), json!({"org": org})).await;
    assert_eq!(fields(&adopt("nobody").await.1), ["org"]);
    assert_eq!(adopt("acme").await.0, 204);
    assert_eq!(world.read(APP).await.1["id"], cluster["id"]);
    assert_eq!(world.server.get("/v1/orgs/globex/clusters/app", &stranger).await.0, 404);

    let usage = json!({"process": "p", "uptime_seconds": 7200, "compute_seconds": 7200});
    let readings = json!({"readings": [{"cluster": cluster["id"], "usage": usage}]});
    measure(&world, &there.agent, readings).await;
    assert_eq!(world.sql("SELECT sum(compute_seconds) FROM ledger"), "7200");
}

#[tokio::test]
async fn a_finished_move_a_proved_domain_and_a_kept_preview_survive() {
    let (mut world, mut here) = start().await;
    let mut there = Location::new(world.server.add_location("there").await);
    world.create("app").await;
    change(&world, "PUT", "preview?expires_in=1h", new_cluster("preview")).await;
    here.sync(&world).await;
    back_up(&world);
    change(&world, "POST", "preview/keep", json!({})).await;
    change(&world, "PATCH", "app", json!({"domains": ["sync.acme.test"]})).await;
    world.sql("UPDATE domains SET proved = true");
    change(&world, "PATCH", "app", json!({"location": "there"})).await;
    there.sync(&world).await;
    change(&world, "POST", "app/finish-move", json!({})).await;
    here.sync(&world).await;
    let before = (here.settings(), there.settings());

    restore(&mut world).await;
    world.sql("UPDATE clusters SET expires_at = now() WHERE name = 'preview'");
    world.server.api.sweep().await.unwrap();
    assert!(here.sync(&world).await && there.sync(&world).await);
    let expected = ["deleted app", "changed preview deleted expires_at", "created app"];
    assert_eq!(differences(&world).await, expected);
    assert_eq!(adopt_all(&world).await["refused"], json!([]));
    here.sync(&world).await;
    there.sync(&world).await;
    assert_eq!((here.settings(), there.settings()), before);
    assert_eq!(world.read(APP).await.1["location"], "there");
    assert_eq!(world.read(&format!("{APP}/domains")).await.1["items"][0]["proved"], true);
    let preview = world.read(&format!("{CLUSTERS}/preview")).await.1;
    assert!(preview["expires_at"].is_null() && preview["status"]["phase"] == "ready");
}

#[tokio::test]
async fn a_suspension_that_was_lost_or_lifted_neither_starts_nor_stops_a_cluster() {
    let (mut world, mut here) = start().await;
    let suspension = async |world: &World, method| {
        let reason = json!({"reason": "A test."});
        assert!(as_staff(world, method, "/v1/staff/orgs/acme/suspension", reason).await.0 < 300);
    };
    let id = text(&world.create("app").await["id"]);
    suspension(&world, "PUT").await;
    here.sync(&world).await;
    back_up(&world);
    suspension(&world, "DELETE").await;
    here.sync(&world).await;
    restore(&mut world).await;
    here.sync(&world).await;
    assert_eq!(differences(&world).await, ["changed app suspension"]);
    assert_eq!(adopt_all(&world).await["adopted"], 0);
    suspension(&world, "DELETE").await;
    assert_eq!(adopt_all(&world).await["adopted"], 1);
    here.sync(&world).await;
    assert_eq!(here.running[&id]["spec"]["paused"], false);

    back_up(&world);
    suspension(&world, "PUT").await;
    here.sync(&world).await;
    restore(&mut world).await;
    here.sync(&world).await;
    assert_eq!(adopt_all(&world).await["adopted"], 1);
    here.sync(&world).await;
    assert_eq!(here.running[&id]["spec"]["paused"], true);
}

#[tokio::test]
async fn a_location_stays_held_while_no_key_opens_its_records() {
    let (mut world, mut here) = start().await;
    back_up(&world);
    let both = Secret::new(format!("{},{}", Keyring::generate_key().expose(), world.key.expose()));
    world.server = Server::start(&world.postgres, &both, |_| {}).await;
    world.create("app").await;
    here.sync(&world).await;
    assert!(!here.records.values().any(|record| record.to_string().contains("marker-")));

    restore(&mut world).await;
    world.server.staff().await;
    assert_eq!(here.send_inventory(&world).await.0, 409);
    assert_eq!(here.poll(&world).await["held"], true);
    let held = async |world: &World| {
        as_staff(world, "GET", RECOVERY, json!("")).await.1["held_locations"].clone()
    };
    assert!(text(&held(&world).await[0]["reason"]).contains("SYNCLINE_ENCRYPTION_KEYS"));
    assert_eq!(world.sql("SELECT count(*) FROM jobs"), "1", "the staff get mail");

    world.server = Server::start(&world.postgres, &both, |_| {}).await;
    here.sync(&world).await;
    assert_eq!(held(&world).await, json!([]));
    assert_eq!(differences(&world).await, ["created app"]);

    here.receipt["revision"] = i64::MAX.into();
    assert_eq!(fields(&here.send_inventory(&world).await.1), ["receipt.revision"]);
}

#[tokio::test]
async fn read_locations_are_recovered_and_a_removed_one_gets_no_access_back() {
    let (mut world, mut here) = start().await;
    let mut old = Location::new(world.server.link(&here.agent, "old").await);
    let mut new = Location::new(world.server.link(&here.agent, "new").await);
    world.create("app").await;
    change(&world, "PATCH", "app", json!({"read_locations": ["old"]})).await;
    for location in [&mut here, &mut old] {
        location.sync(&world).await;
    }
    back_up(&world);
    change(&world, "PATCH", "app", json!({"read_locations": ["new"]})).await;
    for location in [&mut here, &mut new] {
        location.sync(&world).await;
    }
    let before = (here.settings(), new.settings());

    restore(&mut world).await;
    assert!(here.sync(&world).await && new.sync(&world).await);
    assert_eq!(differences(&world).await, ["changed app peers", "created app"]);
    assert_eq!((here.settings(), new.settings()), before);
    assert_eq!(adopt_all(&world).await, json!({"adopted": 2, "refused": []}));
    for location in [&mut here, &mut new, &mut old] {
        location.sync(&world).await;
    }
    assert_eq!((here.settings(), new.settings()), before);
    assert!(old.running.is_empty());
    assert_eq!(world.read(APP).await.1["read_locations"][0]["location"], "new");
}
