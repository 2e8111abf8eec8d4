use serde_json::json;
use tokio::process::Command;

use crate::harness::*;

/// The server does no background work and has no OIDC provider or agent, so nothing that
/// Schemathesis sends can make it call another address.
#[tokio::test(flavor = "multi_thread")]
async fn schemathesis_finds_no_server_error() {
    let world =
        World::with(|config| config.requests_per_minute = u32::MAX.try_into().unwrap()).await;
    world.create("app").await;
    world.member("other", "viewer").await;
    world.as_owner("POST", &format!("{ORG}/locations"), new_location("app")).await;
    world.sql("UPDATE users SET staff = true");
    let dir = tempfile::tempdir().unwrap();
    let settings = json!({"org": "acme", "name": "app", "email": "other@acme.test"});
    let settings = settings
        .as_object()
        .unwrap()
        .iter()
        .map(|(name, value)| format!("\"path.{name}\" = {value}\n"));
    std::fs::write(
        dir.path().join("schemathesis.toml"),
        format!("[parameters]\n{}", settings.collect::<String>()),
    )
    .unwrap();

    let examples = std::env::var("SYNCLINE_FUZZ_EXAMPLES").unwrap_or("8".into());
    let output = Command::new("schemathesis")
        .args(["run", &format!("{}/v1/openapi.json", world.server.url)])
        .args(["--header", &format!("Authorization: Bearer {}", world.owner)])
        .args(["--checks", "not_a_server_error,response_schema_conformance"])
        .args(["--phases", "fuzzing", "--max-examples", &examples, "--seed", "1"])
        .args(["--max-redirects", "0", "--request-timeout", "90", "--suppress-health-check", "all"])
        .args(["--generation-database", "none", "--no-color"])
        // These would shut it out of the rest. They take no input but the organisation's name.
        .args(["--exclude-operation-id-regex", "^(sign_out|delete_org|delete_cluster)$"])
        .env("NO_PROXY", "*")
        .current_dir(dir.path())
        .kill_on_drop(true)
        .output();
    let output = output.await.expect("schemathesis must be on PATH; `make test` installs it");
    let report = [output.stdout, output.stderr]
        .map(|text| String::from_utf8_lossy(&text).into_owned())
        .concat();
    assert!(output.status.success(), "{report}");
    println!("{report}");
    assert_eq!(world.read(APP).await.0, 200);
}
