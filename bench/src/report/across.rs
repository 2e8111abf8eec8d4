//! The tables that draw on several measures, or on runs with different options.

use super::figures::{Figure, Unit};
use super::summary::{Comparison, verdict};
use super::{median, with_header};

const MILLION: f64 = 1e6;
const READS_A_SECOND: f64 = 1e9 / 86_400.0;

type Rows = Vec<Vec<String>>;

/// Syncline's fan-out against its floors.
pub fn floors(lines: &[Comparison]) -> Rows {
    let of = |figure| median(lines, figure, "");
    let row = |words: &str, ours: Option<f64>, floor: Option<f64>| {
        let times = ours? / floor?;
        Some(vec![words.into(), Unit::Times.show(times), verdict("at most 2×", Some(times <= 2.0))])
    };
    let delay = of(Figure::BroadcastP99).zip(of(Figure::ReplicationP99)).map(|(a, b)| a + b);
    let rows = [
        row(
            "CPU to deliver one row, against the bare broadcast",
            of(Figure::DeliveryCpu),
            of(Figure::BroadcastCpu),
        ),
        row(
            "p99, against the bare broadcast plus Postgres's delay",
            of(Figure::DeliveryP99),
            delay,
        ),
    ];
    with_header(&["Measure", "Syncline", "Target"], rows.into_iter().flatten())
}

/// Every figure in which zero-cache does better, and the upstream's CPU for idling and for a write.
pub fn losses(lines: &[Comparison]) -> Rows {
    let is_loss = |line: &&Comparison| line.ratio().is_some_and(|ratio| ratio < 1.0);
    let own = lines.iter().filter(is_loss).filter_map(|line| {
        let name = format!("{}: {}", line.figure.section(), line.figure.label(&line.case));
        let sides = [line.syncline.as_ref()?, line.zero_cache.as_ref()?];
        Some([name].into_iter().chain(sides.map(|side| side.show(line.figure))).collect())
    });
    let burdens = [Figure::IdleCpu, Figure::WriteCpu];
    let upstream = lines.iter().filter(|line| burdens.contains(&line.figure)).filter_map(|line| {
        let ours = line.syncline.as_ref()?.cpu?.upstream;
        let theirs = line.zero_cache.as_ref()?.cpu?.upstream;
        let name = format!("Postgres's {}", line.figure.label(""));
        (ours > theirs).then(|| vec![name, line.figure.show(ours), line.figure.show(theirs)])
    });
    with_header(&["Measure", "Syncline", "zero-cache"], own.chain(upstream))
}

/// The plain chat beside the same behind the gateway, and with compression.
pub fn transports(plain: &[Comparison], gateway: &[Comparison], compressed: &[Comparison]) -> Rows {
    use Figure::*;
    let row = |figure: Figure| {
        let cells = [plain, gateway, compressed].map(|lines| median(lines, figure, ""));
        cells[1].or(cells[2])?;
        let cells = cells.map(|value| value.map(|it| figure.show(it)).unwrap_or_default());
        Some([figure.label("")].into_iter().chain(cells).collect())
    };
    let figures = [
        DeliveryCpu,
        DeliveryP99,
        WriteCpu,
        ConnectCpu,
        PingCpu,
        SilentCpu,
        ConnectBytes,
        ClientMemory,
    ];
    let header = ["Measure", "Plain", "Behind the gateway", "With compression"];
    with_header(&header, figures.into_iter().filter_map(row))
}

/// The engine and its gateway together, against the engine alone.
pub fn gateway_targets(plain: &[Comparison], gateway: &[Comparison]) -> Rows {
    use Figure::*;
    let row = |(figure, most): (Figure, f64)| {
        let times = median(gateway, figure, "")? / median(plain, figure, "")?;
        let target = verdict(&format!("at most {most}×"), Some(times <= most));
        Some(vec![figure.label(""), format!("{times:.2}×"), target])
    };
    let targets = [(DeliveryCpu, 1.3), (ConnectCpu, 1.3), (PingCpu, 1.3), (ClientMemory, 1.2)];
    with_header(&["Measure", "Behind the gateway", "Target"], targets.into_iter().filter_map(row))
}

/// What a million users would take, by multiplication.
pub fn on_paper(plain: &[Comparison], gateway: &[Comparison]) -> Rows {
    let of = |figure| median(plain, figure, "");
    let clients = of(Figure::MostClients).filter(|clients| *clients > 0.0);
    let workers = clients.map(|clients| MILLION / clients);
    let busiest = clients.and_then(|it| median(plain, Figure::StepCpu, &format!("{it} clients")));
    let for_workers = |each: Option<f64>| Some(each? * workers?);
    let in_gateway = median(gateway, Figure::ClientMemory, "").zip(of(Figure::ClientMemory));
    let shapes = plain.iter().filter(|line| line.figure == Figure::ShapeCpu);
    let shapes: Vec<f64> = shapes.filter_map(|line| Some(line.syncline.as_ref()?.median)).collect();
    let mean_shape = (!shapes.is_empty()).then(|| shapes.iter().sum::<f64>() / shapes.len() as f64);
    let rows = [
        ("Workers for a million of the chat's users", Unit::Count, workers.map(f64::ceil)),
        ("Their memory", Unit::Bytes, for_workers(of(Figure::MostClientsMemory))),
        ("Their cores", Unit::Count, for_workers(busiest).map(f64::ceil)),
        ("Their gateways' memory", Unit::Bytes, in_gateway.map(|(a, b)| (a - b) * MILLION)),
        (
            "Memory for a million of the tracker's users",
            Unit::Bytes,
            of(Figure::TrackerClientMemory).map(|bytes| bytes * MILLION),
        ),
        (
            "Cores for a billion reads a day, each a whole connect and load of the chat",
            Unit::Count,
            of(Figure::ConnectCpu).map(|seconds| (seconds * READS_A_SECOND).ceil()),
        ),
        (
            "The same, each at the mean of the tracker's shapes",
            Unit::Count,
            mean_shape.map(|seconds| (seconds * READS_A_SECOND).ceil()),
        ),
    ];
    let row = |(words, unit, amount): (&str, Unit, Option<f64>)| {
        Some(vec![words.to_owned(), unit.show(amount?)])
    };
    with_header(&["For", "Syncline"], rows.into_iter().filter_map(row))
}
