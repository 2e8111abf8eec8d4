//! What connected chat clients cost.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use anyhow::{Result, ensure};
use tokio::time::{sleep, sleep_until};

use crate::client::{Client, PING_AFTER};
use crate::deliveries::percentile;
use crate::results::{Figure, Measurement};
use crate::rig::Run;
use crate::stage::Stage;
use crate::workload::chat::{ChannelLayout, Write};

const NARROW_WRITES_PER_SECOND: f64 = 5.0;

pub async fn idle(stage: &Stage<'_>) -> Result<()> {
    rest(stage, stage.warm).await;
    let (began, cpu) = (Instant::now(), stage.cpu()?);
    sleep(stage.size.window).await;
    let share = stage.cpu()?.since(cpu).per(began.elapsed().as_secs_f64());
    stage.run.record(Figure::IdleMemory.is(stage.memory()?))?;
    stage.run.record(Figure::IdleCpu.costs(share))
}

/// Allocators and garbage collectors take some seconds to give back what a copy or a load used.
async fn rest(stage: &Stage<'_>, since: Instant) {
    sleep_until((since + stage.size.window * 2).into()).await;
}

pub async fn connect(stage: &mut Stage<'_>) -> Result<()> {
    rest(stage, stage.warm).await;
    let idle_memory = stage.memory()?;
    let (run, size) = (stage.run, stage.size);
    let clients = size.clients as f64;
    let (cpu, bytes) = (stage.cpu()?, stage.crowd.bytes());
    let loads = stage.connect_users(size.clients, ChannelLayout::Spread).await?;
    let bytes = stage.crowd.bytes() - bytes;
    stage.quieten().await?;
    let (cpu, loaded) = (stage.cpu()?.since(cpu), Instant::now());
    stage.judge().await?;
    let rows: usize = stage.crowd.clients.iter().map(Client::rows).sum();
    run.record(Figure::ConnectCpu.costs(cpu.per(clients)))?;
    run.record(Figure::ConnectTime.is(percentile(&loads, 50)))?;
    run.record(Figure::ConnectRows.is(rows as f64 / clients))?;
    run.record(Figure::ConnectBytes.is(bytes / clients))?;
    rest(stage, loaded).await;
    run.record(Figure::ClientMemory.is((stage.memory()? - idle_memory) / clients))
}

pub async fn write(stage: &mut Stage<'_>) -> Result<()> {
    stage.connect_users(stage.size.clients, ChannelLayout::Spread).await?;
    let (measurements, bytes) =
        narrow_writes(stage, [Figure::WriteCpu, Figure::WriteCpuNoPings]).await?;
    let bytes = Figure::WriteBytes.is(bytes);
    measurements.into_iter().chain([bytes]).try_for_each(|it| stage.run.record(it))
}

/// The CPU for a write to one client: with all that the clients cost meanwhile, and then with
/// their pings held back, since those grow with the clients and not with the writes. Also
/// returns the bytes of such a write's poke.
async fn narrow_writes(stage: &Stage<'_>, figures: [Figure; 2]) -> Result<(Vec<Measurement>, f64)> {
    let clients = stage.crowd.clients.len();
    // Each is for another user than the last ones, so that no two share a poke.
    let mention = async |_| {
        stage.write(Write::Mention { user: stage.deliveries().next() * 37 % clients }).await
    };
    stage.warm_up_writes(Write::Mention { user: 0 }).await?;
    let (mut measurements, mut bytes) = (Vec::new(), 0.0);
    for (figure, pinging) in figures.into_iter().zip([true, false]) {
        stage.crowd.shared.pinging.store(pinging, Relaxed);
        let window = stage.window(stage.size.window, NARROW_WRITES_PER_SECOND, &mention).await?;
        let cpu = window.cpu.per(window.writes as f64);
        bytes = window.bytes / window.writes as f64;
        measurements.push(figure.costs(cpu).more_than_if(window.delays.missing > 0));
    }
    stage.crowd.shared.pinging.store(true, Relaxed);
    stage.judge().await?;
    Ok((measurements, bytes))
}

pub async fn write_scaling(run: Run<'_>) -> Result<()> {
    let mut costs = Vec::new();
    for clients in [run.rig.size.channels, run.rig.size.many_clients] {
        // A server for each, or only the second would meet the work that starts after a minute.
        let mut stage = Stage::chat(run).await?;
        stage.connect_users(clients, ChannelLayout::Spread).await?;
        // Until every client has begun to ping, and the memory of loading is given back.
        sleep(stage.size.window).await;
        let figures = [Figure::ScalingCpu, Figure::ScalingCpuNoPings];
        for measurement in narrow_writes(&stage, figures).await?.0 {
            costs.push(measurement.value);
            run.record(measurement.case(format!("{clients} clients")))?;
        }
    }
    run.record(Figure::ScalingGrowth.is(costs[2] / costs[0]))?;
    run.record(Figure::ScalingGrowthNoPings.is(costs[3] / costs[1]))
}

pub async fn fan_out(run: Run<'_>) -> Result<()> {
    let mut stage = Stage::chat(run).await?;
    stage.connect_users(stage.size.clients, ChannelLayout::OneChannel).await?;
    let post = async |_| stage.write(Write::Post { channel: 0 }).await;
    stage.warm_up_writes(Write::Post { channel: 0 }).await?;
    let window = stage.window(stage.size.window * 2, 1.0, &post).await?;
    stage.judge().await?;
    let delays = &window.delays;
    let (delivered, cut_off) = ((delays.all.len() - delays.missing) as f64, delays.missing > 0);
    run.record(Figure::DeliveryCpu.costs(window.cpu.per(delivered.max(1.0))))?;
    run.record(Figure::DeliveryP99.is(percentile(&delays.all, 99)).more_than_if(cut_off))?;
    run.record(Figure::DeliveryMedian.is(percentile(&delays.all, 50)).more_than_if(cut_off))?;
    run.record(Figure::DeliveryBytes.is(window.bytes / delivered.max(1.0)))
}

/// What pings add to the CPU of a server whose clients are otherwise silent.
pub async fn ping(run: Run<'_>) -> Result<()> {
    let mut stage = Stage::chat(run).await?;
    stage.crowd.shared.pinging.store(false, Relaxed);
    stage.connect_users(stage.size.clients, ChannelLayout::Spread).await?;
    rest(&stage, Instant::now()).await;
    let cpu_in = async |length| {
        let cpu = stage.cpu()?;
        sleep(length).await;
        anyhow::Ok(stage.cpu()?.since(cpu))
    };
    let (quiet, pinging) = (stage.size.window * 2, PING_AFTER + stage.size.window * 3);
    let idle = cpu_in(quiet).await?.per(quiet.div_duration_f64(pinging));
    stage.crowd.shared.pinging.store(true, Relaxed);
    let busy = cpu_in(pinging).await?;
    let pongs = stage.crowd.shared.pongs.load(Relaxed) as f64;
    ensure!(pongs > 0.0, "no ping was answered");
    stage.judge().await?;
    run.record(Figure::PingCpu.is((busy.since(idle).server / pongs).max(0.0)))?;
    run.record(Figure::SilentCpu.costs(idle.per(pinging.as_secs_f64())))
}
