//! Webhooks.

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_wire::{
    DeliveryList, DeliveryQuery, NewWebhookReply, PageQuery, WebhookId, WebhookList, WebhookReply,
    WebhookRequest,
};
use utoipa_axum::routes;

use super::Routes;
use crate::Shared;
use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::{Body, Path, Query};

pub fn routes() -> Routes {
    Routes::new().routes(routes!(list, create)).routes(routes!(delete)).routes(routes!(deliveries))
}

/// List the project's webhooks, without their secrets.
#[utoipa::path(get, path = "/forkyard/v1/webhooks", responses((status = OK, body = WebhookList)))]
async fn list(State(control): State<Shared>, Extension(project): Caller) -> Answer<WebhookList> {
    Ok(Json(WebhookList { webhooks: control.webhooks(&project).await? }))
}

/// Have the project's events sent to a URL from now on.
#[utoipa::path(post, path = "/forkyard/v1/webhooks", request_body = WebhookRequest, responses((status = OK, body = NewWebhookReply)))]
async fn create(
    State(control): State<Shared>,
    Extension(project): Caller,
    Body(request): Body<WebhookRequest>,
) -> Answer<NewWebhookReply> {
    Ok(Json(control.create_webhook(project, request).await?))
}

/// Delete a webhook, with its deliveries.
#[utoipa::path(delete, path = "/forkyard/v1/webhooks/{webhookId}", responses((status = OK, body = WebhookReply)))]
async fn delete(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(id): Path<WebhookId>,
) -> Answer<WebhookReply> {
    Ok(Json(WebhookReply { webhook: control.delete_webhook(project, id).await? }))
}

/// List a webhook's deliveries, by default the newest first.
#[utoipa::path(
    get,
    path = "/forkyard/v1/webhooks/{webhookId}/deliveries",
    params(DeliveryQuery, PageQuery),
    responses((status = OK, body = DeliveryList)),
)]
async fn deliveries(
    State(control): State<Shared>,
    Extension(project): Caller,
    Path(id): Path<WebhookId>,
    Query(query): Query<DeliveryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<DeliveryList> {
    Ok(Json(control.deliveries(&project, &id, &query, &page).await?))
}
