//! Wakes long polls when any copy of the API changes their location.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sqlx::postgres::PgListener;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::locations::store::CHANGES_CHANNEL;

#[derive(Default)]
pub struct Wakeups(Mutex<HashMap<i64, watch::Sender<()>>>);

impl Wakeups {
    pub async fn listen(
        mut listener: PgListener,
        stop: &CancellationToken,
    ) -> sqlx::Result<Arc<Self>> {
        listener.listen(CHANGES_CHANNEL).await?;
        let wakeups = Arc::new(Self::default());
        tokio::spawn(stop.clone().run_until_cancelled_owned(wakeups.clone().relay(listener)));
        Ok(wakeups)
    }

    pub fn subscribe(&self, location: i64) -> watch::Receiver<()> {
        self.0.lock().entry(location).or_default().subscribe()
    }

    async fn relay(self: Arc<Self>, mut listener: PgListener) {
        loop {
            match listener.try_recv().await {
                Ok(Some(notice)) => {
                    let waiting = self.0.lock();
                    if let Some(poll) = notice.payload().parse().ok().and_then(|l| waiting.get(&l))
                    {
                        poll.send_replace(());
                    }
                }
                // It has reconnected, and notices were lost meanwhile.
                Ok(None) => self.wake_all(),
                Err(sqlx::Error::PoolClosed) => return,
                Err(error) => {
                    tracing::warn!(%error, "cannot listen for changes");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                    self.wake_all();
                }
            }
        }
    }

    fn wake_all(&self) {
        self.0.lock().values().for_each(|poll| poll.send_replace(()));
    }
}
