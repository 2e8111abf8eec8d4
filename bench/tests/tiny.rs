//! The benchmark at a tiny size, for correctness only. Nothing here asserts a speed.
#![cfg(target_os = "linux")]

use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use syncline_bench::measures::{Measure, Scenario};
use syncline_bench::options::{Contender, Options};
use syncline_bench::report::markdown;
use syncline_bench::results::{self, Figure, Measurement, Record};
use syncline_bench::rig::{Rig, Run};
use syncline_bench::stage::Stage;
use syncline_bench::workload::chat::{ChannelLayout, Write};

const BENCH: &str = env!("CARGO_BIN_EXE_syncline-bench");

/// `cargo test --workspace` builds Syncline beside the benchmark.
fn tiny_options(folder: &Path, results: &Path) -> Vec<String> {
    let beside = Path::new(BENCH).with_file_name("syncline");
    let syncline = std::env::var_os("SYNCLINE_BIN").map_or(beside, PathBuf::from);
    let mut options =
        ["--tiny", "--server=syncline", "--shared-network"].map(String::from).to_vec();
    options.push(format!("--syncline-bin={}", syncline.display()));
    options.push(format!("--work-dir={}", folder.display()));
    options.push(format!("--results={}", results.display()));
    options
}

fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn every_measure_delivers_the_right_rows_and_is_reported() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("results.jsonl");
    let run = |name: &str, arguments: &[String]| {
        let options = tiny_options(&folder.path().join(name), &file);
        succeed(Command::new(BENCH).arg("run").args(options).args(arguments));
    };
    let measures = Measure::value_variants().iter().filter(|it| **it != Measure::Neighbours);
    let measures = measures.filter_map(Measure::to_possible_value);
    let measures: Vec<_> = measures.map(|measure| measure.get_name().to_owned()).collect();
    let (first, second) = measures.split_at(measures.len() / 2);
    std::thread::scope(|scope| {
        scope.spawn(|| run("second", second));
        run("first", first);
        run("first", &["connect", "--gateway", "--compression"].map(String::from));
    });

    let records = results::read(&file).unwrap();
    let values = |figure| -> Vec<f64> {
        let found = records.iter().filter(|record| record.measurement.figure == figure);
        found.map(|record| record.measurement.value).collect()
    };
    assert!(values(Figure::ConnectRows).iter().all(|rows| (100.0..200.0).contains(rows)));
    let [plain, compressed] = values(Figure::ConnectBytes)[..] else { panic!("two runs") };
    assert!(compressed < plain / 2.0, "{compressed} bytes, against {plain}");
    assert_eq!(values(Figure::ShapeCold).len(), 11);
    assert_eq!(values(Figure::NewWorkerFirstLoad).len(), 5);
    assert_eq!(values(Figure::CostlyListCpu).len(), 4);
    assert_eq!(values(Figure::MutationRoundTrip).len(), 2);
    assert_eq!(values(Figure::EventCpu).len(), 2);
    assert_eq!(values(Figure::HistoryTime).len(), 8);
    assert_eq!(values(Figure::RangeWriteCpu).len(), 2);
    assert_eq!(values(Figure::ViewWriteRatio).len(), 4);
    assert!(values(Figure::SoakHistory).last() > Some(&0.0));

    let mut report = Command::new(BENCH);
    report.args(["report", "--chart-variant=--tiny", "--results"]).arg(file);
    let report = succeed(report.arg("--charts").arg(folder.path()));
    for record in records.iter().filter(|record| record.measurement.case.is_empty()) {
        assert!(
            report.contains(&format!("| {} |", record.measurement.figure.label(""))),
            "{report}"
        );
    }
    assert!(folder.path().join("soak.svg").exists());
}

#[test]
fn every_neighbour_is_served_and_leaves_the_light_clients_right() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("results.jsonl");
    succeed(
        Command::new(BENCH).args(["run", "neighbours"]).args(tiny_options(folder.path(), &file)),
    );

    let records = results::read(&file).unwrap();
    let value = |figure: Figure, scenario: Scenario| -> f64 {
        let mut measurements = records.iter().map(|record| &record.measurement);
        let found = measurements.find(|it| it.figure == figure && it.case == scenario.name());
        let measurement = found.unwrap_or_else(|| panic!("{scenario:?} has no {figure:?}"));
        assert!(!measurement.more_than, "{figure:?} of {scenario:?} was cut short");
        measurement.value
    };
    let report = markdown(&records);
    for &scenario in Scenario::value_variants() {
        assert!(report.contains(&format!("| {} | yes: met |", scenario.name())), "{report}");
        for figure in [Figure::NeighbourRefusals, Figure::NeighbourDrops] {
            assert_eq!(value(figure, scenario), 0.0, "{figure:?} of {scenario:?}");
        }
        use Figure::{LightLoadSlowest, LightP99, NeighbourAnswers, NeighbourMemory};
        for figure in [NeighbourAnswers, NeighbourMemory, LightP99, LightLoadSlowest] {
            assert!(value(figure, scenario) > 0.0, "{figure:?} of {scenario:?}");
        }
    }
    assert_eq!(value(Figure::NeighbourAnswers, Scenario::IdleFilters), 40.0);
    assert_eq!(value(Figure::Resumers, Scenario::SlowReaders), 1.0);
    for (figure, scenario) in [
        (Figure::Resume, Scenario::SlowReaders),
        (Figure::LastSearch, Scenario::SearchBox),
        (Figure::Reload, Scenario::SearchBox),
        (Figure::Bystander, Scenario::HeavySearches),
        (Figure::Bystander, Scenario::SlowMutations),
        (Figure::Bystander, Scenario::SortOrders),
    ] {
        assert!(value(figure, scenario) > 0.0, "{figure:?} of {scenario:?}");
    }
}

