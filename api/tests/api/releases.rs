//! Rollouts through the API and its database. The tests take each step themselves, and play the
//! locations' part. `rollout_rules` has the rules at scale.

use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use syncline_api::releases;

use crate::harness::*;

/// Its nodes keep stopping.
const CRASHES: &str = "1.6.6";

struct Fleet {
    world: World,
    staff: String,
}

impl Fleet {
    async fn of(names: &[&str]) -> Self {
        Self::within(World::new().await, names).await
    }

    async fn within(world: World, names: &[&str]) -> Self {
        for name in names {
            world.create(name).await;
        }
        let fleet = Self { staff: world.server.staff().await, world };
        fleet.obey(&fleet.world.agent, Value::Null).await;
        fleet
    }

    async fn staff(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        self.world.server.call(method, &format!("/v1/staff/{path}"), &self.staff, body).await
    }

    /// Returns the rollout's path.
    async fn publish(&self, version: &str, channel: &str) -> String {
        let mut release = new_release(version, channel);
        release["soak_seconds"] = json!([1]);
        let (status, rollout) = self.staff("POST", "releases", release).await;
        assert_eq!(status, 201, "{rollout}");
        format!("rollouts/{}", rollout["id"])
    }

    /// Reports every cluster of the location as running what it was told.
    async fn obey(&self, agent: &Agent, lowest_version: Value) {
        let desired = self.world.server.desired(agent, &json!(0), 0).await;
        let report = |cluster: &Value| {
            let version = cluster["spec"]["release"]["version"].as_str().unwrap_or("0.0.9");
            let status = json!({
                "phase": if version == CRASHES { "degraded" } else { "ready" },
                "observed_generation": cluster["generation"],
                "release": {"version": version},
                "nodes": [{}],
                "counters": {"restarts": if version == CRASHES { 3 } else { 0 }},
            });
            json!({"id": cluster["id"], "observed": {"status": status}})
        };
        let clusters: Vec<_> = desired["clusters"].as_array().unwrap().iter().map(report).collect();
        let location = json!({"version": "0.0.9", "lowest_version": lowest_version});
        let body = json!({"location": location, "clusters": clusters});
        let (status, _) =
            self.world.server.call("POST", "/v1/agent/report", &agent.token(), body).await;
        assert_eq!(status, 204);
    }

    async fn step(&self) {
        releases::advance(&self.world.server.api).await.unwrap();
        self.obey(&self.world.agent, Value::Null).await;
    }

    async fn until(&self, path: &str, pointer: &str, wanted: Value) -> Value {
        eventually(&format!("{pointer} to be {wanted}"), async || {
            self.step().await;
            let rollout = self.staff("GET", path, json!("")).await.1;
            (rollout.pointer(pointer) == Some(&wanted)).then_some(rollout)
        })
        .await
    }

    async fn roll_out(&self, version: &str, channel: &str) -> Value {
        self.until(&self.publish(version, channel).await, "/state", json!("complete")).await
    }

    async fn change(&self, name: &str, change: Value) -> (u16, Value) {
        self.world.as_owner("PATCH", &format!("{CLUSTERS}/{name}"), change).await
    }

    async fn reaches(&self, versions: &[&str]) {
        eventually(&format!("the versions to be {versions:?}"), async || {
            self.step().await;
            (self.versions().await == versions).then_some(())
        })
        .await
    }

    /// What each cluster is told to run, by name. `-` is the location's own choice.
    async fn versions(&self) -> Vec<String> {
        let list = self.world.read(CLUSTERS).await.1;
        let version = |it: &Value| it["release"]["version"].as_str().unwrap_or("-").to_owned();
        list["items"].as_array().unwrap().iter().map(version).collect()
    }
}

/// An hour that is open now, or three days from now.
fn window(is_open: bool) -> Value {
    let start = Timestamp::now() + SignedDuration::from_mins(if is_open { -10 } else { 72 * 60 });
    let end = start + SignedDuration::from_hours(1);
    let text = format!("{}-{} UTC", start.strftime("%a %H:%M"), end.strftime("%H:%M"));
    json!({"maintenance_window": text})
}

