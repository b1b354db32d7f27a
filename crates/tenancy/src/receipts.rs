//! Making a repeated request happen once.
//!
//! A receipt is committed in the same batch as the request's effect, so a crash leaves both or neither.
//! A request that was refused leaves none, and can be tried again under the same key.

use std::fmt;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{ClusterLocks, ExclusiveLock, Result, clock, refuse};
use forkyard_model::{Code, DAY, ProjectId};
use forkyard_store::{Batch, Effect, Receipt, Sealer, Store};

const RECEIPT_LIFETIME: u64 = DAY;

/// A caller's key, and the request that came with it.
pub struct Idempotency {
    pub key: String,
    /// The route and the body, in a form in which equal requests are equal text.
    pub request: String,
}

// The request can hold environment values.
impl fmt::Debug for Idempotency {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Idempotency").field("key", &self.key).finish_non_exhaustive()
    }
}

#[derive(Debug)]
pub enum Repetition {
    First(PendingReceipt),
    Repeat(Effect),
}

/// The right to carry a request out. Its repeats wait until this is dropped.
#[derive(Debug, Default)]
pub struct PendingReceipt(Option<(Receipt, ExclusiveLock)>);

impl PendingReceipt {
    pub fn record(&self, batch: Batch, effect: Effect) -> Batch {
        match &self.0 {
            Some((receipt, _)) => batch.put(&Receipt { effect, ..receipt.clone() }),
            None => batch,
        }
    }

    /// For a request that turned out to have no effect after all.
    pub fn withdraw(&self, batch: Batch) -> Batch {
        self.0.iter().map(|(receipt, _)| receipt).fold(batch, Batch::remove)
    }
}

#[derive(Debug, new)]
pub struct Receipts {
    /// By a receipt's id, while its request is carried out.
    #[new(value = r#"ClusterLocks::new("receipt", &store)"#)]
    claims: ClusterLocks<String>,
    store: Store,
    sealer: Arc<Sealer>,
}

impl Receipts {
    pub async fn begin(&self, project: &ProjectId, idempotency: Option<Idempotency>) -> Result<Repetition> {
        let Some(Idempotency { key, request }) = idempotency else {
            return Ok(Repetition::First(PendingReceipt::default()));
        };
        let (id, request) =
            (self.sealer.fingerprint(&format!("{project} {key}")), self.sealer.fingerprint(&request));
        let lock = self.claims.exclusive(id.clone()).await;
        match self.store.get::<Receipt>(&id).await? {
            Some(receipt) if receipt.request == request => Ok(Repetition::Repeat(receipt.effect)),
            Some(_) => {
                refuse(Code::IdempotencyConflict, "This `Idempotency-Key` was used for another request.")
            }
            None => {
                let receipt = Receipt {
                    id,
                    project: Some(project.clone()),
                    request,
                    effect: Effect::default(),
                    created_at: clock::now(),
                };
                Ok(Repetition::First(PendingReceipt(Some((receipt, lock)))))
            }
        }
    }

    pub async fn expire(&self) -> Result<()> {
        Ok(self.store.remove_receipts_before(clock::for_expiry().saturating_sub(RECEIPT_LIFETIME)).await?)
    }
}
