//! The rollout controller. Each step is one transaction, so any API instance can take the next.

use sqlx::PgConnection;

use super::rules::{
    self, MemberAction, RolloutMember, RolloutRecord, Step, Target, Verdict, input,
};
use super::{Channel, State, store, targets};
use crate::mailer::Mail;
use crate::{Api, Error, events, mail, revisions};

/// Takes one step of every unfinished rollout. One that fails holds up no other.
pub async fn advance(api: &Api) -> Result<(), Error> {
    let mut outcome = Ok(());
    for id in store::unfinished(&api.db).await? {
        outcome = outcome.and(step(api, id).await);
    }
    outcome
}

async fn step(api: &Api, id: i64) -> Result<(), Error> {
    let mut tx = api.db.begin().await?;
    let Some((channel, rollout)) = store::claim(&mut tx, id).await? else { return Ok(()) };
    let completed = store::completed(&mut *tx).await?;
    let leads = |candidate: &Channel| match rollout.progress.state.is_in_waves() {
        true => *candidate == channel,
        false => {
            input::current(&completed, *candidate).is_some_and(|current| current.rollout == id)
        }
    };
    let channels: Vec<_> = Channel::ALL.into_iter().filter(leads).collect();
    let clusters = targets::load(&mut tx, &rollout, &channels).await?;
    if channels.is_empty() && clusters.is_empty() {
        store::finish(&mut tx, id).await?;
    }
    let any_location_online = targets::any_location_online(&mut tx).await?;
    let Step { progress, changes, waiting } =
        rules::step(&rollout, &clusters, any_location_online, store::now(&mut tx).await?);
    store::set_progress(&mut tx, id, &progress, Some(waiting as i64)).await?;
    if progress.state == State::Halted && rollout.progress.state != State::Halted {
        let mail = Mail {
            subject: format!("The rollout of {} on {channel} has halted", rollout.release.version),
            body: format!(
                "{}\n\nIts clusters are returning. For more, run: syncline releases show {id}",
                progress.reason.unwrap_or_default()
            ),
        };
        mail::queue_for_staff(api, &mut tx, mail).await?;
    }
    apply(&mut tx, &rollout, &clusters, &changes).await?;
    Ok(tx.commit().await?)
}

/// Stores a step's changes. A cluster that its owner is changing is left to the next step.
async fn apply(
    tx: &mut PgConnection,
    rollout: &RolloutRecord,
    clusters: &[Target],
    changes: &[(usize, MemberAction, RolloutMember)],
) -> Result<(), Error> {
    if changes.is_empty() {
        return Ok(());
    }
    let changes = changes.iter().map(|(at, action, member)| (&clusters[*at], *action, member));
    let (notes, orders): (Vec<_>, Vec<_>) =
        changes.partition(|change| change.1 == MemberAction::Record);
    let notes: Vec<_> = notes.iter().map(|(cluster, _, member)| (&cluster.id, *member)).collect();
    targets::note(tx, rollout.id, &notes).await?;

    let ordered: Vec<_> = orders.iter().map(|order| order.0).collect();
    let locked = targets::lock_unchanged(tx, &ordered).await?;
    let mut places = Vec::new();
    for (cluster, action, member) in orders {
        if !locked.contains(cluster.id.as_str()) {
            continue;
        }
        let (release, kind) = match action {
            MemberAction::RollBack => (member.previous.as_ref(), "rolled_back"),
            _ => (Some(&rollout.release), "upgrading"),
        };
        targets::save(tx, rollout.id, &cluster.id, member).await?;
        targets::assign(tx, &cluster.id, release).await?;
        events::add(tx, &cluster.id, kind, &explain(rollout, member)).await?;
        places.push((cluster.location.id, cluster.id.clone()));
    }
    let ids = Vec::from_iter(places.iter().map(|(_, id)| id.as_str()));
    let read_locations = revisions::lock_peers(tx, &ids).await?;
    places.extend(read_locations);
    Ok(revisions::publish_each(tx, places).await?)
}

/// Words the event for the cluster's owner, who must learn nothing of other tenants.
fn explain(rollout: &RolloutRecord, member: &RolloutMember) -> String {
    let version = &rollout.release.version;
    let previous = member.previous.as_ref().map_or("its previous version", |it| &it.version);
    match (member.returned, member.verdict) {
        (false, _) => format!("Upgrading from {previous} to {version}."),
        (true, Verdict::Failed) => {
            let gate = member.failure.as_deref().unwrap_or_default();
            format!("Returning to {previous}, because {version} failed a gate here. {gate}")
        }
        (true, _) => format!("Returning to {previous}, because {version} was withdrawn."),
    }
}
