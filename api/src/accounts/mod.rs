//! Signing up and signing in.

mod passwords;
pub(crate) mod routes;
mod rules;
mod store;

use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use syncline_model::Secret;
use utoipa::ToSchema;

pub(crate) use passwords::Passwords;

use crate::access::Role;
use crate::error::Faults;
use crate::{Api, Error, names, token};

const SESSION_DAYS: i32 = 30;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct SignUp {
    pub email: String,
    pub password: Secret,
    /// The name of a new organisation, which this user will own.
    pub org: String,
}

#[derive(Deserialize, ToSchema)]
pub struct SignIn {
    pub email: String,
    pub password: Secret,
}

#[derive(Serialize, ToSchema)]
pub struct Session {
    /// For `Authorization: Bearer`.
    pub token: Secret,
}

/// Creates a user and their organisation, and signs them in without confirming the address.
pub async fn sign_up(api: &Api, request: SignUp) -> Result<Session, Error> {
    let mut faults = Faults::default();
    let email = faults.check("email", rules::email(&request.email));
    faults.check("password", rules::password(request.password.expose()));
    let org = faults.check("org", names::normalise(&request.org));
    faults.finish(())?;

    let password_hash = api.passwords.hash(request.password).await?;
    let mut tx = api.db.begin().await?;
    let user = store::insert_user(&mut tx, &email, &password_hash).await?.ok_or_else(|| {
        Error::Conflict("This address has an account. Sign in at /v1/login.".into())
    })?;
    let org = store::insert_org(&mut tx, &org).await?.ok_or_else(|| {
        Error::Conflict(format!("The organisation name `{org}` is taken. Choose another."))
    })?;
    store::insert_member(&mut tx, org, user, Role::Owner).await?;
    let session = open_session(&mut tx, user).await?;
    tx.commit().await?;
    Ok(session)
}

pub async fn sign_in(api: &Api, request: SignIn) -> Result<Session, Error> {
    let found = match rules::email(&request.email) {
        Ok(email) => store::find_user(&api.db, &email).await?,
        Err(_) => None,
    };
    let (user, password_hash) = found.unzip();
    let matches = api.passwords.verify(request.password, password_hash).await?;
    let user = user.filter(|_| matches);
    let user = user.ok_or(Error::Unauthenticated("The address or the password is wrong."))?;
    open_session(&mut *api.db.acquire().await?, user).await
}

async fn open_session(db: &mut PgConnection, user: i64) -> Result<Session, Error> {
    let token = token::generate("sls");
    store::insert_session(db, user, &token::hash(&token), SESSION_DAYS).await?;
    Ok(Session { token })
}
