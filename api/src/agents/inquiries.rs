//! Asks a location something, although only its agent makes calls: the question rides on the
//! agent's poll, and the answer comes back through whichever copy of the API it reaches.

use std::time::Duration;

use syncline_model::agent::{Answer, Topic};
use syncline_model::cluster::ClusterId;

use super::{Agent, store};
use crate::wakeups::Subject;
use crate::{Api, Error, locations};

const PATIENCE: Duration = Duration::from_secs(15);

/// `None` if the location declines.
pub async fn ask(
    api: &Api,
    location: i64,
    cluster: &ClusterId,
    topic: Topic,
) -> Result<Option<String>, Error> {
    let mut tx = api.db.begin().await?;
    let revision = locations::store::next_revision(&mut tx, location).await?;
    let id = store::insert_inquiry(&mut tx, location, revision, cluster, topic, PATIENCE).await?;
    let mut wakeup = api.wakeups.subscribe(Subject::Answer(id));
    tx.commit().await?;
    let wait = async {
        while wakeup.changed().await.is_ok() {
            if let Some(answer) = store::take_answer(&api.db, id).await? {
                return Ok(answer);
            }
        }
        Ok(None)
    };
    let late = |_| Error::Unavailable("The cluster's location did not answer in time.".into());
    tokio::time::timeout(PATIENCE, wait).await.map_err(late)?
}

/// Ignores an answer that nobody waits for any more.
pub async fn answer(api: &Api, agent: &Agent, answer: Answer) -> Result<(), Error> {
    let text = answer.text.map(|text| text.replace('\0', ""));
    if store::set_answer(&api.db, agent, answer.inquiry, text).await? {
        Subject::Answer(answer.inquiry).announce(&api.db).await?;
    }
    Ok(())
}
