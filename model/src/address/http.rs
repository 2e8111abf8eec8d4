//! The guard in an HTTP client. It takes two steps, because an IP address in a URL is never
//! resolved: build the client with [`AddressGuard::restrict`], and pass each URL to
//! [`AddressGuard::check_url`].

use std::error::Error;
use std::net::IpAddr;

use reqwest::ClientBuilder;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use reqwest::redirect::Policy;
use url::{Host, Url};

use super::{AddressGuard, Forbidden};

impl AddressGuard {
    /// Names then lead only to permitted addresses, and no proxy or redirect leads elsewhere.
    pub fn restrict(&self, client: ClientBuilder) -> ClientBuilder {
        client.no_proxy().redirect(Policy::none()).dns_resolver(self.clone())
    }

    /// Refuses a forbidden IP address. A name passes, to be checked whenever it is resolved.
    pub fn check_url(&self, url: &Url) -> Result<(), Forbidden> {
        let permitted = match url.host() {
            Some(Host::Domain(_)) => matches!(url.scheme(), "http" | "https"),
            Some(Host::Ipv4(address)) => self.permits(IpAddr::V4(address)),
            Some(Host::Ipv6(address)) => self.permits(IpAddr::V6(address)),
            None => false,
        };
        if permitted { Ok(()) } else { Err(Forbidden) }
    }
}

impl Resolve for AddressGuard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            let resolved = tokio::net::lookup_host((name.as_str(), 0)).await?;
            let permitted: Vec<_> = resolved.filter(|to| guard.permits(to.ip())).collect();
            if permitted.is_empty() {
                return Err(Forbidden.into());
            }
            Ok(Box::new(permitted.into_iter()) as Addrs)
        })
    }
}

impl Forbidden {
    /// Whether a restricted client's request failed because of the guard.
    pub fn caused(error: &reqwest::Error) -> bool {
        std::iter::successors(error.source(), |&cause| cause.source()).any(|e| e.is::<Self>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_of_an_address_in_a_url_is_checked() {
        let check = |url: &str| AddressGuard::default().check_url(&url.parse().unwrap());
        for host in ["127.0.0.1", "127.1", "2130706433", "0x7f.0.0.01", "[::1]", "[::ffff:7f00:1]"]
        {
            assert_eq!(check(&format!("http://a.test@{host}:80/")), Err(Forbidden), "{host}");
        }
        assert_eq!(check("file:///a"), Err(Forbidden));
        assert_eq!((check("https://a.test/"), check("https://11.0.0.1/")), (Ok(()), Ok(())));
    }

    #[tokio::test]
    async fn a_name_is_checked_by_what_it_resolves_to() {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://localhost:{}/", listener.local_addr().unwrap().port());
        let get = |ranges: &str| {
            let guard: AddressGuard = ranges.parse().unwrap();
            guard.restrict(reqwest::Client::builder()).build().unwrap().get(&url).send()
        };
        assert!(Forbidden::caused(&get("").await.unwrap_err()));
        tokio::select! {
            outcome = get("127.0.0.1") => panic!("the request ended: {outcome:?}"),
            accepted = listener.accept() => accepted.unwrap(),
        };
    }
}
