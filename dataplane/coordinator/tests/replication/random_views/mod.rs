//! Random views equal `SELECT * FROM view` after every commit, through restarts and migrations.
//! `SYNCLINE_SEED` is the first seed, and `SYNCLINE_VIEW_SEEDS` says how many run.

mod expressions;
mod queries;
mod tables;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};
use serde_json::Value as Json;
use syncline_model::replication::{ViewState, ViewStatus};
use tokio_postgres::{Client, SimpleQueryMessage};

use self::expressions::Type;
use self::queries::View;
use crate::support::{Database, Engine, PATIENCE};

const VIEWS: usize = 24;
const COMMITS: usize = 40;

#[derive(Debug, Default)]
struct Tally {
    views: usize,
    /// How many views were refused, by the problem's code.
    refused: BTreeMap<String, usize>,
    comparisons: usize,
    /// The comparisons in which the view had rows, and those in which Postgres raised an error.
    with_rows: usize,
    raised: usize,
}

#[tokio::test(flavor = "multi_thread")]
async fn random_views_equal_postgres_after_every_commit() {
    let number = |name, default| std::env::var(name).map_or(default, |it| it.parse().unwrap());
    let (first, seeds) = (number("SYNCLINE_SEED", 1), number("SYNCLINE_VIEW_SEEDS", 2));
    let mut tally = Tally::default();
    for seed in first..first + seeds {
        run(seed, &mut tally).await;
    }
    println!("{tally:?}");
    assert!(tally.refused.values().sum::<usize>() * 10 <= tally.views, "{tally:?}");
    assert!(tally.with_rows * 3 >= tally.comparisons, "{tally:?}");
}

async fn run(seed: u64, tally: &mut Tally) {
    let random = &mut StdRng::seed_from_u64(seed);
    let (setup, mut views) = (tables::setup(random), queries::views(random, VIEWS));
    let create = |view: &View| format!("CREATE VIEW {} AS {}", view.relation.name, view.query);
    let script = [setup].into_iter().chain(views.iter().map(create)).collect();
    let database = Database::with_settings(&[("jit", "off")], "").await;
    let mut trial = Trial { seed, script, session: database.session().await };
    database.run(&trial.script.join(";\n")).await;

    views.retain(|view| view.listed);
    let mut config = database.config();
    config.views = views.iter().map(|view| view.relation.name.clone()).collect();
    let mut engine = Engine::synced(config.clone()).await;
    tally.views += views.len();
    let mut accepted = Vec::new();
    for view in views {
        match built(&engine, &view).await {
            ViewStatus { state: ViewState::Refused, problem: Some(problem), .. } => {
                println!("seed {seed}: {problem}\n  {}", view.query);
                *tally.refused.entry(problem.code).or_default() += 1;
            }
            _ => accepted.push(view),
        }
    }

    for n in 0..=COMMITS {
        for view in &accepted {
            trial.compare(&engine, view, tally).await;
        }
        let steady = Vec::from_iter(accepted.iter().filter(|view| !view.may_raise));
        let ids = |engine: &Engine| {
            Vec::from_iter(steady.iter().map(|view| engine.table_id(&view.relation.name)))
        };
        let before = ids(&engine);
        match random.random_range(0..20) {
            0 => {
                let sql = [tables::migration(random, n), tables::transaction(random)];
                for sql in sql {
                    trial.commit(sql).await;
                }
                engine.settle().await;
            }
            1 | 2 => {
                engine.stop().await;
                trial.script.push("-- The coordinator restarts".into());
                trial.commit(tables::transaction(random)).await;
                engine = Engine::synced(config.clone()).await;
                let truncated = trial.script.last().unwrap().contains("TRUNCATE");
                assert!(truncated || ids(&engine) == before, "seed {seed}: views were built again");
            }
            // Several transactions usually reach the replica as one version.
            several => {
                for _ in 0..if several == 3 { 4 } else { 1 } {
                    trial.commit(tables::transaction(random)).await;
                }
                engine.settle().await;
            }
        }
    }
    engine.stop().await;
}

/// The view's status, once it is not being built.
async fn built(engine: &Engine, view: &View) -> ViewStatus {
    let is_built =
        |it: &ViewStatus| it.name == view.relation.name && it.state != ViewState::Building;
    let status = engine.status_when(|status| status.views.iter().any(is_built)).await;
    status.views.into_iter().find(is_built).unwrap()
}

