//! Runs an installed Postgres on loopback, for development and tests.

mod install;
mod server;

use std::fs;
use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::Command;

use rand::distr::{Alphanumeric, SampleString};
use tempfile::TempDir;

use install::Install;
use server::Server;

const SUPERUSER: &str = "postgres";
const PASSWORD_FILE: &str = "superuser.password";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(
        "Postgres is not installed. Run `apt-get install postgresql` or `brew install postgresql`, \
         or set SYNCLINE_PG_BIN to the folder that holds initdb"
    )]
    NotInstalled,
    #[error("{0} holds no initdb. Name the bin folder of a Postgres server installation")]
    NoBinaries(PathBuf),
    #[error("{program} failed:\n{output}")]
    Failed { program: &'static str, output: String },
    #[error("cannot run Postgres in {path}: {error}")]
    Io { path: PathBuf, error: io::Error },
}

#[derive(Clone, Debug, Default)]
pub struct Options {
    /// Initialised if it is absent or empty.
    pub data_dir: PathBuf,
    /// A free one by default.
    pub port: Option<u16>,
    /// Server settings, which win over ours.
    pub settings: Vec<(String, String)>,
    pub bin_dir: Option<PathBuf>,
}

/// A running server. It stops when dropped, and when this process dies.
pub struct Postgres {
    // Declared first, so that it stops before a temporary folder is removed.
    server: Option<Server>,
    install: Install,
    data_dir: PathBuf,
    port: u16,
    password: String,
    settings: Vec<(String, String)>,
    scratch: Option<TempDir>,
}

impl Postgres {
    pub fn start(options: Options) -> Result<Self, Error> {
        Self::open(options, None)
    }

    /// A server without fsync, whose data is removed when it is dropped.
    pub fn temporary(settings: &[(&str, &str)]) -> Result<Self, Error> {
        let scratch =
            TempDir::with_prefix("syncline-postgres-").map_err(in_dir(&std::env::temp_dir()))?;
        let fast = [("fsync", "off"), ("full_page_writes", "off"), ("shared_buffers", "32MB")];
        let options = Options {
            data_dir: scratch.path().join("data"),
            settings: fast.iter().chain(settings).map(|&(k, v)| (k.into(), v.into())).collect(),
            ..Options::default()
        };
        Self::open(options, Some(scratch))
    }

    fn open(options: Options, scratch: Option<TempDir>) -> Result<Self, Error> {
        let install = Install::find(options.bin_dir)?;
        let data_dir = std::path::absolute(&options.data_dir).map_err(in_dir(&options.data_dir))?;
        if !data_dir.join("PG_VERSION").exists() {
            initialise(&install, &data_dir, scratch.is_none())?;
        }
        let password_file = data_dir.join(PASSWORD_FILE);
        let password = fs::read_to_string(&password_file).map_err(in_dir(&password_file))?;
        let settings = options.settings;
        let mut postgres =
            Self { server: None, install, data_dir, port: 0, password, settings, scratch };
        let mut attempts = 0;
        loop {
            postgres.port = match options.port {
                Some(port) => port,
                None => free_port().map_err(in_dir(&postgres.data_dir))?,
            };
            attempts += 1;
            match postgres.restart() {
                // Another process can take the port first, and a server whose owner was just
                // killed holds its lock for a moment longer.
                Err(Error::Failed { output, .. })
                    if attempts < 10
                        && (output.contains("could not bind") || output.contains("lock file")) =>
                {
                    std::thread::sleep(std::time::Duration::from_millis(200));
                }
                outcome => return outcome.map(|()| postgres),
            }
        }
    }

