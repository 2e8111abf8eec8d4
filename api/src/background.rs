//! The list of background tasks.

use std::iter::repeat_n;
use std::time::Duration;

use crate::billing::{allowance, budget, sync};
use crate::jobs::Dispatcher;
use crate::tasks::Task;
use crate::{
    Api, Error, alerts, charts, clusters, deletion, domains, journal, ledger, mail, releases,
    signing, webhooks,
};

const QUEUE_INTERVAL: Duration = Duration::from_millis(500);
const HOUSEKEEPING_INTERVAL: Duration = Duration::from_secs(10);
/// How many accounts sync at once. Each makes one call at a time, which keeps an instance well
/// under Stripe's rate limits.
const CONCURRENT_STRIPE_SYNCS: usize = 4;
const EXPIRED: [&str; 10] = [
    "DELETE FROM sessions WHERE expires_at < now()",
    "DELETE FROM signups WHERE expires_at < now()",
    "DELETE FROM password_resets WHERE expires_at < now()",
    "DELETE FROM email_changes WHERE expires_at < now()",
    "DELETE FROM attempts WHERE expires_at < now()",
    "DELETE FROM invitations WHERE expires_at < now()",
    "DELETE FROM inquiries WHERE expires_at < now()",
    "DELETE FROM replies WHERE expires_at < now()",
    "DELETE FROM events WHERE at < now() - interval '90 days'",
    // A task that a later version no longer has.
    "DELETE FROM tasks WHERE last_run_at < now() - interval '30 days'",
];

pub fn tasks(api: &Api) -> Result<Vec<Task>, Error> {
    let http = webhooks::client(api)?;
    let (mails, hooks) = (Dispatcher::new(mail::QUEUE), Dispatcher::new(webhooks::QUEUE));
    let silence = alerts::SilenceDetector::new();
    let mut tasks = vec![
        Task::new(mail::QUEUE.name, "Sends queued mail", QUEUE_INTERVAL, move |api| {
            mails.clone().start_next(api, mail::deliver)
        }),
        Task::new(webhooks::QUEUE.name, "Delivers queued webhooks", QUEUE_INTERVAL, move |api| {
            let http = http.clone();
            hooks.clone().start_next(api, |api, id, job| webhooks::deliver(api, http, id, job))
        }),
        Task::new(
            "alerts",
            "Queues the alerts of degraded and ready clusters",
            QUEUE_INTERVAL,
            async |api| alerts::send_next(&api).await,
        ),
        Task::new(
            "silent-locations",
            "Alerts when a location stops reporting",
            HOUSEKEEPING_INTERVAL,
            move |api| silence.clone().check(api),
        ),
        Task::new(
            "journal",
            "Sends changes of access to the regions",
            QUEUE_INTERVAL,
            async |api| journal::announce(&api).await,
        ),
        Task::new("budgets", "Compares bills with budgets", QUEUE_INTERVAL, async |api| {
            budget::review_next(&api).await
        }),
        Task::new(
            "allowances",
            "Compares the usage of Free organisations with their allowance",
            Duration::from_mins(1),
            async |api| allowance::review_all(&api).await,
        ),
        Task::new(
            "domains",
            "Looks up the DNS records that prove domains",
            Duration::from_secs(1),
            async |api| domains::verification::check_due(&api).await,
        ),
        Task::new(
            "rollouts",
            "Advances the rollouts of releases",
            Duration::from_secs(1),
            async |api| releases::advance(&api).await,
        )
        .with_max_interval(Duration::from_secs(15)),
        Task::new(
            "baselines",
            "Samples clusters' counters, for rollouts' gates",
            Duration::from_mins(5),
            async |api: Api| Ok(releases::record_baselines(&api.db).await?),
        ),
    ];
    let stripe = Task::new(
        "stripe",
        "Sends usage to Stripe, and reads subscriptions",
        QUEUE_INTERVAL,
        async |api| sync::run_next(&api).await,
    );
    let syncs = if api.config.stripe.is_some() { CONCURRENT_STRIPE_SYNCS } else { 1 };
    tasks.extend(repeat_n(stripe, syncs).chain(housekeeping()));
    Ok(tasks)
}

/// The tasks that delete or compact what is old.
pub fn housekeeping() -> [Task; 5] {
    [
        Task::new(
            "temporary-clusters",
            "Deletes the clusters that have expired",
            HOUSEKEEPING_INTERVAL,
            async |api| clusters::expiry::delete_expired(&api).await,
        ),
        Task::new(
            "expiry",
            "Deletes expired sessions, codes and events",
            HOUSEKEEPING_INTERVAL,
            delete_expired,
        ),
        Task::new(
            "charts",
            "Merges old chart samples into longer steps",
            HOUSEKEEPING_INTERVAL,
            async |api: Api| Ok(charts::store::roll_up(&api.db).await?),
        ),
        Task::new(
            "signing-keys",
            "Withdraws replaced signing keys",
            HOUSEKEEPING_INTERVAL,
            async |api| signing::retire_keys(&api).await,
        ),
        Task::new(
            "deletions",
            "Removes deleted organisations whose clusters are gone",
            HOUSEKEEPING_INTERVAL,
            async |api| deletion::orgs::finish(&api).await,
        ),
    ]
}

async fn delete_expired(api: Api) -> Result<(), Error> {
    api.rate_limits.forget_idle();
    api.wakeups.forget_unwatched();
    for statement in EXPIRED {
        sqlx::query(statement).execute(&api.db).await?;
    }
    journal::forget_old(&api.db).await?;
    Ok(ledger::forget_old_processes(&api.db).await?)
}
