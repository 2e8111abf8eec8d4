//! Keeps our publication's list of tables current. It may wait for locks, so it has a connection
//! of its own.

use std::convert::Infallible;
use std::sync::Arc;

use syncline_upstream::catalog::Survey;
use syncline_upstream::{connect, publication};
use tokio::sync::{Notify, watch};

use crate::failure::{notice, within};
use crate::report::Topic;
use crate::supervisor::Context;

pub async fn run(
    context: &Context,
    mut surveys: watch::Receiver<Arc<Survey>>,
    published: &Notify,
) -> Infallible {
    let Context { config, report, .. } = context;
    while surveys.changed().await.is_ok() {
        let survey = surveys.borrow_and_update().clone();
        if survey.joining.is_empty() && survey.leaving.is_empty() {
            report.clear(Topic::Publication);
            continue;
        }
        let update = async {
            publication::update(&connect(&config.upstream).await?, &config.scope(), &survey).await
        };
        let problem = match within(config.stall_timeout(), update).await {
            Ok(busy) if busy.is_empty() => None,
            Ok(busy) => Some(format!("other transactions have locked {}", busy.join(", "))),
            Err(error) => Some(error.to_string()),
        };
        let problem = problem.map(|cause| {
            notice("publication_behind", format!("our publication is out of date: {cause}"), None)
        });
        if problem.is_some() {
            tokio::time::sleep(config.poll_interval).await;
        }
        report.raise(Topic::Publication, problem);
        // Surveys made meanwhile may ask for what has just been done.
        surveys.mark_unchanged();
        published.notify_one();
    }
    std::future::pending().await
}
