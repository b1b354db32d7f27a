//! Measuring what each project holds, and keeping its account in the pool limited to match.

use std::sync::{Arc, Mutex};
use std::time::Instant;

use forkyard_common::{Result, lock};
use forkyard_model::ProjectId;
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::storage::{AccountRequest, MAX_PER_ACCOUNT_REQUEST};
use forkyard_runtime::{KeeperClient, tenant, volume};
use forkyard_store::{ProjectRecord, SessionRecord, Store};

use super::accounting::Accounting;
use super::ledger::{Holding, StorageLedger};

#[derive(Debug)]
pub struct StorageCensus {
    pub ledger: Mutex<StorageLedger>,
    pub accounting: Arc<dyn Accounting>,
    store: Store,
    keeper: Arc<KeeperClient>,
    /// Held from reading the accounts until their limits are set.
    adjusting: tokio::sync::Mutex<()>,
    /// When the last one began.
    reclaiming: tokio::sync::Mutex<Option<Instant>>,
}

impl StorageCensus {
    pub fn new(store: &Store, keeper: &Arc<KeeperClient>, accounting: Arc<dyn Accounting>) -> Self {
        let (ledger, adjusting, reclaiming) = Default::default();
        Self { ledger, accounting, store: store.clone(), keeper: Arc::clone(keeper), adjusting, reclaiming }
    }

    pub async fn assign(
        &self,
        project: &ProjectId,
        volumes: &[(VolumeKind, VolumeId)],
        with_sources: bool,
    ) -> Result<()> {
        for volumes in volumes.chunks(MAX_PER_ACCOUNT_REQUEST) {
            let volumes = volumes.to_vec();
            self.keeper
                .accounts()
                .change(AccountRequest::Assign { account: tenant(project), volumes, with_sources })
                .await?;
        }
        Ok(())
    }

    pub fn mark_active(&self, projects: impl IntoIterator<Item = ProjectId>) {
        let (mut ledger, now) = (lock(&self.ledger), Instant::now());
        projects.into_iter().for_each(|project| ledger.of(&project).last_active = Some(now));
    }

    /// Gives every writer's account the limit that its room calls for.
    pub async fn adjust(&self) -> Result<()> {
        let _turn = self.adjusting.lock().await;
        let writers = lock(&self.ledger).writers();
        for projects in writers.chunks(MAX_PER_ACCOUNT_REQUEST) {
            self.read_accounts(projects).await?;
            let limit =
                |project| Some((project, lock(&self.ledger).new_limit(project, writers.len() as u64)?));
            let changes: Vec<_> = projects.iter().filter_map(limit).collect();
            if !changes.is_empty() {
                let limits = changes.iter().map(|(project, limit)| (tenant(project), *limit)).collect();
                // If this is dropped midway, nobody knows what the limits are.
                changes.iter().for_each(|(project, _)| lock(&self.ledger).of(project).limit = None);
                self.keeper.accounts().change(AccountRequest::Limit { limits }).await?;
                changes
                    .iter()
                    .for_each(|(project, limit)| lock(&self.ledger).of(project).limit = Some(*limit));
            }
            self.forecast(projects).await?;
        }
        Ok(())
    }

    async fn forecast(&self, projects: &[ProjectId]) -> Result<()> {
        let room = |project| Some((project, lock(&self.ledger).new_forecast(project)?));
        let changes: Vec<_> = projects.iter().filter_map(room).collect();
        if !changes.is_empty() {
            let rooms = changes.iter().map(|(project, room)| (tenant(project), *room)).collect();
            self.keeper.accounts().change(AccountRequest::Forecast { rooms }).await?;
            changes.iter().for_each(|(project, room)| lock(&self.ledger).of(project).forecast = Some(*room));
        }
        Ok(())
    }

    /// Reads again what changes slowly: records, images, quotas, and what lies on other nodes.
    pub async fn recount(&self) -> Result<()> {
        self.accounting.count_all(&self.ledger).await?;
        let writers = lock(&self.ledger).writers();
        for id in writers {
            let before = self.holding(&id).quota;
            let quota =
                self.store.get::<ProjectRecord>(&id).await?.and_then(|project| project.quotas.storage_bytes);
            if quota.is_some() && self.accounting.is_remote() {
                self.count(&id).await?;
            }
            // One that was set meanwhile is newer.
            let mut ledger = lock(&self.ledger);
            if ledger.of(&id).quota == before {
                ledger.of(&id).quota = quota;
            }
        }
        Ok(())
    }

    /// Has what was deleted before this call credited. Those who ask together share one request.
    pub async fn reclaim(&self) -> Result<()> {
        let (asked, mut began) = (Instant::now(), self.reclaiming.lock().await);
        if began.is_none_or(|began| began < asked) {
            *began = Some(Instant::now());
            self.keeper.accounts().change(AccountRequest::Reclaim).await?;
        }
        Ok(())
    }

    pub fn holding(&self, project: &ProjectId) -> Holding {
        *lock(&self.ledger).of(project)
    }

    async fn read_accounts(&self, projects: &[ProjectId]) -> Result<()> {
        let accounts = projects.iter().map(tenant).collect();
        let (used, pool) = self.keeper.accounts().read(AccountRequest::Read { accounts }).await?;
        let mut ledger = lock(&self.ledger);
        ledger.pool = pool;
        projects.iter().zip(used).for_each(|(project, used)| ledger.of(project).pool = used);
        Ok(())
    }

    /// Measures all that one project holds.
    pub async fn count(&self, project: &ProjectId) -> Result<Holding> {
        self.read_accounts(std::slice::from_ref(project)).await?;
        self.accounting.count(&self.ledger, project).await?;
        Ok(self.holding(project))
    }
}

/// The volumes that a session can write to.
pub fn written_by(session: &SessionRecord) -> Vec<(VolumeKind, VolumeId)> {
    let drives = session.drives.iter().filter(|drive| drive.is_writable());
    let drives = drives.map(|drive| (VolumeKind::Drive, drive.mount.drive.clone()));
    drives.chain([(VolumeKind::Disk, volume(&session.id))]).collect()
}
