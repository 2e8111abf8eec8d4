//! A worker's connections to its coordinator, and the calls that it makes over them.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use reqwest::Upgraded;
use syncline_coordinator_api::Terms;
use syncline_replica::{Download, Position};
use tokio::time::timeout;
use tokio_rustls::client::TlsStream;

use crate::compression::Codec;
use crate::dial::Dialer;
use crate::wire::{Call, Connection, Relayed, Reply};
use crate::{FollowConfig, LinkError, Traffic, blocking};

#[derive(Clone)]
pub(crate) struct Client {
    dialer: Dialer,
    timeout: Duration,
    /// Present on a relay, whose connections are compressed.
    traffic: Option<Arc<Traffic>>,
    /// Open connections with no call in progress, the most recently used last.
    idle: Arc<Mutex<Vec<Replies>>>,
    /// Held while a call dials, so that many waiting calls make no storm while no coordinator answers.
    dialing: Arc<tokio::sync::Mutex<()>>,
}

impl Client {
    pub fn new(config: &FollowConfig, traffic: Arc<Traffic>) -> Result<Self, LinkError> {
        let (dialer, traffic) = (Dialer::new(config)?, config.relay.is_some().then_some(traffic));
        Ok(Self {
            dialer,
            timeout: config.timeout,
            traffic,
            idle: Arc::default(),
            dialing: Arc::default(),
        })
    }

    /// Makes the call that is answered with a stream, on a connection of its own.
    pub async fn stream(&self, call: &Call) -> Result<Replies, LinkError> {
        // The last stream has ended, so the idle connections may lead to a coordinator that is gone.
        self.idle.lock().clear();
        let mut replies = self.connect().await?;
        replies.request(call).await?;
        Ok(replies)
    }

    /// Makes a call that has one reply, on an idle connection if there is one.
    pub async fn ask(&self, call: &Call) -> Result<Reply, LinkError> {
        let idle = self.idle.lock().pop();
        if let Some(connection) = idle {
            match self.ask_on(connection, call).await {
                // The coordinator closes connections that stay idle. Every call is idempotent.
                Err(LinkError::Unreachable(_) | LinkError::Closed) => self.idle.lock().clear(),
                outcome => return outcome,
            }
        }
        let turn = timeout(self.timeout, self.dialing.lock()).await?;
        let connection = self.connect().await?;
        drop(turn);
        self.ask_on(connection, call).await
    }

    async fn ask_on(&self, mut connection: Replies, call: &Call) -> Result<Reply, LinkError> {
        connection.request(call).await?;
        let reply = connection.next().await;
        if matches!(reply, Ok(_) | Err(LinkError::NotReady)) {
            self.idle.lock().push(connection);
        }
        reply
    }

    async fn connect(&self) -> Result<Replies, LinkError> {
        let stream = self.dialer.connect().await?;
        let codec = self.traffic.clone().map(Codec::new);
        let connection = Connection::new(stream, usize::MAX).compressed_by(codec);
        Ok(Replies { connection, timeout: self.timeout, notices: Notices::default() })
    }
}

/// A worker's end of one connection, from which it reads the replies to its last call.
pub(crate) struct Replies {
    connection: Connection<TlsStream<Upgraded>>,
    timeout: Duration,
    pub notices: Notices,
}

/// The latest of each kind of reply that a stream carries beside the log.
#[derive(Default)]
pub(crate) struct Notices {
    pub terms: Option<Terms>,
    pub relayed: Option<Relayed>,
    pub lag: Option<Duration>,
}

impl Replies {
    async fn request(&mut self, call: &Call) -> Result<(), LinkError> {
        Ok(timeout(self.timeout, self.connection.send_call(call)).await??)
    }

    /// Tells the coordinator how far the log has been applied.
    pub async fn report(&mut self, position: Position) -> Result<(), LinkError> {
        self.request(&Call::Reached(position)).await
    }

    /// Waits for more of a stream of the log. Returns the entries that have arrived, and the first
    /// end of the log that a heartbeat among them gave.
    pub async fn log(&mut self) -> Result<(Vec<Vec<u8>>, Option<Position>), LinkError> {
        let (mut entries, mut end) = (Vec::new(), None);
        let mut reply = Some(self.next().await?);
        while let Some(next) = reply {
            match next {
                Reply::Data(entry) => entries.push(entry),
                Reply::LogEnd(position) => end = end.or(Some(position)),
                _ => return Err(LinkError::Corrupt),
            }
            reply = self.buffered()?;
        }
        Ok((entries, end))
    }

    /// Receives the bytes of a snapshot.
    pub async fn fill(&mut self, mut download: Download, size: u64) -> Result<Download, LinkError> {
        let mut received = 0;
        while received < size {
            let Reply::Data(bytes) = self.next().await? else { return Err(LinkError::Corrupt) };
            received += bytes.len() as u64;
            download = blocking(move || download.write(&bytes).map(|()| download)).await?;
        }
        Ok(download)
    }

    /// Waits for the next reply. It skips heartbeats and notices, and turns refusals into errors.
    pub async fn next(&mut self) -> Result<Reply, LinkError> {
        loop {
            if let Some(reply) = self.buffered()? {
                return Ok(reply);
            }
            // The timeout is for each read, since a large reply may take long to arrive.
            if timeout(self.timeout, self.connection.read_more()).await?? == 0 {
                return Err(LinkError::Closed);
            }
        }
    }

    /// The next reply, if it has already arrived.
    fn buffered(&mut self) -> Result<Option<Reply>, LinkError> {
        loop {
            match self.connection.buffered_reply()? {
                Some(Reply::Heartbeat) => {}
                Some(Reply::Terms(terms)) => self.notices.terms = Some(terms),
                Some(Reply::Relayed(relayed)) => self.notices.relayed = Some(relayed),
                Some(Reply::Lag(lag)) => self.notices.lag = Some(lag),
                Some(Reply::Diverged) => return Err(LinkError::Diverged),
                Some(Reply::Unavailable) => return Err(LinkError::NotReady),
                Some(Reply::Failed(cause)) => return Err(LinkError::Coordinator(cause)),
                reply => return Ok(reply),
            }
        }
    }
}
