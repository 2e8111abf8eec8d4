//! A read location that is 80 ms from its coordinator, against the coordinator's own.

use std::net::SocketAddr;
use std::time::Duration;

use anyhow::Result;
use serde_json::json;

use crate::deliveries::percentile;
use crate::results::Figure;
use crate::rig::Run;
use crate::server::{CLUSTER, PASSWORD, Server, Settings};
use crate::stage::Stage;
use crate::system::delay::DelayLine;
use crate::system::usage::disk_bytes;
use crate::workload::Workload;
use crate::workload::chat::{ChannelLayout, Write};

const ONE_WAY: Duration = Duration::from_millis(80);
const WRITES_PER_SECOND: f64 = 50.0;
const FAR_WORKERS: usize = 3;
/// The two locations take turns at first loads, so that both meet the same machine.
const TURNS: usize = 4;
const POST: Write = Write::Post { channel: 0 };

pub async fn measure(run: Run<'_>) -> Result<()> {
    let start = async |url: &str| {
        let listed = ("SYNCLINE_READ_LOCATIONS", format!("far={PASSWORD}-far"));
        let settings = [("ZERO_UPSTREAM_DB", url.to_owned()), listed];
        Server::node(run.rig, "coordinator", "coordinator", &settings)
    };
    let stage = &mut Stage::open_with(run, Workload::Chat, run.rig.size, start).await?;
    stage.await_background_work().await?;
    let coordinator = stage.crowd.server.address;
    let near = add_worker(stage, "near", coordinator, &[]).await?;

    let routes = run.rig.stage_dir().join("routes.json");
    std::fs::write(&routes, json!({CLUSTER: {"coordinators": [coordinator]}}).to_string())?;
    let gateway = [("SYNCLINE_ROUTES", routes.display().to_string())];
    let gateway = add_node(stage, "gateway", "gateway", &gateway)?;
    let line = DelayLine::to(gateway, ONE_WAY).await?;
    let own = [("SYNCLINE_CLUSTER_KEY", format!("{PASSWORD}-of-its-own"))];
    let link = [
        ("SYNCLINE_HOME_URL", format!("http://{}/{CLUSTER}", line.address)),
        ("SYNCLINE_LOCATION_NAME", "far".to_owned()),
        ("SYNCLINE_LOCATION_KEY", format!("{PASSWORD}-far")),
    ];
    let relay = add_node(stage, "relay", "relay", &[&own[..], &link].concat())?;
    let far = add_worker(stage, "far", relay, &own).await?;
    let on_disk = disk_bytes(&run.rig.stage_dir().join("relay")) as f64;
    run.record(Figure::LocationSnapshot.is(line.bytes()).case("between locations"))?;
    run.record(Figure::LocationSnapshot.is(on_disk).case("on the relay's disk"))?;

    first_loads(stage, [near, far]).await?;
    let near_delay = deliver(stage, near, 1, &line).await?.0;
    let (far_delay, bytes) = deliver(stage, far, 1, &line).await?;
    for (delays, case) in [(&near_delay, "near"), (&far_delay, "far")] {
        run.record(Figure::LocationDelay.is(percentile(delays, 50)).case(case))?;
        run.record(Figure::LocationP99.is(percentile(delays, 99)).case(case))?;
    }
    run.record(Figure::LocationAdded.is(percentile(&far_delay, 50) - ONE_WAY.as_secs_f64()))?;
    run.record(Figure::LocationBytes.is(bytes).case("one worker, one client"))?;

    for n in 1..FAR_WORKERS {
        add_worker(stage, &format!("far-{n}"), relay, &own).await?;
    }
    let (clients, before) = (stage.size.channels, line.bytes());
    go_to(stage, far);
    stage.connect_users(clients, ChannelLayout::Spread).await?;
    stage.await_background_work().await?;
    run.record(Figure::LocationClientBytes.is((line.bytes() - before) / clients as f64))?;
    let crowded = deliver(stage, far, clients, &line).await?.1;
    run.record(Figure::LocationBytes.is(crowded).case(format!("three workers, {clients} clients")))
}

fn add_node(
    stage: &mut Stage<'_>,
    role: &str,
    name: &str,
    settings: Settings<'_>,
) -> Result<SocketAddr> {
    let node = Server::node(stage.run.rig, role, name, settings)?;
    stage.crowd.server.processes.extend(node.processes);
    Ok(node.address)
}

/// Starts a worker, and waits until it has served a client and gone quiet.
async fn add_worker(
    stage: &mut Stage<'_>,
    name: &str,
    leader: SocketAddr,
    settings: Settings<'_>,
) -> Result<SocketAddr> {
    let link = [("SYNCLINE_COORDINATOR_URL", format!("http://{leader}"))];
    let worker = add_node(stage, "worker", name, &[settings, &link].concat())?;
    go_to(stage, worker);
    stage.crowd.await_first(&stage.crowd.reader(0, 0)).await?;
    stage.await_background_work().await?;
    Ok(worker)
}

/// Sends the stage's clients away, and has later ones use this worker.
fn go_to(stage: &mut Stage<'_>, address: SocketAddr) {
    let Server { data_dir, processes, .. } = &mut stage.crowd.server;
    let (data_dir, processes) = (data_dir.clone(), std::mem::take(processes));
    stage.crowd.move_to(Server { address, node_address: address, data_dir, processes });
}

/// Loads new client groups, one at a time and each in a channel of its own.
async fn first_loads(stage: &mut Stage<'_>, workers: [SocketAddr; 2]) -> Result<()> {
    let (mut times, each) = ([Vec::new(), Vec::new()], stage.size.channels / TURNS);
    for turn in 0..TURNS {
        for (&worker, times) in workers.iter().zip(&mut times) {
            go_to(stage, worker);
            for n in turn * each..(turn + 1) * each {
                stage.crowd.clients.push(stage.crowd.reader(n, n));
                times.extend(stage.crowd.load_from(stage.crowd.clients.len() - 1).await?);
            }
            stage.judge().await?;
        }
    }
    let [near, far] = times.map(|times| percentile(&times, 50));
    stage.run.record(Figure::LocationLoad.is(near).case("near"))?;
    stage.run.record(Figure::LocationLoad.is(far).case("far"))?;
    stage.run.record(Figure::LocationLoadRatio.is(far / near))
}

/// Returns the delays of writes to a worker's clients, and the bytes between locations for each write.
async fn deliver(
    stage: &mut Stage<'_>,
    worker: SocketAddr,
    clients: usize,
    line: &DelayLine,
) -> Result<(Vec<Duration>, f64)> {
    go_to(stage, worker);
    stage.connect_users(clients, ChannelLayout::OneChannel).await?;
    stage.warm_up_writes(POST).await?;
    stage.await_background_work().await?;
    let (stage, before) = (&*stage, line.bytes());
    let write = async |_| stage.write(POST).await;
    let costs = stage.window(stage.size.window * 2, WRITES_PER_SECOND, &write).await?;
    stage.judge().await?;
    Ok((costs.delays.all, (line.bytes() - before) / costs.writes as f64))
}