    /// The superuser's connection string.
    pub fn url(&self, database: &str) -> String {
        format!("postgres://{SUPERUSER}:{}@127.0.0.1:{}/{database}", self.password, self.port)
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn data_dir(&self) -> &Path {
        &self.data_dir
    }

    /// Shuts down cleanly and waits for it.
    pub fn stop(&mut self) {
        self.server = None;
    }

    /// Starts again on the same port, stopping first if it is running.
    pub fn restart(&mut self) -> Result<(), Error> {
        self.stop();
        let port = self.port.to_string();
        let ours = [
            ("listen_addresses", "127.0.0.1"),
            ("port", &port),
            ("unix_socket_directories", ""),
            ("wal_level", "logical"),
            ("max_replication_slots", "50"),
            ("max_wal_senders", "50"),
        ];
        let theirs = self.settings.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        let (mut command, data_dir) =
            self.install.command_in("postgres", &self.data_dir).map_err(in_dir(&self.data_dir))?;
        command.arg("-D").arg(data_dir);
        for (name, value) in ours.into_iter().chain(theirs) {
            command.arg("-c").arg(format!("{name}={value}"));
        }
        let scratch = self.scratch.as_ref().map(TempDir::path);
        self.server = Some(Server::start(command, &self.install, &self.data_dir, scratch)?);
        Ok(())
    }

    /// Another program of this installation, such as `psql`. It runs as the server's user, with
    /// the `PG*` variables that connect it as the superuser.
    pub fn command(&self, program: &str) -> Command {
        let mut command = self.install.command(program);
        command
            .env("PGHOST", "127.0.0.1")
            .env("PGPORT", self.port.to_string())
            .env("PGUSER", SUPERUSER)
            .env("PGPASSWORD", &self.password);
        command
    }

    /// Makes the server's user the owner of a file or folder, such as a TLS key or the target of
    /// `pg_basebackup`.
    pub fn give_to_server(&self, path: &Path) -> io::Result<()> {
        self.install.give(path)
    }
}

/// Builds the cluster beside `data_dir` and renames it, so that an interruption leaves no half.
fn initialise(install: &Install, data_dir: &Path, durable: bool) -> Result<(), Error> {
    let run = || -> io::Result<std::process::Output> {
        let parent = data_dir.parent().unwrap_or(data_dir);
        fs::create_dir_all(parent)?;
        let staging = tempfile::Builder::new()
            .prefix(".initdb-")
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir_in(parent)?;
        let password_file = staging.path().join(PASSWORD_FILE);
        fs::write(&password_file, Alphanumeric.sample_string(&mut rand::rng(), 32))?;
        install.give(staging.path())?;
        install.give(&password_file)?;

        let (mut initdb, staging_path) = install.command_in("initdb", staging.path())?;
        initdb
            .args(["--auth=scram-sha-256", "--encoding=UTF8", "--no-locale", "-U", SUPERUSER])
            .args((!durable).then_some("--no-sync"))
            .arg("--pwfile")
            .arg(staging_path.join(PASSWORD_FILE))
            .arg(staging_path.join("data"));
        let output = initdb.output()?;
        if output.status.success() {
            let built = staging.path().join("data");
            fs::rename(password_file, built.join(PASSWORD_FILE))?;
            fs::rename(built, data_dir)?;
        }
        Ok(output)
    };
    let output = run().map_err(in_dir(data_dir))?;
    if output.status.success() {
        return Ok(());
    }
    Err(Error::Failed { program: "initdb", output: String::from_utf8_lossy(&output.stderr).into() })
}

fn free_port() -> io::Result<u16> {
    Ok(TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port())
}

fn in_dir(path: &Path) -> impl Fn(io::Error) -> Error {
    move |error| Error::Io { path: path.to_owned(), error }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn psql(postgres: &Postgres, sql: &str) -> String {
        let output = postgres.command("psql").args(["-XAtc", sql]).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().to_owned()
    }

    #[test]
    fn keeps_its_data_under_a_private_folder_and_stops_when_dropped() {
        let private = tempfile::Builder::new()
            .permissions(std::os::unix::fs::PermissionsExt::from_mode(0o700))
            .tempdir()
            .unwrap();
        let options = Options { data_dir: private.path().join("a b/pg"), ..Options::default() };
        let mut postgres = Postgres::start(options.clone()).unwrap();
        assert_eq!(psql(&postgres, "show wal_level"), "logical");
        psql(&postgres, "create table kept as select 7 as n");
        postgres.restart().unwrap();
        assert_eq!(psql(&postgres, "table kept"), "7");
        let pid_file = postgres.data_dir().join("postmaster.pid");
        drop(postgres);
        assert!(!pid_file.exists());
        assert_eq!(psql(&Postgres::start(options).unwrap(), "table kept"), "7");
    }

    #[test]
    fn a_bad_setting_is_reported_in_the_servers_words() {
        let error = Postgres::temporary(&[("wal_level", "plenty")]).err().unwrap();
        assert!(error.to_string().contains("plenty"), "{error}");
    }
}
