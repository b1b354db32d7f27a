//! The task that delivers to one webhook.
//!
//! One loop makes each event's first attempt, in order, and another makes the retries that are due. Both
//! find their place in the records of the attempts. An attempt is recorded after it is made, so one that
//! a restart cuts is made again.
//!
//! As Standard Webhooks advises, a 410 disables the webhook, and a receiver that is under load gets a pause.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use derive_new::new;
use forkyard_common::{ClusterLocks, During, ExclusiveLock, Result, clock, lock, log_failure};
use forkyard_gateway::FetchError;
use forkyard_model::{DAY, Delivery, DeliveryState, Event, ProjectId};
use forkyard_storage::{HostDisk, ProjectEgress};
use forkyard_store::{DeliveryRecord, EventFilter, Sealer, Store, WebhookRecord};
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use reqwest::Response;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use super::signature::WebhookTarget;
use crate::events::EventLog;

/// From the lookup to the answer's headers.
const DELIVERY_TIMEOUT: Duration = Duration::from_secs(15);
/// After a failure of the server's own, such as a full disk.
const PAUSE_AFTER_FAULT: Duration = Duration::from_secs(30);
/// The longest that `Retry-After` puts a webhook off, in milliseconds like the next.
const MAX_PAUSE: u64 = DAY;
/// The longest pause for a receiver that is under load and does not say how long to wait.
const MAX_THROTTLE: u64 = 60_000;

#[derive(Debug, new)]
pub struct WebhookSender {
    #[new(value = r#"ClusterLocks::new("webhooks", &store)"#)]
    changing: ClusterLocks<ProjectId>,
    store: Store,
    sealer: Arc<Sealer>,
    egress: Arc<dyn ProjectEgress>,
    disk: Arc<HostDisk>,
    events: Arc<EventLog>,
    webhook_retries: Vec<u64>,
}

impl WebhookSender {
    /// Delivers to one webhook until the handle is dropped.
    pub fn start_worker(self: &Arc<Self>, webhook: WebhookRecord) -> AbortOnDropHandle<Infallible> {
        let backoff =
            Mutex::new(Backoff { disabled_at: webhook.disabled_at, paused_until: webhook.paused_until });
        let worker =
            WebhookWorker { sender: Arc::clone(self), webhook, backoff, retry_planned: Notify::new() };
        AbortOnDropHandle::new(tokio::spawn(async move {
            tokio::join!(retry_forever(|| worker.send_new()), retry_forever(|| worker.send_again())).0
        }))
    }

    /// Held while a project's webhooks are counted and changed.
    pub async fn lock_webhooks(&self, project: &ProjectId) -> ExclusiveLock {
        self.changing.exclusive(project.clone()).await
    }
}

struct WebhookWorker {
    sender: Arc<WebhookSender>,
    webhook: WebhookRecord,
    /// What the receiver has asked for, which `webhook` has only as of the start.
    backoff: Mutex<Backoff>,
    retry_planned: Notify,
}

#[derive(Clone, Copy)]
struct Backoff {
    disabled_at: Option<u64>,
    paused_until: Option<u64>,
}

impl WebhookWorker {
    async fn send_new(&self) -> Result<Infallible> {
        let (store, WebhookRecord { id, project, kinds, after, .. }) = (&self.sender.store, &self.webhook);
        let attempted = store.last_delivery(id).await?.map_or(*after, |last| last.delivery.event.id);
        let position = attempted.max(store.event_horizon(project).await?);
        let filter = EventFilter { project: project.clone(), sandbox: None, kinds: kinds.clone() };
        let mut feed = self.sender.events.feed(filter, position);
        loop {
            for event in feed.next().await? {
                if !self.await_turn().await {
                    return std::future::pending().await;
                }
                self.attempt(event, 1).await?;
            }
        }
    }

    async fn send_again(&self) -> Result<Infallible> {
        loop {
            let Some(DeliveryRecord { delivery, .. }) =
                self.sender.store.next_retry(&self.webhook.id).await?
            else {
                self.retry_planned.notified().await;
                continue;
            };
            if lock(&self.backoff).disabled_at.is_some() {
                self.record(Delivery { state: DeliveryState::Failed, next_attempt_at: None, ..delivery })
                    .await?;
                continue;
            }
            let now = clock::now();
            // An attempt that lies in the future was timed by a wrong clock.
            let due = delivery.next_attempt_at.filter(|_| delivery.last_attempt_at <= now + MAX_PAUSE);
            match due.unwrap_or(0).saturating_sub(now) {
                0 if self.await_turn().await => self.attempt(delivery.event, delivery.attempts + 1).await?,
                wait => drop(timeout(Duration::from_millis(wait), self.retry_planned.notified()).await),
            }
        }
    }

    /// Waits out a pause. Gives false if the webhook is disabled.
    async fn await_turn(&self) -> bool {
        loop {
            let Backoff { disabled_at, paused_until } = *lock(&self.backoff);
            match paused_until.unwrap_or(0).saturating_sub(clock::now()) {
                wait @ 1..=MAX_PAUSE if disabled_at.is_none() => sleep(Duration::from_millis(wait)).await,
                _ => return disabled_at.is_none(),
            }
        }
    }

