use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::{Value, json};

pub const APP: &str = "/v1/orgs/acme/clusters/app";

pub fn command(dir: &Path, port: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_syncline"));
    command.args(["dev", "--port", port, "--data-dir"]).arg(dir);
    command
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !condition().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

/// A running `syncline dev`, signed in to the organisation `acme`.
pub struct Dev {
    child: Child,
    pub url: String,
    token: String,
    http: reqwest::Client,
}

impl Dev {
    pub async fn start(dir: &Path, port: &str, entrance: &str) -> Self {
        let mut child = command(dir, port).stdout(Stdio::piped()).spawn().unwrap();
        let line = BufReader::new(child.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        let url = line.strip_prefix("listening on ").unwrap().into();
        let http = reqwest::Client::builder().no_proxy().tls_certs_only([]).build().unwrap();
        let mut dev = Self { child, url, token: String::new(), http };
        let account = json!({"email": "me@acme.test", "password": "long enough", "org": "acme"});
        dev.token = dev.call("POST", entrance, account).await.1["token"].as_str().unwrap().into();
        dev
    }

    pub fn port(&self) -> String {
        self.url.rsplit(':').next().unwrap().into()
    }

    pub async fn call(&self, method: &str, path: &str, body: Value) -> (u16, Value) {
        let request = self.http.request(method.parse().unwrap(), format!("{}{path}", self.url));
        let reply = request.bearer_auth(&self.token).json(&body).send().await.unwrap();
        let (status, text) = (reply.status().as_u16(), reply.text().await.unwrap());
        (status, serde_json::from_str(&text).unwrap_or(Value::String(text)))
    }

    pub async fn get(&self, path: &str) -> (u16, Value) {
        self.call("GET", path, Value::Null).await
    }

    pub async fn create(&self, name: &str, upstream_url: &str) -> (u16, Value) {
        let cluster = json!({
            "name": name,
            "location": "local",
            "upstream_url": upstream_url,
            "query_url": format!("{}/no/query", self.url),
            "mutate_url": format!("{}/no/mutate", self.url),
        });
        self.call("POST", "/v1/orgs/acme/clusters", cluster).await
    }

    pub fn descendants(&self) -> Vec<Process> {
        let (mut found, mut rest): (Vec<_>, Vec<_>) =
            processes().into_iter().partition(|p| p.parent == self.child.id());
        while let Some(at) = rest.iter().position(|p| found.iter().any(|f| f.id == p.parent)) {
            found.push(rest.swap_remove(at));
        }
        found
    }

    /// Returns whether it exited cleanly, once nothing that it started is left.
    pub async fn end(mut self, signal: Signal) -> bool {
        let started = self.descendants();
        assert!(started.iter().any(|process| process.command.contains("postgres")));
        kill_process(Pid::from_child(&self.child), signal).unwrap();
        let clean = self.child.wait().unwrap().success();
        let gone = async || !processes().iter().any(|p| started.iter().any(|s| s.id == p.id));
        eventually("its children are gone", gone).await;
        clean
    }
}

impl Drop for Dev {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Process {
    pub id: u32,
    parent: u32,
    pub command: String,
}

/// Without zombies, which a container's first process may never reap.
fn processes() -> Vec<Process> {
    let listing = Command::new("ps").args(["-Awwo", "pid=,ppid=,stat=,args="]).output().unwrap();
    let parse = |line: &str| {
        let fields: Vec<_> = line.split_whitespace().collect();
        let [id, parent, state, command @ ..] = &fields[..] else { return None };
        let (id, parent) = (id.parse().ok()?, parent.parse().ok()?);
        (!state.starts_with('Z')).then(|| Process { id, parent, command: command.join(" ") })
    };
    String::from_utf8_lossy(&listing.stdout).lines().filter_map(parse).collect()
}