struct Trial {
    seed: u64,
    /// All the SQL so far.
    script: Vec<String>,
    session: Client,
}

impl Trial {
    async fn commit(&mut self, sql: String) {
        self.session.batch_execute(&sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
        self.script.push(sql);
    }

    async fn compare(&self, engine: &Engine, view: &View, tally: &mut Tally) {
        let expected = self.expected(view).await;
        tally.comparisons += 1;
        tally.with_rows += usize::from(expected.as_ref().is_some_and(|rows| !rows.is_empty()));
        tally.raised += usize::from(expected.is_none());
        let began = Instant::now();
        let mut status = built(engine, view).await;
        // A view that failed may be late to recover. One that is served is never late.
        while status.state == ViewState::Failed
            && view.may_raise
            && expected.is_some()
            && began.elapsed() < PATIENCE
        {
            tokio::time::sleep(Duration::from_millis(20)).await;
            engine.settle().await;
            status = built(engine, view).await;
        }
        let found = (status.state == ViewState::Live).then(|| found(engine, view));
        if found != expected {
            let only = |rows: &Option<Vec<String>>, others: &Option<Vec<String>>| {
                let others = others.as_deref().unwrap_or_default();
                rows.as_ref().map(|rows| {
                    Vec::from_iter(rows.iter().filter(|it| !others.contains(it)).cloned())
                })
            };
            panic!(
                "{};\n\nSYNCLINE_SEED={}: {}\n{status:?}\nOnly ours: {:#?}\nOnly Postgres's: {:#?}",
                self.script.join(";\n"),
                self.seed,
                view.query,
                only(&found, &expected),
                only(&expected, &found),
            );
        }
    }

    /// The view's rows in Postgres, or `None` if their values raise an error.
    async fn expected(&self, view: &View) -> Option<Vec<String>> {
        let columns = &view.relation.columns;
        let selected = columns.iter().enumerate().map(|(n, column)| match column.ty {
            Type::Time => format!("extract(epoch FROM c{n}) * 1000"),
            _ => format!("c{n}"),
        });
        let sql =
            format!("SELECT {} FROM {}", Vec::from_iter(selected).join(", "), view.relation.name);
        let messages = match self.session.simple_query(&sql).await {
            Ok(messages) => messages,
            Err(_) if view.may_raise => return None,
            Err(error) => panic!("seed {}: {}: {error:?}", self.seed, view.query),
        };
        let row = |message| {
            let SimpleQueryMessage::Row(row) = message else { return None };
            let cell =
                |n: usize| row.get(n).map_or(Json::Null, |text| from_text(columns[n].ty, text));
            Some(Json::from_iter((0..columns.len()).map(cell)))
        };
        Some(sorted(messages.into_iter().filter_map(row)))
    }
}

fn found(engine: &Engine, view: &View) -> Vec<String> {
    let row = |row: &Json| {
        let cells = view.relation.columns.iter().enumerate();
        Json::from_iter(cells.map(|(n, column)| from_replica(column.ty, &row[format!("c{n}")])))
    };
    sorted(engine.rows(&view.relation.name).iter().map(row))
}

/// Integers are compared as text, and other numbers as the doubles that a client gets.
fn from_text(ty: Type, text: &str) -> Json {
    match ty {
        Type::Int | Type::Big | Type::Text => text.into(),
        Type::Numeric | Type::Float | Type::Time => {
            (text.parse::<f64>().unwrap().clamp(f64::MIN, f64::MAX) + 0.0).into()
        }
        Type::Bool => (text == "t").into(),
        Type::Json => text.parse().unwrap(),
    }
}

fn from_replica(ty: Type, value: &Json) -> Json {
    match (ty, value) {
        (Type::Int | Type::Big, Json::Number(number)) => number.to_string().into(),
        (Type::Int | Type::Big, Json::Object(wide)) => wide["bigint"].clone(),
        (Type::Numeric | Type::Float | Type::Time, Json::Number(number)) => number.as_f64().into(),
        _ => value.clone(),
    }
}

fn sorted(rows: impl Iterator<Item = Json>) -> Vec<String> {
    let mut rows = Vec::from_iter(rows.map(|row| row.to_string()));
    rows.sort();
    rows
}