    /// Makes the attempt with this number, counted from 1, and records how it went.
    async fn attempt(&self, event: Event, attempts: u32) -> Result<()> {
        // An attempt that could not be recorded would be repeated without bound.
        self.sender.disk.admit().await?;
        // With the time, since a restored backup gives the ids of the events after it to new ones.
        let id = format!("{}_{}_{}", self.webhook.id, event.id, event.at);
        let last_attempt_at = clock::now();
        let answer = self.post(&id, last_attempt_at, &event).await?;
        let delay = self.sender.webhook_retries.get(attempts as usize - 1).copied();
        let (now, status) = (clock::now(), answer.as_ref().ok().map(Response::status));
        let pause = answer.as_ref().ok().and_then(|response| pause_after(response, delay));
        let error = answer.err();
        let is_gone = status == Some(StatusCode::GONE);
        if is_gone || pause.is_some() {
            self.back_off(Backoff {
                disabled_at: is_gone.then_some(now),
                paused_until: pause.map(|pause| now + pause),
            })
            .await?;
        }
        let (state, next_attempt_at) = match delay.map(|delay| delay.max(pause.unwrap_or(0))) {
            _ if status.is_some_and(|status| status.is_success()) => (DeliveryState::Delivered, None),
            // A little later at random, so that those that failed together do not return together.
            Some(delay) if !is_gone => {
                (DeliveryState::Retrying, Some(now + delay + rand::random_range(0..=delay / 10)))
            }
            _ => (DeliveryState::Failed, None),
        };
        let status = status.map(|status| status.as_u16());
        self.record(Delivery { id, event, state, attempts, last_attempt_at, next_attempt_at, status, error })
            .await?;
        if next_attempt_at.is_some() || is_gone {
            self.retry_planned.notify_one();
        }
        Ok(())
    }

    async fn record(&self, delivery: Delivery) -> Result<()> {
        Ok(self.sender.store.put(&DeliveryRecord { webhook: self.webhook.id.clone(), delivery }).await?)
    }

    async fn back_off(&self, new: Backoff) -> Result<()> {
        {
            let mut backoff = lock(&self.backoff);
            backoff.disabled_at = backoff.disabled_at.or(new.disabled_at);
            backoff.paused_until = backoff.paused_until.max(new.paused_until);
        }
        // Under the lock, so that a webhook that is just being deleted is not put back.
        let _changing = self.sender.lock_webhooks(&self.webhook.project).await;
        let Some(record) = self.sender.store.get::<WebhookRecord>(&self.webhook.id).await? else {
            return Ok(());
        };
        if new.disabled_at.is_some() {
            tracing::info!("the webhook {} is disabled, since its receiver answered 410", record.id);
        }
        let Backoff { disabled_at, paused_until } = *lock(&self.backoff);
        Ok(self.sender.store.put(&WebhookRecord { disabled_at, paused_until, ..record }).await?)
    }

    /// The receiver's answer, or why there was none.
    async fn post(&self, id: &str, now: u64, event: &Event) -> Result<Result<Response, String>> {
        let WebhookTarget { url, key } = self.sender.sealer.unseal(&self.webhook.id, &self.webhook.target)?;
        let url = url.parse().during("read a webhook's URL")?;
        let (body, seconds) = (serde_json::to_string(event).during("write an event")?, now / 1000);
        let text = |text: &str| HeaderValue::from_str(text).expect("ids and signatures are ASCII");
        let headers = HeaderMap::from_iter([
            (CONTENT_TYPE, text("application/json")),
            (HeaderName::from_static("webhook-id"), text(id)),
            (HeaderName::from_static("webhook-timestamp"), seconds.into()),
            (HeaderName::from_static("webhook-signature"), text(&key.sign(id, seconds, &body))),
        ]);
        let fetcher = self.sender.egress.fetcher(&self.webhook.project).await?;
        Ok(match timeout(DELIVERY_TIMEOUT, fetcher.post(url, headers, body)).await {
            Ok(Ok(response)) => Ok(response),
            Ok(Err(FetchError::Transport(cause))) => Err(cause),
            Ok(Err(FetchError::Timeout)) | Err(_) => {
                Err(format!("no answer within {} s", DELIVERY_TIMEOUT.as_secs()))
            }
            Ok(Err(refusal)) => Err(refusal.to_string()),
        })
    }
}

/// For how many milliseconds the receiver is sent nothing. `delay` is the schedule's for this delivery.
fn pause_after(response: &Response, delay: Option<u64>) -> Option<u64> {
    if response.status().is_success() {
        return None;
    }
    match clock::retry_after(response.headers()) {
        Some(wait) => Some(u64::try_from(wait.as_millis()).unwrap_or(u64::MAX).min(MAX_PAUSE)),
        None if matches!(response.status().as_u16(), 429 | 502 | 504) => {
            Some(delay.unwrap_or(MAX_THROTTLE).min(MAX_THROTTLE))
        }
        None => None,
    }
}

async fn retry_forever<F: Future<Output = Result<Infallible>>>(work: impl Fn() -> F) -> Infallible {
    loop {
        log_failure(work().await.during("deliver to a webhook"));
        sleep(PAUSE_AFTER_FAULT).await;
    }
}
