//! The mux's wire format.
//!
//! A packet is its channel's number in eight bytes, a byte for its kind and flags, its payload's
//! length in four bytes, and the payload.

use bytes::{Buf, BufMut, Bytes, BytesMut};
use http::{HeaderMap, HeaderName, HeaderValue, Uri};
use yawc::frame::{Frame, OpCode};

use super::Error;
use crate::{Compression, FRAGMENT_BYTES};

pub(super) const HEADER_BYTES: usize = 13;
pub(super) const MAX_PACKET_BYTES: usize = HEADER_BYTES + FRAGMENT_BYTES;

const UNFINISHED: u8 = 0x80;
const COMPRESSIBLE: u8 = 0x40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// From the gateway: a new client's request.
    Open,
    /// From the worker: it serves that client. The packet says whether it allows compression.
    Accept,
    Text,
    Continuation,
    Ping,
    Pong,
    Close,
    /// The receiver has taken this many more bytes of the channel.
    Credit,
    /// The sender has finished with the channel, or refuses it.
    End,
    /// The sender is alive. A gateway adds how many bytes of pongs it has sent since the last.
    Heartbeat,
}

const KINDS: [Kind; 10] = {
    use Kind::*;
    [Open, Accept, Text, Continuation, Ping, Pong, Close, Credit, End, Heartbeat]
};

#[derive(Clone, Debug, PartialEq)]
pub struct Packet {
    pub channel: u64,
    pub kind: Kind,
    pub is_fin: bool,
    pub compression: Compression,
    pub payload: Bytes,
}

impl Packet {
    pub fn new(channel: u64, kind: Kind, payload: impl Into<Bytes>) -> Self {
        let (compression, payload) = (Compression::Never, payload.into());
        Self { channel, kind, is_fin: true, compression, payload }
    }

    /// A client's request: its target, and then a line for each header.
    pub fn open(channel: u64, target: &Uri, headers: &HeaderMap) -> Self {
        let mut head = target.to_string().into_bytes();
        for (name, value) in headers {
            [b"\n", name.as_str().as_bytes(), b":", value.as_bytes()]
                .iter()
                .for_each(|part| head.extend_from_slice(part));
        }
        Self::new(channel, Kind::Open, head)
    }

    /// The reverse of [`Self::open`].
    pub fn request(&self) -> Option<(Uri, HeaderMap)> {
        let mut lines = self.payload.split(|&byte| byte == b'\n');
        let target = Uri::try_from(lines.next()?).ok()?;
        let mut headers = HeaderMap::new();
        for line in lines {
            let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
            let value = HeaderValue::from_bytes(&value[1..]).ok()?;
            headers.try_append(HeaderName::from_bytes(name).ok()?, value).ok()?;
        }
        Some((target, headers))
    }

    pub fn of_frame(channel: u64, frame: Frame, compression: Compression) -> Self {
        let (opcode, is_fin, payload) = frame.into_parts();
        let kind = match opcode {
            OpCode::Text | OpCode::Binary => Kind::Text,
            OpCode::Continuation => Kind::Continuation,
            OpCode::Ping => Kind::Ping,
            OpCode::Pong => Kind::Pong,
            OpCode::Close => Kind::Close,
        };
        Self { channel, kind, is_fin, compression, payload }
    }

    /// The WebSocket frame that it carries, if it carries one.
    pub fn frame(&self) -> Option<Frame> {
        let payload = self.payload.clone();
        match self.kind {
            Kind::Text => Some(Frame::text(payload).with_fin(self.is_fin)),
            Kind::Continuation => Some(Frame::continuation(payload).with_fin(self.is_fin)),
            Kind::Ping => Some(Frame::ping(payload)),
            Kind::Pong => Some(Frame::pong(payload)),
            Kind::Close => Some(Frame::close((&payload[..]).try_get_u16().ok()?.into(), "")),
            _ => None,
        }
    }

    pub(super) fn of_count(channel: u64, kind: Kind, count: u64) -> Self {
        Self::new(channel, kind, count.to_be_bytes().to_vec())
    }

