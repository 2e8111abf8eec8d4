//! The PROXY protocol, by which a load balancer that does not end TLS names its client.

use std::io;
use std::net::SocketAddr;

use ppp::{v1, v2};
use tokio::io::{AsyncRead, AsyncReadExt};

/// The length of the shortest header, which is `PROXY UNKNOWN` and a line's end.
const SHORTEST_BYTES: usize = 15;
const LONGEST_V1_BYTES: usize = 107;

/// Reads a header of either version, and not a byte more. It names nobody if the balancer connects
/// for itself, as for a health check.
pub async fn read_client(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<Option<SocketAddr>> {
    let mut header = vec![0; SHORTEST_BYTES];
    stream.read_exact(&mut header).await?;
    if header.starts_with(v2::PROTOCOL_PREFIX) {
        header.push(stream.read_u8().await?);
        let fixed = header.len();
        header.resize(fixed + usize::from(u16::from_be_bytes([header[14], header[15]])), 0);
        stream.read_exact(&mut header[fixed..]).await?;
        let header = v2::Header::try_from(&header[..]).map_err(|_| missing())?;
        return Ok(match header.addresses {
            _ if header.command == v2::Command::Local => None,
            v2::Addresses::IPv4(it) => Some((it.source_address, it.source_port).into()),
            v2::Addresses::IPv6(it) => Some((it.source_address, it.source_port).into()),
            _ => None,
        });
    }
    while header.starts_with(b"PROXY ")
        && !header.ends_with(b"\n")
        && header.len() < LONGEST_V1_BYTES
    {
        header.push(stream.read_u8().await?);
    }
    Ok(match v1::Header::try_from(&header[..]).map_err(|_| missing())?.addresses {
        v1::Addresses::Tcp4(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Tcp6(it) => Some((it.source_address, it.source_port).into()),
        v1::Addresses::Unknown => None,
    })
}

fn missing() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "it sent no valid PROXY protocol header")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn both_versions_are_read_to_their_end_and_no_further() {
        let binary = |command: u8| {
            let fixed = [command, 0x11, 0, 16, 192, 0, 2, 1, 192, 0, 2, 2, 0, 7, 1, 187];
            [v2::PROTOCOL_PREFIX, &fixed, &[4, 0, 1, 0]].concat()
        };
        for (header, expected) in [
            (b"PROXY TCP4 192.0.2.1 192.0.2.2 7 443\r\n".to_vec(), Some("192.0.2.1:7")),
            (b"PROXY TCP6 2001:db8::1 2001:db8::2 7 443\r\n".to_vec(), Some("[2001:db8::1]:7")),
            (b"PROXY UNKNOWN\r\n".to_vec(), None),
            (binary(0x21), Some("192.0.2.1:7")),
            (binary(0x20), None),
        ] {
            let mut stream = &[&header[..], b"rest"].concat()[..];
            let client = read_client(&mut stream).await.unwrap();
            assert_eq!((client, stream), (expected.map(|it| it.parse().unwrap()), &b"rest"[..]));
        }
        let endless = [b"PROXY ".to_vec(), vec![b'a'; 200]].concat();
        for stream in [&[0x16; 200][..], b"PROXY TCP4 nonsense\r\n", &endless, b"PROXY"] {
            assert!(read_client(&mut &stream[..]).await.is_err());
        }
    }
}
