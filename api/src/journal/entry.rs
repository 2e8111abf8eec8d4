//! What the journal says of one subject. Regions store these, so a new field needs a default.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::access::Role;

#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub id: i64,
    /// When its access last changed.
    pub at: Timestamp,
    #[serde(flatten)]
    pub subject: Subject,
}

/// A restored database gives lost ids out again, so each has something more to be known by.
#[derive(Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Subject {
    User {
        created_at: Timestamp,
        /// `None` if the account was deleted.
        account: Option<Account>,
    },
    Org(Org),
    Location {
        name: String,
        org: Option<i64>,
        agent_key: Option<String>,
    },
}

#[derive(Serialize, Deserialize)]
pub struct Account {
    pub email: String,
    pub confirmed: bool,
    pub password_hash: Option<String>,
    pub staff: bool,
    /// The row of `second_factors`.
    pub second_factor: Option<Value>,
}

#[derive(Serialize, Deserialize)]
pub struct Org {
    pub created_at: Timestamp,
    pub deleted: bool,
    pub jurisdictions: Vec<String>,
    pub require_second_factor: bool,
    /// The reason of the staff's suspension. Billing works its own out again.
    pub suspension: Option<String>,
    pub members: Vec<Member>,
    /// Those that work. A key is known by its id and the time that it was made.
    pub api_keys: Vec<(i64, Timestamp)>,
    pub webhooks: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Member {
    pub id: i64,
    pub created_at: Timestamp,
    pub role: Role,
    pub email: String,
}
