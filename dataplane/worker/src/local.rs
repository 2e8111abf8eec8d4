//! Whether a request comes from the machine that the node runs on, which is all that development
//! mode trusts.

use std::net::SocketAddr;

use axum::extract::ConnectInfo;
use http::header::{HOST, ORIGIN};
use http::{HeaderName, HeaderValue, Request, Version};
use syncline_server::is_proxy_header;
use url::{Host, Url};

/// Whether a request really comes from this machine. A loopback peer is not enough. It may be a
/// proxy that passes on a stranger's request, or a browser that runs a stranger's page, even under
/// a name that now resolves to 127.0.0.1.
pub fn is_local<B>(request: &Request<B>) -> bool {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    let headers = request.headers();
    peer.is_some_and(|peer| peer.ip().to_canonical().is_loopback())
        // nginx adds no header unless it is told to, but has long spoken HTTP/1.0 to its upstreams.
        && request.version() != Version::HTTP_10
        && !headers.keys().any(is_from_proxy)
        && headers.get(HOST).is_some_and(|host| is_loopback("http://", host))
        && headers.get_all(ORIGIN).iter().all(|origin| is_loopback("", origin))
}

/// Whether a header shows that a proxy passed the request on. Our own gateway names the cluster in
/// a header that starts with `syncline-`.
fn is_from_proxy(header: &HeaderName) -> bool {
    is_proxy_header(header) || header.as_str().starts_with("syncline-")
}

fn is_loopback(prefix: &str, value: &HeaderValue) -> bool {
    let url = value.to_str().ok().and_then(|text| Url::parse(&format!("{prefix}{text}")).ok());
    match url.as_ref().and_then(Url::host) {
        Some(Host::Domain(name)) => name == "localhost" || name.ends_with(".localhost"),
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.to_canonical().is_loopback(),
        None => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(peer: &str, headers: &[(&'static str, &'static str)]) -> Request<()> {
        let mut request = Request::new(());
        request.extensions_mut().insert(ConnectInfo(peer.parse::<SocketAddr>().unwrap()));
        for (name, value) in [("host", "localhost:4848")].iter().chain(headers) {
            request.headers_mut().insert(*name, HeaderValue::from_static(value));
        }
        request
    }

    #[test]
    fn only_a_loopback_peer_is_local() {
        for peer in ["127.0.0.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"] {
            assert!(is_local(&request(peer, &[])), "{peer}");
        }
        for peer in ["192.168.1.7:1", "[::ffff:10.0.0.1]:1", "[fe80::1]:1"] {
            assert!(!is_local(&request(peer, &[])), "{peer}");
        }
        assert!(!is_local(&Request::new(())));
    }

    #[test]
    fn a_proxy_or_another_sites_page_is_not_local() {
        for header in [
            ("host", "127.0.0.1"),
            ("host", "[::1]:4848"),
            ("host", "App.LocalHost:1"),
            ("origin", "http://localhost:5173"),
        ] {
            assert!(is_local(&request("127.0.0.1:1", &[header])), "{header:?}");
        }
        for header in [
            ("host", "rebound.example:4848"),
            ("host", "localhost.example"),
            ("host", "127.0.0.1.example"),
            ("origin", "https://other.example"),
            ("origin", "null"),
            ("x-forwarded-for", "127.0.0.1"),
            ("forwarded", "for=203.0.113.9"),
            ("syncline-cluster", "shop"),
        ] {
            assert!(!is_local(&request("127.0.0.1:1", &[header])), "{header:?}");
        }
        let mut old = request("127.0.0.1:1", &[]);
        *old.version_mut() = Version::HTTP_10;
        assert!(!is_local(&old));
    }
}
