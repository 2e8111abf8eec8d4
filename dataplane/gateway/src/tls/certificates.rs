//! The certificates that the gateway presents, by server name.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::RwLock;
use rustls::crypto::aws_lc_rs::default_provider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::{ClientHello, ResolvesServerCert};
use rustls::sign::CertifiedKey;
use x509_cert::der::Decode;
use x509_cert::ext::pkix::SubjectAltName;
use x509_cert::ext::pkix::name::GeneralName;

use crate::table::canonical;

/// How far an issuer's clock may be ahead of ours.
const CLOCK_SKEW: Duration = Duration::from_mins(5);

/// A chain and its key, in PEM, as a file or a Secret has them.
#[derive(Clone, Default, PartialEq)]
pub struct Pem {
    pub chain: Vec<u8>,
    pub key: Vec<u8>,
}

/// Why a certificate is not used. No message quotes the key.
#[derive(Debug, PartialEq, thiserror::Error)]
enum InvalidCertificate {
    #[error("its chain is missing, unreadable, or not whole PEM certificates")]
    Chain,
    #[error("its key is missing, unreadable, or not a whole and unencrypted PEM key")]
    Key,
    #[error("its key is not that of its first certificate, or is of a kind that TLS cannot use")]
    Mismatch,
    #[error("it has no DNS name among its subject alternative names")]
    NoName,
    #[error("it is not for {0}")]
    OtherName(String),
    #[error("it has expired, or is not valid yet")]
    OutOfDate,
}

#[derive(Debug, Default)]
pub struct Certificates(RwLock<State>);

#[derive(Debug, Default)]
struct State {
    /// The last good certificate from each file or Secret.
    by_source: BTreeMap<String, Certificate>,
    by_name: HashMap<String, Arc<CertifiedKey>>,
}

#[derive(Debug)]
struct Certificate {
    names: Vec<String>,
    expires: SystemTime,
    key: Arc<CertifiedKey>,
}

impl Certificates {
    /// Replaces a source's certificate. One that is bad is logged, keeps the former, and returns
    /// false. With a `domain` it serves only that, whatever other names it has.
    pub fn update(&self, source: &str, pem: &Pem, domain: Option<&str>) -> bool {
        let outcome = self.set(source, pem, domain);
        match &outcome {
            Ok(()) => tracing::info!(source, "loaded a certificate"),
            Err(error) => tracing::warn!("not using the certificate in {source}: {error}"),
        }
        outcome.is_ok()
    }

    fn set(&self, source: &str, pem: &Pem, domain: Option<&str>) -> Result<(), InvalidCertificate> {
        let mut certificate = parse(pem)?;
        if let Some(domain) = domain.map(canonical) {
            if !patterns(&domain).any(|pattern| certificate.names.contains(&pattern)) {
                return Err(InvalidCertificate::OtherName(domain));
            }
            certificate.names = vec![domain];
        }
        self.change(|all| drop(all.insert(source.into(), certificate)));
        Ok(())
    }

    pub fn remove(&self, source: &str) {
        self.change(|all| drop(all.remove(source)));
    }

    fn change(&self, change: impl FnOnce(&mut BTreeMap<String, Certificate>)) {
        let State { by_source, by_name } = &mut *self.0.write();
        change(by_source);
        // Of two for one name, the one that lasts longer comes later and wins.
        let mut all: Vec<_> = by_source.values().collect();
        all.sort_by_key(|certificate| certificate.expires);
        let names =
            all.iter().flat_map(|it| it.names.iter().map(|name| (name.clone(), it.key.clone())));
        *by_name = names.collect();
    }
}

impl ResolvesServerCert for Certificates {
    fn resolve(&self, hello: ClientHello<'_>) -> Option<Arc<CertifiedKey>> {
        let (name, state) = (canonical(hello.server_name()?), self.0.read());
        patterns(&name).find_map(|pattern| state.by_name.get(&pattern).cloned())
    }
}

/// The names in a certificate that cover a host, the exact one first.
fn patterns(host: &str) -> impl Iterator<Item = String> + use<> {
    let wildcard = host.split_once('.').map(|(_, parent)| format!("*.{parent}"));
    [host.to_owned()].into_iter().chain(wildcard)
}

fn parse(pem: &Pem) -> Result<Certificate, InvalidCertificate> {
    use InvalidCertificate::*;
    // The parser passes over a last line that was cut short, and so over a missing intermediate.
    if !pem.chain.trim_ascii_end().ends_with(b"-----") {
        return Err(Chain);
    }
    let chain: Vec<_> =
        CertificateDer::pem_slice_iter(&pem.chain).collect::<Result<_, _>>().map_err(|_| Chain)?;
    let leaf = x509_cert::Certificate::from_der(chain.first().ok_or(Chain)?).map_err(|_| Chain)?;
    let fields = leaf.tbs_certificate;
    let key = PrivateKeyDer::from_pem_slice(&pem.key).map_err(|_| Key)?;
    let key = CertifiedKey::from_der(chain, key, &default_provider()).map_err(|_| Mismatch)?;

    let time = |time: x509_cert::time::Time| SystemTime::UNIX_EPOCH + time.to_unix_duration();
    let expires = time(fields.validity.not_after);
    if !(time(fields.validity.not_before) - CLOCK_SKEW..expires).contains(&SystemTime::now()) {
        return Err(OutOfDate);
    }
    let alternatives = fields.get::<SubjectAltName>().ok().flatten().ok_or(NoName)?.1.0;
    let names = alternatives.iter().filter_map(|name| match name {
        GeneralName::DnsName(name) => Some(canonical(name.as_str())),
        _ => None,
    });
    let names: Vec<_> = names.collect();
    if names.is_empty() {
        return Err(NoName);
    }
    Ok(Certificate { names, expires, key: key.into() })
}
