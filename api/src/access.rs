//! Who is calling, and what they may do in an organisation.

use syncline_model::Secret;

use crate::{Api, Error, names, token};

/// Each role may do all that the ones before it may.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, sqlx::Type)]
#[sqlx(type_name = "member_role", rename_all = "lowercase")]
pub enum Role {
    Viewer,
    Developer,
    Admin,
    Owner,
}

/// Someone whose credentials were checked.
pub struct Caller {
    user_id: i64,
}

/// An organisation that the caller may act in. Tenants' rows are reached only through one.
#[derive(Clone, Copy, sqlx::Type)]
#[sqlx(transparent)]
pub(crate) struct OrgId(i64);

impl Caller {
    pub async fn authenticate(api: &Api, token: &Secret) -> Result<Self, Error> {
        sqlx::query_scalar(
            "SELECT user_id FROM sessions WHERE token_hash = $1 AND expires_at > now()",
        )
        .bind(token::hash(token))
        .fetch_optional(&api.db)
        .await?
        .map(|user_id| Self { user_id })
        .ok_or(Error::Unauthenticated("The token is unknown or has expired. Sign in again."))
    }

    /// Outsiders get the same answer whether or not the organisation exists.
    pub(crate) async fn require(&self, api: &Api, org: &str, needed: Role) -> Result<OrgId, Error> {
        let unknown = || Error::NotFound("You belong to no organisation of this name.".into());
        let (org, role): (OrgId, Role) = sqlx::query_as(
            "SELECT orgs.id, role FROM orgs JOIN members ON org_id = orgs.id
             WHERE name = $1 AND user_id = $2",
        )
        .bind(names::normalise(org).map_err(|_| unknown())?)
        .bind(self.user_id)
        .fetch_optional(&api.db)
        .await?
        .ok_or_else(unknown)?;
        if role < needed {
            let detail = format!("This needs the role {needed:?}, and yours is {role:?}.");
            return Err(Error::Forbidden(detail));
        }
        Ok(org)
    }
}
