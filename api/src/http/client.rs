//! The network address that a request counts against.

use std::convert::Infallible;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};

use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use ipnet::IpNet;

use crate::Api;

/// An IPv6 address stands for its /64, which one subscriber has whole.
#[derive(Clone, Copy)]
pub struct Client(pub IpAddr);

impl FromRequestParts<Api> for Client {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, api: &Api) -> Result<Self, Infallible> {
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        let peer = peer.map_or(Ipv4Addr::LOCALHOST.into(), |peer| peer.ip());
        let headers = parts.headers.get_all("x-forwarded-for").into_iter();
        let forwarded: Vec<_> =
            headers.map(|header| String::from_utf8_lossy(header.as_bytes())).collect();
        Ok(Self(origin(peer, &forwarded.join(","), &api.config.trusted_proxies)))
    }
}

/// Walks back from the peer for as long as a trusted proxy vouches for the hop before it.
fn origin(peer: IpAddr, forwarded_for: &str, trusted: &[IpNet]) -> IpAddr {
    let parse = |hop: &str| hop.parse().or_else(|_| hop.parse().map(|at: SocketAddr| at.ip())).ok();
    let mut hops = forwarded_for.rsplit(',').map(str::trim).map(parse);
    let mut client = peer.to_canonical();
    while trusted.iter().any(|proxies| proxies.contains(&client))
        && let Some(Some(hop)) = hops.next()
    {
        client = hop.to_canonical();
    }
    match client {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() & (u128::MAX << 64)).into(),
        v4 => v4,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_trusted_proxy_can_name_the_client() {
        let trusted = ["10.0.0.0/8".parse().unwrap()];
        for (peer, forwarded, client) in [
            ("192.0.2.1", "192.0.2.9", "192.0.2.1"),
            ("::ffff:10.0.0.1", "192.0.2.9, 192.0.2.1:443, 10.0.0.2", "192.0.2.1"),
            ("10.0.0.1", "192.0.2.9, nonsense", "10.0.0.1"),
            ("10.0.0.1", "2001:db8:0:1:2::3", "2001:db8:0:1::"),
        ] {
            assert_eq!(
                super::origin(peer.parse().unwrap(), forwarded, &trusted).to_string(),
                client
            );
        }
    }
}
