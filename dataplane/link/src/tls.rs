//! Mutual TLS 1.3 for the link, with identities that come from the cluster key.
//!
//! The key seeds two Ed25519 key pairs, one for coordinators and one for workers. Each side
//! presents its own as a raw public key (RFC 7250) and accepts only the other's, so there is no
//! certificate to issue or renew. Sessions are never resumed: every connection has a key exchange
//! of its own.
//!
//! Between locations, the read location's own key takes the cluster key's place.

use std::sync::Arc;

use aws_lc_rs::signature::Ed25519KeyPair;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use rustls::crypto::aws_lc_rs::{default_provider, sign::any_eddsa_type};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key};
use rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use rustls::server::AlwaysResolvesServerRawPublicKeys;
use rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use rustls::sign::CertifiedKey;
use rustls::version::TLS13;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error,
    PeerIncompatible, ServerConfig, SignatureScheme,
};
use tokio_rustls::{TlsAcceptor, TlsConnector};

use crate::protocol;

/// Contexts for key derivation. With a key pair for each role, no node can be made to accept its
/// own handshake reflected back.
#[derive(Clone, Copy)]
pub(crate) struct Roles {
    server: &'static str,
    client: &'static str,
}

const COORDINATOR: &str = "syncline link: the coordinator's identity";
const WORKER: &str = "syncline link: a worker's identity";

pub(crate) const WITHIN_LOCATION: Roles = Roles { server: COORDINATOR, client: WORKER };
pub(crate) const BETWEEN_LOCATIONS: Roles = Roles {
    server: "syncline link: the coordinator's identity to a relay",
    client: "syncline link: a relay's identity",
};

/// A follower's side of the handshake.
pub(crate) fn connector(roles: Roles, key: &str) -> TlsConnector {
    TlsConnector::from(Arc::new(client_config(
        identity(roles.client, key),
        PinnedKey::of(roles.server, key),
    )))
}

/// The coordinator's side of the handshake.
pub(crate) fn acceptor(roles: Roles, key: &str) -> TlsAcceptor {
    TlsAcceptor::from(Arc::new(server_config(
        identity(roles.server, key),
        PinnedKey::of(roles.client, key),
    )))
}

/// The name that a worker connects to. It is neither sent nor checked, since the key is pinned.
pub(crate) fn server_name() -> ServerName<'static> {
    std::net::Ipv4Addr::UNSPECIFIED.into()
}

fn client_config(own: Arc<CertifiedKey>, peer: Arc<PinnedKey>) -> ClientConfig {
    let mut config = ClientConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&TLS13])
        .expect("aws-lc-rs has TLS 1.3")
        .dangerous()
        .with_custom_certificate_verifier(peer)
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(own)));
    config.resumption = Resumption::disabled();
    // The HTTP header that names the protocol is not authenticated, so the handshake repeats it.
    config.alpn_protocols = vec![protocol().into()];
    config
}

fn server_config(own: Arc<CertifiedKey>, peer: Arc<PinnedKey>) -> ServerConfig {
    let mut config = ServerConfig::builder_with_provider(default_provider().into())
        .with_protocol_versions(&[&TLS13])
        .expect("aws-lc-rs has TLS 1.3")
        .with_client_cert_verifier(peer)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(own)));
    config.send_tls13_tickets = 0;
    config.alpn_protocols = vec![protocol().into()];
    config
}

/// A role's key pair. Its only "certificate" is the public key.
fn identity(role: &str, cluster_key: &str) -> Arc<CertifiedKey> {
    const ALWAYS_VALID: &str = "any 32 bytes are an Ed25519 key";
    let seed = blake3::derive_key(role, cluster_key.as_bytes());
    let pair = Ed25519KeyPair::from_seed_unchecked(&seed).expect(ALWAYS_VALID);
    let pkcs8 = pair.to_pkcs8v1().expect(ALWAYS_VALID);
    let key = any_eddsa_type(&pkcs8.as_ref().into()).expect(ALWAYS_VALID);
    let public_key = key.public_key().expect(ALWAYS_VALID).to_vec();
    Arc::new(CertifiedKey::new(vec![public_key.into()], key))
}

/// Accepts only a peer that signs the handshake with one given key.
#[derive(Debug)]
struct PinnedKey {
    public_key: CertificateDer<'static>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PinnedKey {
    fn of(role: &str, cluster_key: &str) -> Arc<Self> {
        let public_key = identity(role, cluster_key).cert[0].clone();
        let algorithms = default_provider().signature_verification_algorithms;
        Arc::new(Self { public_key, algorithms })
    }

    fn check_key(&self, presented: &CertificateDer<'_>) -> Result<(), Error> {
        if *presented != self.public_key {
            return Err(CertificateError::UnknownIssuer.into());
        }
        Ok(())
    }

    fn check_signature(
        &self,
        message: &[u8],
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = self.public_key.as_ref().into();
        verify_tls13_signature_with_raw_key(message, &key, signature, &self.algorithms)
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! signature_methods {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            _: &CertificateDer<'_>,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            self.check_signature(message, signature)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for PinnedKey {
    signature_methods!();

    fn verify_server_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(presented).map(|()| ServerCertVerified::assertion())
    }
}

impl ClientCertVerifier for PinnedKey {
    signature_methods!();

    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        presented: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(presented).map(|()| ClientCertVerified::assertion())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KEY: &str = "the cluster's key";

    /// Whether the worker, and then the coordinator, finish a handshake in which they present
    /// these identities. Each expects the right one of the other.
    async fn handshake(worker: Arc<CertifiedKey>, coordinator: Arc<CertifiedKey>) -> (bool, bool) {
        let client = client_config(worker, PinnedKey::of(COORDINATOR, KEY));
        let server = server_config(coordinator, PinnedKey::of(WORKER, KEY));
        let (near, far) = tokio::io::duplex(1 << 16);
        let (client, server) = tokio::join!(
            TlsConnector::from(Arc::new(client)).connect(server_name(), near),
            TlsAcceptor::from(Arc::new(server)).accept(far),
        );
        (client.is_ok(), server.is_ok())
    }

    /// Identities that must not pass for `role`: another cluster's, the other role's, and the
    /// right public key without its private key.
    fn impostors(role: &str, other_role: &str) -> [Arc<CertifiedKey>; 3] {
        let stranger = identity(role, "another key");
        let copied = CertifiedKey::new(identity(role, KEY).cert.clone(), stranger.key.clone());
        [stranger, identity(other_role, KEY), Arc::new(copied)]
    }

    #[tokio::test]
    async fn each_side_accepts_only_the_other_role_of_its_own_cluster() {
        let (worker, coordinator) = (identity(WORKER, KEY), identity(COORDINATOR, KEY));
        assert_eq!(handshake(worker.clone(), coordinator.clone()).await, (true, true));
        for impostor in impostors(WORKER, COORDINATOR) {
            // A TLS 1.3 client has finished before the server judges it.
            assert_eq!(handshake(impostor, coordinator.clone()).await, (true, false));
        }
        for impostor in impostors(COORDINATOR, WORKER) {
            assert_eq!(handshake(worker.clone(), impostor).await, (false, false));
        }
    }
}
