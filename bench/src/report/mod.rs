//! Markdown tables and SVG charts of whatever has been recorded.

mod across;
mod chart;
pub mod figures;
mod neighbours;
mod summary;

use std::path::PathBuf;

use anyhow::Result;

use crate::options::{default_results, in_repository};
use crate::results::{self, Measurement, Record};
use figures::{Figure, SOAK, Unit};
use summary::{Comparison, lines, more_than};

/// The variants that are shown beside the plain run, in one table.
const TRANSPORTS: [&str; 2] = ["--gateway", "--compression"];

#[derive(clap::Args)]
pub struct Options {
    /// The file that runs appended to.
    #[arg(long, default_value_os_t = default_results())]
    results: PathBuf,
    /// The folder for performance.svg and soak.svg.
    #[arg(long, default_value_os_t = in_repository("target/bench"))]
    charts: PathBuf,
    /// Draw the charts from the runs with these options, such as "--data 10".
    #[arg(long, default_value = "", allow_hyphen_values = true)]
    chart_variant: String,
}

pub fn publish(options: &Options) -> Result<()> {
    let records = results::read(&options.results)?;
    print!("{}", markdown(&records));
    std::fs::create_dir_all(&options.charts)?;
    let lines = lines(&records, &options.chart_variant);
    chart::ratios(&lines, &options.charts.join("performance.svg"))?;
    let soak = SOAK.map(|figure| last_soak(&records, &options.chart_variant, figure));
    chart::soak(&soak, &options.charts.join("soak.svg"))
}

pub(crate) fn describe(measurement: &Measurement) -> String {
    let Measurement { figure, case, value, .. } = measurement;
    format!("{}: {}{}", figure.label(case), more_than(measurement.more_than), figure.show(*value))
}

pub fn markdown(records: &[Record]) -> String {
    let machines = distinct(records.iter().map(|record| &*record.machine)).join("; ");
    let mut text = format!("Measured on {machines}. A figure of several runs is their median.\n");
    let plain = lines(records, "");
    let [gateway, compressed] = TRANSPORTS.map(|variant| lines(records, variant));
    let variants = distinct(records.iter().map(|record| &*record.variant));
    for variant in variants.into_iter().filter(|it| plain.is_empty() || !TRANSPORTS.contains(it)) {
        let lines = lines(records, variant);
        let suffix = if variant.is_empty() { String::new() } else { format!(", with `{variant}`") };
        let mut add = |title: &str, rows: Vec<Vec<String>>| {
            if rows.len() > 1 {
                text += &format!("\n## {title}{suffix}\n\n{}", table(rows));
            }
        };
        for section in lines.chunk_by(|a, b| a.figure.section() == b.figure.section()) {
            let figure = section[0].figure;
            let rows = match figure {
                _ if SOAK.contains(&figure) => soak(records, variant),
                Figure::NeighbourDeaths => {
                    with_header(&neighbours::HEADER, neighbours::rows(section))
                }
                _ => comparison(section, if variant.is_empty() { &[] } else { &plain }),
            };
            add(figure.section(), rows);
        }
        add("Against the floors", across::floors(&lines));
        add("Where Syncline loses", across::losses(&lines));
        if variant.is_empty() {
            add("The gateway and compression", across::transports(&lines, &gateway, &compressed));
            add("The gateway against its targets", across::gateway_targets(&lines, &gateway));
            add("A million users, on paper", across::on_paper(&lines, &gateway));
        }
        add("CPU outside the server", other_cpu(&lines));
    }
    text
}

fn comparison(lines: &[Comparison], plain: &[Comparison]) -> Vec<Vec<String>> {
    let header = ["Measure", "Syncline", "zero-cache", "Better by", "Target", "Of the plain run"];
    let row = |line: &Comparison| {
        let ours = line.syncline.as_ref();
        let of_plain = ours.zip(median(plain, line.figure, &line.case));
        let cells = [
            Some(line.figure.label(&line.case)),
            ours.map(|ours| ours.show(line.figure)),
            line.zero_cache.as_ref().map(|it| it.show(line.figure)),
            line.show_ratio(),
            line.verdict(),
            of_plain.map(|(ours, plain)| Unit::Times.show(ours.median / plain)),
        ];
        cells.map(Option::unwrap_or_default).to_vec()
    };
    with_header(&header, lines.iter().map(row))
}

