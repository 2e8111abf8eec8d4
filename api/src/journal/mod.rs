//! The journal of access, which keeps a restore from bringing back what was withdrawn.
//!
//! It has an [`Entry`] for each account, organisation and location whose access changed lately.
//! Regions keep it in encrypted pages, and hand those back to a restored database, which then takes
//! every entry that is later than its own.

mod entry;
mod replay;
mod store;

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use syncline_model::Secret;
use syncline_model::agent::JournalPage;

use crate::{Api, Error, revisions, token};
use entry::Entry;
pub use store::forget_old;

/// A page is cut to this many bytes, oldest entries first, so that it fits in a request.
const PAGE_BYTES: i64 = 500_000;
/// Twice the longest that an agent waits between two tries.
const FIRST_WORD: Duration = Duration::from_secs(20);

/// Has the regions read the pages that have changed. It locks them before it claims a change, as
/// whoever makes one may have.
pub async fn announce(api: &Api) -> Result<(), Error> {
    let mut tx = api.db.begin().await?;
    let mut revisions = Vec::new();
    for region in store::regions_with_news(&mut tx).await? {
        revisions.push((region, revisions::next(&mut tx, region).await?));
    }
    if revisions.is_empty() {
        return Ok(());
    }
    let pages = store::claim_changed_pages(&mut tx).await?;
    for (region, revision) in revisions {
        store::set_revision(&mut tx, region, &pages, revision).await?;
    }
    Ok(tx.commit().await?)
}

/// The pages that a location must hear in a range of its revisions. A full read gets all of them.
pub async fn pages(api: &Api, location: i64, range: (i64, i64)) -> Result<Vec<JournalPage>, Error> {
    let keyring = &api.config.keyring;
    let mut pages = Vec::new();
    for number in store::due_pages(&api.db, location, range).await? {
        let entries = store::entries(&api.db, number, PAGE_BYTES).await?;
        let content = serde_json::to_string(&entries).map_err(Error::internal)?;
        let digest = token::hash(&Secret::new(content + &keyring.current_key_id()));
        let sealed = BASE64_STANDARD.encode(keyring.seal_for(&purpose(number), &entries)?);
        pages.push(JournalPage { number, digest: token::encode(&digest), sealed });
    }
    Ok(pages)
}

/// Takes the entries that this database lacks. False if no key opens one of the pages.
pub async fn restore(api: &Api, pages: &[JournalPage]) -> Result<bool, Error> {
    for JournalPage { number, sealed, .. } in pages {
        let sealed = BASE64_STANDARD.decode(sealed).unwrap_or_default();
        let entries: Option<Vec<Entry>> = api.config.keyring.open_for(&purpose(*number), sealed);
        let Some(entries) = entries else { return Ok(false) };
        for entry in store::keep_news(&api.db, entries).await? {
            replay::apply(api, &entry).await?;
        }
    }
    Ok(true)
}

/// Lets people in. If no region has been heard from lately, this database may be a backup, so they
/// first wait until one has agreed with it, or has had the time to.
pub async fn admit_people(api: &Api) -> Result<(), Error> {
    let Some(started) = store::now_if_regions_are_silent(&api.db).await? else {
        api.caught_up.cancel();
        return Ok(());
    };
    let api = api.clone();
    tokio::spawn(async move {
        let agreement = async {
            while !store::has_agreed_since(&api.db, started).await.unwrap_or(false) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        api.stop.run_until_cancelled(tokio::time::timeout(FIRST_WORD, agreement)).await;
        api.caught_up.cancel();
    });
    Ok(())
}

fn purpose(page: i32) -> String {
    format!("journal/{page}")
}