    /// The number in a credit or a heartbeat.
    pub fn count(&self) -> u64 {
        (&self.payload[..]).try_get_u64().unwrap_or(0)
    }

    /// Its size on the wire, which is also the credit that it takes.
    pub(super) fn size(&self) -> usize {
        HEADER_BYTES + self.payload.len()
    }

    /// Appends it, as several fragments if it is too large for one.
    pub(super) fn encode(&self, out: &mut BytesMut) {
        let (mut kind, mut rest) = (self.kind, &self.payload[..]);
        out.reserve(self.size());
        loop {
            let (payload, after) = rest.split_at(rest.len().min(FRAGMENT_BYTES));
            let unfinished = if self.is_fin && after.is_empty() { 0 } else { UNFINISHED };
            let compressible =
                if self.compression == Compression::Never { 0 } else { COMPRESSIBLE };
            let mut header = [0; HEADER_BYTES];
            let mut fields = &mut header[..];
            fields.put_u64(self.channel);
            fields.put_u8(kind as u8 | unfinished | compressible);
            fields.put_u32(payload.len() as u32);
            out.extend_from_slice(&header);
            out.extend_from_slice(payload);
            if after.is_empty() {
                return;
            }
            (kind, rest) = (Kind::Continuation, after);
        }
    }

    /// Takes the first packet of `input`, if all of it is there.
    pub(super) fn decode(input: &mut BytesMut) -> Result<Option<Self>, Error> {
        let Some(size) = size_of_first(input) else { return Ok(None) };
        if size > MAX_PACKET_BYTES {
            return Err(Error::Malformed);
        }
        if size > input.len() {
            return Ok(None);
        }
        let (channel, flags, _) = (input.get_u64(), input.get_u8(), input.get_u32());
        let kind = KINDS.get(usize::from(flags & !(UNFINISHED | COMPRESSIBLE)));
        Ok(Some(Self {
            channel,
            kind: *kind.ok_or(Error::Malformed)?,
            is_fin: flags & UNFINISHED == 0,
            compression: match flags & COMPRESSIBLE {
                0 => Compression::Never,
                _ => Compression::IfLarge,
            },
            payload: input.split_to(size - HEADER_BYTES).freeze(),
        }))
    }
}

/// The size of the first of some encoded packets, if its header is there.
pub(super) fn size_of_first(encoded: &[u8]) -> Option<usize> {
    let mut length = encoded.get(HEADER_BYTES - 4..HEADER_BYTES)?;
    Some(HEADER_BYTES.saturating_add(length.get_u32() as usize))
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Gateways and workers of different releases must agree on these bytes.
    #[test]
    fn the_format_is_fixed() {
        let mut out = BytesMut::new();
        let packet = Packet::of_frame(258, Frame::text("hi").with_fin(false), Compression::IfLarge);
        packet.encode(&mut out);
        assert_eq!(&out[..], b"\0\0\0\0\0\0\x01\x02\xc2\0\0\0\x02hi");
        assert_eq!(Packet::decode(&mut out.clone().split_to(14)).unwrap(), None);
        assert_eq!(Packet::decode(&mut out).unwrap(), Some(packet));
        assert!(KINDS.iter().enumerate().all(|(number, kind)| *kind as usize == number));
    }

    #[test]
    fn an_unknown_kind_and_too_long_a_packet_are_errors() {
        for header in [b"\0\0\0\0\0\0\0\x01\x3f\0\0\0\0", b"\0\0\0\0\0\0\0\x01\x02\xff\0\0\0"] {
            assert!(Packet::decode(&mut header[..].into()).is_err());
        }
    }

    #[test]
    fn a_request_keeps_its_repeated_and_unusual_headers() {
        let (target, mut headers) = (Uri::from_static("/sync/v53/connect?a=b:c"), HeaderMap::new());
        for value in [&b"a: b"[..], b"", b"\xff"] {
            headers.append("cookie", HeaderValue::from_bytes(value).unwrap());
        }
        assert_eq!(Packet::open(1, &target, &headers).request(), Some((target, headers)));
        assert_eq!(Packet::new(1, Kind::Open, "/\nno colon").request(), None);
    }
}
