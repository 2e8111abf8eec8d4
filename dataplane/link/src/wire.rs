//! The link's messages, and how they are framed.
//!
//! A worker sends `POST /link` with its protocol in a header, and asks to upgrade the connection.
//! A coordinator of any other protocol, earlier or later, answers 409 with its own in that header.
//! Otherwise TLS starts on the upgraded connection. Inside it the worker sends one call at a time,
//! and the coordinator sends the replies. Each is a frame: a 32-bit length, a kind and a payload.
//!
//! A standby coordinator calls as a worker does. Both answer each heartbeat of a stream of the log.
//!
//! A relay sends `GET /link/relay` and names its location. That request has the form of a
//! WebSocket's, which is the one upgrade that every load balancer passes. Its frames are compressed.

use std::io::{self, ErrorKind};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::{Buf, BufMut, Bytes, BytesMut};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use syncline_coordinator_api::{GroupClaim, Mark, Terms};
use syncline_query::{IndexHint, Version};
use syncline_replica::{FORMAT, Position};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::compression::Codec;
use crate::continuity::ReplicaState;

pub(crate) const PATH: &str = "/link";
pub(crate) const RELAY_PATH: &str = "/link/relay";
pub(crate) const LOCATION_HEADER: &str = "syncline-location";
/// The sample nonce of RFC 6455 and its answer. TLS does their job, so they never change.
pub(crate) const WEBSOCKET_KEY: &str = "dGhlIHNhbXBsZSBub25jZQ==";
pub(crate) const WEBSOCKET_ACCEPT: &str = "s3pPLMBiTxaQ9kYGzzhZRbK+xOo=";
pub(crate) const PROTOCOL_HEADER: &str = "syncline-protocol";
pub(crate) const UPGRADE_TOKEN: &str = "syncline-tls";
/// The longest that a live coordinator stays silent during a call.
pub(crate) const HEARTBEAT: Duration = Duration::from_secs(1);
/// The same, for a stream of the log that does not grow, in a cluster without a standby.
pub(crate) const IDLE_HEARTBEAT: Duration = Duration::from_secs(3);
pub(crate) const MAX_CALL_BYTES: usize = 64 << 20;

const PROTOCOL: &str = "syncline-link-4";
const HEADER_BYTES: usize = 5;
const READ_BYTES: usize = 256 << 10;
/// Small, because a compressed byte may stand for a thousand.
const COMPRESSED_READ_BYTES: usize = 32 << 10;
// The kinds of frame.
const JSON: u8 = 1;
const DATA: u8 = 2;

/// The link's version. It includes the replica's format, in which snapshots and the log travel.
pub fn protocol() -> String {
    format!("{PROTOCOL}.{FORMAT}")
}

/// A message from a worker. Each must be idempotent, since it may be sent again.
#[derive(Serialize, Deserialize)]
pub(crate) enum Call {
    /// Asks for the log after the worker's replica or, failing that, for a snapshot.
    Follow {
        state: Option<ReplicaState>,
        /// Whether it has waited long enough for a coordinator that has its history. A worker of
        /// the coordinator's own location then gets a new epoch, and any other is told to give up.
        is_overdue: bool,
        /// What its terms say, since a coordinator forgets that as it restarts.
        abandoned: Option<(u64, Version)>,
    },
    /// Asks for the log after a standby's replica or, failing that, for a snapshot that has the
    /// coordinator's own state too.
    StandBy {
        id: u64,
        reached: Option<Mark>,
    },
    /// How far a follower has got. It is sent within a stream of the log, and has no reply.
    Reached(Position),
    /// Asks for the resume records after the end of a page.
    RecordsAfter((i64, i64)),
    Refresh,
    SaveSchema {
        hash: u64,
        json: String,
    },
    LoadSchema {
        hash: u64,
    },
    ClaimGroups(Vec<GroupClaim>),
    LoadZeroCacheGroup(String),
    KeepIndexes(Vec<IndexHint>),
    Records {
        put: Vec<Record>,
        get: Vec<u64>,
    },
    /// Has a relay ask its coordinator for records that have not reached it yet.
    DistantRecords(Vec<u64>),
}

