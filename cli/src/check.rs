//! `syncline check`: what stands between a database and syncing.

use std::io::Write;
use std::process::ExitCode;

use syncline_model::columns::Columns;
use syncline_model::replication::Problem;
use syncline_node::{Settings, Variables, guard_upstream};
use syncline_upstream::check::{Finding, Report, check};
use syncline_upstream::{ConnectOptions, Scope};
use tokio_util::sync::CancellationToken;

const BLOCKED: u8 = 1;
const BAD_INPUT: u8 = 2;
const INTERRUPTED: u8 = 130;

#[derive(clap::Args)]
#[command(
    after_help = "Exits with 0 if nothing blocks syncing, 1 if something does, and 2 if the \
                        arguments are wrong."
)]
pub struct Args {
    /// The database's connection string.
    // Plain words, since clap repeats a value that it rejects, and this one holds a password.
    #[arg(env = "ZERO_UPSTREAM_DB", hide_env_values = true)]
    url: Vec<String>,
    #[command(flatten)]
    pub env_files: crate::env_files::EnvFiles,
    /// Print the report as JSON.
    #[arg(long)]
    json: bool,
    /// Also call the app's endpoints, at ZERO_QUERY_URL and ZERO_MUTATE_URL.
    #[arg(long)]
    endpoints: bool,
    /// Call only those.
    #[arg(long, conflicts_with = "endpoints")]
    only_endpoints: bool,
    /// Exit with 1 on warnings too, such as a table that is left out. Notes do not count.
    #[arg(long)]
    strict: bool,
    /// Your own publications to sync, in place of the tables in `public`.
    #[arg(long, env = "ZERO_APP_PUBLICATIONS", value_delimiter = ',', value_name = "NAMES")]
    publications: Vec<String>,
    /// The views to sync, separated by commas or as a JSON list.
    #[arg(long, env = "SYNCLINE_VIEWS", value_name = "NAMES")]
    views: Option<String>,
    /// The columns that may leave. Once you have chosen them, there are no notes about them.
    #[arg(long, env = "SYNCLINE_COLUMNS", hide_env_values = true, value_name = "LIST")]
    columns: Option<String>,
    /// With the shard, names the schema that the app's mutations write.
    #[arg(long, env = "ZERO_APP_ID", default_value = "zero")]
    app_id: String,
    #[arg(long, env = "ZERO_SHARD_NUM", default_value_t = 0)]
    shard: u32,
    /// Names the cluster's slot and publication [default: <app id>_<shard>]
    #[arg(long, env = "SYNCLINE_CLUSTER_ID")]
    cluster_id: Option<String>,
}

pub async fn run(args: Args, shutdown: CancellationToken) -> anyhow::Result<ExitCode> {
    if args.url.is_empty() && !args.only_endpoints {
        eprintln!("error: give a connection string, set ZERO_UPSTREAM_DB, or pass --env-file .env");
        return Ok(BAD_INPUT.into());
    }
    let columns = args.columns.filter(|text| !text.trim().is_empty());
    if let Some(Err(error)) = columns.as_deref().map(str::parse::<Columns>) {
        eprintln!("error: --columns or SYNCLINE_COLUMNS: {error}");
        return Ok(BAD_INPUT.into());
    }
    let views = match syncline_upstream::parse_views(args.views.as_deref().unwrap_or_default()) {
        Ok(views) => views,
        Err(why) => {
            eprintln!("error: --views or SYNCLINE_VIEWS {why}");
            return Ok(BAD_INPUT.into());
        }
    };
    let names = args.publications.iter().map(|name| name.trim().to_owned());
    let scope = Scope {
        cluster_id: args.cluster_id.unwrap_or_else(|| format!("{}_{}", args.app_id, args.shard)),
        app_id: args.app_id,
        shard: args.shard,
        publications: names.filter(|name| !name.is_empty()).collect(),
        views,
    };
    let (mut report, code) = match args.url.join(" ").parse::<ConnectOptions>() {
        _ if args.only_endpoints => (Report::default(), 0),
        Err(error) => (Report { findings: vec![error.into()], ..Report::default() }, BAD_INPUT),
        Ok(options) => {
            let options = guard_upstream(options, &Variables::from_environment())?;
            let Some(mut report) = shutdown.run_until_cancelled(check(&options, &scope)).await
            else {
                return Ok(INTERRUPTED.into());
            };
            let idle = report.nothing_to_sync.take();
            report.findings.extend(idle.map(|finding| Finding { blocking: true, ..finding }));
            (report, 0)
        }
    };
    if args.endpoints || args.only_endpoints {
        report.findings.extend(endpoint_findings().await?);
    }
    report.findings.sort_by_key(|finding| !finding.blocking);
    if columns.is_some() {
        report.notes.clear();
    }
    let failed = report.is_blocked() || (args.strict && !report.findings.is_empty());
    let code = code.max(if failed { BLOCKED } else { 0 });
    let output = if args.json { json(&report) } else { text(&report) };
    writeln!(std::io::stdout(), "{output}")?;
    Ok(code.into())
}

async fn endpoint_findings() -> anyhow::Result<impl Iterator<Item = Finding>> {
    let problems = Settings::read(Variables::from_environment())?.try_endpoints().await?;
    Ok(problems.into_iter().map(|Problem { code, blocking, message, fix }| {
        let code = if code.starts_with("query") { "query_endpoint" } else { "mutate_endpoint" };
        Finding { code, blocking, message, fix }
    }))
}

fn json(report: &Report) -> String {
    let Report { findings, notes, tables, publications, .. } = report;
    let findings: Vec<_> = findings.iter().chain(notes).collect();
    let ok = !report.is_blocked();
    let mut json = serde_json::json!({ "ok": ok, "findings": findings, "tables": tables });
    if !publications.is_empty() {
        json["publications"] = publications.clone().into();
    }
    format!("{json:#}")
}

fn text(report: &Report) -> String {
    let level = |finding: &Finding| if finding.blocking { "problem" } else { "warning" };
    let findings = report.findings.iter().map(|finding| paragraph(level(finding), finding));
    let notes = report.notes.iter().map(|note| paragraph("note", note));
    let mut paragraphs: Vec<_> = findings.chain(notes).collect();
    let blockers = report.findings.iter().filter(|finding| finding.blocking).count();
    let mut summary = match blockers {
        0 if report.tables.is_empty() => "Nothing is in the way".into(),
        0 => format!("Ready to sync {}", count(report.tables.len(), "table")),
        _ => format!("Not ready: {} to fix", count(blockers, "problem")),
    };
    if let warnings @ 1.. = report.findings.len() - blockers {
        summary += &format!(", with {}", count(warnings, "warning"));
    }
    paragraphs.push(summary + ". This check changed nothing.");
    // Names come from the database, and must not drive the terminal.
    paragraphs.join("\n\n").replace(|c: char| c.is_control() && c != '\n', "\u{fffd}")
}

fn paragraph(level: &str, finding: &Finding) -> String {
    let mut text = format!("{level} [{}]: {}", finding.code, finding.message);
    if let Some(fix) = &finding.fix {
        text += &format!("\n    fix: {}", fix.replace('\n', "\n         "));
    }
    text
}

fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
