//! Enrols and authenticates agents, by their Ed25519 public keys.

use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde_json::json;
use syncline_model::Secret;
use syncline_model::agent::{AUDIENCE, Claims, Enrolment, MAX_TOKEN_SECONDS};

use super::{is_public_key, store};
use crate::audit::{self, Entry};
use crate::{Api, Error, token};

pub const NOT_ENROLLED: Error =
    Error::Unauthenticated("This agent's key belongs to no location. Enrol it with a new token.");

const RETIRED: &str = "This key was revoked or replaced, and never works again. Upgrade the \
    operator, which then makes a new one. Or delete the Secret syncline-agent and restart it.";

/// An agent whose signature was checked. It reaches only its own location's rows.
pub struct Agent {
    pub(super) location: i64,
    pub(super) key: String,
}

impl Agent {
    pub async fn authenticate(api: &Api, jwt: &Secret) -> Result<Self, Error> {
        let key = signer(jwt.expose()).ok_or(Error::Unauthenticated(
            "The agent's token is malformed or out of date. Check the agent's clock.",
        ))?;
        let location = store::find_location(&api.db, &key).await?.ok_or(NOT_ENROLLED)?;
        Ok(Self { location, key })
    }
}

/// Exchanges an enrolment token for the agent's place. Its key replaces the location's earlier one,
/// which never works again.
///
/// A good token with a retired key gets 410 and is not spent, so the agent can bring a new key.
pub async fn enrol(api: &Api, enrolment: Enrolment) -> Result<(), Error> {
    if !is_public_key(&enrolment.public_key) {
        return Err(Error::invalid("public_key", "give 32 bytes in unpadded base64url"));
    }
    let mut tx = api.db.begin().await?;
    match store::enrol(&mut tx, &token::hash(&enrolment.token), &enrolment.public_key).await {
        Ok(Some((name, org))) => {
            // Check only after the update, which waits for any revocation that is under way.
            if store::is_retired(&mut tx, &enrolment.public_key).await? {
                tx.rollback().await?;
                return Err(Error::Gone(RETIRED.into()));
            }
            let entry =
                Entry::new("location.enrolled", &name).with(json!({"key": enrolment.public_key}));
            audit::record(&mut tx, org, &format!("the agent of {name}"), entry).await?;
            Ok(tx.commit().await?)
        }
        Ok(None) => Err(Error::Unauthenticated(
            "The enrolment token is unknown, used or expired. Make a new one.",
        )),
        Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
            Err(Error::Conflict("This key belongs to another location. Make a new one.".into()))
        }
        Err(error) => Err(error.into()),
    }
}

/// Verifies a short-lived JWT, and returns the public key that signed it.
fn signer(jwt: &str) -> Option<String> {
    let key = jsonwebtoken::decode_header(jwt).ok()?.kid.filter(|key| is_public_key(key))?;
    let mut validation = Validation::new(Algorithm::EdDSA);
    validation.set_audience(&[AUDIENCE]);
    let verifier = DecodingKey::from_ed_components(&key).ok()?;
    let claims = jsonwebtoken::decode::<Claims>(jwt, &verifier, &validation).ok()?.claims;
    (claims.exp <= jsonwebtoken::get_current_timestamp() + MAX_TOKEN_SECONDS).then_some(key)
}
