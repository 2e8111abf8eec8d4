//! The network address that a request counts against.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::ConnectInfo;
use axum::http::{Extensions, HeaderMap, HeaderName};
use syncline_model::address::Ranges;
use syncline_model::routing::CLIENT_HEADER;

/// A client's address. An IPv6 address stands for its /64, which one subscriber has whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ClientAddress(pub IpAddr);

/// The peers that are believed about whose request they pass on. By default none is.
#[derive(Clone, Debug, Default)]
pub struct Trusted {
    /// Proxies, which add their own peer to `X-Forwarded-For`.
    pub proxies: Ranges,
    /// Gateways, which replace [`CLIENT_HEADER`]. Any other proxy would pass it on from a stranger.
    pub gateways: Ranges,
}

/// Proof that a connection's peer is one of [`Trusted::gateways`].
#[derive(Clone, Copy)]
pub struct TrustedGateway(());

impl TrustedGateway {
    /// The client that the gateway names in a request's headers.
    pub fn client(self, headers: &HeaderMap) -> Option<ClientAddress> {
        parse_hop(headers.get(CLIENT_HEADER)?.as_bytes()).map(ClientAddress::of)
    }
}

impl ClientAddress {
    fn of(address: IpAddr) -> Self {
        Self(match address {
            IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
            v4 => v4,
        })
    }
}

impl Trusted {
    /// The address of a request's client. `extensions` are those of a request that [`crate::serve`]
    /// accepted.
    pub fn client(&self, extensions: &Extensions, headers: &HeaderMap) -> ClientAddress {
        let named = self.gateway(extensions).and_then(|gateway| gateway.client(headers));
        named.unwrap_or_else(|| ClientAddress::of(self.behind_proxies(peer(extensions), headers)))
    }

    pub fn gateway(&self, extensions: &Extensions) -> Option<TrustedGateway> {
        self.gateways.contains(peer(extensions)).then_some(TrustedGateway(()))
    }

    /// Walks back from the peer for as long as a trusted proxy vouches for the hop before it.
    fn behind_proxies(&self, peer: IpAddr, headers: &HeaderMap) -> IpAddr {
        let lines = headers.get_all("x-forwarded-for").into_iter().rev();
        let mut hops = lines.flat_map(|line| line.as_bytes().rsplit(|&byte| byte == b','));
        let mut client = peer;
        while self.proxies.contains(client)
            && let Some(hop) = hops.next().and_then(parse_hop)
        {
            client = hop;
        }
        client
    }
}

/// Whether a header is one by which proxies tell of their own client.
pub fn is_proxy_header(header: &HeaderName) -> bool {
    let name = header.as_str();
    matches!(name, "forwarded" | "via" | "x-real-ip") || name.starts_with("x-forwarded-")
}

fn peer(extensions: &Extensions) -> IpAddr {
    let peer = extensions.get::<ConnectInfo<SocketAddr>>();
    peer.map_or(Ipv4Addr::LOCALHOST.into(), |peer| peer.ip().to_canonical())
}

fn parse_hop(hop: &[u8]) -> Option<IpAddr> {
    let hop = str::from_utf8(hop).ok()?.trim();
    let address = hop.parse().or_else(|_| hop.parse().map(|at: SocketAddr| at.ip()));
    Some(address.ok()?.to_canonical())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORWARDED: &str = "x-forwarded-for";

    fn client(peer: &str, sent: &[(&'static str, &str)]) -> String {
        let trusted = Trusted {
            proxies: "10.0.0.0/8".parse().unwrap(),
            gateways: "172.16.0.1".parse().unwrap(),
        };
        let (mut extensions, mut headers) = (Extensions::new(), HeaderMap::new());
        extensions.insert(ConnectInfo(SocketAddr::new(peer.parse().unwrap(), 1)));
        for (name, value) in sent {
            headers.append(*name, value.parse().unwrap());
        }
        trusted.client(&extensions, &headers).0.to_string()
    }

    #[test]
    fn only_a_trusted_proxy_can_name_the_client() {
        for (peer, forwarded, expected) in [
            ("192.0.2.1", "192.0.2.9", "192.0.2.1"),
            ("172.16.0.1", "192.0.2.9", "172.16.0.1"),
            ("::ffff:10.0.0.1", "192.0.2.9, 192.0.2.1:443, 10.0.0.2", "192.0.2.1"),
            ("10.0.0.1", "192.0.2.9, nonsense", "10.0.0.1"),
            ("10.0.0.1", "2001:db8:0:1:2::3", "2001:db8:0:1::"),
        ] {
            assert_eq!(client(peer, &[(FORWARDED, forwarded)]), expected);
        }
        let lines = [(FORWARDED, "192.0.2.9"), (FORWARDED, "192.0.2.1")];
        assert_eq!(client("10.0.0.1", &lines), "192.0.2.1");
    }

    #[test]
    fn only_a_trusted_gateway_is_believed_in_its_own_header() {
        for (peer, named, expected) in [
            ("::ffff:172.16.0.1", "192.0.2.9", "192.0.2.9"),
            ("172.16.0.1", "nonsense", "172.16.0.1"),
            ("10.0.0.1", "192.0.2.9", "10.0.0.1"),
            ("2001:db8::7", "192.0.2.9", "2001:db8::"),
        ] {
            assert_eq!(client(peer, &[(CLIENT_HEADER, named)]), expected);
        }
    }
}
