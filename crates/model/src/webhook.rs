//! Webhooks, which are sent a project's events, and the state of their deliveries.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use url::Url;
use utoipa::{IntoParams, ToSchema};

use crate::check::{self, require};
use crate::{ApiError, Event, EventType, Pagination, WebhookId};

const MAX_URL_BYTES: usize = 2048;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct WebhookRequest {
    /// By HTTP or HTTPS.
    pub url: String,
    /// By default all, including those that later releases add.
    pub types: Option<Vec<EventType>>,
}

impl WebhookRequest {
    /// Checks the request, and gives its URL.
    pub fn parse(&self) -> Result<Url, ApiError> {
        let some = self.types.as_ref().is_none_or(|types| !types.is_empty());
        require(some, "types", "give at least one, or leave it out for all")?;
        check::text("url", &self.url, MAX_URL_BYTES)?;
        let url = Url::parse(&self.url).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        let url = url.ok_or_else(|| ApiError::invalid("url", "write it as https://host/path"))?;
        let anonymous = url.username().is_empty() && url.password().is_none();
        require(anonymous, "url", "it cannot have a user or a password; verify the signature instead")?;
        Ok(url)
    }
}

#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Webhook {
    pub id: WebhookId,
    pub url: String,
    /// Absent if it is sent all.
    pub types: Option<Vec<EventType>>,
    pub created_at: u64,
    /// When its receiver answered 410, after which it is sent nothing.
    pub disabled_at: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct NewWebhookReply {
    pub webhook: Webhook,
    /// What its deliveries are signed with. It is never shown again.
    pub secret: String,
}

/// One event on its way to one webhook, from its first attempt on.
#[skip_serializing_none]
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct Delivery {
    /// The header `webhook-id`, which is the same in every attempt.
    pub id: String,
    pub event: Event,
    pub state: DeliveryState,
    pub attempts: u32,
    pub last_attempt_at: u64,
    pub next_attempt_at: Option<u64>,
    /// What the receiver answered last, if it did.
    pub status: Option<u16>,
    /// Or else why there was no answer.
    pub error: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DeliveryState {
    Delivered,
    Retrying,
    /// Its last attempt has failed, or its webhook is disabled.
    Failed,
}

impl fmt::Display for DeliveryState {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(formatter)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct DeliveryList {
    pub deliveries: Vec<Delivery>,
    pub pagination: Pagination,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub struct DeliveryQuery {
    #[param(inline)]
    pub state: Option<DeliveryState>,
}
