use serde_json::{Value, json};
use syncline_model::Secret;

use crate::harness::*;

#[tokio::test]
async fn an_invitation_works_once_for_its_address_and_goes_with_its_sender() {
    let (world, mail) = World::with_mail().await;
    let server = &world.server;
    let (admin, guest) = (world.member("admin", "admin").await, server.sign_up("guest").await);
    let other = server.sign_up("other").await;
    let invite = async |email, role| {
        let body = json!({"email": email, "role": role});
        server.call("POST", &format!("{ORG}/invitations"), &admin, body).await.0
    };
    let accept = async |token: &str, to| {
        let body = json!({"token": mail.code(to, "Join acme").await});
        server.call("POST", "/v1/invitations/accept", token, body).await
    };
    assert_eq!(invite("me@guest.test", "owner").await, 403);
    assert_eq!(invite("me@acme.test", "viewer").await, 409);
    assert_eq!(invite(" Me@Guest.test", "developer").await, 201);
    assert_eq!(accept(&other, "me@guest.test").await.0, 422);
    assert_eq!(
        accept(&guest, "me@guest.test").await,
        (200, json!({"name": "acme", "role": "developer"}))
    );
    assert_eq!(accept(&guest, "me@guest.test").await.0, 422);

    assert_eq!(invite("me@other.test", "admin").await, 201);
    world.as_owner("DELETE", &format!("{ORG}/members/admin@acme.test"), json!("")).await;
    assert_eq!(accept(&other, "me@other.test").await.0, 422);
    let (_, members) = world.read(&format!("{ORG}/members")).await;
    assert_eq!(column(&members, "email"), ["me@acme.test", "me@guest.test"]);
}

#[tokio::test]
async fn the_last_owner_stays_even_when_two_leave_at_once() {
    let world = World::new().await;
    let (admin, viewer) =
        (world.member("admin", "admin").await, world.member("viewer", "viewer").await);
    let call = async |token: &str, method, name: &str, role: &str| {
        let path = format!("{ORG}/members/{name}@acme.test");
        world.server.call(method, &path, token, json!({"role": role})).await.0
    };
    assert_eq!(call(&world.owner, "DELETE", "me", "").await, 409);
    assert_eq!(call(&world.owner, "PATCH", "me", "admin").await, 409);
    assert_eq!(call(&admin, "PATCH", "admin", "owner").await, 403);
    assert_eq!(call(&admin, "DELETE", "me", "").await, 403);
    assert_eq!(call(&viewer, "DELETE", "viewer", "").await, 204);

    assert_eq!(call(&world.owner, "PATCH", "admin", "owner").await, 200);
    let (a, b) =
        tokio::join!(call(&world.owner, "DELETE", "me", ""), call(&admin, "DELETE", "admin", ""));
    assert_eq!((a.min(b), a.max(b)), (204, 409));
}

#[tokio::test]
async fn an_organisation_goes_only_after_its_clusters() {
    let (world, mail) = World::with_mail().await;
    let id = &world.create("app").await["id"];
    assert_eq!(world.as_owner("DELETE", ORG, json!("")).await.0, 202);
    world.server.api.sweep().await.unwrap();
    assert_eq!(world.read(ORG).await.1["deleting"], true);
    assert_eq!(world.desired().await["tombstone"], true);
    assert_eq!(world.as_owner("POST", CLUSTERS, new_cluster("new")).await.0, 409);

    world.server.report(&world.agent, id, json!({"removed": {"leftovers": "DROP IT"}})).await;
    world.server.api.sweep().await.unwrap();
    assert_eq!(world.read(ORG).await.0, 404);
    assert!(mail.text("me@acme.test", "left something").await.contains("DROP IT"));
    assert_eq!(world.as_owner("POST", "/v1/orgs", json!({"name": "acme"})).await.0, 201);
    assert_eq!(column(&world.read(&format!("{ORG}/audit")).await.1, "action"), ["org.created"]);
}

#[tokio::test]
async fn a_suspension_pauses_clusters_without_changing_their_settings() {
    let world = World::new().await;
    world.create("app").await;
    let (staff, path) = (world.server.staff().await, "/v1/staff/orgs/acme/suspension");
    assert_eq!(world.server.call("PUT", path, &staff, json!({"reason": "Abuse."})).await.0, 200);
    let desired = world.desired().await;
    assert_eq!(desired["spec"]["paused"], true);
    world.report(&desired, "paused").await;
    assert!(text(&world.read(APP).await.1["status"]["reason"]).ends_with("suspended: Abuse."));
    assert_eq!(world.as_owner("POST", &format!("{APP}/resume"), json!("")).await.0, 403);
    assert_eq!(world.as_owner("POST", CLUSTERS, new_cluster("new")).await.0, 403);

    assert_eq!(world.server.call("DELETE", path, &staff, json!("")).await.0, 200);
    assert_eq!(world.desired().await["spec"]["paused"], false);
    let (_, audit) = world.read(&format!("{ORG}/audit?limit=2")).await;
    assert_eq!(column(&audit, "action"), ["org.reinstated", "org.suspended"]);
    assert_eq!(column(&audit, "actor"), ["the service's staff"; 2]);
    let (_, audit) = world.server.get("/v1/staff/audit?limit=2", &staff).await;
    assert_eq!(column(&audit, "action"), ["org.reinstated", "org.suspended"]);
    assert_eq!(column(&audit, "actor"), ["staff@service.test"; 2]);
}