/// The table of CPU used outside the servers, which no ratio counts.
fn other_cpu(lines: &[Comparison]) -> Vec<Vec<String>> {
    let header = [
        "Measure",
        "zero-cache's CVR and change databases",
        "Upstream, zero-cache",
        "Upstream, Syncline",
        "Clients and app, zero-cache",
        "Clients and app, Syncline",
    ];
    let row = |line: &Comparison| {
        let [theirs, ours] = [&line.zero_cache, &line.syncline].map(|it| it.as_ref()?.cpu);
        theirs.or(ours)?;
        let seconds = [
            theirs.map(|cpu| cpu.own_postgres),
            theirs.map(|cpu| cpu.upstream),
            ours.map(|cpu| cpu.upstream),
            theirs.map(|cpu| cpu.generator),
            ours.map(|cpu| cpu.generator),
        ];
        let cells = seconds.map(|value| value.map(|it| line.figure.show(it)).unwrap_or_default());
        Some([line.figure.label(&line.case)].into_iter().chain(cells).collect())
    };
    with_header(&header, lines.iter().filter(|line| line.case.is_empty()).filter_map(row))
}

/// The highest sample in each quarter of the last soak.
fn soak(records: &[Record], variant: &str) -> Vec<Vec<String>> {
    let row = |figure: Figure| {
        let samples = last_soak(records, variant, figure);
        let peaks = (0..4).map(|quarter| {
            let quarter = &samples[samples.len() * quarter / 4..samples.len() * (quarter + 1) / 4];
            let peak = quarter.iter().map(|sample| sample.1).reduce(f64::max);
            peak.map(|peak| figure.show(peak)).unwrap_or_default()
        });
        let minutes = samples.last().map_or(0.0, |sample| sample.0 / 60.0);
        [figure.label(&format!("{minutes:.0} minutes"))].into_iter().chain(peaks).collect()
    };
    with_header(&["Peak", "First quarter", "Second", "Third", "Last"], SOAK.into_iter().map(row))
}

/// Seconds and values.
fn last_soak(records: &[Record], variant: &str, figure: Figure) -> Vec<(f64, f64)> {
    let samples: Vec<(f64, f64)> = records
        .iter()
        .filter(|record| record.variant == variant && record.measurement.figure == figure)
        .filter_map(|record| {
            Some((record.measurement.case.parse().ok()?, record.measurement.value))
        })
        .collect();
    samples.chunk_by(|a, b| a.0 < b.0).next_back().unwrap_or_default().to_vec()
}

fn median(lines: &[Comparison], figure: Figure, case: &str) -> Option<f64> {
    let line = lines.iter().find(|line| line.figure == figure && line.case == case)?;
    Some(line.syncline.as_ref()?.median)
}

fn with_header(header: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Vec<Vec<String>> {
    [header.iter().map(|title| title.to_string()).collect()].into_iter().chain(rows).collect()
}

/// The first row is the header. A column with nothing under it is left out.
fn table(rows: Vec<Vec<String>>) -> String {
    let is_used = |column: &usize| rows[1..].iter().any(|row| !row[*column].is_empty());
    let columns: Vec<usize> = (0..rows[0].len()).filter(is_used).collect();
    let mut lines: Vec<String> = rows
        .iter()
        .map(|row| columns.iter().map(|column| format!("| {} ", row[*column])).collect())
        .collect();
    lines.insert(1, "|---".repeat(columns.len()));
    lines.iter().map(|line| format!("{line}|\n")).collect()
}

fn distinct<'a>(texts: impl Iterator<Item = &'a str>) -> Vec<&'a str> {
    texts.collect::<std::collections::BTreeSet<_>>().into_iter().collect()
}
