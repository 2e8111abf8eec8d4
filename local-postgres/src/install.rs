//! Finds Postgres's programs and runs them as a user that they accept.

use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs, io};

use crate::Error;

/// `nobody`: Postgres refuses to run as root.
const UNPRIVILEGED_ID: u32 = 65534;

pub(crate) struct Install {
    bin_dir: PathBuf,
    run_as: Option<u32>,
}

impl Install {
    pub fn find(named: Option<PathBuf>) -> Result<Self, Error> {
        let from_env = || env::var_os("SYNCLINE_PG_BIN").filter(|dir| !dir.is_empty());
        let bin_dir = match named.or_else(|| from_env().map(PathBuf::from)) {
            Some(dir) => real_bin_dir(&dir).ok_or(Error::NoBinaries(dir))?,
            None => env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .chain(packaged_bin_dirs())
                .find_map(|dir| real_bin_dir(&dir))
                .ok_or(Error::NotInstalled)?,
        };
        let run_as = rustix::process::geteuid().is_root().then_some(UNPRIVILEGED_ID);
        Ok(Self { bin_dir, run_as })
    }

    pub fn command(&self, program: &str) -> Command {
        self.as_server_user(Command::new(self.bin_dir.join(program)))
    }

    /// A command that works in `dir`, and the path by which it reaches that folder.
    pub fn command_in(&self, program: &str, dir: &Path) -> io::Result<(Command, PathBuf)> {
        if self.run_as.is_none() || !cfg!(target_os = "linux") {
            let mut command = self.command(program);
            command.stdin(Stdio::null());
            return Ok((command, dir.to_owned()));
        }
        // The user may be barred from the folder's parents, as under /root. An open descriptor
        // gives it this folder and no other.
        let mut command = self.as_server_user(Command::new("/bin/sh"));
        command
            .args(["-c", r#"exec "$@" 9<&0 </dev/null"#, "sh"])
            .arg(self.bin_dir.join(program))
            .stdin(fs::File::open(dir)?);
        Ok((command, "/proc/self/fd/9".into()))
    }

    pub fn give(&self, path: &Path) -> io::Result<()> {
        std::os::unix::fs::chown(path, self.run_as, self.run_as)
    }

    fn as_server_user(&self, mut command: Command) -> Command {
        command.env_clear().env("PATH", "/usr/bin:/bin").env("LC_ALL", "C").current_dir("/");
        if let Some(id) = self.run_as {
            command.uid(id).gid(id);
        }
        command
    }
}

/// Follows a linked `initdb` to the folder that has its siblings too.
fn real_bin_dir(dir: &Path) -> Option<PathBuf> {
    Some(dir.join("initdb").canonicalize().ok()?.parent()?.to_owned())
}

/// Debian's and Homebrew's folders, newest version first.
fn packaged_bin_dirs() -> impl Iterator<Item = PathBuf> {
    let prefixes =
        ["/usr/lib/postgresql/", "/opt/homebrew/opt/postgresql@", "/usr/local/opt/postgresql@"];
    (14..=30).rev().flat_map(move |major| prefixes.map(|p| format!("{p}{major}/bin").into()))
}
