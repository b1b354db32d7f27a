//! Waiting for a layer to reach the bucket, from whichever node has it.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Result, poll, refuse};
use forkyard_model::Code;
use forkyard_sandbox::Membership;
use forkyard_store::{LayerRecord, Store};

use crate::members::Members;

/// How long a request waits for a layer to be stored.
pub const STORE_TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, new)]
pub struct LayerWaiter {
    store: Store,
    members: Arc<Members>,
}

impl LayerWaiter {
    /// Waits until the layer is in the bucket, or is pinned. Gives nothing if it is not on record.
    pub async fn settled_layer(&self, id: &str) -> Result<Option<LayerRecord>> {
        let look = || async {
            Ok(match self.store.get::<LayerRecord>(id).await? {
                layer @ Some(LayerRecord { pinned: true, .. }) => Some(layer),
                Some(LayerRecord { stored: None, node: Some(node), .. })
                    if self.members.peer(&node).await.is_some() =>
                {
                    None
                }
                Some(LayerRecord { stored: None, .. }) => return late(id),
                layer => Some(layer),
            })
        };
        tokio::time::timeout(STORE_TIMEOUT, poll(look)).await.unwrap_or_else(|_| late(id))
    }
}
pub fn late<T>(id: &str) -> Result<T> {
    refuse(Code::Unavailable, format_args!("{id} is not in the cluster's bucket yet."))
}
