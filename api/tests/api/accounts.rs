use serde_json::json;

use crate::harness::*;

#[tokio::test]
async fn signing_in_ignores_case_and_spaces_and_hides_who_has_an_account() {
    let world = World::new().await;
    let sign_in = async |email: &str, password: &str| {
        let body = json!({"email": email, "password": password});
        world.server.call("POST", "/v1/login", "", body).await
    };
    let (status, session) = sign_in("  Me@ACME.test\n", PASSWORD).await;
    assert_eq!(status, 200);
    let token = session["token"].as_str().unwrap();
    assert_eq!(world.server.get(CLUSTERS, token).await.0, 200);

    let wrong = sign_in("me@acme.test", "not the password").await;
    assert_eq!(wrong.0, 401);
    assert_eq!(sign_in("nobody@acme.test", PASSWORD).await, wrong);
    assert_eq!(sign_in("\0", PASSWORD).await, wrong);

    world.sql("UPDATE sessions SET expires_at = now()");
    assert_eq!(world.server.get(CLUSTERS, token).await.0, 401);
}

#[tokio::test]
async fn a_refused_sign_up_names_every_fault_and_leaves_nothing() {
    let world = World::new().await;
    let sign_up = async |email: &str, password: &str, org: &str| {
        let body = json!({"email": email, "password": password, "org": org});
        world.server.call("POST", "/v1/signup", "", body).await
    };
    let (status, problem) = sign_up("me", "short", "a b").await;
    assert_eq!((status, fields(&problem)), (422, vec!["email", "password", "org"]));
    assert_eq!(sign_up("ME@acme.test", PASSWORD, "other").await.0, 409);
    assert_eq!(sign_up("new@acme.test", PASSWORD, " Acme ").await.0, 409);
    assert_eq!(sign_up("new@acme.test", PASSWORD, "other").await.0, 201);
}

#[tokio::test]
async fn the_database_holds_no_secret_in_the_clear() {
    let world = World::new().await;
    world.create("app").await;
    let enrolment = world.server.enrolment_token("there").await;
    let dump = world.run("pg_dump", &[]);
    assert!(dump.contains("me@acme.test") && dump.contains("$argon2id$"));
    for secret in ["marker-password", PASSWORD, &world.owner, enrolment.expose()] {
        let hex: String = secret.bytes().map(|byte| format!("{byte:02x}")).collect();
        assert!(!dump.contains(secret) && !dump.contains(&hex), "{secret}");
    }
}
