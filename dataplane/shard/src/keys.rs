//! Everything derived from the cluster's key: identities, cookies' tags and records' keys.

use std::sync::Arc;

use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use smallvec::SmallVec;
use syncline_protocol::cookie::Cookie;

/// A hash of the user that the app verified or, if it names none, of the credentials it accepted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Identity(u128);

impl Identity {
    /// Some of its bits, for spreading identities evenly.
    pub fn digest(self) -> u64 {
        self.0 as u64
    }
}

/// Its clones share one secret, which a read location replaces with its home's.
#[derive(Clone)]
pub struct Keys(Arc<RwLock<[u8; 32]>>);

impl Keys {
    pub fn new(cluster_id: &str, cluster_key: &SecretString) -> Self {
        let material = [cluster_id, cluster_key.expose_secret()].join("\0");
        Self(Arc::new(blake3::derive_key("syncline worker keys", material.as_bytes()).into()))
    }

    /// The secret. It does not reveal the cluster key.
    pub fn secret(&self) -> [u8; 32] {
        *self.0.read()
    }

    pub fn replace(&self, secret: [u8; 32]) {
        *self.0.write() = secret;
    }

    pub fn identity<'a>(&self, parts: impl IntoIterator<Item = &'a [u8]>) -> Identity {
        Identity(self.hash("identity", parts))
    }

    pub fn cookie_tag(&self, cookie: &Cookie, group: &str, identity: Identity) -> u64 {
        let fields = Cookie { tag: 0, ..*cookie }.fields().map(u64::to_le_bytes);
        let parts = [fields.as_flattened(), group.as_bytes(), &identity.0.to_le_bytes()];
        self.hash("cookie", parts) as u64
    }

    /// The key under which a record is stored. The hash is keyed, so that nobody can craft a
    /// collision.
    pub fn content_key(&self, body: &[u8]) -> u64 {
        self.hash("content", [body]) as u64
    }

    pub fn group_key(&self, group: &str) -> u64 {
        self.hash("group", [group.as_bytes()]) as u64
    }

    pub fn owner_key(&self, group: &str) -> u64 {
        self.hash("owner", [group.as_bytes()]) as u64
    }

    /// A keyed hash that replaces a secret text, and cannot be checked against guesses.
    pub fn pseudonym(&self, text: &str) -> String {
        format!("{:032x}", self.hash("pseudonym", [text.as_bytes()]))
    }

    fn hash<'a>(&self, purpose: &'a str, parts: impl IntoIterator<Item = &'a [u8]>) -> u128 {
        // Every poke takes one of these, and an incremental hasher is slow to set up.
        let mut input = SmallVec::<[u8; 192]>::new();
        for part in [purpose.as_bytes()].into_iter().chain(parts) {
            input.extend_from_slice(&(part.len() as u32).to_le_bytes());
            input.extend_from_slice(part);
        }
        let hash = blake3::keyed_hash(&self.secret(), &input);
        u128::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at]))
    }
}

/// Whether `offered` is the secret, compared in constant time.
pub fn is_secret(secret: &SecretString, offered: &str) -> bool {
    blake3::hash(secret.expose_secret().as_bytes()) == blake3::hash(offered.as_bytes())
}
