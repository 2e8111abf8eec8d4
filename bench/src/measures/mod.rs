//! The measures, and the order in which they are taken.

mod baseline;
mod capacity;
mod clients;
mod clusters;
mod control_plane;
mod history;
mod join;
mod loads;
mod many_tables;
mod migrations;
mod mutations;
mod neighbours;
mod ranges;
mod reads;
mod regions;
mod shapes;
mod soak;
mod standby;
mod throughput;
mod tracker;
mod views;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use futures_util::{StreamExt, stream};
use tokio::time::timeout;

use crate::options::{Contender, Options};
use crate::rig::{Rig, Run};
use crate::stage::Stage;
use crate::workload::Workload;
use crate::workload::chat::Write;
pub use neighbours::Scenario;

/// They are taken in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Measure {
    /// Lists of a million articles, and a write among 500 range queries.
    Shapes,
    /// The first loads of those lists on a worker that has just joined. Syncline only.
    NewWorker,
    /// The issue tracker, shape by shape.
    Tracker,
    /// A start with 300 small tables, and with 1,200. Syncline only.
    ManyTables,
    /// From starting a new worker until a client has rows. Syncline only.
    Join,
    /// Commit to delivery through a coordinator and a worker, with and without a standby. Syncline only.
    Standby,
    /// First loads, delivery and bytes in a read location that is 80 ms away. Syncline only.
    Regions,
    /// Memory and CPU with no clients.
    Idle,
    /// CPU, bytes and memory to connect and load a client.
    Connect,
    /// CPU for a write that affects one client.
    Write,
    /// CPU and delay to deliver a row to every client.
    FanOut,
    /// CPU to answer a ping. Syncline only.
    Ping,
    /// From an empty disk until a client has rows.
    FirstCopy,
    /// From `ADD COLUMN` until a client of the new release has rows.
    AddColumn,
    /// A rewrite of the largest table, whose copy is left alone, locked or killed. Syncline only.
    Recopy,
    /// Mutations a second, and their round trip.
    Mutations,
    /// One transaction that inserts 100,000 rows.
    Bulk,
    /// One transaction that updates 100,000 rows.
    BulkUpdate,
    /// The most one-row transactions a second with lag under a second.
    Sustained,
    /// A bare broadcast of Syncline's bytes, and Postgres's replication delay.
    Baseline,
    /// Queries over HTTP, once and as streams. Syncline only.
    Reads,
    /// Past results, their differences and a row's changes. Syncline only.
    History,
    /// Write, at 100 and at 10,000 clients. Syncline only.
    WriteScaling,
    /// CPU for a write that matches one of 100, and of 10,000, range queries. Syncline only.
    RangeWrites,
    /// Writes under a count, a sum and a maximum. zero-cache gets its totals from a trigger.
    Views,
    /// Light clients beside each of nine heavy neighbours, in 1 GiB. Syncline only.
    Neighbours,
    /// The most clients with p99 under 250 ms, and then a reconnect storm.
    Capacity,
    /// Coordinators and workers with no clients. Syncline only.
    IdleClusters,
    /// The dashboard, the CLI and an agent, with 100 and 1,000 clusters. Syncline only.
    ControlPlane,
    /// Memory, history and disk while clients come and go. Syncline only.
    Soak,
}

/// The measures in each of these share a server.
const SHARING: [&[Measure]; 4] = {
    use Measure::*;
    [
        &[Idle, Connect, Write],
        &[FirstCopy, AddColumn, Recopy],
        &[Mutations, Bulk, BulkUpdate, Sustained],
        &[Reads, History],
    ]
};
/// A measure of the plain data that takes longer is given up, so that the rest are still taken.
const TIME_LIMIT: Duration = Duration::from_mins(8);
const SEEDING_AT_ONCE: usize = 2;

/// A measure that fails does not stop the others.
pub async fn run(options: Options) -> Result<()> {
    let (began, mut failures) = (Instant::now(), Vec::new());
    for options in options.passes() {
        let rig = Rig::start(options).await?;
        let options = &rig.options;
        let mut chosen = options.measures.clone();
        if chosen.is_empty() {
            chosen.extend(Measure::value_variants().iter().filter(|it| **it != Measure::Soak));
        }
        chosen.sort();
        chosen.dedup();
        seed(&rig, &chosen).await?;
        let share = |a: &_, b: &_| SHARING.iter().any(|them| them.contains(a) && them.contains(b));
        for _ in 0..options.runs {
            for measures in chosen.chunk_by(share) {
                for &contender in options.contenders() {
                    failures.extend(take_in_turn(measures, Run { rig: &rig, contender }).await);
                }
            }
        }
    }
    eprintln!("All took {:.1} minutes", began.elapsed().as_secs_f64() / 60.0);
    ensure!(failures.is_empty(), "these measures failed:\n{}", failures.join("\n"));
    Ok(())
}

