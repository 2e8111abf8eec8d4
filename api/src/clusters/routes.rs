use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::{Cluster, ClusterChange, ClusterList, ClusterName, NewCluster};
use crate::access::Caller;
use crate::http::{Body, Path, Problem};
use crate::{Api, Error};

pub fn router() -> OpenApiRouter<Api> {
    let collection = routes!(create_cluster, list_clusters);
    let one = routes!(get_cluster, update_cluster, delete_cluster);
    OpenApiRouter::new().routes(collection).routes(one)
}

/// Create a cluster.
#[utoipa::path(post, path = "/v1/orgs/{org}/clusters", tag = "clusters", security(("user" = [])),
    params(("org" = String, Path)), request_body = NewCluster,
    responses((status = 201, body = Cluster), Problem))]
async fn create_cluster(
    State(api): State<Api>,
    caller: Caller,
    Path(org): Path<String>,
    Body(request): Body<NewCluster>,
) -> Result<(StatusCode, Json<Cluster>), Error> {
    Ok((StatusCode::CREATED, Json(super::create(&api, &caller, &org, request).await?)))
}

/// List the organisation's clusters.
#[utoipa::path(get, path = "/v1/orgs/{org}/clusters", tag = "clusters", security(("user" = [])),
    params(("org" = String, Path)), responses((status = 200, body = ClusterList), Problem))]
async fn list_clusters(
    State(api): State<Api>,
    caller: Caller,
    Path(org): Path<String>,
) -> Result<Json<ClusterList>, Error> {
    super::list(&api, &caller, &org).await.map(Json)
}

/// Read a cluster.
///
/// A deleted cluster gives 404, or 410 with the SQL to run if its database could not be cleaned.
#[utoipa::path(get, path = "/v1/orgs/{org}/clusters/{name}", tag = "clusters",
    security(("user" = [])), params(ClusterName),
    responses((status = 200, body = Cluster), Problem))]
async fn get_cluster(
    State(api): State<Api>,
    caller: Caller,
    Path(at): Path<ClusterName>,
) -> Result<Json<Cluster>, Error> {
    super::get(&api, &caller, &at).await.map(Json)
}

/// Change a cluster.
#[utoipa::path(patch, path = "/v1/orgs/{org}/clusters/{name}", tag = "clusters",
    security(("user" = [])), params(ClusterName), request_body = ClusterChange,
    responses((status = 200, body = Cluster), Problem))]
async fn update_cluster(
    State(api): State<Api>,
    caller: Caller,
    Path(at): Path<ClusterName>,
    Body(change): Body<ClusterChange>,
) -> Result<Json<Cluster>, Error> {
    super::update(&api, &caller, &at, change).await.map(Json)
}

/// Delete a cluster, with its slot and publication.
#[utoipa::path(delete, path = "/v1/orgs/{org}/clusters/{name}", tag = "clusters",
    security(("user" = [])), params(ClusterName),
    responses((status = 202, body = Cluster), Problem))]
async fn delete_cluster(
    State(api): State<Api>,
    caller: Caller,
    Path(at): Path<ClusterName>,
) -> Result<(StatusCode, Json<Cluster>), Error> {
    Ok((StatusCode::ACCEPTED, Json(super::delete(&api, &caller, &at).await?)))
}