/// A resume record.
#[derive(Serialize, Deserialize)]
pub(crate) struct Record {
    pub key: u64,
    #[serde(serialize_with = "to_base64", deserialize_with = "from_base64")]
    pub body: Bytes,
}

impl From<(u64, Bytes)> for Record {
    fn from((key, body): (u64, Bytes)) -> Self {
        Self { key, body }
    }
}

fn to_base64<S: Serializer>(bytes: &Bytes, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
}

fn from_base64<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Bytes, D::Error> {
    let bytes = BASE64_STANDARD.decode(String::deserialize(deserializer)?);
    bytes.map(Bytes::from).map_err(serde::de::Error::custom)
}

/// A message from the coordinator.
#[derive(Serialize, Deserialize)]
pub(crate) enum Reply {
    /// The answer is still coming.
    Heartbeat,
    /// The worker holds history that the coordinator lacks.
    Diverged,
    /// The same, and the follower must give its replica up.
    Abandon,
    /// Opens a follower's stream, and recurs in it when they change.
    Terms(Terms),
    /// From a relay, before each `LogEnd`.
    Relayed(Relayed),
    /// To a relay: how long its last confirmation took.
    Lag(Duration),
    /// The coordinator has no replica yet, or cannot reach Postgres.
    Unavailable,
    Failed(String),
    /// Where the log ends now. Opens a stream of log entries and recurs in it as its heartbeat.
    LogEnd(Position),
    /// That many bytes of a snapshot follow.
    Snapshot(u64),
    Fresh {
        epoch: u64,
        version: Version,
    },
    Saved,
    Schema(Option<String>),
    Owners(Vec<Option<String>>),
    ZeroCacheGroup(Option<String>),
    Records(Vec<Record>),
    RecordPage {
        records: Vec<Record>,
        end: (i64, i64),
    },
    /// A log entry or a part of a snapshot, which is sent as it is rather than as JSON.
    #[serde(skip)]
    Data(Vec<u8>),
}

/// How current a relay's replica is.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Relayed {
    /// How long it has been without its coordinator, or behind it.
    pub stale_for: Option<Duration>,
    pub reason: Option<String>,
}

/// Sends and receives frames on a stream.
pub(crate) struct Connection<S> {
    stream: S,
    input: BytesMut,
    /// The largest payload that it accepts.
    max_bytes: usize,
    codec: Option<Codec>,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub fn new(stream: S, max_bytes: usize) -> Self {
        Self { stream, input: BytesMut::new(), max_bytes, codec: None }
    }

    pub fn compressed_by(self, codec: Option<Codec>) -> Self {
        Self { codec, ..self }
    }

    pub async fn send_call(&mut self, call: &Call) -> io::Result<()> {
        let mut output = Vec::new();
        put_frame(&mut output, JSON, &serde_json::to_vec(call)?)?;
        self.write(&output).await
    }

    pub async fn send_replies(&mut self, replies: Vec<Reply>) -> io::Result<()> {
        let mut output = Vec::new();
        for reply in replies {
            match reply {
                Reply::Data(bytes) => put_frame(&mut output, DATA, &bytes)?,
                _ => put_frame(&mut output, JSON, &serde_json::to_vec(&reply)?)?,
            }
        }
        self.write(&output).await
    }

    /// Waits for the next call.
    pub async fn receive_call(&mut self) -> io::Result<Call> {
        loop {
            if let Some(call) = self.take_frame(|_, json| serde_json::from_slice(json))? {
                return Ok(call);
            }
            if self.read_more().await? == 0 {
                return Err(ErrorKind::UnexpectedEof.into());
            }
        }
    }