#[tokio::test]
async fn a_release_goes_out_in_waves_whichever_copy_of_the_api_takes_the_step() {
    let mut fleet = Fleet::of(&["a", "b", "c", "d"]).await;
    let path = fleet.publish("v1.0.0 ", "stable").await;
    let copy = fleet.world.copy(|_| {}).await;
    let (one, other) =
        tokio::join!(releases::advance(&copy.api), releases::advance(&fleet.world.server.api));
    one.and(other).unwrap();
    assert_eq!(fleet.versions().await.iter().filter(|it| *it == "1.0.0").count(), 1);
    assert!(fleet.world.create("during").await["release"].is_null());

    std::mem::replace(&mut fleet.world.server, copy).api.close().await;
    let rollout = fleet.until(&path, "/state", json!("complete")).await;
    let passed: Vec<_> =
        rollout["waves"].as_array().unwrap().iter().map(|it| &it["passed"]).collect();
    assert_eq!(json!(passed), json!([1, 0, 2, 2]));
    assert_eq!(fleet.versions().await, ["1.0.0"; 5]);
    assert_eq!(fleet.world.desired().await["spec"]["release"]["digest"], rollout["digest"]);
    assert_eq!(fleet.world.create("later").await["release"]["version"], "1.0.0");
    let offered = fleet.world.read("/v1/releases").await.1;
    assert_eq!(offered["items"][0]["channels"], json!(["rapid", "stable"]));

    let view = fleet.staff("GET", "fleet", json!("")).await.1;
    assert_eq!(view["versions"], json!({"1.0.0": 5, "unknown": 1}));
    assert_eq!(
        (&view["locations"][0]["clusters"], &view["locations"][0]["upgrade_due"]),
        (&json!(6), &json!(true))
    );
    assert_eq!(
        fleet.world.read(&format!("{ORG}/locations")).await.1["items"][0]["upgrade_due"],
        true
    );
}

#[tokio::test]
async fn a_failed_gate_returns_the_canary_outside_its_window_and_tells_the_staff() {
    let (world, mailpit) = World::with_mail().await;
    let fleet = Fleet::within(world, &["a", "b"]).await;
    fleet.change("b", window(false)).await;
    fleet.change("a", window(true)).await;
    fleet.obey(&fleet.world.agent, Value::Null).await;
    let path = fleet.publish(CRASHES, "stable").await;
    eventually("the canary", async || (fleet.versions().await[0] == CRASHES).then_some(())).await;
    fleet.change("a", window(false)).await;

    let rollout = fleet.until(&path, "/waves/0/returned", json!(1)).await;
    assert_eq!(
        (&rollout["state"], &rollout["failures"][0]["cluster"]),
        (&json!("halted"), &json!("a"))
    );
    assert_eq!(fleet.versions().await, ["0.0.9", "-"]);
    let events = fleet.world.read(&format!("{CLUSTERS}/a/events")).await.1;
    assert!(
        column(&events, "message").iter().any(|it| it.contains("failed a gate here. Restarts"))
    );
    assert!(mailpit.text("staff@service.test", "halted").await.contains("acme/a: Restarts"));
    assert_eq!(fleet.staff("POST", &format!("{path}/resume"), json!({})).await.0, 409);
    let (_, refusal) = fleet.change("a", json!({"pinned_version": CRASHES})).await;
    assert_eq!(fields(&refusal), ["pinned_version"]);
}

#[tokio::test]
async fn staff_pause_resume_and_abort() {
    let fleet = Fleet::of(&["a", "b", "c"]).await;
    let path = fleet.publish("1.0.0", "stable").await;
    let order = async |verb| fleet.staff("POST", &format!("{path}/{verb}"), json!({})).await.1;
    fleet.step().await;
    assert_eq!(order("pause").await["state"], "paused");
    fleet.until(&path, "/waves/0/passed", json!(1)).await;
    assert_eq!(fleet.until(&path, "/wave", json!("canary")).await["waiting"], 2);
    assert_eq!(fleet.staff("POST", "releases", new_release("1.1.0", "stable")).await.0, 409);
    let mut other = new_release("1.0.0", "rapid");
    other["digest"] = json!("1".repeat(64));
    assert_eq!(fields(&fleet.staff("POST", "releases", other).await.1), ["digest"]);

    order("resume").await;
    fleet.until(&path, "/waves/2/upgraded", json!(1)).await;
    assert_eq!(order("abort").await["state"], "aborted");
    fleet.until(&path, "/waves/2/returned", json!(1)).await;
    let mut versions = fleet.versions().await;
    versions.sort();
    assert_eq!(versions, ["-", "0.0.9", "0.0.9"]);
    fleet.step().await;
    assert_eq!(fleet.world.sql("SELECT finished FROM rollouts"), "t");
    assert_eq!(fleet.world.read("/v1/releases").await.1["items"], json!([]));
}

