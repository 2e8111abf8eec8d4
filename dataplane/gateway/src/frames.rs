//! Just enough of RFC 6455's framing to add a message of our own to a server's stream.

use std::io;

use bytes::BytesMut;
use tokio_util::codec::Encoder as _;
use yawc::Role;
use yawc::codec::Encoder;
use yawc::frame::Frame;

const FINAL: u8 = 0x80;
const CONTROL: u8 = 0x08;
const CLOSE: u8 = 0x8;

/// Follows a stream of frames without keeping their payloads.
#[derive(Default)]
pub struct FrameCursor {
    header: [u8; 14],
    header_len: usize,
    payload_left: u64,
    in_fragmented_message: bool,
    closed: bool,
}

impl FrameCursor {
    pub fn between_messages(&self) -> bool {
        self.header_len == 0 && self.payload_left == 0 && !self.in_fragmented_message
    }

    /// Whether the server has begun its Close frame, after which nothing may be sent.
    pub fn closed(&self) -> bool {
        self.closed
    }

    /// Passes over `bytes` up to the end of the current message, and returns how many that took.
    pub fn advance(&mut self, bytes: &[u8]) -> usize {
        let mut at = 0;
        while at < bytes.len() {
            if self.payload_left > 0 {
                let skipped = self.payload_left.min((bytes.len() - at) as u64);
                self.payload_left -= skipped;
                at += skipped as usize;
            } else {
                self.push_header_byte(bytes[at]);
                at += 1;
            }
            if self.between_messages() {
                break;
            }
        }
        at
    }

    fn push_header_byte(&mut self, byte: u8) {
        self.header[self.header_len] = byte;
        self.header_len += 1;
        if self.header_len < 2 {
            return;
        }
        let [kind, size, ..] = self.header;
        let length_bytes = match size & 0x7f {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        let mask_bytes = if size & 0x80 == 0 { 0 } else { 4 };
        if self.header_len < 2 + length_bytes + mask_bytes {
            return;
        }
        self.header_len = 0;
        self.payload_left = match &self.header[2..2 + length_bytes] {
            [] => u64::from(size & 0x7f),
            length => length.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        };
        self.closed |= kind & 0x0f == CLOSE;
        if kind & CONTROL == 0 {
            self.in_fragmented_message = kind & FINAL == 0;
        }
    }
}

pub fn encode(frames: impl IntoIterator<Item = Frame>) -> io::Result<Vec<u8>> {
    let mut bytes = BytesMut::new();
    for frame in frames {
        Encoder::new(Role::Server).encode(frame, &mut bytes).map_err(io::Error::other)?;
    }
    Ok(bytes.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_the_same_message_ends_however_the_stream_is_cut() {
        let long = [&[0x82, 127][..], &70_000u64.to_be_bytes(), &[0x88; 70_000]].concat();
        let fragments_around_a_ping = [0x01, 1, b'a', 0x89, 0, 0x80, 1, b'b'].to_vec();
        let text = |bytes| encode([Frame::text(vec![0x81; bytes])]).unwrap();
        let messages = [text(0), text(300), long, fragments_around_a_ping];
        let stream = messages.concat();
        let expected: Vec<usize> =
            (1..=messages.len()).map(|n| messages[..n].iter().map(Vec::len).sum()).collect();
        for cut in [1, 2, 3, 7, 301, 8192, stream.len()] {
            let (mut cursor, mut at, mut ends) = (FrameCursor::default(), 0, Vec::new());
            while at < stream.len() {
                at += cursor.advance(&stream[at..stream.len().min(at + cut)]);
                ends.extend(cursor.between_messages().then_some(at));
            }
            assert_eq!(ends, expected, "cut every {cut}");
            assert!(!cursor.closed());
            cursor.advance(&[0x88, 2, 3, 232]);
            assert!(cursor.closed());
        }
    }
}
