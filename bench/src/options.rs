//! What to measure, and at what size.

use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Parser, ValueEnum};
use serde::{Deserialize, Serialize};

use crate::measures::{Measure, Scenario};

/// Each client is a distinct user, so there can be no more of them than this.
const USERS: usize = 20_000;

#[derive(Clone, Parser)]
pub struct Options {
    /// The default is all but the soak, and then the chat behind the gateway and with compression.
    pub measures: Vec<Measure>,
    /// The servers to measure in turn. The default is Syncline, and zero-cache with one worker.
    #[arg(long = "server", value_delimiter = ',', value_name = "SERVER")]
    servers: Vec<Contender>,
    /// The scenarios of neighbours. The default is all nine.
    #[arg(long = "scenario", value_delimiter = ',', value_name = "SCENARIO")]
    scenarios: Vec<Scenario>,
    /// How many times to take each measure.
    #[arg(long, default_value_t = 1)]
    pub runs: usize,
    /// Multiply the rows of the large tables. What each client holds stays the same size.
    #[arg(long, default_value_t = 1, value_parser = between(1, 100))]
    pub data: usize,
    /// Put `syncline gateway` in front of Syncline, and count its CPU and memory too.
    #[arg(long)]
    pub gateway: bool,
    /// Turn on permessage-deflate.
    #[arg(long)]
    pub compression: bool,
    /// The clients of connect, write, fan-out, baseline and soak [default: 1000].
    #[arg(long, value_parser = between(1, USERS))]
    clients: Option<usize>,
    /// The top step of capacity [default: 15000].
    #[arg(long, value_parser = between(1, USERS))]
    most_clients: Option<usize>,
    /// How long one window of measuring lasts [default: 5].
    #[arg(long, value_name = "SECONDS", value_parser = between(1, 3600))]
    window: Option<usize>,
    /// How long a server may stay behind once writes end. Then zero-cache is cut off and reported
    /// as "more than", and Syncline fails.
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    deadline: u64,
    /// How long the soak lasts [default: 60].
    #[arg(long, value_parser = between(1, 10_000))]
    soak_minutes: Option<usize>,
    /// A few rows and clients, to test correctness. Its figures mean nothing.
    #[arg(long)]
    pub tiny: bool,
    /// Stay in this network namespace, which needs no privilege. Only for Syncline.
    #[arg(long)]
    pub shared_network: bool,
    /// The binary to measure.
    #[arg(long, env = "SYNCLINE_BIN", default_value_os_t = in_repository("target/release/syncline"))]
    pub syncline_bin: PathBuf,
    /// Holds the seeded databases, and the last server's replica and log.
    #[arg(long, default_value_os_t = in_repository("target/bench"))]
    pub work_dir: PathBuf,
    /// The file that figures are appended to.
    #[arg(long, default_value_os_t = default_results())]
    pub results: PathBuf,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum, Serialize, Deserialize)]
pub enum Contender {
    #[serde(rename = "syncline")]
    Syncline,
    /// With one sync worker.
    #[serde(rename = "zero-cache-1")]
    #[value(name = "zero-cache-1")]
    ZeroCache1,
    /// With two sync workers.
    #[serde(rename = "zero-cache-2")]
    #[value(name = "zero-cache-2")]
    ZeroCache2,
}

#[derive(Clone, Copy)]
pub struct Size {
    pub messages: usize,
    /// Also the tracker's projects, and the clients of measures that have one for each.
    pub channels: usize,
    pub users: usize,
    pub issues: usize,
    pub articles: usize,
    /// More data adds workspaces, so each keeps its number of articles.
    pub workspaces: usize,
    /// The rows of `items`, which each measure that has that table sets for itself.
    pub items: usize,
    pub orders: usize,
    pub clients: usize,
    /// The larger crowd of write-scaling, and the larger number of queries in range-writes.
    pub many_clients: usize,
    pub most_clients: usize,
    pub bulk_rows: usize,
    /// Where the search for the sustained rate ends, in transactions a second.
    pub most_rate: usize,
    pub clusters: usize,
    /// The clusters of control-plane, which are only records.
    pub fleet: usize,
    /// What a neighbour's numbers are divided by.
    pub divisor: usize,
    /// The light clients that arrive beside a neighbour in one window.
    pub newcomers: usize,
    pub window: Duration,
    /// The window beside a neighbour.
    pub scenario: Duration,
    /// How long anything is waited for beside a neighbour, before it counts as "more than".
    pub patience: Duration,
    pub soak: Duration,
    pub deadline: Duration,
}

