use std::process::Command;

use rustls::server::Acceptor;
use syncline_upstream::{ConnectOptions, DialError, Error, connect};
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpListener;
use tokio_rustls::LazyConfigAcceptor;

use crate::support::{Database, ask_both};

const ENCRYPTED: &str = "t";
const PLAIN: &str = "f";

/// Certificates made as people make them, with the `openssl` command.
struct Certificates(TempDir);

impl Certificates {
    fn new() -> Self {
        let certificates = Self(tempfile::tempdir().unwrap());
        certificates.self_signed("ca", "ca");
        certificates.self_signed("stranger", "stranger");
        certificates
    }

    fn openssl(&self, arguments: &str) {
        let output =
            Command::new("openssl").args(arguments.split(' ')).current_dir(&self.0).output();
        let output = output.expect("these tests need openssl on the PATH");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }

    fn self_signed(&self, name: &str, subject: &str) {
        let key = format!("-newkey rsa:2048 -nodes -keyout {name}.key");
        self.openssl(&format!("req -x509 {key} -out {name}.crt -subj /CN={subject} -days 2"));
    }

    /// With no extension, older versions of OpenSSL make a version 1 certificate.
    fn issue(&self, name: &str, subject: &str, extension: Option<&str>) {
        let key = format!("-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout {name}.key");
        self.openssl(&format!("req -new {key} -out {name}.csr -subj /CN={subject}"));
        let mut sign =
            format!("x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -days 2 -out {name}.crt");
        if let Some(extension) = extension {
            std::fs::write(self.path("extensions"), extension).unwrap();
            sign += " -extfile extensions";
        }
        self.openssl(&sign);
    }

    fn path(&self, file: &str) -> String {
        self.0.path().join(file).to_str().unwrap().to_owned()
    }

    /// Restarts the server with the certificate `name` and these rules.
    async fn install(&self, db: Database, name: &str, rules: &str) -> Database {
        let files = [
            (format!("{name}.crt"), "server.crt"),
            (format!("{name}.key"), "server.key"),
            ("ca.crt".into(), "ca.crt"),
        ];
        for (source, target) in files {
            let target = db.postgres.data_dir().join(target);
            std::fs::copy(self.path(&source), &target).unwrap();
            db.postgres.give_to_server(&target).unwrap();
        }
        db.run("ALTER SYSTEM SET ssl = on").await;
        db.run("ALTER SYSTEM SET ssl_ca_file = 'ca.crt'").await;
        db.restart_with_rules(rules).await
    }
}

async fn database() -> Database {
    let db = Database::start(&[]).await;
    db.run("CREATE ROLE u LOGIN REPLICATION PASSWORD 'p'").await;
    db
}

fn options(db: &Database, parameters: &str) -> ConnectOptions {
    let port = db.postgres.port();
    let base = format!("host=db.test hostaddr=127.0.0.1 port={port} dbname=postgres user=u");
    format!("{base} password=p {parameters}").parse().unwrap()
}

/// Each case is the string's parameters, then whether it is encrypted or how it fails.
async fn expect(db: &Database, cases: &[(&str, &str)]) {
    for (parameters, expected) in cases {
        let sql = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        let outcome = ask_both(&options(db, parameters), sql).await;
        let outcome = outcome.unwrap_or_else(|error| match error.sqlstate() {
            Some(code) => code.code().to_owned(),
            None => format!("{error:?}"),
        });
        assert_eq!(outcome, *expected, "{parameters}");
    }
}

#[tokio::test]
async fn a_server_without_tls_is_never_a_silent_downgrade() {
    let cases = [
        ("", PLAIN),
        ("sslmode=disable", PLAIN),
        ("sslmode=require", "Tls(NotOffered)"),
        ("sslmode=verify-full", "Tls(NotOffered)"),
        ("channel_binding=require", "Login(NoChannelBinding)"),
    ];
    expect(&database().await, &cases).await;
}

