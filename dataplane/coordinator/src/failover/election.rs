//! Waits until this coordinator may be the active one.

use std::time::{Duration, Instant};

use syncline_coordinator_api::Contact;
use syncline_upstream::app_tables::coordinators::{Record, Register};
use syncline_upstream::{app_tables, connect};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use super::{POLL_INTERVAL, STATEMENT_TIME};
use crate::advice;
use crate::config::Identity;
use crate::failure::{Failure, notice, within};
use crate::report::Topic;
use crate::supervisor::{Context, announce};

/// How often the lock is tried by a standby that may take over, once it has lost the active one.
const EAGER_INTERVAL: Duration = Duration::from_millis(20);
/// How long a coordinator that may lack commits waits for the one that has them.
const VACANCY_TIME: Duration = Duration::from_secs(30);

/// Why a coordinator may become the active one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Claim {
    /// There has been none.
    First,
    /// It was the last one, and has the same disk.
    Return,
    Standby,
    /// The last one has stayed away, and had no standby in step. Every table is copied again.
    Vacancy,
}

impl Claim {
    /// `vacant_for` is how long there has been no sign of an active coordinator.
    fn of(record: Record, (disk, standby): (i64, i64), vacant_for: Duration) -> Option<Self> {
        match record.active {
            None => Some(Self::First),
            Some(active) if active == disk => Some(Self::Return),
            _ if record.standby == Some(standby) => Some(Self::Standby),
            _ => (vacant_for >= VACANCY_TIME).then_some(Self::Vacancy),
        }
    }
}

pub struct Election<'a> {
    context: &'a Context,
    me: &'a Identity,
    /// The latest generation that this process has seen with an active coordinator.
    seen: i64,
}

impl<'a> Election<'a> {
    pub fn new(context: &'a Context, me: &'a Identity) -> Self {
        Self { context, me, seen: 0 }
    }

    /// Returns the connection that holds the lock, once the record names this coordinator.
    /// Until then it is the standby `id`.
    pub async fn win(
        &mut self,
        id: i64,
        mut contact: watch::Receiver<Contact>,
    ) -> (Register, Claim) {
        loop {
            match self.stand(id, &mut contact).await {
                Ok(won) => return won,
                Err(failure) => {
                    self.context.report.set_failover_ready(false);
                    announce(self.context, &failure).await;
                }
            }
            sleep(POLL_INTERVAL * 2).await;
        }
    }

    async fn stand(
        &mut self,
        id: i64,
        contact: &mut watch::Receiver<Contact>,
    ) -> Result<(Register, Claim), Failure> {
        let report = &self.context.report;
        let mut register = super::connect(self.context, self.me).await?;
        if within(STATEMENT_TIME, register.read()).await?.is_none() {
            self.create_tables().await?;
            register = super::connect(self.context, self.me).await?;
        }
        let (mut last_sign, mut generation) = (Instant::now(), 0);
        loop {
            let now = contact.borrow_and_update().clone();
            let is_following = now == Contact::Following;
            let is_vacant = within(STATEMENT_TIME, register.is_vacant()).await?;
            let record = self.read(&register).await?;
            if !is_vacant || is_following || record.generation != generation {
                generation = record.generation;
                last_sign = Instant::now();
            }
            let claim = Claim::of(record, (self.me.disk, id), last_sign.elapsed());
            if let Some(claim) = claim.filter(|_| is_vacant)
                && within(STATEMENT_TIME, register.try_lock()).await?
            {
                let write = register.replace(record, self.me.disk, None);
                if let Some(written) = within(STATEMENT_TIME, write).await? {
                    self.seen = written.generation;
                    return Ok((register, claim));
                }
                within(STATEMENT_TIME, register.unlock()).await?;
            }

            let is_ready = record.standby == Some(id);
            let is_eager = is_ready && !is_following;
            report.set_failover_ready(is_ready);
            report.clear(Topic::Session);
            let trouble = match now {
                Contact::Lost(why) => {
                    let message =
                        format!("this standby does not follow an active coordinator: {why}");
                    Some(notice("not_following", message, None))
                }
                Contact::Untried | Contact::Following => None,
            };
            report.raise(Topic::Standby, trouble);
            let changed = async {
                if contact.changed().await.is_err() {
                    std::future::pending::<()>().await;
                }
            };
            let _ = timeout(if is_eager { EAGER_INTERVAL } else { POLL_INTERVAL }, changed).await;
        }
    }

    async fn read(&mut self, register: &Register) -> Result<Record, Failure> {
        let record = within(STATEMENT_TIME, register.read()).await?.ok_or_else(|| {
            let schema = self.context.config.scope().app_schema();
            let message =
                format!("a standby needs a table in the schema {schema}, which cannot be created");
            let fix = format!("Grant CREATE on the schema {schema} to Syncline's role.");
            Failure::blocked("standby_table_missing", message, Some(fix))
        })?;
        match record.active {
            None if self.seen > 0 && record.generation > self.seen => return Err(Failure::Retired),
            None => {}
            Some(_) => self.seen = record.generation,
        }
        Ok(record)
    }

    /// As in a session, nothing is created in a database that cannot be synced.
    async fn create_tables(&self) -> Result<(), Failure> {
        let config = &self.context.config;
        advice::ensure_no_blockers(config).await?;
        let mut client = connect(&config.upstream).await?;
        within(config.stall_timeout(), app_tables::ensure(&mut client, &config.scope())).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_coordinator_that_has_every_commit_takes_over_at_once() {
        let (me, short) = ((1, 10), VACANCY_TIME / 2);
        for (active, standby, vacant_for, expected) in [
            (None, None, short, Some(Claim::First)),
            (Some(1), Some(20), short, Some(Claim::Return)),
            (Some(2), Some(10), short, Some(Claim::Standby)),
            (Some(2), Some(9), short, None),
            (Some(2), None, short, None),
            (Some(2), None, VACANCY_TIME, Some(Claim::Vacancy)),
        ] {
            let record = Record { generation: 7, active, standby };
            assert_eq!(Claim::of(record, me, vacant_for), expected, "{record:?}");
        }
    }
}
