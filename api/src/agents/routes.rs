use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use syncline_model::agent::{
    DESIRED_PATH, DesiredState, ENROL_PATH, Enrolment, Poll, REPORT_PATH, Report,
};
use utoipa_axum::router::OpenApiRouter;
use utoipa_axum::routes;

use super::Agent;
use crate::http::{Body, Problem, Query};
use crate::{Api, Error};

pub fn router() -> OpenApiRouter<Api> {
    OpenApiRouter::new().routes(routes!(enrol)).routes(routes!(desired)).routes(routes!(report))
}

/// Exchange a single-use token for a place as a location's agent.
#[utoipa::path(post, path = ENROL_PATH, tag = "agents", request_body = Enrolment,
    responses((status = 204), Problem))]
async fn enrol(
    State(api): State<Api>,
    Body(enrolment): Body<Enrolment>,
) -> Result<StatusCode, Error> {
    super::enrol(&api, enrolment).await.map(|()| StatusCode::NO_CONTENT)
}

/// Wait for changes to the location's clusters.
#[utoipa::path(get, path = DESIRED_PATH, tag = "agents", security(("agent" = [])), params(Poll),
    responses((status = 200, body = DesiredState), Problem))]
async fn desired(
    State(api): State<Api>,
    agent: Agent,
    Query(poll): Query<Poll>,
) -> Result<Json<DesiredState>, Error> {
    super::desired(&api, &agent, poll).await.map(Json)
}

/// Say how the location's clusters are doing.
#[utoipa::path(post, path = REPORT_PATH, tag = "agents", security(("agent" = [])),
    request_body = Report, responses((status = 204), Problem))]
async fn report(
    State(api): State<Api>,
    agent: Agent,
    Body(report): Body<Report>,
) -> Result<StatusCode, Error> {
    super::report(&api, &agent, report).await.map(|()| StatusCode::NO_CONTENT)
}
