//! One run of the server process.

use std::fs::{self, File};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::thread::sleep;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

use crate::install::Install;
use crate::{Error, in_dir};

const START_TIMEOUT: Duration = Duration::from_secs(120);
/// A clean shutdown waits for replication clients, which may never answer.
const CLEAN_STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(10);

/// Its input closes only when this process dies, however that happens.
const WATCHDOG: &str = r#"read -r _; kill -QUIT "$1"; [ -z "$2" ] || { sleep 2; rm -rf -- "$2"; }"#;

pub(crate) struct Server {
    postmaster: Child,
    watchdog: Option<Child>,
}

impl Server {
    /// Returns once it accepts connections. `scratch` is removed if this process dies.
    pub fn start(
        mut command: Command,
        install: &Install,
        data_dir: &Path,
        scratch: Option<&Path>,
    ) -> Result<Self, Error> {
        let log_path = data_dir.join("server.log");
        let mut spawn = || {
            let log = File::create(&log_path)?;
            install.give(&log_path)?;
            // Its own process group keeps Ctrl-C from stopping it before its clients.
            let postmaster = command.stdout(Stdio::null()).stderr(log).process_group(0).spawn()?;
            let mut server = Self { postmaster, watchdog: None };
            let watchdog = Command::new("/bin/sh")
                .args(["-c", WATCHDOG, "sh", &server.postmaster.id().to_string()])
                .args(scratch)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .process_group(0)
                .spawn()?;
            server.watchdog = Some(watchdog);
            Ok(server)
        };
        let mut server = spawn().map_err(in_dir(data_dir))?;

        let deadline = Instant::now() + START_TIMEOUT;
        while !server.is_ready(data_dir) {
            if server.has_exited() || Instant::now() > deadline {
                let output = fs::read_to_string(&log_path).unwrap_or_default();
                return Err(Error::Failed { program: "postgres", output });
            }
            sleep(POLL);
        }
        Ok(server)
    }

    /// Reads the pid file as `pg_ctl` does: the pid is on line 1 and the state on line 8.
    fn is_ready(&self, data_dir: &Path) -> bool {
        let text = fs::read_to_string(data_dir.join("postmaster.pid")).unwrap_or_default();
        let mut lines = text.lines().map(str::trim);
        lines.next() == Some(&self.postmaster.id().to_string())
            && matches!(lines.nth(6), Some("ready" | "standby"))
    }

    fn has_exited(&mut self) -> bool {
        !matches!(self.postmaster.try_wait(), Ok(None))
    }

    fn signal(&mut self, signal: Signal) {
        if !self.has_exited() {
            let _ = kill_process(Pid::from_child(&self.postmaster), signal);
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.signal(Signal::INT);
        let deadline = Instant::now() + CLEAN_STOP_TIMEOUT;
        while !self.has_exited() && Instant::now() < deadline {
            sleep(POLL);
        }
        self.signal(Signal::QUIT);
        let _ = self.postmaster.wait();
        if let Some(watchdog) = &mut self.watchdog {
            let _ = watchdog.kill();
            let _ = watchdog.wait();
        }
    }
}
