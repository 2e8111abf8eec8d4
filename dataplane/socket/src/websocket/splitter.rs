//! Cuts a client's frames into fragments as their bytes arrive.
//!
//! The library gives out only whole frames, and a frame may have megabytes. A gateway knows neither
//! whose they are nor how many a worker allows, so it must pass them on without holding them.

use std::io;

use bytes::Bytes;

/// The most that a fragment can have once it is decompressed.
pub const MAX_PIECE_BYTES: usize = 512 << 10;
const PLAIN_PIECE_BYTES: usize = 16 << 10;
/// Deflate expands by at most 1,032 times.
const COMPRESSED_PIECE_BYTES: usize = 256;
const MAX_CONTROL_BYTES: u64 = 125;

const FINAL: u8 = 0x80;
const COMPRESSED: u8 = 0x40;
const OPCODE: u8 = 0x0f;
const CONTROL: u8 = 0x08;
const MASKED: u8 = 0x80;

#[derive(Default)]
pub(super) struct Splitter {
    header: [u8; 14],
    header_len: u8,
    /// The first byte for the rest of the current frame.
    kind: u8,
    /// The mask, turned to where that rest begins.
    mask: [u8; 4],
    payload_left: u64,
    is_compressed: bool,
}

impl Splitter {
    /// Takes the next bytes of a client's stream, and returns the same messages in smaller frames.
    pub fn split(&mut self, mut input: &[u8]) -> io::Result<Bytes> {
        let mut output = Vec::with_capacity(input.len());
        while let Some((&byte, rest)) = input.split_first() {
            if self.payload_left == 0 {
                input = rest;
                self.push_header_byte(byte, &mut output)?;
                continue;
            }
            let most = if self.is_compressed { COMPRESSED_PIECE_BYTES } else { PLAIN_PIECE_BYTES };
            let length = self.payload_left.min(input.len().min(most) as u64) as usize;
            self.payload_left -= length as u64;
            if self.kind & CONTROL == 0 {
                let kind = if self.payload_left == 0 { self.kind } else { self.kind & !FINAL };
                self.write_header(kind, length, &mut output);
                self.kind &= FINAL;
                self.mask.rotate_left(length % 4);
            }
            output.extend_from_slice(&input[..length]);
            input = &input[length..];
        }
        Ok(output.into())
    }

    fn push_header_byte(&mut self, byte: u8, output: &mut Vec<u8>) -> io::Result<()> {
        self.header[usize::from(self.header_len)] = byte;
        self.header_len += 1;
        let [kind, size, ref rest @ ..] = self.header[..usize::from(self.header_len)] else {
            return Ok(());
        };
        let length_bytes = match size & !MASKED {
            126 => 2,
            127 => 8,
            _ => 0,
        };
        let Some((length, &mask)) =
            rest.split_last_chunk::<4>().filter(|it| it.0.len() == length_bytes)
        else {
            return if size & MASKED == 0 {
                Err(io::ErrorKind::InvalidData.into())
            } else {
                Ok(())
            };
        };
        self.payload_left = match length {
            [] => u64::from(size & !MASKED),
            length => length.iter().fold(0, |sum, &byte| sum << 8 | u64::from(byte)),
        };
        (self.header_len, self.kind, self.mask) = (0, kind, mask);
        if kind & CONTROL != 0 && self.payload_left > MAX_CONTROL_BYTES {
            return Err(io::ErrorKind::InvalidData.into());
        }
        if kind & CONTROL == 0 && kind & OPCODE != 0 {
            self.is_compressed = kind & COMPRESSED != 0;
        }
        // Neither of these is cut, so its header goes out as it came.
        if kind & CONTROL != 0 || self.payload_left == 0 {
            self.write_header(kind, self.payload_left as usize, output);
        }
        Ok(())
    }

    fn write_header(&self, kind: u8, length: usize, output: &mut Vec<u8>) {
        match length {
            ..126 => output.extend([kind, MASKED | length as u8]),
            _ => output.extend([kind, MASKED | 126, (length >> 8) as u8, length as u8]),
        }
        output.extend(self.mask);
    }
}

#[cfg(test)]
mod tests {
    use bytes::BytesMut;
    use tokio_util::codec::{Decoder as _, Encoder as _};
    use yawc::Role;
    use yawc::codec::{Decoder, Encoder};
    use yawc::frame::{Frame, OpCode};

    use super::*;

    #[test]
    fn the_messages_are_the_same_however_the_stream_is_cut() {
        let long: Vec<u8> = (0..70_001).map(|n| (n % 251) as u8).collect();
        let frames = [
            Frame::text(""),
            Frame::binary(long.clone()),
            Frame::text("a".repeat(300)).with_fin(false),
            Frame::ping("ping"),
            Frame::continuation("b"),
        ];
        let joined = [&b"a".repeat(300)[..], b"b"].concat();
        let expected = [
            (OpCode::Text, Vec::new()),
            (OpCode::Binary, long),
            (OpCode::Ping, b"ping".to_vec()),
            (OpCode::Text, joined),
        ];
        let mut stream = BytesMut::new();
        for frame in frames {
            Encoder::new(Role::Client).encode(frame, &mut stream).unwrap();
        }
        for cut in [1, 2, 3, 7, 301, 8192, stream.len()] {
            let mut splitter = Splitter::default();
            let pieces = stream.chunks(cut).flat_map(|chunk| splitter.split(chunk).unwrap());
            let mut split: BytesMut = pieces.collect();
            let mut decoder = Decoder::new(Role::Server, PLAIN_PIECE_BYTES + 1);
            let (mut messages, mut started) = (Vec::new(), None);
            while let Some(frame) = decoder.decode(&mut split).unwrap() {
                let (opcode, is_fin, payload) = frame.into_parts();
                if opcode.is_control() {
                    messages.push((opcode, payload.to_vec()));
                    continue;
                }
                assert_eq!(started.is_some(), opcode == OpCode::Continuation);
                started.get_or_insert((opcode, Vec::new())).1.extend(payload);
                messages.extend(started.take_if(|_| is_fin));
            }
            assert!(messages == expected, "cut every {cut}");
        }
    }

    #[test]
    fn an_unmasked_frame_and_a_long_control_frame_are_errors() {
        for bytes in [&[0x81, 1, b'a'][..], &[0x8a, 0xfe, 1, 0, 0, 0, 0, 0]] {
            assert!(Splitter::default().split(bytes).is_err());
        }
    }
}
