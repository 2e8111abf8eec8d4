//! Compression of a connection between locations: one deflate stream each way, inside TLS.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use flate2::Compression;
use flate2::write::{DeflateDecoder, DeflateEncoder};

/// Higher levels slow a snapshot by more than they shrink it.
const LEVEL: Compression = Compression::new(2);

/// Counts the compressed bytes of one location's connections.
#[derive(Default)]
pub struct Traffic {
    sent: AtomicU64,
    received: AtomicU64,
}

impl Traffic {
    pub fn sent(&self) -> u64 {
        self.sent.load(Relaxed)
    }

    pub fn received(&self) -> u64 {
        self.received.load(Relaxed)
    }
}

/// Keeps its dictionaries from one message to the next, which is what shrinks small commits.
pub(crate) struct Codec {
    encoder: DeflateEncoder<Vec<u8>>,
    decoder: DeflateDecoder<Vec<u8>>,
    traffic: Arc<Traffic>,
}

impl Codec {
    pub fn new(traffic: Arc<Traffic>) -> Self {
        let encoder = DeflateEncoder::new(Vec::new(), LEVEL);
        Self { encoder, decoder: DeflateDecoder::new(Vec::new()), traffic }
    }

    /// Returns bytes from which the peer can read all of `plain`, without waiting for more.
    pub fn compress(&mut self, plain: &[u8]) -> io::Result<Vec<u8>> {
        self.encoder.write_all(plain)?;
        self.encoder.flush()?;
        let packed = std::mem::take(self.encoder.get_mut());
        self.traffic.sent.fetch_add(packed.len() as u64, Relaxed);
        Ok(packed)
    }

    pub fn decompress(&mut self, packed: &[u8]) -> io::Result<Vec<u8>> {
        self.traffic.received.fetch_add(packed.len() as u64, Relaxed);
        let outcome = self.decoder.write_all(packed).and_then(|()| self.decoder.flush());
        outcome.map_err(|_| io::ErrorKind::InvalidData)?;
        Ok(std::mem::take(self.decoder.get_mut()))
    }
}
