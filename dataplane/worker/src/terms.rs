//! What a worker in a read location does differently.

use syncline_coordinator_api::Terms;
use syncline_shard::Keys;
use tokio::sync::watch;

/// Why a worker whose terms have expired turns clients away.
pub(crate) const EXPIRED: &str = "This location has been cut off from the database for too long.";

/// Signs cookies with the home location's key, whenever the link brings one.
pub(crate) async fn adopt_cookie_keys(mut terms: watch::Receiver<Terms>, keys: Keys) {
    let own = keys.secret();
    loop {
        keys.replace(terms.borrow_and_update().cookie_key.unwrap_or(own));
        if terms.changed().await.is_err() {
            return;
        }
    }
}
