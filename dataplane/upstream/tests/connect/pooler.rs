use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::time::Duration;

use syncline_upstream::Error;
use syncline_upstream::check::check;
use tokio::net::TcpStream;
use tokio::process::Command;
use tokio::time::{sleep, timeout};

use crate::check::{codes, scope};
use crate::support::{DEADLINE, Database, ask_both, free_port, scalar};

#[tokio::test]
async fn a_pooler_is_named_and_its_backends_are_left_as_they_were() {
    let db = Database::start(&[]).await;
    db.run("CREATE ROLE u LOGIN REPLICATION PASSWORD 'p'").await;
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o755)).unwrap();
    fs::write(folder.path().join("users"), r#""u" "p""#).unwrap();

    for (mode, ignored) in [
        ("transaction", "extra_float_digits"),
        ("transaction", "options, replication"),
        ("session", "options, replication"),
    ] {
        let port = free_port();
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\n\
             auth_type = scram-sha-256\nauth_file = users\ndefault_pool_size = 1\n\
             pool_mode = {mode}\nignore_startup_parameters = {ignored}\n",
            db.postgres.port(),
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
        let as_user =
            if rustix::process::geteuid().is_root() { &["-u", "nobody"][..] } else { &[] };
        let mut command = Command::new("pgbouncer");
        command.args(as_user).arg("pgbouncer.ini").current_dir(&folder);
        let pgbouncer = command.stderr(Stdio::null()).kill_on_drop(true).spawn();
        let _pgbouncer = pgbouncer.expect("this test needs pgbouncer on the PATH");
        let listening = async {
            while TcpStream::connect(("127.0.0.1", port)).await.is_err() {
                sleep(Duration::from_millis(20)).await;
            }
        };
        timeout(DEADLINE, listening).await.expect("pgbouncer did not start");

        let url = format!("postgres://u:p@127.0.0.1:{port}/postgres");
        let outcome = ask_both(&url.parse().unwrap(), "SELECT 1").await;
        assert!(matches!(outcome, Err(Error::Pooler)), "{mode}, {ignored}: {outcome:?}");
        assert_eq!(codes(&check(&url.parse().unwrap(), &scope()).await), "pooler!");

        let (app, connection) = tokio_postgres::connect(&url, tokio_postgres::NoTls).await.unwrap();
        tokio::spawn(connection);
        let changed = "SELECT count(*) FROM pg_settings WHERE source = 'session'
                       AND name NOT IN ('application_name', 'client_encoding')";
        assert_eq!(scalar(&app, changed).await, "0");
    }
}