const FULL: Size = Size {
    messages: 100_000,
    channels: 100,
    users: USERS,
    issues: 1_000_000,
    articles: 1_000_000,
    workspaces: 20,
    items: 0,
    orders: 1_000_000,
    clients: 1_000,
    many_clients: 10_000,
    most_clients: 15_000,
    bulk_rows: 100_000,
    most_rate: 200_000,
    clusters: 10,
    fleet: 1_000,
    divisor: 1,
    newcomers: 20,
    window: Duration::from_secs(5),
    scenario: Duration::from_secs(10),
    patience: Duration::from_secs(10),
    soak: Duration::from_secs(3600),
    deadline: Duration::ZERO,
};

const TINY: Size = Size {
    messages: 600,
    channels: 4,
    users: 100,
    issues: 2_000,
    articles: 1_500,
    workspaces: 3,
    items: 0,
    orders: 1_000,
    clients: 8,
    many_clients: 16,
    most_clients: 12,
    bulk_rows: 300,
    most_rate: 50,
    clusters: 1,
    fleet: 20,
    divisor: 500,
    newcomers: 2,
    window: Duration::from_millis(400),
    scenario: Duration::from_millis(400),
    patience: Duration::from_secs(60),
    soak: Duration::from_secs(2),
    deadline: Duration::ZERO,
};

impl Size {
    /// The chat of the first copy and the migrations.
    pub fn more_messages(self) -> Self {
        Self { messages: self.messages * 10, ..self }
    }

    /// A tenth of the workspaces with their articles, but at least two.
    pub fn fewer_articles(self) -> Self {
        let divisor = (self.workspaces / 2).clamp(1, 10);
        Self { articles: self.articles / divisor, workspaces: self.workspaces / divisor, ..self }
    }

    /// One of a neighbour's numbers, at this size.
    pub fn scaled(&self, full: usize) -> usize {
        (full / self.divisor).max(2)
    }
}

impl Options {
    /// With no measures named, Syncline's chat is also measured behind the gateway, and with
    /// compression.
    pub fn passes(self) -> Vec<Self> {
        use Measure::{Connect, FanOut, Ping, Write};
        let is_whole = self.measures.is_empty() && !self.gateway && !self.compression;
        if !(is_whole && self.contenders().contains(&Contender::Syncline)) {
            return vec![self];
        }
        let ours = Self { servers: vec![Contender::Syncline], ..self.clone() };
        let gateway =
            Self { measures: vec![Connect, Write, FanOut, Ping], gateway: true, ..ours.clone() };
        let compression = Self { measures: vec![Connect, FanOut], compression: true, ..ours };
        vec![self, gateway, compression]
    }

    pub fn scenarios(&self) -> &[Scenario] {
        if self.scenarios.is_empty() { Scenario::value_variants() } else { &self.scenarios }
    }

    pub fn contenders(&self) -> &[Contender] {
        if self.servers.is_empty() {
            &[Contender::Syncline, Contender::ZeroCache1]
        } else {
            &self.servers
        }
    }

    pub fn size(&self) -> Size {
        let base = if self.tiny { TINY } else { FULL };
        let clients = self.clients.unwrap_or(base.clients);
        let most_clients = self.most_clients.unwrap_or(base.most_clients);
        let seconds = |seconds: usize| Duration::from_secs(seconds as u64);
        Size {
            messages: base.messages * self.data,
            issues: base.issues * self.data,
            articles: base.articles * self.data,
            workspaces: base.workspaces * self.data,
            orders: base.orders * self.data,
            fleet: base.fleet * self.data,
            users: base.users.max(clients).max(most_clients),
            clients,
            most_clients,
            window: self.window.map_or(base.window, seconds),
            patience: self.window.map_or(base.patience, seconds),
            soak: self.soak_minutes.map_or(base.soak, |minutes| seconds(minutes * 60)),
            deadline: Duration::from_secs(self.deadline),
            ..base
        }
    }

    /// The options that make figures incomparable with those of a plain run.
    pub fn variant(&self) -> String {
        let flags = [
            self.tiny.then(|| "--tiny".to_owned()),
            (self.data != 1).then(|| format!("--data {}", self.data)),
            self.clients.map(|clients| format!("--clients {clients}")),
            self.gateway.then(|| "--gateway".to_owned()),
            self.compression.then(|| "--compression".to_owned()),
        ];
        flags.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }
}

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name(path)
}

pub fn default_results() -> PathBuf {
    in_repository("target/bench/results.jsonl")
}

fn between(least: usize, most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least as u64..=most as u64)
}
