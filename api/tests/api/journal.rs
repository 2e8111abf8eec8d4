//! Access that was withdrawn after a backup stays withdrawn once that is restored.

use std::time::Duration;

use serde_json::{Value, json};
use syncline_api::accounts;

use crate::harness::*;
use crate::recovery::{Location, as_staff, back_up, decide, differences, restore, start};

const KEYS: &str = "/v1/orgs/acme/api-keys";
const NEW_PASSWORD: &str = "another horse, another staple";

async fn done(world: &World, token: &str, method: &str, path: &str, body: Value) -> Value {
    let (status, reply) = world.server.call(method, path, token, body).await;
    assert!(status < 300, "{method} {path}: {reply}");
    reply
}

async fn make_key(world: &World, name: &str) -> Value {
    done(world, &world.owner, "POST", KEYS, json!({"name": name, "role": "admin"})).await
}

async fn revoke(world: &World, key: &Value) {
    done(world, &world.owner, "DELETE", &format!("{KEYS}/{}", key["id"]), json!("")).await;
}

async fn works(world: &World, key: &Value) -> bool {
    world.server.get(ORG, &text(&key["token"])).await.0 == 200
}

async fn sign_in(world: &World, email: &str, password: &str) -> u16 {
    world.server.post("/v1/login", json!({"email": email, "password": password})).await.0
}

async fn hear(region: &mut Location, world: &World) -> bool {
    world.server.api.sweep().await.unwrap();
    region.sync(world).await
}

#[tokio::test]
async fn keys_members_passwords_staff_and_agents_stay_as_they_were_left() {
    let (mut world, mut here) = start().await;
    let [ada, bob, eve] = [
        world.member("ada", "admin").await,
        world.member("bob", "admin").await,
        world.member("eve", "viewer").await,
    ];
    let (leaked, kept) = (make_key(&world, "leaked").await, make_key(&world, "kept").await);
    let old_agent = world.add_vpc("vpc").await;
    accounts::add_staff(&world.server.api, "fired@example.test").await.unwrap();
    hear(&mut here, &world).await;
    back_up(&world);

    revoke(&world, &leaked).await;
    let member = |name| format!("{ORG}/members/{name}@acme.test");
    done(&world, &world.owner, "DELETE", &member("ada"), json!("")).await;
    done(&world, &world.owner, "PATCH", &member("bob"), json!({"role": "viewer"})).await;
    let change = json!({"password": NEW_PASSWORD, "current_password": PASSWORD});
    done(&world, &bob, "PATCH", "/v1/me", change).await;
    done(&world, &eve, "DELETE", "/v1/me", json!({"current_password": PASSWORD})).await;
    accounts::remove_staff(&world.server.api, "fired@example.test").await.unwrap();
    let new_agent = Agent::new();
    world.sql(&format!(
        "UPDATE locations SET agent_key = '{}' WHERE name = 'vpc'",
        new_agent.public_key()
    ));
    world.sql(
        "WITH factor AS (INSERT INTO second_factors
             SELECT 'factor', id, '\\x01', 7 FROM users WHERE email = 'ada@acme.test') SELECT;
         UPDATE second_factors SET recovery_hashes = ARRAY['\\x02'::bytea]",
    );
    assert!(!hear(&mut here, &world).await);
    assert!(!json!(here.journal).to_string().contains("acme"));
    assert_eq!(world.server.desired(&new_agent, &json!(0), 0).await["journal"], json!([]));

    restore(&mut world).await;
    assert!(hear(&mut here, &world).await);
    assert_eq!([works(&world, &leaked).await, works(&world, &kept).await], [false, true]);
    assert_eq!(world.server.get(ORG, &ada).await.0, 401);
    let members = world.read(&format!("{ORG}/members")).await.1;
    assert_eq!(column(&members, "email"), ["bob@acme.test", "me@acme.test"]);
    assert_eq!(column(&members, "role"), ["viewer", "owner"]);
    assert_eq!(sign_in(&world, "bob@acme.test", PASSWORD).await, 401);
    assert!(sign_in(&world, "bob@acme.test", NEW_PASSWORD).await < 300);
    assert_eq!(sign_in(&world, "eve@acme.test", PASSWORD).await, 401);
    assert_eq!(world.sql("SELECT count(*) FROM users WHERE staff"), "0");
    assert_eq!(world.sql("SELECT secrets, recovery_hashes[1] FROM second_factors"), "\\x01|\\x02");
    let poll = async |agent: &Agent| world.server.get("/v1/agent/desired", &agent.token()).await.0;
    assert_eq!([poll(&old_agent).await, poll(&new_agent).await], [401, 200]);
}

#[tokio::test]
async fn a_deleted_organisation_stays_deleted_and_a_suspended_one_suspended() {
    let (mut world, mut here) = start().await;
    world.server.sign_up("spam").await;
    world.create("app").await;
    hear(&mut here, &world).await;
    back_up(&world);
    let reason = json!({"reason": "Abuse."});
    assert!(as_staff(&world, "PUT", "/v1/staff/orgs/spam/suspension", reason).await.0 < 300);
    done(&world, &world.owner, "DELETE", ORG, json!("")).await;
    hear(&mut here, &world).await;
    world.server.api.sweep().await.unwrap();
    hear(&mut here, &world).await;

    restore(&mut world).await;
    assert!(hear(&mut here, &world).await);
    assert_eq!(world.read(ORG).await.0, 404);
    assert_eq!(world.sql("SELECT reason FROM suspensions"), "Abuse.");
    assert_eq!(differences(&world).await, ["deleted app"]);
    assert_eq!(decide(&world, "revert", ("deleted", "app"), json!("")).await.0, 409);
    assert!(decide(&world, "adopt", ("deleted", "app"), json!({})).await.0 < 300);
    hear(&mut here, &world).await;
    assert_eq!(world.sql("SELECT name FROM orgs WHERE removed_at IS NULL"), "spam");
}

#[tokio::test]
async fn a_later_owner_keeps_the_organisation_and_a_region_that_heard_less_undoes_nothing() {
    let (mut world, mut here) = start().await;
    let mut there = Location::new(world.server.add_location("there").await);
    let key = make_key(&world, "first").await;
    back_up(&world);
    revoke(&world, &key).await;
    hear(&mut there, &world).await;
    let heir = world.member("heir", "owner").await;
    done(&world, &heir, "DELETE", &format!("{ORG}/members/me@acme.test"), json!("")).await;
    hear(&mut here, &world).await;

    restore(&mut world).await;
    for region in [&mut here, &mut there] {
        assert!(hear(region, &world).await);
        let owners = "SELECT email, password_hash FROM members JOIN users ON id = user_id";
        assert_eq!(world.sql(owners), "heir@acme.test|");
    }
}

#[tokio::test]
async fn people_wait_for_a_regions_first_word_after_a_restore() {
    let (mut world, mut here) = start().await;
    let key = make_key(&world, "leaked").await;
    world.sql("UPDATE locations SET last_seen_at = now() - interval '1 hour'");
    back_up(&world);
    revoke(&world, &key).await;
    hear(&mut here, &world).await;

    restore(&mut world).await;
    let first_word = async {
        tokio::time::sleep(Duration::from_millis(300)).await;
        here.sync(&world).await
    };
    assert_eq!(tokio::join!(works(&world, &key), first_word), (false, true));
}
