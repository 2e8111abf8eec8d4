//! The customer's commands, over the REST API. Results go to stdout and all else to stderr.

mod accounts;
mod admin;
mod api_keys;
mod billing;
mod clusters;
mod columns;
mod env_file;
mod error;
mod explain;
mod history;
mod input;
mod locations;
mod logins;
mod org;
mod output;
mod profile;
mod queries;
mod releases;
mod rest;
mod session;
mod tables;
mod usage;

use std::process::ExitCode;

pub use crate::env_file::missing_variables;
use crate::error::{EXIT_CODES, Result};
use crate::session::{Options, Session};

#[derive(clap::Subcommand)]
#[command(defer = true)]
pub enum Command {
    /// Make an account and an organisation.
    Signup(With<accounts::Signup>),
    /// Finish signing up, with the code from the mail.
    Confirm(With<accounts::Confirm>),
    /// Sign in, and keep the token for later commands.
    Login(With<accounts::Login>),
    /// End the saved session and forget its token.
    Logout(Options),
    /// Show who is signed in, and their organisations.
    Whoami(Options),
    /// Change your password, address or second factor, see your sessions, or delete your account.
    Account(With<profile::Args>),
    /// Manage an organisation's members and settings, or delete it.
    Org(With<org::Args>),
    /// Create, watch and change clusters.
    Clusters(With<clusters::Args>),
    /// List the columns of an app's Zero schema, and allow them to leave a cluster.
    ///
    /// Without --cluster it prints the list, for SYNCLINE_COLUMNS or a SyncCluster's `columns`.
    Columns(With<columns::Args>),
    /// Read a cluster's past: a row's changes, or a query as it was.
    ///
    /// A MOMENT is a version, a time (`2027-01-01 09:30`, in this machine's zone unless it names
    /// one), `yesterday 09:30`, `2h ago` or `now`.
    History(With<history::Args>),
    /// List the tables and views that a cluster syncs, with their sizes and what each view costs.
    Tables(With<admin::Cluster>),
    /// Show how long each query takes to load and update, and the slowest recent shapes.
    Queries(With<queries::Args>),
    /// Load a query once, and show its plan, its indexes, and the rows read and sent.
    Explain(With<explain::Args>),
    /// List, create, take over and revoke an organisation's API keys.
    ApiKeys(With<api_keys::Args>),
    /// List where clusters can run, or add a location of your own.
    Locations(With<locations::Args>),
    /// List the versions of Syncline. Staff publish them and steer their rollouts.
    Releases(With<releases::Args>),
    /// Show a month's usage and cost, and a forecast.
    Usage(With<usage::Args>),
    /// Show or change the plan and the budget, and list invoices.
    Billing(With<billing::Args>),
}

#[derive(clap::Args)]
#[command(after_help = EXIT_CODES)]
pub struct With<A: clap::Args> {
    #[command(flatten)]
    args: A,
    #[command(flatten)]
    options: Options,
}

pub async fn run(command: Command) -> ExitCode {
    let Err(error) = dispatch(command).await else { return ExitCode::SUCCESS };
    output::note(format!("error: {}", error.message));
    ExitCode::from(error.kind as u8)
}

async fn dispatch(command: Command) -> Result<()> {
    match command {
        Command::Signup(with) => accounts::signup(Session::open(with.options)?, with.args).await,
        Command::Confirm(with) => accounts::confirm(Session::open(with.options)?, with.args).await,
        Command::Login(with) => accounts::login(Session::open(with.options)?, with.args).await,
        Command::Logout(options) => accounts::logout(Session::open(options)?).await,
        Command::Whoami(options) => accounts::whoami(Session::open(options)?).await,
        Command::Account(with) => profile::run(Session::open(with.options)?, with.args).await,
        Command::Org(with) => org::run(Session::open(with.options)?, with.args).await,
        Command::Clusters(with) => clusters::run(Session::open(with.options)?, with.args).await,
        Command::Columns(with) => columns::run(with.options, with.args).await,
        Command::History(with) => history::run(Session::open(with.options)?, with.args).await,
        Command::Tables(with) => tables::run(Session::open(with.options)?, with.args).await,
        Command::Queries(with) => queries::run(Session::open(with.options)?, with.args).await,
        Command::Explain(with) => explain::run(Session::open(with.options)?, with.args).await,
        Command::ApiKeys(with) => api_keys::run(Session::open(with.options)?, with.args).await,
        Command::Releases(with) => releases::run(Session::open(with.options)?, with.args).await,
        Command::Usage(with) => usage::run(Session::open(with.options)?, with.args).await,
        Command::Billing(with) => billing::run(Session::open(with.options)?, with.args).await,
        Command::Locations(with) => locations::run(Session::open(with.options)?, with.args).await,
    }
}
