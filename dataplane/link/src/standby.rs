//! A standby coordinator's side of the link: keeps its replica and its resume records in step with
//! the active one's.

use std::time::{Duration, Instant};

use backon::BackoffBuilder;
use syncline_coordinator_api::{Contact, Mark, StandbyEnd};
use syncline_replica::{Download, Options, Replayer, Replica};
use syncline_resume::Records;
use tokio::time::sleep;

use crate::client::{Client, Replies};
use crate::follow::{BACKOFF, SNAPSHOT_BACKOFF, apply};
use crate::wire::{Call, Reply};
use crate::{FollowConfig, LinkError, blocking, mirror};

/// A stream that lasted this long was no failure in a row, so the next attempt is quick.
const STEADY_TIME: Duration = Duration::from_secs(10);

/// Follows the active coordinator until `end` says to stop, and returns the replica as it is then.
pub async fn stand_by(config: FollowConfig, records: Records, end: StandbyEnd) -> Option<Replica> {
    let client = match Client::new(&config, Default::default()) {
        Ok(client) => client,
        Err(error) => {
            end.contact.send_replace(Contact::Lost(error.to_string()));
            return end.replica;
        }
    };
    let mut standby = Standby { client, options: config.replica, records, end };
    let (mut delays, mut snapshot_delays) = (BACKOFF.build(), SNAPSHOT_BACKOFF.build());
    loop {
        let started = Instant::now();
        let outcome = standby.attempt().await;
        let StandbyEnd { replica, contact, stop, .. } = &mut standby.end;
        if stop.is_cancelled() {
            return replica.take();
        }
        let Err(error) = outcome else { continue };
        if contact.send_replace(Contact::Lost(error.to_string())) == Contact::Following
            && started.elapsed() > STEADY_TIME
        {
            (delays, snapshot_delays) = (BACKOFF.build(), SNAPSHOT_BACKOFF.build());
        }
        let wastes_snapshots = matches!(error, LinkError::DiskFull | LinkError::Storage(_));
        let delay = if wastes_snapshots { snapshot_delays.next() } else { delays.next() };
        stop.run_until_cancelled(sleep(delay.unwrap_or_default())).await;
    }
}

struct Standby {
    client: Client,
    options: Options,
    records: Records,
    end: StandbyEnd,
}

impl Standby {
    /// Downloads a snapshot, or follows the log. It heeds `stop` only between writes to the replica.
    async fn attempt(&mut self) -> Result<(), LinkError> {
        let call =
            Call::StandBy { id: self.end.id, reached: self.end.replica.as_ref().map(Mark::of) };
        let open = async {
            let mut replies = self.client.stream(&call).await?;
            Ok::<_, LinkError>((replies.next().await?, replies))
        };
        let stop = self.end.stop.clone();
        let Some(opened) = stop.run_until_cancelled(open).await else { return Ok(()) };
        match (opened?, self.end.replica.clone()) {
            ((Reply::LogEnd(_), replies), Some(replica)) => self.replay(replica, replies).await,
            ((Reply::Snapshot(size), replies), replica) => {
                drop(replica);
                stop.run_until_cancelled(self.download(size, replies)).await.unwrap_or(Ok(()))
            }
            _ => Err(LinkError::Corrupt),
        }
    }

    async fn download(&mut self, size: u64, mut replies: Replies) -> Result<(), LinkError> {
        tracing::info!(size, "downloading a snapshot");
        self.end.contact.send_replace(Contact::Following);
        self.discard();
        let (folder, options) = ((self.end.new_folder)()?, self.options.clone());
        let download =
            replies.fill(blocking(move || Download::start(&folder)).await?, size).await?;
        self.end.replica = Some(blocking(move || download.finish(options)).await?);
        Ok(())
    }

    async fn replay(&mut self, replica: Replica, mut replies: Replies) -> Result<(), LinkError> {
        let logged = replica.clone();
        blocking(move || logged.keep_log()).await?;
        self.end.contact.send_replace(Contact::Following);
        let _mirror = mirror::start(&self.client, &self.records, mirror::Start::Afresh);
        let mut replayer = Replayer::new(replica.clone());
        while let Some(log) = self.end.stop.run_until_cancelled(replies.log()).await {
            let (entries, _) = log?;
            let outcome;
            (outcome, replayer) =
                blocking(move || (apply(&mut replayer, &entries), replayer)).await;
            if outcome.as_ref().is_err_and(|error| error.is_damage()) {
                self.discard();
            }
            outcome?;
            replies.report(replica.position()).await?;
        }
        Ok(())
    }

    fn discard(&mut self) {
        self.end.replica.take().inspect(Replica::discard);
    }
}