#[tokio::test]
async fn each_sslmode_means_what_it_means_to_libpq() {
    let certificates = Certificates::new();
    certificates.issue("server", "common.test", Some("subjectAltName=DNS:db.test"));
    let db = certificates.install(database().await, "server", "host all u all scram-sha-256").await;
    let (ca, stranger) = (certificates.path("ca.crt"), certificates.path("stranger.crt"));
    let bundle = [&stranger, &ca].map(|path| std::fs::read_to_string(path).unwrap()).concat();
    let direct = if db.admin.server_version() >= 170_000 { ENCRYPTED } else { "Tls(Handshake)" };
    let cases = [
        ("sslmode=disable", PLAIN),
        ("sslmode=allow", PLAIN),
        ("", ENCRYPTED),
        ("sslmode=require", ENCRYPTED),
        ("sslmode=require channel_binding=require", ENCRYPTED),
        ("sslmode=require channel_binding=disable", ENCRYPTED),
        ("sslmode=require sslnegotiation=direct", direct),
        ("sslmode=disable channel_binding=require", "Login(NoChannelBinding)"),
        (&format!("sslmode=require sslrootcert={stranger}"), "Tls(Untrusted)"),
        (&format!("sslmode=prefer sslrootcert={stranger}"), "Tls(Untrusted)"),
        (&format!("sslmode=verify-ca sslrootcert={ca} host=other.test"), ENCRYPTED),
        (&format!("sslmode=verify-ca sslrootcert={stranger}"), "Tls(Untrusted)"),
        (&format!("sslmode=verify-full sslrootcert={ca}"), ENCRYPTED),
        (&format!("sslmode=verify-full sslrootcert='{bundle}'"), ENCRYPTED),
        (&format!("sslmode=verify-full sslrootcert={ca} host=other.test"), "Tls(WrongName)"),
        (&format!("sslmode=verify-full sslrootcert={ca} host=common.test"), "Tls(WrongName)"),
        (&format!("sslmode=require sslrootcert={ca}.absent"), r#"Tls(Unreadable("sslrootcert"))"#),
        ("sslmode=verify-full", "Tls(Untrusted)"),
    ];
    expect(&db, &cases).await;

    let restricted = options(&db, &format!("sslrootcert={ca}")).restricted_to(|_| true);
    assert!(matches!(connect(&restricted).await, Err(Error::Dial(DialError::Forbidden))));

    let db = db.restart_with_rules("hostssl all u all password").await;
    let cases = [
        ("sslmode=allow", ENCRYPTED),
        ("sslmode=disable", "28000"),
        ("channel_binding=require", "Login(NoChannelBinding)"),
    ];
    expect(&db, &cases).await;

    let db = db.restart_with_rules("hostnossl all u all scram-sha-256").await;
    expect(&db, &[("sslmode=prefer", PLAIN), ("sslmode=require", "28000")]).await;

    certificates.issue("client", "u", Some("extendedKeyUsage=clientAuth"));
    let [certificate, key] = ["client.crt", "client.key"].map(|file| certificates.path(file));
    let db = db.restart_with_rules("hostssl all u all cert").await;
    expect(&db, &[(&format!("sslcert={certificate} sslkey={key}"), ENCRYPTED), ("", "28000")])
        .await;
}

#[tokio::test]
async fn home_made_certificates_work_as_they_do_with_libpq() {
    let certificates = Certificates::new();
    let rules = "hostssl all u all scram-sha-256";
    let trusting = |file| format!("sslmode=verify-full sslrootcert={}", certificates.path(file));

    certificates.self_signed("own", "db.test");
    let db = certificates.install(database().await, "own", rules).await;
    let cases = [
        ("sslmode=require channel_binding=require", ENCRYPTED),
        (&trusting("own.crt"), ENCRYPTED),
        (&(trusting("own.crt") + " host=other.test"), "Tls(WrongName)"),
        (&trusting("ca.crt"), "Tls(Untrusted)"),
    ];
    expect(&db, &cases).await;

    certificates.issue("wildcard", "*.pool.test", Some("basicConstraints=CA:FALSE"));
    let db = certificates.install(db, "wildcard", rules).await;
    let cases = [
        (&*(trusting("ca.crt") + " host=a.pool.test"), ENCRYPTED),
        (&(trusting("ca.crt") + " host=a.b.pool.test"), "Tls(WrongName)"),
    ];
    expect(&db, &cases).await;

    certificates.openssl(
        "x509 -req -in wildcard.csr -CA ca.crt -CAkey ca.key -days 0 -extfile extensions \
         -out wildcard.crt",
    );
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    let db = certificates.install(db, "wildcard", rules).await;
    expect(&db, &[(&(trusting("ca.crt") + " host=a.pool.test"), "Tls(Expired)")]).await;

    certificates.issue("bare", "db.test", None);
    let db = certificates.install(db, "bare", rules).await;
    expect(&db, &[("sslmode=require channel_binding=require", ENCRYPTED)]).await;

    db.run("ALTER SYSTEM SET ssl_max_protocol_version = 'TLSv1.2'").await;
    let db = db.restart_with_rules(rules).await;
    let only_newer = "sslmode=require ssl_min_protocol_version=TLSv1.3";
    expect(&db, &[("sslmode=require", ENCRYPTED), (only_newer, "Tls(Handshake)")]).await;
}

#[tokio::test]
async fn the_server_name_is_sent_even_when_it_is_not_verified() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let text = format!("host=ep-1.db.test hostaddr=127.0.0.1 port={port} user=u sslmode=require");
    let router = async {
        let (mut socket, _) = listener.accept().await.unwrap();
        socket.read_exact(&mut [0; 8]).await.unwrap();
        socket.write_all(b"S").await.unwrap();
        let handshake = LazyConfigAcceptor::new(Acceptor::default(), socket).await.unwrap();
        handshake.client_hello().server_name().map(str::to_owned)
    };
    let options = text.parse().unwrap();
    let (name, _) = tokio::join!(router, connect(&options));
    assert_eq!(name.as_deref(), Some("ep-1.db.test"));
}
