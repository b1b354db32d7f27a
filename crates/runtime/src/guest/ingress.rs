//! What a running session keeps for those who come in from outside.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use forkyard_share::Shares;
use forkyard_store::PreviewRecord;
use tokio::sync::{Semaphore, watch};

/// How many requests and WebSockets may be under way to a session's previews. One visitor's share is 256.
const MAX_VISITS: u64 = 285;

/// How many terminals a session may have open.
pub const MAX_TERMINALS: usize = 64;

#[derive(Debug)]
pub struct Visitors {
    pub terminals: Arc<Semaphore>,
    /// By the visitor's address.
    pub visits: Shares<IpAddr>,
    /// How many visits there have been, ended or not.
    pub visits_ever: AtomicU64,
    /// The sandbox's previews as of the last update in this session, if there was one.
    updated: watch::Sender<Option<Vec<PreviewRecord>>>,
}

impl Default for Visitors {
    fn default() -> Self {
        Self {
            terminals: Arc::new(Semaphore::new(MAX_TERMINALS)),
            visits: Shares::new("connections to the sandbox's previews", MAX_VISITS),
            visits_ever: AtomicU64::default(),
            updated: watch::Sender::default(),
        }
    }
}

impl Visitors {
    /// Cuts the connections of every other preview.
    pub fn keep_only(&self, previews: &[PreviewRecord]) {
        self.updated.send_replace(Some(previews.to_vec()));
    }

    /// Resolves once the preview is gone, even if it went between the reading of its record and this call.
    pub fn withdrawn(&self, preview: PreviewRecord) -> impl Future<Output = ()> + use<> {
        let mut updated = self.updated.subscribe();
        async move {
            let _ = updated.wait_for(|kept| kept.as_ref().is_some_and(|kept| !kept.contains(&preview))).await;
        }
    }
}
