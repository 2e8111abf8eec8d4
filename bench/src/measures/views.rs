//! What a view adds to a write, beside totals that a trigger keeps for zero-cache.

use std::time::Instant;

use anyhow::Result;
use futures_util::future::try_join_all;

use crate::client::Client;
use crate::crowd::Crowd;
use crate::database;
use crate::options::Size;
use crate::oracle::Answer;
use crate::results::Figure;
use crate::rig::Run;
use crate::server::Server;
use crate::stage::Stage;
use crate::system::usage::{disk_bytes, peak_resident_bytes};
use crate::workload::Workload;
use crate::workload::orders::{self, Summary};

const WRITES_PER_SECOND: f64 = 50.0;
/// The connections that write to one group at once.
const WRITERS: usize = 8;

/// The server's CPU for one write: at a steady pace, and when they come as fast as they commit.
struct Costs {
    paced: f64,
    rushed: f64,
}

pub async fn measure(run: Run<'_>) -> Result<()> {
    let rows = run.rig.size.orders;
    if !run.is_syncline() {
        let stage = open(run, rows / 10, orders::TRIGGER, Summary::Totals).await?;
        return writes(&stage, Summary::Totals).await.map(drop);
    }
    let (fewer, more) = (with_views(run, rows / 10).await?, with_views(run, rows).await?);
    run.record(Figure::ViewWriteGrowth.is(more.paced / fewer.paced).case("paced"))?;
    run.record(Figure::ViewWriteGrowth.is(more.rushed / fewer.rushed).case("rushed"))
}

/// Lists one more view at each restart of an engine, and returns the costs with the totals.
async fn with_views(run: Run<'_>, rows: usize) -> Result<Costs> {
    let mut stage = open(run, rows, orders::VIEWS, Summary::None).await?;
    let without = writes(&stage, Summary::None).await?;

    let with_totals = case(&stage, Summary::Totals);
    run.record(
        Figure::ViewBuild.is(restart(&mut stage, Summary::Totals).await?).case(&with_totals),
    )?;
    let with = writes(&stage, Summary::Totals).await?;
    for (pace, ratio) in
        [("paced", with.paced / without.paced), ("rushed", with.rushed / without.rushed)]
    {
        run.record(Figure::ViewWriteRatio.is(ratio).case(format!("{pace}, {rows} rows")))?;
    }

    let with_largest = case(&stage, Summary::Largest);
    run.record(
        Figure::ViewBuild.is(restart(&mut stage, Summary::Largest).await?).case(&with_largest),
    )?;
    // An order's amount is its number, so the last are their shops' largest.
    let delete = async |nth: usize| {
        let insert = orders::insert_sql(&stage.deliveries().next_mark());
        let last = rows.saturating_sub(nth + 1);
        stage.commit(&format!("DELETE FROM orders WHERE id = bench.id({last}); {insert}"), 1).await
    };
    let window = stage.window(stage.size.window, WRITES_PER_SECOND, &delete).await?;
    judge(&stage, Summary::Largest).await?;
    let cpu = window.cpu.per(window.writes as f64);
    run.record(Figure::ViewMaximumCpu.costs(cpu).case(format!("{rows} rows")))?;
    record_footprint(&stage, &with_largest)?;
    run.record(
        Figure::ViewRestart.is(restart(&mut stage, Summary::Largest).await?).case(with_largest),
    )?;
    Ok(with)
}

async fn open<'a>(run: Run<'a>, rows: usize, setup: &str, summary: Summary) -> Result<Stage<'a>> {
    let start = async |url: &str| {
        database::connect(url).await?.batch_execute(setup).await?;
        Server::start(&run, url, &[]).await
    };
    let size = Size { orders: rows, ..run.rig.size };
    let mut stage = Stage::open_with(run, Workload::Orders(summary), size, start).await?;
    connect(&mut stage, summary).await?;
    stage.await_background_work().await?;
    Ok(stage)
}

