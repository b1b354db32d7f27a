//! The task that delivers to one webhook.
//!
//! One loop makes each event's first attempt, in order, and another makes the retries that are due. Both
//! find their place in the records of the attempts. An attempt is recorded after it is made, so one that
//! a restart cuts is made again.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use forkyard_gateway::FetchError;
use forkyard_store::{DeliveryRecord, EventFilter, WebhookRecord};
use forkyard_wire::{Delivery, DeliveryState, Event};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::Target;
use crate::error::{During, Result, log_failure};
use crate::{Control, clock};

/// From the lookup to the answer's headers.
const PATIENCE: Duration = Duration::from_secs(15);
/// After a failure of the server's own, such as a full disk.
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(30);

pub struct Courier {
    control: Arc<Control>,
    webhook: WebhookRecord,
    retry_planned: Notify,
}

impl Courier {
    pub fn start(control: &Arc<Control>, webhook: WebhookRecord) -> AbortOnDropHandle<Infallible> {
        let courier = Self { control: Arc::clone(control), webhook, retry_planned: Notify::new() };
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::join!(persevere(|| courier.send_new()), persevere(|| courier.send_again())).0
        }))
    }

    async fn send_new(&self) -> Result<Infallible> {
        let (store, WebhookRecord { id, project, kinds, after, .. }) = (&self.control.store, &self.webhook);
        let attempted = store.last_delivery(id).await?.map_or(*after, |last| last.delivery.event.id);
        let position = attempted.max(store.event_horizon(project).await?);
        let filter = EventFilter { project: project.clone(), sandbox: None, kinds: kinds.clone() };
        let mut feed = self.control.feed(filter, position);
        loop {
            for event in feed.next().await? {
                self.attempt(event, 1).await?;
            }
        }
    }

    async fn send_again(&self) -> Result<Infallible> {
        loop {
            let Some(DeliveryRecord { delivery, .. }) =
                self.control.store.next_retry(&self.webhook.id).await?
            else {
                self.retry_planned.notified().await;
                continue;
            };
            match delivery.next_attempt_at.unwrap_or(0).saturating_sub(clock::now()) {
                0 => self.attempt(delivery.event, delivery.attempts + 1).await?,
                wait => drop(timeout(Duration::from_millis(wait), self.retry_planned.notified()).await),
            }
        }
    }

    /// Makes the attempt with this number, counted from 1, and records how it went.
    async fn attempt(&self, event: Event, attempts: u32) -> Result<()> {
        // An attempt that could not be recorded would be repeated without bound.
        self.control.admit().await?;
        // With the time, since a restored backup gives the ids of the events after it to new ones.
        let id = format!("{}_{}_{}", self.webhook.id, event.id, event.at);
        let last_attempt_at = clock::now();
        let answer = self.post(&id, last_attempt_at, &event).await?;
        let delay = self.control.config.webhook_retries.get(attempts as usize - 1);
        let (state, next_attempt_at) = match delay {
            _ if answer.as_ref().is_ok_and(StatusCode::is_success) => (DeliveryState::Delivered, None),
            // A little later at random, so that those that failed together do not return together.
            Some(delay) => {
                (DeliveryState::Retrying, Some(clock::now() + delay + rand::random_range(0..=delay / 10)))
            }
            None => (DeliveryState::Failed, None),
        };
        let (status, error) = (answer.as_ref().ok().map(StatusCode::as_u16), answer.err());
        let delivery =
            Delivery { id, event, state, attempts, last_attempt_at, next_attempt_at, status, error };
        self.control.store.put(&DeliveryRecord { webhook: self.webhook.id.clone(), delivery }).await?;
        if next_attempt_at.is_some() {
            self.retry_planned.notify_one();
        }
        Ok(())
    }

    /// The receiver's answer, or why there was none.
    async fn post(&self, id: &str, now: u64, event: &Event) -> Result<Result<StatusCode, String>> {
        let Target { url, key } = self.control.sealer.unseal(&self.webhook.id, &self.webhook.target)?;
        let url = url.parse().during("read a webhook's URL")?;
        let (body, seconds) = (serde_json::to_string(event).during("write an event")?, now / 1000);
        let text = |text: &str| HeaderValue::from_str(text).expect("ids and signatures are ASCII");
        let headers = HeaderMap::from_iter([
            (CONTENT_TYPE, text("application/json")),
            (HeaderName::from_static("webhook-id"), text(id)),
            (HeaderName::from_static("webhook-timestamp"), seconds.into()),
            (HeaderName::from_static("webhook-signature"), text(&key.sign(id, seconds, &body))),
        ]);
        let fetcher = self.control.gateway.fetcher(self.control.project_rules(&self.webhook.project).await?);
        Ok(match timeout(PATIENCE, fetcher.post(url, headers, body)).await {
            Ok(Ok(status)) => Ok(status),
            Ok(Err(FetchError::Transport(cause))) => Err(cause),
            Ok(Err(FetchError::Timeout)) | Err(_) => {
                Err(format!("no answer within {} s", PATIENCE.as_secs()))
            }
            Ok(Err(refusal)) => Err(refusal.to_string()),
        })
    }
}

async fn persevere<F: Future<Output = Result<Infallible>>>(work: impl Fn() -> F) -> Infallible {
    loop {
        log_failure(work().await.during("deliver to a webhook"));
        sleep(PAUSE_AFTER_FAULT).await;
    }
}
