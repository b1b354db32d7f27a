//! Webhooks.

use std::sync::Arc;

use axum::extract::State;
use axum::{Extension, Json};
use forkyard_tenancy::Webhooks;
use forkyard_wire::{
    DeliveryList, DeliveryQuery, NewWebhookReply, PageQuery, Role, WebhookId, WebhookList, WebhookReply,
    WebhookRequest,
};
use utoipa_axum::routes;

use crate::auth::Caller;
use crate::error::Answer;
use crate::extract::{Body, Path, Query};
use crate::router::{Routes, route};
use crate::spec::{AuditAs, Repeat};

pub fn routes() -> Routes {
    Routes::new([
        route(routes!(list), Role::Admin, AuditAs::Routine, Repeat::Allowed),
        route(routes!(create), Role::Admin, AuditAs::Write("webhook.create"), Repeat::Allowed),
        route(routes!(delete), Role::Admin, AuditAs::Write("webhook.delete"), Repeat::Allowed)
            .may_use_reserve(),
        route(routes!(deliveries), Role::Admin, AuditAs::Routine, Repeat::Allowed),
    ])
}

/// List the project's webhooks, without their secrets.
#[utoipa::path(get, path = "/forkyard/v1/webhooks", responses((status = OK, body = WebhookList)))]
async fn list(State(webhooks): State<Arc<Webhooks>>, Extension(project): Caller) -> Answer<WebhookList> {
    Ok(Json(WebhookList { webhooks: webhooks.list(&project).await? }))
}

/// Have the project's events sent to a URL from now on.
#[utoipa::path(post, path = "/forkyard/v1/webhooks", request_body = WebhookRequest, responses((status = OK, body = NewWebhookReply)))]
async fn create(
    State(webhooks): State<Arc<Webhooks>>,
    Extension(project): Caller,
    Body(request): Body<WebhookRequest>,
) -> Answer<NewWebhookReply> {
    Ok(Json(webhooks.create(project, request).await?))
}

/// Delete a webhook, with its deliveries.
#[utoipa::path(delete, path = "/forkyard/v1/webhooks/{webhookId}", responses((status = OK, body = WebhookReply)))]
async fn delete(
    State(webhooks): State<Arc<Webhooks>>,
    Extension(project): Caller,
    Path(id): Path<WebhookId>,
) -> Answer<WebhookReply> {
    Ok(Json(WebhookReply { webhook: webhooks.delete(project, id).await? }))
}

/// List a webhook's deliveries, by default the newest first.
#[utoipa::path(
    get,
    path = "/forkyard/v1/webhooks/{webhookId}/deliveries",
    params(DeliveryQuery, PageQuery),
    responses((status = OK, body = DeliveryList)),
)]
async fn deliveries(
    State(webhooks): State<Arc<Webhooks>>,
    Extension(project): Caller,
    Path(id): Path<WebhookId>,
    Query(query): Query<DeliveryQuery>,
    Query(page): Query<PageQuery>,
) -> Answer<DeliveryList> {
    Ok(Json(webhooks.deliveries(&project, &id, &query, &page).await?))
}
