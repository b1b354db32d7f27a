//! Making, listing and deleting webhooks.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Result, clock, refuse};
use forkyard_gateway::FetchError;
use forkyard_model::{
    ApiError, Code, DeliveryList, DeliveryQuery, NewWebhookReply, PageQuery, Webhook, WebhookId,
    WebhookRequest,
};
use forkyard_storage::{HostDisk, ProjectEgress};
use forkyard_store::{Batch, Notice, PageRequest, ProjectRecord, Sealer, Store, WebhookRecord};
use tokio_util::task::AbortOnDropHandle;

use super::sender::WebhookSender;
use super::signature::{SigningKey, WebhookTarget};
use crate::broadcast::Broadcast;

const MAX_WEBHOOKS: usize = 16;

#[derive(Debug, new)]
pub struct Webhooks {
    store: Store,
    sealer: Arc<Sealer>,
    operations: Operations,
    broadcast: Arc<dyn Broadcast>,
    egress: Arc<dyn ProjectEgress>,
    disk: Arc<HostDisk>,
    webhook_sender: Arc<WebhookSender>,
    /// Absent while the deliveries are not this process's to make.
    #[new(default)]
    workers: tokio::sync::Mutex<Option<HashMap<WebhookId, AbortOnDropHandle<Infallible>>>>,
}

impl Webhooks {
    /// Carries on with the deliveries where the last server left them.
    pub async fn start_workers(&self) -> Result<()> {
        self.workers.lock().await.get_or_insert_default();
        self.sync_workers().await
    }

    /// Has one worker for each webhook on record, and no other.
    pub async fn sync_workers(&self) -> Result<()> {
        let Some(running) = &mut *self.workers.lock().await else { return Ok(()) };
        let webhooks = self.store.all::<WebhookRecord>().await?;
        let mut former = std::mem::take(running);
        for webhook in webhooks {
            let id = webhook.id.clone();
            let worker = former.remove(&id).unwrap_or_else(|| self.webhook_sender.start_worker(webhook));
            running.insert(id, worker);
        }
        Ok(())
    }

    /// It is sent the events that come from now on.
    pub async fn create(
        self: &Arc<Self>,
        project: ProjectRecord,
        request: WebhookRequest,
    ) -> Result<NewWebhookReply> {
        let url = request.parse()?;
        // Only a courtesy, since each attempt is vetted anew. A name that is not found yet may be later.
        let fetcher = self.egress.fetcher(&project.id).await?;
        if let Err(refusal @ (FetchError::Denied(_) | FetchError::Ceiling(_))) = fetcher.vet(&url).await {
            return Err(ApiError::invalid("url", refusal).into());
        }
        self.disk.admit().await?;
        self.operations
            .run(self, |this| async move {
                let _changing = this.webhook_sender.lock_webhooks(&project.id).await;
                if this.store.webhooks(&project.id).await?.len() >= MAX_WEBHOOKS {
                    return refuse(
                        Code::BadRequest,
                        format_args!("A project has at most {MAX_WEBHOOKS} webhooks."),
                    );
                }
                let (id, target) =
                    (WebhookId::random(), WebhookTarget { url: url.into(), key: SigningKey::random() });
                let mut kinds = request.types.unwrap_or_default();
                kinds.sort_unstable();
                kinds.dedup();
                let record = WebhookRecord {
                    target: this.sealer.seal(&id, &target),
                    id,
                    after: this.store.event_head(&project.id).await?,
                    project: project.id,
                    kinds,
                    created_at: clock::unique(),
                    disabled_at: None,
                    paused_until: None,
                };
                this.broadcast
                    .announce(Batch::new().put(&record), Notice::Webhooks, Box::pin(this.sync_workers()))
                    .await?;
                Ok(NewWebhookReply { webhook: this.show_webhook(record)?, secret: target.key.secret() })
            })
            .await
    }

    pub async fn list(&self, project: &ProjectRecord) -> Result<Vec<Webhook>> {
        self.store.webhooks(&project.id).await?.into_iter().map(|record| self.show_webhook(record)).collect()
    }

    /// Also cuts an attempt that is under way, and forgets its deliveries.
    pub async fn delete(self: &Arc<Self>, project: ProjectRecord, id: WebhookId) -> Result<Webhook> {
        self.operations
            .run(self, |this| async move {
                let _changing = this.webhook_sender.lock_webhooks(&project.id).await;
                let record = this.webhook_record(&project, &id).await?;
                this.store.prune_webhook(&id).await?;
                this.broadcast
                    .announce(Batch::new().remove(&record), Notice::Webhooks, Box::pin(this.sync_workers()))
                    .await?;
                this.show_webhook(record)
            })
            .await
    }

    pub async fn deliveries(
        &self,
        project: &ProjectRecord,
        id: &WebhookId,
        query: &DeliveryQuery,
        page: &PageQuery,
    ) -> Result<DeliveryList> {
        self.webhook_record(project, id).await?;
        let page = self.store.deliveries(id, query.state, PageRequest::try_from(page)?).await?;
        let (deliveries, pagination) = page.show(|record| record.delivery);
        Ok(DeliveryList { deliveries, pagination })
    }

    async fn webhook_record(&self, project: &ProjectRecord, id: &WebhookId) -> Result<WebhookRecord> {
        match self.store.get::<WebhookRecord>(id).await? {
            Some(record) if record.project == project.id => Ok(record),
            _ => refuse(Code::NotFound, format_args!("There is no webhook {id} in this project.")),
        }
    }

    fn show_webhook(&self, record: WebhookRecord) -> Result<Webhook> {
        let WebhookTarget { url, .. } = self.sealer.unseal(&record.id, &record.target)?;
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
