//! Making a repeated request happen once.
//!
//! A receipt is committed in the same batch as the request's effect, so a crash leaves both or neither.
//! A request that was refused leaves none, and can be tried again under the same key.

use std::fmt;

use forkyard_store::{Batch, Effect, Receipt};
use forkyard_wire::{Code, DAY, ProjectId};

use crate::error::{Result, refuse};
use crate::locks::Exclusive;
use crate::{Control, clock};

pub(crate) const RECEIPT_LIFETIME: u64 = DAY;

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

pub(crate) enum Once {
    First(Ticket),
    Repeat(Effect),
}

/// The right to carry a request out. Its repeats wait until this is dropped.
#[derive(Default)]
pub(crate) struct Ticket(Option<(Receipt, Exclusive)>);

impl Ticket {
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

impl Control {
    pub(crate) async fn once(&self, project: &ProjectId, idempotency: Option<Idempotency>) -> Result<Once> {
        let Some(Idempotency { key, request }) = idempotency else {
            return Ok(Once::First(Ticket::default()));
        };
        let (id, request) =
            (self.sealer.fingerprint(&format!("{project} {key}")), self.sealer.fingerprint(&request));
        let lock = self.receipt_locks.exclusive(id.clone()).await;
        match self.store.get::<Receipt>(&id).await? {
            Some(receipt) if receipt.request == request => Ok(Once::Repeat(receipt.effect)),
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
                Ok(Once::First(Ticket(Some((receipt, lock)))))
            }
        }
    }
}