/// Seeds the large databases side by side, while nothing is measured. Others are seeded on demand.
async fn seed(rig: &Rig, measures: &[Measure]) -> Result<()> {
    let (size, mut seen) = (rig.size, BTreeSet::new());
    let seeds = measures.iter().flat_map(|measure| match measure {
        Measure::Shapes | Measure::NewWorker => vec![Workload::Articles.seed_sql(&size)],
        Measure::Tracker => vec![Workload::Tracker.seed_sql(&size)],
        Measure::FirstCopy | Measure::Join => vec![Workload::Chat.seed_sql(&size.more_messages())],
        Measure::Neighbours => {
            let scenarios = rig.options.scenarios().iter();
            scenarios.map(|scenario| Workload::Items.seed_sql(&scenario.size(size))).collect()
        }
        _ => Vec::new(),
    });
    rig.clear().await?;
    let seeding = stream::iter(seeds.filter(|sql| seen.insert(sql.clone())));
    // One that fails is tried again by its measure, which then reports it.
    seeding
        .for_each_concurrent(SEEDING_AT_ONCE, async |sql| drop(rig.upstream.seed(&sql).await))
        .await;
    Ok(())
}

/// Takes measures that share a server, and describes those that fail.
async fn take_in_turn(measures: &[Measure], run: Run<'_>) -> Vec<String> {
    let (options, contender) = (&run.rig.options, run.contender);
    let (mut stage, mut failures) = (None, Vec::new());
    for &measure in measures.iter().filter(|measure| measure.suits(contender, options)) {
        let name = format!("{measure:?} on {contender:?} {}", options.variant());
        eprintln!("{name}");
        let limit = TIME_LIMIT * options.data as u32;
        let limit = if measure == Measure::Soak { limit + run.rig.size.soak } else { limit };
        let began = Instant::now();
        let outcome = timeout(limit, Box::pin(take(measure, run, &mut stage))).await;
        if let Err(error) = outcome.with_context(|| format!("it took over {limit:?}")).flatten() {
            eprintln!("  FAILED: {error:#}");
            failures.push(format!("{}: {error:#}", name.trim_end()));
            stage = None;
        }
        // A server that was cut off is still behind.
        stage.take_if(|stage| stage.deliveries().missing() > 0);
        eprintln!("  took {:.0?}", began.elapsed());
    }
    failures
}

impl Measure {
    fn suits(self, contender: Contender, options: &Options) -> bool {
        let ours = [
            Self::NewWorker,
            Self::Ping,
            Self::Reads,
            Self::History,
            Self::ManyTables,
            Self::Join,
            Self::Standby,
            Self::Regions,
            Self::Baseline,
            Self::Recopy,
            Self::WriteScaling,
            Self::RangeWrites,
            Self::Neighbours,
            Self::IdleClusters,
            Self::ControlPlane,
            Self::Soak,
        ];
        // It takes zero-cache minutes, so there it must be named.
        let is_slow = self == Self::Capacity && options.measures.is_empty();
        contender == Contender::Syncline || !(ours.contains(&self) || is_slow || options.gateway)
    }
}

/// The stage that an earlier measure left, or else a new one.
async fn reuse<'s, 'a>(
    kept: &'s mut Option<Stage<'a>>,
    open: impl Future<Output = Result<Stage<'a>>>,
) -> Result<&'s mut Stage<'a>> {
    match kept {
        Some(stage) => Ok(stage),
        None => Ok(kept.insert(open.await?)),
    }
}

async fn take<'a>(measure: Measure, run: Run<'a>, kept: &mut Option<Stage<'a>>) -> Result<()> {
    let messages = run.rig.size.bulk_rows;
    match measure {
        Measure::Idle => clients::idle(reuse(kept, Stage::chat(run)).await?).await,
        Measure::Connect => clients::connect(reuse(kept, Stage::chat(run)).await?).await,
        Measure::Write => clients::write(reuse(kept, Stage::chat(run)).await?).await,
        Measure::Shapes => shapes::measure(run).await,
        Measure::NewWorker => shapes::new_worker(run).await,
        Measure::FanOut => clients::fan_out(run).await,
        Measure::Ping => clients::ping(run).await,
        Measure::WriteScaling => clients::write_scaling(run).await,
        Measure::RangeWrites => ranges::measure(run).await,
        Measure::Views => views::measure(run).await,
        Measure::Neighbours => neighbours::measure(run).await,
        Measure::Mutations => mutations::measure(reuse(kept, throughput::open(run)).await?).await,
        Measure::Bulk => {
            let stage = reuse(kept, throughput::open(run)).await?;
            throughput::bulk(stage, Write::PostEverywhere { messages }).await
        }
        Measure::BulkUpdate => {
            let stage = reuse(kept, throughput::open(run)).await?;
            throughput::bulk(stage, Write::EditNewest { messages }).await
        }
        Measure::Sustained => {
            throughput::sustained(reuse(kept, throughput::open(run)).await?).await
        }
        Measure::FirstCopy => reuse(kept, throughput::first_copy(run)).await.map(drop),
        Measure::AddColumn => {
            migrations::add_column(reuse(kept, migrations::open(run)).await?).await
        }
        Measure::Recopy => migrations::recopy(reuse(kept, migrations::open(run)).await?).await,
        Measure::Reads => reads::measure(reuse(kept, reads::open(run)).await?).await,
        Measure::History => history::measure(reuse(kept, reads::open(run)).await?).await,
        Measure::ManyTables => many_tables::measure(run).await,
        Measure::Join => join::measure(run).await,
        Measure::Standby => standby::measure(run).await,
        Measure::Regions => regions::measure(run).await,
        Measure::Tracker => tracker::measure(run).await,
        Measure::Baseline => baseline::measure(run).await,
        Measure::Capacity => capacity::measure(run).await,
        Measure::IdleClusters => clusters::measure(run).await,
        Measure::ControlPlane => control_plane::measure(run).await,
        Measure::Soak => soak::measure(run).await,
    }
}
