//! Making, listing and deleting webhooks. Each has a task of its own, so a slow receiver holds up no other.

mod courier;
mod signature;

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use forkyard_gateway::FetchError;
use forkyard_store::{Batch, Notice, Project, Store, WebhookRecord};
use forkyard_wire::{
    ApiError, Code, DeliveryList, DeliveryQuery, NewWebhookReply, PageQuery, ProjectId, Webhook, WebhookId,
    WebhookRequest,
};
use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;
use tokio_util::task::AbortOnDropHandle;

use self::courier::Courier;
use self::signature::SigningKey;
use crate::error::{Result, refuse};
use crate::lists::{page_request, show};
use crate::locks::ClusterLocks;
use crate::{Control, clock};

const MAX_WEBHOOKS: usize = 16;

#[derive(Debug)]
pub(crate) struct Couriers {
    /// Absent while the deliveries are not this process's to make.
    running: Mutex<Option<HashMap<WebhookId, AbortOnDropHandle<Infallible>>>>,
    /// Held while a project's webhooks are counted and changed.
    changing: ClusterLocks<ProjectId>,
}

impl Couriers {
    pub fn new(store: &Store) -> Self {
        Self { running: Mutex::default(), changing: ClusterLocks::new("webhooks", store) }
    }
}

/// What a webhook's record keeps sealed.
#[derive(Serialize, Deserialize)]
struct Target {
    url: String,
    key: SigningKey,
}

impl Control {
    /// Carries on with the deliveries where the last server left them.
    pub(crate) async fn start_webhooks(self: &Arc<Self>) -> Result<()> {
        self.couriers.running.lock().await.get_or_insert_default();
        self.muster_couriers().await
    }

    /// Has one courier for each webhook on record, and no other.
    pub(crate) async fn muster_couriers(self: &Arc<Self>) -> Result<()> {
        let Some(running) = &mut *self.couriers.running.lock().await else { return Ok(()) };
        let webhooks = self.store.all::<WebhookRecord>().await?;
        let mut former = std::mem::take(running);
        for webhook in webhooks {
            let id = webhook.id.clone();
            let courier = former.remove(&id).unwrap_or_else(|| Courier::start(self, webhook));
            running.insert(id, courier);
        }
        Ok(())
    }

    /// It is sent the events that come from now on.
    pub async fn create_webhook(
        self: &Arc<Self>,
        project: Project,
        request: WebhookRequest,
    ) -> Result<NewWebhookReply> {
        let url = request.parse()?;
        // Only a courtesy, since each attempt is vetted anew. A name that is not found yet may be later.
        let fetcher = self.gateway.fetcher(self.project_rules(&project.id).await?);
        if let Err(refusal @ (FetchError::Denied(_) | FetchError::Ceiling(_))) = fetcher.vet(&url).await {
            return Err(ApiError::invalid("url", refusal).into());
        }
        self.admit().await?;
        self.to_the_end(|control| async move {
            let _changing = control.couriers.changing.exclusive(project.id.clone()).await;
            if control.store.webhooks(&project.id).await?.len() >= MAX_WEBHOOKS {
                return refuse(
                    Code::BadRequest,
                    format_args!("A project has at most {MAX_WEBHOOKS} webhooks."),
                );
            }
            let (id, target) = (WebhookId::random(), Target { url: url.into(), key: SigningKey::random() });
            let mut kinds = request.types.unwrap_or_default();
            kinds.sort_unstable();
            kinds.dedup();
            let record = WebhookRecord {
                target: control.sealer.seal(&id, &target),
                id,
                after: control.store.event_head(&project.id).await?,
                project: project.id,
                kinds,
                created_at: clock::unique(),
                disabled_at: None,
                paused_until: None,
            };
            control.announce(Batch::new().put(&record), Notice::Webhooks).await?;
            Ok(NewWebhookReply { webhook: control.show_webhook(record)?, secret: target.key.secret() })
        })
        .await
    }

    pub async fn webhooks(&self, project: &Project) -> Result<Vec<Webhook>> {
        self.store.webhooks(&project.id).await?.into_iter().map(|record| self.show_webhook(record)).collect()
    }

    /// Also cuts an attempt that is under way, and forgets its deliveries.
    pub async fn delete_webhook(self: &Arc<Self>, project: Project, id: WebhookId) -> Result<Webhook> {
        self.to_the_end(|control| async move {
            let _changing = control.couriers.changing.exclusive(project.id.clone()).await;
            let record = control.webhook_record(&project, &id).await?;
            control.store.prune_webhook(&id).await?;
            control.announce(Batch::new().remove(&record), Notice::Webhooks).await?;
            control.show_webhook(record)
        })
        .await
    }

    pub async fn deliveries(
        &self,
        project: &Project,
        id: &WebhookId,
        query: &DeliveryQuery,
        page: &PageQuery,
    ) -> Result<DeliveryList> {
        self.webhook_record(project, id).await?;
        let page = self.store.deliveries(id, query.state, page_request(page)?).await?;
        let (deliveries, pagination) = show(page, |record| record.delivery);
        Ok(DeliveryList { deliveries, pagination })
    }

    async fn webhook_record(&self, project: &Project, id: &WebhookId) -> Result<WebhookRecord> {
        match self.store.get::<WebhookRecord>(id).await? {
            Some(record) if record.project == project.id => Ok(record),
            _ => refuse(Code::NotFound, format_args!("There is no webhook {id} in this project.")),
        }
    }

    fn show_webhook(&self, record: WebhookRecord) -> Result<Webhook> {
        let Target { url, .. } = self.sealer.unseal(&record.id, &record.target)?;
        let types = Some(record.kinds).filter(|kinds| !kinds.is_empty());
        Ok(Webhook {
            id: record.id,
            url,
            types,
            created_at: record.created_at,
            disabled_at: record.disabled_at,
        })
    }
}