#[tokio::test]
async fn placement_obeys_jurisdictions_and_each_regions_own_ranges() {
    let world = World::new().await;
    let mut region = new_location("ohio");
    (region["jurisdiction"], region["outbound_addresses"]) = (json!("US"), json!(["192.0.2.0/28"]));
    world.server.call("POST", "/v1/staff/locations", &world.server.staff().await, region).await;
    let restrict = async |to| world.as_owner("PATCH", ORG, json!({"jurisdictions": [to]})).await.0;
    let create = async |field: &str, value: &str| {
        let mut cluster = new_cluster("app");
        cluster[field] = json!(value);
        world.as_owner("POST", CLUSTERS, cluster).await
    };
    assert_eq!(restrict(" EU").await, 200);
    let refusal = "location: the organisation does not allow `us`; use one of: here";
    assert_eq!(create("location", "ohio").await.1["detail"], refusal);
    let ohio = &world.read(&format!("{ORG}/locations")).await.1["items"][1];
    assert_eq!(
        (&ohio["allowed"], &ohio["outbound_addresses"][0]),
        (&json!(false), &json!("192.0.2.0/28"))
    );

    let report = json!({"location": {"allowed_ranges": "10.1.0.0/16"}});
    world.server.call("POST", "/v1/agent/report", &world.agent.token(), report).await;
    assert_eq!(create("upstream_url", "postgres://app@10.2.0.1/app").await.0, 422);
    assert_eq!(create("upstream_url", "postgres://app@10.1.0.1/app").await.0, 201);
    assert_eq!(restrict("us").await, 409);
}

#[tokio::test]
async fn a_customers_location_is_theirs_alone_and_gives_us_no_secret() {
    let world = World::new().await;
    let (server, agent, vpc) = (&world.server, Agent::new(), format!("{ORG}/locations/vpc"));
    let (_, location) =
        world.as_owner("POST", &format!("{ORG}/locations"), new_location("vpc")).await;
    assert_eq!(server.enrol(&Secret::new(text(&location["enrolment_token"])), &agent).await, 204);
    let mut cluster = new_cluster("app");
    (cluster["location"], cluster["query_url"]) = (json!("vpc"), json!("http://10.0.0.1/query"));
    let (_, problem) = world.as_owner("POST", CLUSTERS, cluster.clone()).await;
    assert_eq!(fields(&problem), ["upstream_url", "upstream_secret"]);

    (cluster["upstream_url"], cluster["upstream_secret"]) = (Value::Null, json!("app-database"));
    let rival = server.sign_up("rival").await;
    let (_, problem) =
        server.call("POST", "/v1/orgs/rival/clusters", &rival, cluster.clone()).await;
    assert_eq!(problem["detail"], "location: use one of: here");
    let (_, cluster) = world.as_owner("POST", CLUSTERS, cluster).await;
    let desired = &server.desired(&agent, &json!(0), 0).await["clusters"][0];
    assert_eq!(desired["spec"]["upstream_secret"], "app-database");
    assert!(desired["secrets"].as_object().unwrap().values().all(Value::is_null));
    server.report(&agent, &cluster["id"], json!({"status": {}})).await;
    for what in ["logs", "inspector-password"] {
        assert_eq!(world.read(&format!("{APP}/{what}")).await.0, 409);
    }

    assert_eq!(world.as_owner("POST", &format!("{vpc}/enrolment-token"), json!("")).await.0, 200);
    assert_eq!(server.get("/v1/agent/desired", &agent.token()).await.0, 401);
    assert_eq!(world.as_owner("DELETE", &format!("{ORG}/locations/here"), json!("")).await.0, 403);
    assert_eq!(world.as_owner("DELETE", &vpc, json!("")).await.0, 409);
    world.as_owner("DELETE", APP, json!("")).await;
    assert_eq!(world.as_owner("DELETE", &vpc, json!("")).await.0, 204);
    assert_eq!(world.read(APP).await.0, 410);
}
