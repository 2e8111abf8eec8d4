//! What a worker counts. Names of queries and tables appear; arguments and values never do.

mod definitions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::{Duration, Instant, SystemTime};

pub(crate) use definitions::define;
use parking_lot::Mutex;
use syncline_query::IndexSpec;
use syncline_telemetry::metrics::Durations;

/// Further query names are counted together under this one.
const MOST_QUERY_NAMES: usize = 500;
const OTHER_QUERIES: &str = "(other)";
const MOST_INDEXES: usize = 32;
const MOST_UNSATISFIED: usize = 20;
const UNSATISFIED_FOR: Duration = Duration::from_secs(600);

#[derive(Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    pub(crate) fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub(crate) fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    pub(crate) fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }
}

/// Durations that the inspector reads too, in buckets that double from 64 µs to about a minute,
/// and one for longer ones.
pub struct Histogram {
    exported: Durations,
    counts: [Counter; 22],
    micros: [Counter; 22],
}

pub struct Bucket {
    pub count: u64,
    pub total: Duration,
}

impl Histogram {
    fn new(name: &'static str, about: &'static str) -> Self {
        let (counts, micros) = Default::default();
        Self { exported: Durations::new(name, about), counts, micros }
    }

    pub(crate) fn record(&self, duration: Duration) {
        self.exported.record(duration, &[]);
        let micros = duration.as_micros() as u64;
        let bucket = (micros.div_ceil(64).next_power_of_two().ilog2() as usize).min(21);
        self.counts[bucket].add(1);
        self.micros[bucket].add(micros);
    }

    pub fn buckets(&self) -> impl Iterator<Item = Bucket> {
        self.counts.iter().zip(&self.micros).map(|(count, micros)| Bucket {
            count: count.get(),
            total: Duration::from_micros(micros.get()),
        })
    }
}

/// The cost of all queries with one name.
#[derive(Default)]
pub struct QueryCost {
    pub subscribers: Counter,
    pub loads: Counter,
    pub load_nanos: Counter,
    pub rows_read: Counter,
    /// Whether its last load was too much for the hub's thread.
    pub is_heavy: AtomicBool,
    pub updates: Counter,
    /// An equal share of each step that changed it, since shared windows have no one owner.
    pub update_nanos: Counter,
    pub errors: Counter,
    /// By the app, after it has accepted the name once.
    pub refusals: Counter,
    /// What its plans have asked for.
    pub indexes: Mutex<BTreeSet<IndexSpec>>,
}

impl QueryCost {
    /// The first to go are those of the oldest tables, which a repair may have replaced.
    pub(crate) fn note_indexes(&self, specs: &[IndexSpec]) {
        let mut indexes = self.indexes.lock();
        for spec in specs {
            if !indexes.contains(spec)
                && indexes.insert(spec.clone())
                && indexes.len() > MOST_INDEXES
            {
                indexes.pop_first();
            }
        }
    }
}

pub struct Metrics {
    pub connections: Counter,
    pub connections_accepted: Counter,
    pub groups: Counter,
    pub windows: Counter,
    pub sent_bytes: Arc<Counter>,
    pub pokes: Counter,
    pub reads: Counter,
    /// Returning clients that were sent a difference.
    pub resumes: Counter,
    /// Returning clients that were sent everything again.
    pub resets: Counter,
    pub load_time: Histogram,
    pub update_time: Histogram,
    pub deliveries: Counter,
    pub delivery_micros: Counter,
    delivery_time: Durations,
    queries: Mutex<BTreeMap<Arc<str>, Arc<QueryCost>>>,
    /// Connections that were ended with an error, by its kind.
    errors: Mutex<BTreeMap<String, u64>>,
    unsatisfied: Mutex<BTreeMap<String, Instant>>,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        Self {
            connections: Counter::default(),
            connections_accepted: Counter::default(),
            groups: Counter::default(),
            windows: Counter::default(),
            sent_bytes: Arc::default(),
            pokes: Counter::default(),
            reads: Counter::default(),
            resumes: Counter::default(),
            resets: Counter::default(),
            load_time: Histogram::new("syncline.load.duration", "Loading one query."),
            update_time: Histogram::new(
                "syncline.update.duration",
                "Bringing all live queries to a new version.",
            ),
            deliveries: Counter::default(),
            delivery_micros: Counter::default(),
            delivery_time: Durations::new(
                "syncline.commit_to_send.duration",
                "From a commit in Postgres, by its clock, until its poke is written.",
            ),
            queries: Mutex::default(),
            errors: Mutex::default(),
            unsatisfied: Mutex::default(),
        }
    }

    pub fn queries(&self) -> BTreeMap<Arc<str>, Arc<QueryCost>> {
        self.queries.lock().clone()
    }

    pub fn errors(&self) -> BTreeMap<String, u64> {
        self.errors.lock().clone()
    }

    /// Only for names that the app knows, or clients could fill the table.
    pub(crate) fn query(&self, name: &Arc<str>) -> Arc<QueryCost> {
        let mut queries = self.queries.lock();
        let fits = queries.len() < MOST_QUERY_NAMES || queries.contains_key(name);
        queries.entry(if fits { name.clone() } else { OTHER_QUERIES.into() }).or_default().clone()
    }

    pub(crate) fn count_refusal(&self, name: &str) {
        if let Some(cost) = self.queries.lock().get(name) {
            cost.refusals.add(1);
        }
    }

    /// `committed_at` is for a poke that a commit caused.
    pub(crate) fn count_poke(&self, committed_at: Option<SystemTime>) {
        self.pokes.add(1);
        let Some(Ok(delay)) = committed_at.map(|at| at.elapsed()) else { return };
        self.delivery_time.record(delay, &[]);
        self.deliveries.add(1);
        self.delivery_micros.add(delay.as_micros() as u64);
    }

    /// A drain sends every client away with `Rehome`, which is no fault.
    pub(crate) fn client_errors(&self) -> u64 {
        self.errors.lock().iter().filter(|(kind, _)| *kind != "Rehome").map(|(_, n)| n).sum()
    }

    /// Like a socket, a read keeps a cluster awake.
    pub(crate) fn count_read(&self) {
        self.reads.add(1);
        self.connections_accepted.add(1);
    }

    pub(crate) fn count_error(&self, kind: String) {
        *self.errors.lock().entry(kind).or_default() += 1;
    }

    /// Notes a table or column that a client's schema needs, and says whether that is news.
    pub(crate) fn note_unsatisfied(&self, name: String) -> bool {
        let mut names = self.unsatisfied.lock();
        names.retain(|_, at| at.elapsed() < UNSATISFIED_FOR);
        (names.len() < MOST_UNSATISFIED || names.contains_key(&name))
            && names.insert(name, Instant::now()).is_none()
    }

    pub(crate) fn unsatisfied(&self) -> Vec<String> {
        let names = self.unsatisfied.lock();
        names.iter().filter(|(_, at)| at.elapsed() < UNSATISFIED_FOR).map(|n| n.0.clone()).collect()
    }
}
