//! A location's X25519 key, from which the keys of its links to other locations are derived.
//!
//! Two locations need only each other's public keys to agree on a link's. So whoever introduces
//! them, such as the control plane, learns nothing that opens it.

use aws_lc_rs::agreement::{self, PrivateKey, UnparsedPublicKey, X25519};
use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as BASE64;
use syncline_model::Secret;
use syncline_model::cluster::{ClusterId, Home, Peer};

pub struct LocationKey {
    private: PrivateKey,
    public: String,
}

impl LocationKey {
    /// A new key, in the form that [`Self::parse`] reads.
    pub fn generate() -> Secret {
        Secret::new(BASE64.encode(rand::random::<[u8; 32]>()))
    }

    pub fn parse(key: &Secret) -> Option<Self> {
        let bytes = BASE64.decode(key.expose()).ok()?;
        let private = PrivateKey::from_private_key(&X25519, &bytes).ok()?;
        let public = BASE64.encode(private.compute_public_key().ok()?);
        Some(Self { private, public })
    }

    pub fn public_key(&self) -> &str {
        &self.public
    }

    /// The key with which a read location here follows its home. The error is for its owner.
    pub(crate) fn to_home(&self, cluster: &ClusterId, home: &Home) -> Result<Secret, String> {
        let key = self.link(&home.peer.public_key, (&home.peer.cluster, cluster));
        key.ok_or_else(|| "The public key of its home's location is not a valid one.".into())
    }

    /// The text that tells a coordinator here which read locations may follow it. One whose public
    /// key is not valid is left out.
    pub(crate) fn access_list<'a>(
        &self,
        cluster: &ClusterId,
        read_locations: impl IntoIterator<Item = &'a Peer>,
    ) -> Secret {
        let line = |peer: &Peer| {
            let key = self.link(&peer.public_key, (cluster, &peer.cluster))?;
            Some(format!("{}={}\n", peer.cluster, key.expose()))
        };
        Secret::new(read_locations.into_iter().filter_map(line).collect::<String>())
    }

    /// Each link has a key of its own, which also says which end is the home.
    fn link(&self, public_key: &str, (home, reader): (&ClusterId, &ClusterId)) -> Option<Secret> {
        let peer = UnparsedPublicKey::new(&X25519, BASE64.decode(public_key).ok()?);
        let derive = |shared: &[u8]| {
            let mut hasher = blake3::Hasher::new_derive_key("syncline link between locations");
            hasher.update(shared).update(format!("{home}/{reader}").as_bytes());
            Ok(Secret::new(hasher.finalize().to_string()))
        };
        agreement::agree(&self.private, peer, (), derive).ok()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key() -> LocationKey {
        LocationKey::parse(&LocationKey::generate()).unwrap()
    }

    fn peer(cluster: &str, public_key: &str) -> Peer {
        Peer { cluster: cluster.to_owned().try_into().unwrap(), public_key: public_key.into() }
    }

    #[test]
    fn only_the_two_locations_agree_on_a_key_and_it_opens_one_link() {
        let (near, far, other) = (key(), key(), key());
        let home = Home { peer: peer("shop", near.public_key()), url: String::new() };
        let reader = peer("us", far.public_key());
        let list = near.access_list(&home.peer.cluster, [&reader]);
        let line = |key: &LocationKey, cluster| {
            format!("us={}\n", key.to_home(&peer(cluster, "").cluster, &home).unwrap().expose())
        };
        assert_eq!(list.expose(), line(&far, "us"));
        assert_ne!(list.expose(), line(&other, "us"));
        assert_ne!(list.expose(), line(&far, "asia"));
    }

    #[test]
    fn a_key_that_anyone_could_agree_with_opens_nothing() {
        let invalid = [peer("zero", &"A".repeat(43)), peer("short", "AAAA"), peer("text", "=\n")];
        assert_eq!(key().access_list(&invalid[0].cluster, &invalid).expose(), "");
    }
}
