//! The worker's end of a gateway's mux, which starts a session for each client on it.

use std::collections::hash_map::Entry;
use std::net::SocketAddr;
use std::sync::Arc;

use axum::Extension;
use axum::extract::{ConnectInfo, Request, State};
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONNECTION, UPGRADE};
use hyper::upgrade::OnUpgrade;
use syncline_model::address::AddressGuard;
use syncline_server::{ClientAddress, TrustedGateway, is_proxy_header};
use syncline_socket::Compression;
use syncline_socket::mux::{self, Channel, Kind, Outbox, Packet};

use super::reader::Source;
use super::upgrade::{refusal, start};
use crate::Shared;
use crate::socket::{Carried, Transport};

/// One gateway's connection.
struct Mux {
    shared: Arc<Shared>,
    /// Set if it is believed about its clients' addresses, and the pongs that it sent them.
    trusted: Option<TrustedGateway>,
    /// Its own address, which otherwise stands for all its clients.
    address: ClientAddress,
    outbox: Arc<Outbox>,
    /// Each stays until the gateway has ended it.
    channels: foldhash::HashMap<u64, Arc<Channel>>,
}

pub(crate) async fn accept_mux(
    State(shared): State<Arc<Shared>>,
    Extension(address): Extension<ClientAddress>,
    mut request: Request,
) -> Response {
    if request.headers().get(UPGRADE).is_none_or(|protocol| protocol != mux::PROTOCOL) {
        let advice = format!("This is for gateways that speak {}.\n", mux::PROTOCOL);
        return (StatusCode::UPGRADE_REQUIRED, advice).into_response();
    }
    let trusted = request.extensions().get().copied();
    if trusted.is_none() && !is_from_own_network(&request) {
        let advice = "A gateway that has a public address, or comes through a proxy, must be in \
                      SYNCLINE_TRUSTED_GATEWAYS.\n";
        return (StatusCode::FORBIDDEN, advice).into_response();
    }
    let (outbox, channels) = Default::default();
    let mux = Mux { shared, trusted, address, outbox, channels };
    tokio::spawn(mux.run(hyper::upgrade::on(&mut request)));
    let headers = [(CONNECTION, "upgrade"), (UPGRADE, mux::PROTOCOL)];
    (StatusCode::SWITCHING_PROTOCOLS, headers).into_response()
}

/// Whether a request comes straight from a private address. A mux through a proxy would hide its
/// requests from that proxy's limits, and let them set the headers that the proxy replaces.
fn is_from_own_network(request: &Request) -> bool {
    let peer = request.extensions().get::<ConnectInfo<SocketAddr>>();
    peer.is_some_and(|peer| !AddressGuard::default().permits(peer.ip()))
        && !request.headers().keys().any(is_proxy_header)
}

impl Mux {
    async fn run(mut self, upgrade: OnUpgrade) {
        let Ok((stream, unread)) = syncline_server::take_socket(upgrade).await else { return };
        let outbox = self.outbox.clone();
        let error = mux::run(stream, unread, &outbox, |packets| {
            packets.iter().for_each(|packet| self.receive(packet));
        });
        let error = error.await;
        if !self.channels.is_empty() {
            tracing::info!(%error, clients = self.channels.len(), "lost a gateway's connection");
        }
    }

    fn receive(&mut self, packet: &Packet) {
        let packets = std::slice::from_ref(packet);
        match packet.kind {
            Kind::Heartbeat if self.trusted.is_some() => {
                self.shared.metrics.sent_bytes.add(packet.count());
            }
            Kind::Heartbeat => {}
            Kind::Open if self.open(packet).is_none() => self.outbox.refuse(packet.channel),
            Kind::Open => {}
            Kind::End => {
                self.channels.remove(&packet.channel).iter().for_each(|it| it.receive(packets))
            }
            _ => self.channels.get(&packet.channel).iter().for_each(|it| it.receive(packets)),
        }
    }

    /// Starts a client's session, or returns `None` to have the gateway try another worker.
    fn open(&mut self, packet: &Packet) -> Option<()> {
        if self.channels.len() >= mux::MAX_CHANNELS || refusal(&self.shared).is_some() {
            return None;
        }
        let (target, headers) = packet.request()?;
        let Entry::Vacant(place) = self.channels.entry(packet.channel) else { return None };
        let channel = Arc::new(Channel::new(packet.channel, self.outbox.clone()));
        let compression = match self.shared.config.compression {
            true => Compression::IfLarge,
            false => Compression::Never,
        };
        channel.accept(packet, compression);
        place.insert(channel.clone());

        // The request's `X-Forwarded-For` counts for nothing, since no proxy has seen it.
        let named = self.trusted.and_then(|gateway| gateway.client(&headers));
        let source = Source { address: named.unwrap_or(self.address), is_local: false };
        let transport = Some(Transport::Carried(Carried(channel)));
        start(&self.shared, Box::pin(std::future::ready(transport)), target, headers, source);
        Some(())
    }
}

impl Drop for Mux {
    fn drop(&mut self) {
        self.channels.values().for_each(|channel| channel.lose());
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stranger_is_not_taken_for_a_gateway() {
        for (peer, header, expected) in [
            ("10.0.0.7:1", "syncline-cluster", true),
            ("[::ffff:127.0.0.1]:1", "syncline-cluster", true),
            ("10.0.0.7:1", "x-forwarded-for", false),
            ("11.0.0.7:1", "syncline-cluster", false),
        ] {
            let peer = ConnectInfo(peer.parse::<SocketAddr>().unwrap());
            let request = Request::builder().extension(peer).header(header, "a");
            let request = request.body(Default::default()).unwrap();
            assert_eq!(is_from_own_network(&request), expected, "{peer:?} {header}");
        }
    }
}