#[tokio::test]
async fn a_release_waits_for_a_canary() {
    let fleet = Fleet::of(&[]).await;
    // It is the version of the location's operator, but nothing has run this image of it.
    let path = fleet.publish("0.0.9", "stable").await;
    let waits = json!("Waiting for a running cluster to try the release on.");
    fleet.until(&path, "/reason", waits).await;
    for _ in 0..5 {
        fleet.step().await;
    }
    assert_eq!(fleet.until(&path, "/wave", json!("canary")).await["state"], "running");
    assert!(fleet.world.create("first").await["release"].is_null());
    assert_eq!(fleet.until(&path, "/state", json!("complete")).await["waves"][0]["passed"], 1);
}

#[tokio::test]
async fn a_complete_release_is_withdrawn_and_corrected() {
    let fleet = Fleet::of(&["ahead", "pinned", "upgraded"]).await;
    fleet.roll_out("1.0.0", "stable").await;
    let bad = fleet.roll_out("1.1.0", "stable").await;
    fleet.world.create("younger").await;
    fleet.change("pinned", json!({"pinned_version": "1.1.0"})).await;
    fleet.change("ahead", json!({"channel": "rapid"})).await;
    let later = fleet.roll_out("1.2.0", "rapid").await;
    let withdraw = async |rollout: &Value| {
        let path = format!("rollouts/{}/abort", rollout["id"]);
        assert_eq!(fleet.staff("POST", &path, json!({})).await.1["state"], "aborted");
    };

    withdraw(&bad).await;
    fleet.reaches(&["1.2.0", "1.1.0", "1.0.0", "1.0.0"]).await;
    let (_, refusal) = fleet.change("younger", json!({"pinned_version": "1.1.0"})).await;
    assert_eq!(fields(&refusal), ["pinned_version"]);
    // It came from the withdrawn release, and does not go back there.
    withdraw(&later).await;
    fleet.reaches(&["1.0.0", "1.1.0", "1.0.0", "1.0.0"]).await;

    let mut corrected = new_release("1.1.0", "stable");
    (corrected["digest"], corrected["soak_seconds"]) = (json!("1".repeat(64)), json!([1]));
    assert_eq!(fleet.staff("POST", "releases", corrected).await.0, 201);
    fleet.reaches(&["1.1.0"; 4]).await;
}

#[tokio::test]
async fn channels_pins_windows_and_a_vpcs_lowest_version_are_kept() {
    let fleet = Fleet::of(&["pinned", "rapid", "stable", "waits"]).await;
    fleet.roll_out("1.0.0", "stable").await;
    fleet.change("pinned", json!({"pinned_version": "v1.0.0"})).await;
    fleet.change("rapid", json!({"channel": "rapid"})).await;
    fleet.change("waits", window(false)).await;
    let vpc = fleet.world.add_vpc("vpc").await;
    fleet.obey(&vpc, json!("1.5.0")).await;
    let mut inside = new_cluster("x-inside");
    (inside["location"], inside["upstream_secret"]) = (json!("vpc"), json!("db"));
    inside["upstream_url"].take();
    fleet.world.as_owner("POST", CLUSTERS, inside).await;
    fleet.obey(&vpc, json!("1.5.0")).await;
    let (_, refusal) = fleet.change("x-inside", json!({"pinned_version": "1.0.0"})).await;
    assert!(text(&refusal["detail"]).contains("runs 1.5.0 or later"));
    fleet.obey(&fleet.world.agent, Value::Null).await;

    fleet.roll_out("1.2.0", "rapid").await;
    assert_eq!(fleet.roll_out("1.1.0", "stable").await["waiting"], 1);
    assert_eq!(fleet.versions().await, ["1.0.0", "1.2.0", "1.1.0", "1.0.0", "-"]);
    let (_, refusal) = fleet.staff("POST", "releases", new_release("1.1.0", "stable")).await;
    assert_eq!(fields(&refusal), ["version"]);

    // Only a pin goes back. The others catch up with their channels.
    fleet.change("stable", json!({"pinned_version": "1.0.0"})).await;
    fleet.change("pinned", json!({"pinned_version": "", "channel": "rapid"})).await;
    fleet.change("rapid", json!({"channel": "stable"})).await;
    fleet.change("waits", window(true)).await;
    fleet.reaches(&["1.2.0", "1.2.0", "1.0.0", "1.1.0", "-"]).await;
    fleet.change("stable", json!({"pinned_version": ""})).await;
    fleet.reaches(&["1.2.0", "1.2.0", "1.1.0", "1.1.0", "-"]).await;
}

