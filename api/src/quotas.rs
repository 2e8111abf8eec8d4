//! Enforces a plan's limits on clusters and locations. An organisation's changes run one at a time,
//! so a count holds until the commit.

use sqlx::{PgConnection, query, query_as, query_scalar};
use syncline_model::cluster::{ClusterId, ClusterSpec};

use crate::access::OrgId;
use crate::pricing::plans::plan_by_id;
use crate::pricing::plans::{PLANS, Payment, Plan, PlanId};
use crate::{Api, Error};

const ANOTHER_FREE_CLUSTER: &str = "The Free plan allows one running cluster among all the \
    organisations that one person created or was handed, and another of them has it. Pause that \
    cluster, or upgrade to Pro under Billing.";

/// A cluster that is not paused. Its move and its read locations add more of these, of one name.
#[derive(Clone, sqlx::FromRow)]
pub struct Running {
    #[sqlx(try_from = "String")]
    pub id: ClusterId,
    pub name: String,
    #[sqlx(json)]
    pub spec: ClusterSpec,
    own_location: bool,
    read_location: bool,
}

/// Checks a cluster as this transaction has left it, before it is published. One that is paused
/// or deleted always passes, so there is always a way back under a limit. A new one competes with
/// all the others, and an old one with those that run.
pub async fn admit_cluster(api: &Api, tx: &mut PgConnection, id: &ClusterId) -> Result<(), Error> {
    if api.config.stripe.is_none() {
        return Ok(());
    }
    let select = query_as(
        "SELECT org_id, name, (
             SELECT count(DISTINCT name) FROM clusters o
             WHERE o.org_id = c.org_id AND removed_at IS NULL AND deleted_at IS NULL
                 AND (c.generation = 0 OR NOT spec @> $2))
         FROM clusters c WHERE id = $1",
    );
    let (org, name, count): (OrgId, String, i64) =
        select.bind(id.as_str()).bind(paused()).fetch_one(&mut *tx).await?;
    let halves = running(tx, org, Some(&name)).await?;
    if halves.is_empty() {
        return Ok(());
    }
    refusal(tx, org, &halves, count).await?.map_or(Ok(()), |why| Err(Error::Forbidden(why)))
}

pub async fn admit_location(api: &Api, tx: &mut PgConnection, org: OrgId) -> Result<(), Error> {
    if api.config.stripe.is_none() {
        return Ok(());
    }
    let plan = plan_by_id(plan_of(tx, org).await?);
    explain(plan, own_location_excess).map_or(Ok(()), |why| Err(Error::Forbidden(why)))
}

/// Lists the running clusters that do not fit the plan, each with the reason. The oldest fit first.
pub async fn over_limit(
    tx: &mut PgConnection,
    org: OrgId,
) -> Result<Vec<(Running, String)>, Error> {
    let all = running(tx, org, None).await?;
    let clusters: Vec<_> = all.chunk_by(|a, b| a.name == b.name).collect();
    let (mut kept, mut over) = (0, Vec::new());
    for halves in clusters {
        match refusal(tx, org, halves, kept + 1).await? {
            Some(why) => over.extend(halves.iter().map(|half| (half.clone(), why.clone()))),
            None => kept += 1,
        }
    }
    Ok(over)
}

pub async fn plan_of(tx: &mut PgConnection, org: OrgId) -> sqlx::Result<PlanId> {
    let select = query_scalar("SELECT plan FROM billing_accounts WHERE org_id = $1");
    Ok(select.bind(org).fetch_optional(tx).await?.unwrap_or_default())
}

fn paused() -> serde_json::Value {
    serde_json::json!({"paused": true})
}

/// Lists the organisation's running clusters, or those of one name, oldest first.
async fn running(
    tx: &mut PgConnection,
    org: OrgId,
    name: Option<&str>,
) -> sqlx::Result<Vec<Running>> {
    let select = query_as(
        "SELECT c.id, c.name, spec, kind = 'customer' AS own_location,
             home_id IS NOT NULL AS read_location
         FROM clusters c JOIN locations l ON l.id = location_id
         WHERE c.org_id = $1 AND c.name = coalesce($2, c.name)
             AND c.removed_at IS NULL AND c.deleted_at IS NULL AND NOT spec @> $3
         ORDER BY min(c.created_at) OVER (PARTITION BY c.name), c.name",
    );
    select.bind(org).bind(name).bind(paused()).fetch_all(tx).await
}

