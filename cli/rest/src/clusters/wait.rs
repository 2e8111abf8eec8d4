//! Follows a cluster until a change has taken effect, with a progress bar on a terminal and a line
//! for each stage elsewhere.

use std::time::{Duration, Instant};

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use syncline_model::cluster::Phase;
use syncline_model::replication::CopyProgress;
use syncline_model::rest::clusters::Cluster;

use super::view;
use crate::error::{Kind, Result};
use crate::output::{note, sanitise};
use crate::rest::{Reply, Rest};

const POLLING: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_factor(1.5)
    .with_max_delay(Duration::from_secs(1))
    .without_max_times();
/// How long to wait out a problem in the database that stops all syncing.
const BLOCKED_GRACE: Duration = Duration::from_secs(5);
/// How long to wait out what may pass by itself: a restart, an old status, or an API that does not answer.
const GRACE: Duration = Duration::from_secs(60);

const SPINNER: &str = "{spinner} {wide_msg} {elapsed}";
const BAR: &str = "{spinner} Copying {wide_bar} {human_pos} of about {human_len} rows {msg}";

// The options that say how long a command waits. Clap would show a doc comment as help.
#[derive(Clone, Copy, clap::Args)]
pub struct WaitOptions {
    /// Return as soon as the API has accepted the change.
    #[arg(long)]
    no_wait: bool,
    /// Stop waiting after this long. The change carries on.
    #[arg(long, value_name = "SECONDS", conflicts_with = "no_wait")]
    timeout: Option<u32>,
}

impl WaitOptions {
    pub fn waits(self) -> bool {
        !self.no_wait
    }

    /// Returns the cluster once it is ready or paused, as its settings ask, in all its locations.
    pub async fn until_settled(
        self,
        clusters: &Rest,
        cluster: Reply<Cluster>,
    ) -> Result<Reply<Cluster>> {
        let mut whole = self.settle(clusters, cluster, Ok).await?;
        let Cluster { name, read_locations, .. } = whole.read()?;
        for Cluster { id, location, .. } in read_locations.iter().filter(|_| self.waits()) {
            let part = |mut whole: Reply<Cluster>| {
                let at = whole.read()?.read_locations.iter().position(|it| it.id == *id);
                let at = at.ok_or_else(|| Kind::Failed.because("it has been removed"))?;
                Ok(Reply::new(whole.json["read_locations"][at].take()))
            };
            let settled = self.settle(clusters, whole, part).await;
            settled
                .map_err(|error| error.kind.because(format!("in {location}: {}", error.message)))?;
            whole = clusters.named(&name)?.get().await?;
        }
        Ok(whole)
    }

    /// Waits until the new half of a moving cluster has settled, and returns that half.
    pub async fn until_built(
        self,
        clusters: &Rest,
        cluster: Reply<Cluster>,
    ) -> Result<Reply<Cluster>> {
        let new_half = |mut whole: Reply<Cluster>| match whole.read()?.moving_to {
            Some(_) => Ok(Reply::new(whole.json["moving_to"].take())),
            None => Err(Kind::Failed.because("the move has been finished or called off")),
        };
        self.settle(clusters, cluster, new_half).await
    }

    async fn settle(
        self,
        clusters: &Rest,
        whole: Reply<Cluster>,
        part: impl Fn(Reply<Cluster>) -> Result<Reply<Cluster>>,
    ) -> Result<Reply<Cluster>> {
        let mut reply = part(whole)?;
        if self.no_wait {
            return Ok(reply);
        }
        let mut watch = Watch::new(self, clusters, &reply.read()?)?;
        let mut degraded_since = None;
        loop {
            let cluster = reply.read()?;
            let (applied, paused) = (view::is_applied(&cluster), cluster.spec.paused);
            match cluster.status.phase {
                Phase::Ready | Phase::Sleeping if applied && !paused => return Ok(reply),
                Phase::Paused if applied && paused => return Ok(reply),
                // Only a suspension pauses a cluster against its settings.
                Phase::Paused if applied => {
                    let reason = cluster.status.reason.unwrap_or_default();
                    return Err(Kind::Failed.because(format!(
                        "the change is saved, but the cluster stays paused. {reason}"
                    )));
                }
                Phase::Deleting => return Err(Kind::Failed.because("the cluster is being deleted")),
                Phase::Degraded => {
                    let blocked =
                        applied && cluster.status.advice.first().is_some_and(|it| it.blocking);
                    let since = degraded_since
                        .filter(|&(_, was)| was == blocked)
                        .unwrap_or((Instant::now(), blocked));
                    if since.0.elapsed() > if blocked { BLOCKED_GRACE } else { GRACE } {
                        return Err(Kind::Failed.because(degraded(&cluster)));
                    }
                    degraded_since = Some(since);
                }
                _ => degraded_since = None,
            }
            reply = part(watch.next(&cluster).await?)?;
        }
    }