/// Kills the engine and starts it with these views. Returns the seconds until a client has them.
async fn restart(stage: &mut Stage<'_>, summary: Summary) -> Result<f64> {
    stage.crowd.clients.clear();
    stage.crowd.server.processes.clear();
    let (began, settings) = (Instant::now(), [("SYNCLINE_VIEWS", summary.views())]);
    let server = Server::start(&stage.run, &stage.upstream_url, &settings).await?;
    let earlier = stage.deliveries().next();
    stage.crowd = Crowd::new(server, Workload::Orders(summary), stage.run.rig.options.compression);
    // The rows of earlier writes keep their marks.
    (0..earlier).for_each(|_| stage.deliveries().expect(0));
    connect(stage, summary).await?;
    let took = began.elapsed().as_secs_f64();
    stage.await_background_work().await?;
    judge(stage, summary).await?;
    Ok(took)
}

async fn connect(stage: &mut Stage<'_>, summary: Summary) -> Result<()> {
    stage.crowd.clients.push(Client::new(&stage.crowd.shared, 0, 0, summary.queries()));
    stage.crowd.await_first(&stage.crowd.clients[0]).await
}

/// Adds orders to one shop, at a steady pace and then from several connections at once.
async fn writes(stage: &Stage<'_>, summary: Summary) -> Result<Costs> {
    let (run, size, case) = (stage.run, stage.size, case(stage, summary));
    let insert =
        async |_| stage.commit(&orders::insert_sql(&stage.deliveries().next_mark()), 1).await;
    stage.window(size.window / 5, WRITES_PER_SECOND, &insert).await?;
    let window = stage.window(size.window * 2, WRITES_PER_SECOND, &insert).await?;
    let paced = window.cpu.per(window.writes as f64);
    run.record(Figure::ViewWriteCpu.costs(paced).case(&case))?;

    let writers =
        try_join_all((0..WRITERS).map(|_| database::connect(&stage.upstream_url))).await?;
    let each = size.bulk_rows / 5 / WRITERS;
    let (commits, call) = ((each * WRITERS) as f64, format!("CALL bench.order_singly({each})"));
    let (began, before) = (Instant::now(), stage.cpu()?);
    try_join_all(writers.iter().map(|writer| writer.batch_execute(&call))).await?;
    let rate = commits / began.elapsed().as_secs_f64();
    insert(0).await?;
    let settled = stage.settle().await?;
    stage.quieten().await?;
    let rushed = stage.cpu()?.since(before).per(commits);
    if settled {
        judge(stage, summary).await?;
    }
    run.record(Figure::HotGroupCpu.costs(rushed).case(&case).more_than_if(!settled))?;
    run.record(Figure::HotGroupPostgresCpu.is(rushed.upstream).case(&case))?;
    run.record(Figure::HotGroupRate.is(rate).case(&case))?;
    record_footprint(stage, &case)?;
    Ok(Costs { paced: paced.server, rushed: rushed.server })
}

fn record_footprint(stage: &Stage<'_>, case: &str) -> Result<()> {
    let (run, server) = (stage.run, &stage.crowd.server);
    run.record(Figure::ViewMemory.is(stage.memory()?).case(case))?;
    if let Some(peak) = peak_resident_bytes(server.pids()[0]).filter(|_| run.is_syncline()) {
        run.record(Figure::ViewPeakMemory.is(peak).case(case))?;
    }
    run.record(Figure::ViewDisk.is(disk_bytes(&server.data_dir) as f64).case(case))
}

fn case(stage: &Stage<'_>, summary: Summary) -> String {
    let kept = match summary {
        Summary::None => "no totals",
        Summary::Totals => "totals",
        Summary::Largest => "totals and a maximum",
    };
    format!("{kept}, {} rows", stage.size.orders)
}

async fn judge(stage: &Stage<'_>, summary: Summary) -> Result<()> {
    let mut answer = Answer::default();
    answer.add(&stage.postgres, Workload::Orders(summary), &summary.rows_sql(), &[]).await?;
    stage.crowd.clients[0].judge(&[answer.of(0)])
}
