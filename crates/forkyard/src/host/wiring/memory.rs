//! The services that save and restore memory, each with what it needs.

use std::sync::Arc;

use forkyard_sandbox::{CommandCarrier, MemoryLoans, MemoryRestorer, MemorySaver};

use super::config::ServiceConfig;
use super::foundation::Foundation;
use super::storage::StorageServices;

#[derive(Debug)]
pub struct MemoryServices {
    pub saver: Arc<MemorySaver>,
    pub restorer: Arc<MemoryRestorer>,
}

impl MemoryServices {
    pub fn new(config: &ServiceConfig, base: &Foundation, storage: &StorageServices) -> Self {
        let loans = Arc::new(MemoryLoans::new(base.keeper.clone(), config.max_processes));
        let carrier =
            Arc::new(CommandCarrier::new(base.sealer.clone(), base.shares.clone(), base.output.clone()));
        let saver = Arc::new(MemorySaver::new(
            base.store.clone(),
            base.sealer.clone(),
            base.keeper.clone(),
            base.metrics.clone(),
            base.guests.clone(),
            storage.snapshotter.clone(),
            base.sandbox_locks.clone(),
            loans.clone(),
            carrier.clone(),
            config.limits,
        ));
        let restorer = Arc::new(MemoryRestorer::new(
            base.sealer.clone(),
            base.keeper.clone(),
            base.metrics.clone(),
            loans,
            carrier,
            config.limits,
        ));
        Self { saver, restorer }
    }
}