/// Says why a cluster may not run, if it may not. `count` is how many clusters there would be with
/// it.
async fn refusal(
    tx: &mut PgConnection,
    org: OrgId,
    halves: &[Running],
    count: i64,
) -> Result<Option<String>, Error> {
    let plan = plan_of(tx, org).await?;
    let is_moving = halves.iter().filter(|half| !half.read_location).count() > 1;
    let why = explain(plan_by_id(plan), |plan| {
        let of_a_half = halves.iter().find_map(|half| excess(plan, half, count));
        of_a_half.or_else(|| move_excess(plan).filter(|_| is_moving))
    });
    if why.is_none() && plan == PlanId::Free && owner_runs_another(tx, org).await? {
        return Ok(Some(ANOTHER_FREE_CLUSTER.into()));
    }
    Ok(why)
}

/// Whether another Free organisation of the same primary owner has a running cluster.
async fn owner_runs_another(tx: &mut PgConnection, org: OrgId) -> sqlx::Result<bool> {
    let lock = query(
        "SELECT pg_advisory_xact_lock(hashtextextended('founder ' || founder_id, 0))
         FROM orgs WHERE id = $1",
    );
    lock.bind(org).execute(&mut *tx).await?;
    let select = query_scalar(
        "SELECT EXISTS (
             SELECT FROM orgs o JOIN clusters c ON c.org_id = o.id
                 LEFT JOIN billing_accounts a ON a.org_id = o.id
             WHERE founder_id = (SELECT founder_id FROM orgs WHERE id = $1) AND o.id <> $1
                 AND coalesce(plan, 'free') = 'free'
                 AND c.removed_at IS NULL AND c.deleted_at IS NULL AND NOT spec @> $2)",
    );
    select.bind(org).bind(paused()).fetch_one(tx).await
}

/// The limit that the cluster exceeds, in words, if any.
fn excess(plan: &Plan, cluster: &Running, count: i64) -> Option<String> {
    let (limits, spec) = (&plan.limits, &cluster.spec);
    let counted = |count: i64, what| format!("{count} {what}{}", if count == 1 { "" } else { "s" });
    if count > limits.clusters {
        Some(counted(limits.clusters, "cluster"))
    } else if !limits.sizes.contains(&spec.size) {
        let sizes: Vec<_> = limits.sizes.iter().map(|size| size.as_str()).collect();
        Some(format!("only {} clusters", sizes.join(" and ")))
    } else if spec.workers.max > limits.workers {
        Some(format!("{} in a cluster", counted(limits.workers.into(), "worker")))
    } else if spec.standby && plan.payment == Payment::None {
        Some("no standby coordinator".into())
    } else if cluster.read_location && plan.payment == Payment::None {
        Some("no read location".into())
    } else {
        own_location_excess(plan).filter(|_| cluster.own_location)
    }
}

/// The limit on moves. A move has no deadline, so on a free plan it would give a second cluster for
/// nothing.
fn move_excess(plan: &Plan) -> Option<String> {
    (plan.payment == Payment::None)
        .then(|| "a move only if the cluster is paused until it is finished or called off".into())
}

fn own_location_excess(plan: &Plan) -> Option<String> {
    (!plan.limits.own_locations).then(|| "no location of your own".into())
}

/// Words a refusal: the limit, and the cheapest plan without it.
fn explain(plan: &Plan, excess: impl Fn(&Plan) -> Option<String>) -> Option<String> {
    let allowed = excess(plan)?;
    let way_up = match PLANS.plans.iter().find(|plan| excess(plan).is_none()) {
        Some(Plan { payment: Payment::Card, title, .. }) => {
            format!("Upgrade to {title} under Billing.")
        }
        Some(Plan { title, .. }) => format!("Ask the service's staff for {title}."),
        None => "No plan allows more.".into(),
    };
    Some(format!("The {} plan allows {allowed}. {way_up}", plan.title))
}
