//! Measuring what each project holds, and keeping its account in the pool limited to match.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::storage::{AccountRequest, MAX_PER_ACCOUNT_REQUEST};
use forkyard_store::{Batch, Durability, ImageRecord, Project, SessionRecord, Store};
use forkyard_wire::{NodeId, ProjectId, SessionId};

use super::ledger::{ClusterUse, Holding, Ledger};
use crate::error::Result;
use crate::keeper::{Keeper, tenant, volume};
use crate::locks::lock;
use crate::settings::MIB;

#[derive(Debug)]
pub struct Census {
    pub ledger: Mutex<Ledger>,
    /// Absent on a single server.
    pub node: Option<NodeId>,
    store: Store,
    keeper: Arc<Keeper>,
    /// Held from reading the accounts until their limits are set.
    adjusting: tokio::sync::Mutex<()>,
    /// When the last one began.
    reclaiming: tokio::sync::Mutex<Option<Instant>>,
    /// What the cluster has been told of each session here.
    published: tokio::sync::Mutex<HashMap<SessionId, u64>>,
}

impl Census {
    pub fn new(store: &Store, keeper: &Arc<Keeper>, node: Option<NodeId>) -> Self {
        let (ledger, adjusting, reclaiming, published) = Default::default();
        Self {
            ledger,
            node,
            store: store.clone(),
            keeper: Arc::clone(keeper),
            adjusting,
            reclaiming,
            published,
        }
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
        if self.node.is_some() {
            self.store.commit(Batch::new().fold_record_bytes(), Durability::Process).await?;
            self.publish().await?;
        } else {
            self.count_all_records().await?;
        }
        let writers = lock(&self.ledger).writers();
        for id in writers {
            let before = self.holding(&id).quota;
            let quota =
                self.store.get::<Project>(&id).await?.and_then(|project| project.quotas.storage_bytes);
            if quota.is_some() && self.node.is_some() {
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
        let records = self.store.record_bytes_of(project).await?;
        let images = self.store.image_bytes_of(project).await?;
        if self.node.is_none() {
            let mut ledger = lock(&self.ledger);
            let holding = ledger.of(project);
            (holding.records, holding.images) = (records, images);
            return Ok(*holding);
        }
        let holding = self.holding(project);
        if holding.is_writer() {
            self.publish().await?;
        }
        let total = self.store.cluster_bytes(project).await? + images + records;
        lock(&self.ledger).of(project).cluster = Some(ClusterUse { total, records, here: holding.here() });
        Ok(self.holding(project))
    }

    async fn count_all_records(&self) -> Result<()> {
        let (records, images) = (self.store.record_bytes().await?, self.store.all::<ImageRecord>().await?);
        let mut ledger = lock(&self.ledger);
        ledger.holdings.values_mut().for_each(|holding| (holding.records, holding.images) = (0, 0));
        records.into_iter().for_each(|(project, bytes)| ledger.of(&project).records = bytes);
        for charge in images.into_iter().filter_map(|image| image.charge) {
            ledger.of(&charge.project).images += charge.bytes;
        }
        Ok(())
    }

    /// Tells the cluster what this node's sessions have written, to the nearest mebibyte.
    async fn publish(&self) -> Result<()> {
        let mut published = self.published.lock().await;
        let (mut sums, mut volumes) = (HashMap::new(), Vec::new());
        for session in self.store.unfinished_sessions(self.node.as_ref()).await? {
            sums.insert(session.id.clone(), lock(&self.ledger).output_of(&session.id));
            volumes.extend(written_by(&session).into_iter().map(|volume| (session.id.clone(), volume)));
        }
        for page in volumes.chunks(MAX_PER_ACCOUNT_REQUEST) {
            let volumes = page.iter().map(|(_, volume)| volume.clone()).collect();
            let (charges, _) = self.keeper.accounts().read(AccountRequest::ReadCharges { volumes }).await?;
            page.iter()
                .zip(charges)
                .for_each(|((id, _), bytes)| *sums.entry(id.clone()).or_default() += bytes);
        }
        sums.values_mut().for_each(|bytes| *bytes = (*bytes + MIB / 2) / MIB * MIB);
        let changed: Vec<_> =
            sums.iter().filter(|(id, bytes)| published.get(*id).unwrap_or(&0) != *bytes).collect();
        if !changed.is_empty() {
            let batch =
                changed.into_iter().fold(Batch::new(), |batch, (id, bytes)| batch.session_bytes(id, *bytes));
            self.store.commit(batch, Durability::Process).await?;
        }
        *published = sums;
        Ok(())
    }
}

/// The volumes that a session can write to.
pub fn written_by(session: &SessionRecord) -> Vec<(VolumeKind, VolumeId)> {
    let drives = session.drives.iter().filter(|drive| drive.is_writable());
    let drives = drives.map(|drive| (VolumeKind::Drive, drive.mount.drive.clone()));
    drives.chain([(VolumeKind::Disk, volume(&session.id))]).collect()
}
