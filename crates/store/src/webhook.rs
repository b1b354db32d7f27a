//! Webhooks and their deliveries.

use forkyard_model::{Delivery, DeliveryState, EventType, ProjectId, SortOrder, WebhookId};
use serde::{Deserialize, Serialize};

use crate::statement::Value;
use crate::{Error, Page, PageRequest, Record, Sealed, Store};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WebhookRecord {
    pub id: WebhookId,
    pub project: ProjectId,
    /// Its URL, which is often a secret too, with its signing key. Sealed to the id.
    pub target: Sealed,
    /// Empty for all.
    pub kinds: Vec<EventType>,
    /// The project's last event before it was made.
    pub after: u64,
    pub created_at: u64,
    /// When its receiver answered 410.
    pub disabled_at: Option<u64>,
    /// Its receiver has asked to be left alone until then.
    pub paused_until: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DeliveryRecord {
    pub webhook: WebhookId,
    pub delivery: Delivery,
}

impl Record for WebhookRecord {
    const TABLE: &'static str = "webhooks";
    type Id = WebhookId;

    fn id(&self) -> &WebhookId {
        &self.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![("project", Value::text(&self.project)), ("created_at", Value::number(self.created_at))]
    }
}

impl Record for DeliveryRecord {
    const TABLE: &'static str = "deliveries";
    type Id = str;

    fn id(&self) -> &str {
        &self.delivery.id
    }

    fn columns(&self) -> Vec<(&'static str, Value)> {
        vec![
            ("webhook", Value::text(&self.webhook)),
            ("event", Value::number(self.delivery.event.id)),
            ("state", Value::Text(self.delivery.state.to_string())),
            ("due_at", Value::number(self.delivery.next_attempt_at.unwrap_or(0))),
        ]
    }
}

impl Store {
    pub async fn webhooks(&self, project: &ProjectId) -> Result<Vec<WebhookRecord>, Error> {
        self.select().equal("project", project).sorted("created_at", SortOrder::Asc).all().await
    }

    /// In the order of their events.
    pub async fn deliveries(
        &self,
        webhook: &WebhookId,
        state: Option<DeliveryState>,
        page: PageRequest<'_>,
    ) -> Result<Page<DeliveryRecord>, Error> {
        let select = self.select().equal("webhook", webhook);
        state
            .iter()
            .fold(select, |select, state| select.equal("state", state.to_string()))
            .page("event", page)
            .await
    }

    /// The delivery of the latest event that has had an attempt.
    pub async fn last_delivery(&self, webhook: &WebhookId) -> Result<Option<DeliveryRecord>, Error> {
        self.select().equal("webhook", webhook).sorted("event", SortOrder::Desc).first().await
    }

    /// The delivery that is the next to be tried again.
    pub async fn next_retry(&self, webhook: &WebhookId) -> Result<Option<DeliveryRecord>, Error> {
        self.select()
            .equal("webhook", webhook)
            .filter("due_at > 0", [])
            .sorted("due_at", SortOrder::Asc)
            .first()
            .await
    }
}