    /// Waits for a deletion to end, and says whether it saw the cluster go.
    pub async fn until_gone(self, clusters: &Rest, reply: Reply<Cluster>) -> Result<bool> {
        if self.no_wait {
            return Ok(false);
        }
        let mut cluster = reply.read()?;
        let mut watch = Watch::new(self, clusters, &cluster)?;
        loop {
            match watch.next(&cluster).await.and_then(|next| next.read()) {
                Ok(next) if next.id == cluster.id => cluster = next,
                Err(error) if error.kind != Kind::NotFound => return Err(error),
                // The SQL to run names the slot, which has the id in it.
                Err(error) if error.message.contains(cluster.id.as_str()) => {
                    return Err(Kind::Failed.because(error.message));
                }
                _ => return Ok(true),
            }
        }
    }

    /// Waits, even with `--no-wait`, until a deleted cluster's name is free.
    pub async fn until_replaceable(self, clusters: &Rest, reply: Reply<Cluster>) -> Result<()> {
        match (Self { no_wait: false, ..self }).until_gone(clusters, reply).await {
            Err(error) if error.kind == Kind::Failed => note(error.message),
            Err(error) => return Err(error),
            Ok(_) => {}
        }
        Ok(())
    }
}

fn degraded(cluster: &Cluster) -> String {
    let (name, reason) = (&cluster.name, cluster.status.reason.as_deref().unwrap_or_default());
    format!(
        "cluster {name} is degraded: {reason}\n{}\nIt keeps trying. `syncline clusters show {name}` \
         has its status, and `syncline clusters update {name}` changes its settings.",
        view::problems(cluster)
    )
}

struct Watch {
    cluster: Rest,
    deadline: Option<Instant>,
    pauses: ExponentialBackoff,
    bar: ProgressBar,
    stage: String,
}

impl Watch {
    fn new(wait: WaitOptions, clusters: &Rest, cluster: &Cluster) -> Result<Self> {
        Ok(Self {
            cluster: clusters.named(&cluster.name)?,
            deadline: wait.timeout.map(|s| Instant::now() + Duration::from_secs(s.into())),
            pauses: POLLING.build(),
            bar: ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear),
            stage: String::new(),
        })
    }

    /// Shows the last state, and fetches the next.
    async fn next(&mut self, last: &Cluster) -> Result<Reply<Cluster>> {
        self.show(last);
        let (started, time_left) =
            (Instant::now(), self.deadline.map_or(Duration::MAX, |at| at - Instant::now()));
        let fetch = async {
            loop {
                tokio::time::sleep(self.pauses.next().unwrap_or_default()).await;
                match self.cluster.get().await {
                    Err(error) if error.kind == Kind::Unavailable && started.elapsed() < GRACE => {}
                    outcome => return outcome,
                }
            }
        };
        tokio::time::timeout(time_left, fetch).await.unwrap_or_else(|_| {
            Err(Kind::TimedOut.because(format!(
                "stopped waiting; the change carries on. Last seen: {}",
                self.stage
            )))
        })
    }

    fn show(&mut self, cluster: &Cluster) {
        let (status, phase) = (&cluster.status, cluster.status.phase.as_str());
        let stage = match &status.reason {
            _ if !view::is_applied(cluster) && status.phase != Phase::Deleting => {
                "waiting for the location".into()
            }
            Some(reason) => format!("{phase}: {}", reason.replace('\n', " ")),
            None => phase.into(),
        };
        // A reason can change with every row that is copied.
        if self.bar.is_hidden() && stage.split(':').next() != self.stage.split(':').next() {
            note(&stage);
        }
        let (template, message) = match status.copy {
            Some(CopyProgress { rows, estimated_rows: Some(estimate), seconds_left, .. }) => {
                self.bar.set_length(estimate.max(rows));
                self.bar.set_position(rows);
                (BAR, seconds_left.map(|left| format!("({left}s left)")).unwrap_or_default())
            }
            _ => (SPINNER, sanitise(&stage)),
        };
        self.bar.set_style(ProgressStyle::with_template(template).expect("a valid template"));
        self.bar.set_message(message);
        self.bar.tick();
        self.stage = stage;
    }
}