#[test]
fn the_report_misses_a_neighbour_for_one_death_and_judges_loads_by_their_quiet_value() {
    let record = |case: &str, measurement: Measurement| Record {
        server: Contender::Syncline,
        variant: String::new(),
        measurement: measurement.case(case),
        build: String::new(),
        machine: "a test".into(),
    };
    let report = markdown(&[
        record("fatal", Figure::NeighbourDeaths.is(0.0)),
        record("fatal", Figure::NeighbourDeaths.is(1.0)),
        record("fatal", Figure::NeighbourDeaths.is(0.0)),
        record("fatal", Figure::LightLoadQuiet.is(0.002)),
        record("fatal", Figure::LightLoad.is(0.09)),
        record("fatal", Figure::LightLoadSlowest.is(0.095).more_than_if(true)),
        record("slow", Figure::NeighbourDeaths.is(0.0)),
        record("slow", Figure::LightLoadQuiet.is(0.1)),
        record("slow", Figure::LightLoad.is(0.29)),
        record("slow", Figure::LightLoadSlowest.is(0.31)),
    ]);
    for row in [
        "| fatal | no: **missed** | 2.00 ms | 90.0 ms: met | more than 95.0 ms: not shown |",
        "| slow | yes: met | 100 ms | 290 ms: met | 310 ms: **missed** |",
    ] {
        assert!(report.contains(row), "{row} is not in:\n{report}");
    }
}

#[tokio::test]
async fn a_missing_wrong_or_extra_row_fails_the_run() {
    let folder = tempfile::tempdir().unwrap();
    let options = tiny_options(folder.path(), &folder.path().join("results.jsonl"));
    let options = Options::parse_from([vec!["run".into()], options].concat());
    let rig = Rig::start(options).await.unwrap();
    let mut stage = Stage::chat(Run { rig: &rig, contender: Contender::Syncline }).await.unwrap();
    stage.connect_users(2, ChannelLayout::Spread).await.unwrap();
    stage.write(Write::Post { channel: 0 }).await.unwrap();
    stage.settle().await.unwrap();

    // The oracle sees its own transaction, and the server never does.
    let faults = [
        ("INSERT INTO reactions VALUES (bench.id(-1), 'u1', 'eyes')", "reactions is missing"),
        ("UPDATE messages SET created_at = created_at + 1", "messages is wrong"),
        ("UPDATE users SET name = 'Other' WHERE id = bench.sender(0, 1)", "users is wrong"),
        ("DELETE FROM reactions", "reactions is held, but no query returns it"),
    ];
    for (change, complaint) in faults {
        stage.judge().await.unwrap();
        stage.postgres.batch_execute(&format!("BEGIN; {change}")).await.unwrap();
        let error = format!("{:#}", stage.judge().await.unwrap_err());
        assert!(error.contains(complaint), "{error}");
        stage.postgres.batch_execute("ROLLBACK").await.unwrap();
    }

    stage.cut();
    stage.write(Write::Post { channel: 1 }).await.unwrap();
    let error = stage.settle_within(Duration::from_millis(100)).await.unwrap_err();
    assert_eq!(error.to_string(), "1 deliveries are missing");
}

#[test]
fn the_report_takes_the_better_zero_cache_and_the_latest_build() {
    use Contender::{Syncline, ZeroCache1, ZeroCache2};
    let record = |server, build: &str, measurement: Measurement| Record {
        server,
        variant: String::new(),
        measurement,
        build: build.into(),
        machine: "a test".into(),
    };
    let report = markdown(&[
        record(Syncline, "old", Figure::FirstCopy.is(100.0)),
        record(Syncline, "new", Figure::FirstCopy.is(12.0)),
        record(Syncline, "new", Figure::FirstCopy.is(9.0)),
        record(Syncline, "new", Figure::FirstCopy.is(10.0)),
        record(ZeroCache1, "", Figure::FirstCopy.is(40.0)),
        record(ZeroCache2, "", Figure::FirstCopy.is(20.0)),
        record(Syncline, "new", Figure::SustainedRate.is(6000.0)),
        record(ZeroCache1, "", Figure::SustainedRate.is(1000.0)),
        record(ZeroCache2, "", Figure::SustainedRate.is(500.0)),
        record(Syncline, "new", Figure::BulkInsert.is(20.0)),
        record(ZeroCache1, "", Figure::BulkInsert.is(60.0).more_than_if(true)),
        record(ZeroCache1, "", Figure::IndexedFirstLoad.is(0.04).case("newest")),
        record(Syncline, "new", Figure::NewWorkerFirstLoad.is(0.08).case("newest")),
    ]);
    for row in [
        "| 10.0 s (9.00 s to 12.0 s, 3 runs) | 20.0 s, 2 workers | 2.00× | 3×: **missed** |",
        "| 6000 | 1000 | 6.00× | 5×: met |",
        "| more than 60.0 s | more than 3.00× | 5×: not shown |",
        "## Where Syncline loses\n\n| Measure | Syncline | zero-cache |\n|---|---|---|\n\
         | Articles: First load on a new worker (newest) | 80.0 ms | 40.0 ms |\n",
    ] {
        assert!(report.contains(row), "{row} is not in:\n{report}");
    }
}