#[tokio::test]
async fn readings_of_the_time_before_are_kept() {
    let fleet = Fleet::of(&["a"]).await;
    for has_earlier in ["f", "t"] {
        fleet.world.sql("UPDATE readings SET taken_at = now() - interval '31 min'");
        fleet.world.copy(|_| {}).await.api.start_background_work().unwrap();
        let read = || fleet.world.sql("SELECT earlier IS NOT NULL FROM readings");
        eventually("a reading", async || (read() == has_earlier).then_some(())).await;
    }
    fleet.until(&fleet.publish("1.0.0", "stable").await, "/waves/0/passed", json!(1)).await;
}

#[tokio::test]
async fn bad_settings_and_releases_name_their_field() {
    let fleet = Fleet::of(&["app"]).await;
    for (change, field) in [
        (json!({"maintenance_window": "Sunday 02:00-04:00"}), "maintenance_window"),
        (json!({"maintenance_window": "Sunday 02:00-04:00 Mars/Olympus"}), "maintenance_window"),
        (json!({"maintenance_window": "Sunday 02:00-02:10 UTC"}), "maintenance_window"),
        (json!({"pinned_version": "latest"}), "pinned_version"),
        (json!({"channel": "nightly"}), "channel"),
        (json!({"pause_after_idle": true}), "pause_after_idle"),
        (json!({"workers": {"idle_seconds": 0}}), "workers"),
        (json!({"release": {"version": "1.0.0"}}), "release"),
    ] {
        assert_eq!(fields(&fleet.change("app", change).await.1), [field]);
    }
    let workers = json!({"min": 0, "max": 1, "idle_seconds": 60});
    fleet.change("app", json!({"workers": workers, "pause_after_idle": true})).await;
    let spec = &fleet.world.desired().await["spec"];
    assert_eq!((&spec["workers"], &spec["pause_after_idle"]), (&workers, &json!(true)));

    let release =
        json!({"version": "1.0+x", "digest": "latest", "channel": "rapid", "soak_seconds": [1, 2]});
    let (_, refusal) = fleet.staff("POST", "releases", release).await;
    assert_eq!(fields(&refusal), ["version", "digest", "soak_seconds"]);
}

#[tokio::test]
async fn read_locations_take_a_release_with_their_cluster_and_give_it_back_if_it_fails_there() {
    let fleet = Fleet::of(&["app"]).await;
    let server = &fleet.world.server;
    let far = server.link(&fleet.world.agent, "far").await;
    assert_eq!(fleet.change("app", json!({"read_locations": ["far"]})).await.0, 200);
    let revision = server.desired(&far, &json!(0), 0).await["revision"].take();
    let told = async || server.desired(&far, &revision, 0).await["clusters"][0].take();
    fleet.roll_out("1.0.0", "stable").await;
    assert_eq!(told().await["spec"]["release"]["version"], "1.0.0");

    let mut release = new_release("1.1.0", "stable");
    release["unwell_seconds"] = 1.into();
    assert_eq!(fleet.staff("POST", "releases", release).await.0, 201);
    fleet.reaches(&["1.1.0"]).await;
    let fault = json!({"kind": "rollout", "detail": "The new worker-1 keeps stopping."});
    let status = json!({"status": {"phase": "degraded", "conditions": [fault]}});
    server.report(&far, &told().await["id"], status).await;
    fleet.reaches(&["1.0.0"]).await;
    assert_eq!(told().await["spec"]["release"]["version"], "1.0.0");
}
