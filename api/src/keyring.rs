//! Encrypts secrets at rest with AES-256-GCM.

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use aws_lc_rs::digest::{SHA256, digest};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;
use serde::de::DeserializeOwned;
use syncline_model::Secret;

use crate::Error;

/// The first key encrypts. The others still decrypt, so that a key can be replaced.
pub struct Keyring(Vec<Key>);

struct Key {
    id: String,
    cipher: RandomizedNonceKey,
}

#[derive(sqlx::FromRow)]
pub(crate) struct Sealed {
    pub key_id: String,
    /// The ciphertext and its tag, then the nonce.
    pub sealed: Vec<u8>,
}

impl Keyring {
    /// A new key, in the form that [`Self::parse`] reads.
    pub fn generate_key() -> Secret {
        Secret::new(BASE64_STANDARD.encode(rand::random::<[u8; 32]>()))
    }

    /// Reads base64 keys of 32 bytes, separated by white space.
    pub fn parse(text: &Secret) -> Result<Self, &'static str> {
        let keys: Option<Vec<Key>> = text.expose().split_whitespace().map(Key::parse).collect();
        keys.filter(|keys| !keys.is_empty()).map(Self).ok_or("expected base64 keys of 32 bytes")
    }

    /// `row` names where the result is stored. It opens nowhere else.
    pub(crate) fn seal(&self, row: &str, value: &impl Serialize) -> Result<Sealed, Error> {
        let key = &self.0[0];
        let mut sealed = serde_json::to_vec(value).map_err(Error::internal)?;
        let nonce = key.cipher.seal_in_place_append_tag(Aad::from(row), &mut sealed);
        sealed.extend_from_slice(nonce.map_err(Error::internal)?.as_ref());
        Ok(Sealed { key_id: key.id.clone(), sealed })
    }

    /// `None` if the key is missing, or the bytes were changed or belong to another row.
    pub(crate) fn open<T: DeserializeOwned>(&self, row: &str, mut stored: Sealed) -> Option<T> {
        let key = self.0.iter().find(|key| key.id == stored.key_id)?;
        let (text, nonce) = stored.sealed.split_last_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        serde_json::from_slice(key.cipher.open_in_place(nonce, Aad::from(row), text).ok()?).ok()
    }
}

impl Key {
    fn parse(text: &str) -> Option<Self> {
        let bytes = BASE64_STANDARD.decode(text).ok()?;
        let id = BASE64_STANDARD.encode(&digest(&SHA256, &bytes).as_ref()[..6]);
        Some(Self { id, cipher: RandomizedNonceKey::new(&AES_256_GCM, &bytes).ok()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_opens_only_in_its_row_and_with_its_key() {
        let (old, new) = (Keyring::generate_key(), Keyring::generate_key());
        let both = Secret::new(format!("{}\n{}\n", new.expose(), old.expose()));
        let open = |keys: &Secret, row: &str| {
            let sealed = Keyring::parse(&old).unwrap().seal("clusters/a", &"hunter2").unwrap();
            Keyring::parse(keys).unwrap().open::<String>(row, sealed)
        };
        assert_eq!(open(&both, "clusters/a").as_deref(), Some("hunter2"));
        assert_eq!(open(&both, "clusters/b"), None);
        assert_eq!(open(&new, "clusters/a"), None);
    }

    #[test]
    fn an_empty_or_short_key_is_refused() {
        for text in ["", "\n", "c2hvcnQ="] {
            assert!(Keyring::parse(&Secret::new(text)).is_err());
        }
    }
}