    /// The next reply, if all of it has been read.
    pub fn buffered_reply(&mut self) -> io::Result<Option<Reply>> {
        self.take_frame(|kind, payload| match kind {
            DATA => Ok(Reply::Data(payload.to_vec())),
            _ => serde_json::from_slice(payload),
        })
    }

    /// Waits for more input. Returns its size, which is zero once the peer has closed the stream.
    pub async fn read_more(&mut self) -> io::Result<usize> {
        let Some(codec) = &mut self.codec else {
            self.input.reserve(READ_BYTES);
            return self.stream.read_buf(&mut self.input).await;
        };
        let mut packed = Vec::with_capacity(COMPRESSED_READ_BYTES);
        if self.stream.read_buf(&mut packed).await? > 0 {
            self.input.extend_from_slice(&codec.decompress(&packed)?);
        }
        Ok(packed.len())
    }

    pub async fn close(&mut self) -> io::Result<()> {
        self.stream.shutdown().await
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        let packed = self.codec.as_mut().map(|codec| codec.compress(bytes)).transpose()?;
        self.stream.write_all(packed.as_deref().unwrap_or(bytes)).await?;
        self.stream.flush().await
    }

    fn take_frame<T>(
        &mut self,
        parse: impl FnOnce(u8, &[u8]) -> serde_json::Result<T>,
    ) -> io::Result<Option<T>> {
        let Some((mut header, rest)) = self.input.split_at_checked(HEADER_BYTES) else {
            return Ok(None);
        };
        let (length, kind) = (header.get_u32() as usize, header.get_u8());
        if length > self.max_bytes {
            return Err(ErrorKind::InvalidData.into());
        }
        let Some(payload) = rest.get(..length) else { return Ok(None) };
        // The parser's own error could quote the payload.
        let message = parse(kind, payload).map_err(|_| ErrorKind::InvalidData)?;
        self.input.advance(HEADER_BYTES + length);
        if length > READ_BYTES {
            // Frees the room that a large frame took.
            self.input = BytesMut::from(&self.input[..]);
        }
        Ok(Some(message))
    }
}

fn put_frame(output: &mut Vec<u8>, kind: u8, payload: &[u8]) -> io::Result<()> {
    output.put_u32(payload.len().try_into().map_err(|_| ErrorKind::InvalidInput)?);
    output.put_u8(kind);
    output.extend_from_slice(payload);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn replies_of_any_size_arrive_whole() {
        for is_compressed in [false, true] {
            let codec = || is_compressed.then(|| Codec::new(Default::default()));
            let (near, far) = tokio::io::duplex(1000);
            let mut far = Connection::new(far, 0).compressed_by(codec());
            let mut near = Connection::new(near, usize::MAX).compressed_by(codec());
            let same = [0, 1, 2 * READ_BYTES + 1, 3, 1 << 15].map(|size| vec![7; size]);
            let random = [5, 70_000].map(|size| (0..size).map(|_| rand::random()).collect());
            // Each must arrive before the next is sent.
            for sent in same.into_iter().chain(random) {
                let receive = async {
                    loop {
                        if let Some(Reply::Data(bytes)) = near.buffered_reply().unwrap() {
                            break bytes;
                        }
                        assert!(near.read_more().await.unwrap() > 0);
                    }
                };
                let (outcome, received) =
                    tokio::join!(far.send_replies(vec![Reply::Data(sent.clone())]), receive);
                assert!(outcome.is_ok() && received == sent);
            }
        }
    }

    #[tokio::test]
    async fn a_call_that_is_too_large_malformed_or_cut_short_is_an_error() {
        for (input, expected) in [
            (&b"\0\0\0\x0b\x01"[..], ErrorKind::InvalidData),
            (b"\0\0\0\x02\x01{}", ErrorKind::InvalidData),
            (b"\0\0\0\x09\x01\"Refr", ErrorKind::UnexpectedEof),
        ] {
            let mut connection = Connection::new(tokio::io::join(input, tokio::io::sink()), 10);
            assert_eq!(connection.receive_call().await.err().unwrap().kind(), expected);
        }
    }
}
