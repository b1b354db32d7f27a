//! Holding each project to its share of this host's storage, and to its quota.
//!
//! Guests' writes never pass through the server, so the kernel refuses those, at the limit of the project's
//! account in the pool. Everything else asks here first.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use aws_lc_rs::digest::{SHA256, digest};
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::storage::{AccountId, AccountRequest, MAX_PER_ACCOUNT_REQUEST, PoolKind};
use forkyard_store::{Batch, Durability, ImageRecord, Project, SessionRecord, Store};
use forkyard_wire::{ApiError, Code, NodeId, ProjectId, SessionId, Space};

use super::ledger::{ClusterUse, Holding, Ledger, Part};
use super::rule::{self, BASIC_FILE_BYTES, COMMAND_GRACE, START_BYTES};
use super::space_of;
use crate::error::{Result, log_failure};
use crate::keeper::{Keeper, volume};
use crate::locks::lock;
use crate::settings::MIB;

/// A pool with less room than this has nothing to give back.
const SHRINKABLE_BYTES: u64 = 384 * MIB;
/// How long the pool is left alone after it gave nothing back.
const SHRINK_RETRY: Duration = Duration::from_secs(10);
/// No wait helps. Told a minute, the clients give up at once.
const RETRY_AFTER_SECONDS: u64 = 60;
const ADVICE: &str = "Delete some of its sandboxes, snapshots, drives or images";

#[derive(Debug)]
pub struct StorageShares {
    store: Store,
    keeper: Arc<Keeper>,
    /// Absent on a single server.
    node: Option<NodeId>,
    directory: PathBuf,
    host_reserve: u64,
    pub(super) ledger: Mutex<Ledger>,
    /// Held from reading the accounts until their limits are set.
    adjusting: tokio::sync::Mutex<()>,
    /// When the last one began.
    reclaiming: tokio::sync::Mutex<Option<Instant>>,
    /// When the pool last gave nothing back.
    shrinking: tokio::sync::Mutex<Option<Instant>>,
    /// What the cluster has been told of each session here.
    published: tokio::sync::Mutex<HashMap<SessionId, u64>>,
}

impl StorageShares {
    pub fn new(
        store: &Store,
        keeper: &Arc<Keeper>,
        node: Option<NodeId>,
        directory: PathBuf,
        host_reserve: u64,
    ) -> Self {
        Self {
            store: store.clone(),
            keeper: Arc::clone(keeper),
            node,
            directory,
            host_reserve,
            ledger: Mutex::default(),
            adjusting: Default::default(),
            reclaiming: Default::default(),
            shrinking: Default::default(),
            published: Default::default(),
        }
    }

    /// Refuses what would add a volume, unless the project has room. Its account then has a limit that is current.
    pub async fn admit(&self, project: &Project) -> Result<()> {
        let (id, quota) = (&project.id, project.quotas.storage_bytes);
        let is_current = {
            let mut ledger = lock(&self.ledger);
            let holding = ledger.of(id);
            holding.last_active = Some(Instant::now());
            std::mem::replace(&mut holding.quota, quota) == quota && holding.limit.is_some()
        };
        if quota.is_some() {
            self.count(id).await?;
        }
        if !is_current || quota.is_some() {
            self.adjust().await?;
        }
        if self.require_start_room(id).is_err() {
            self.reclaim().await?;
            self.count(id).await?;
            self.mark_active([id.clone()]);
            self.adjust().await?;
            self.require_start_room(id)?;
        }
        self.require_file_room(id, 0).await
    }

    /// Counts a command's record of about `bytes`, or refuses it.
    pub async fn admit_command(&self, project: &Project, bytes: u64) -> Result<()> {
        self.require_not_overdrawn(project, |holding| holding.output + holding.all_records()).await?;
        self.require_file_room(&project.id, bytes).await?;
        if self.node.is_none() {
            lock(&self.ledger).of(&project.id).records += bytes;
        }
        Ok(())
    }

    /// Refuses a request whose audit entry the project has no room for.
    pub async fn admit_audit_entry(&self, project: &Project) -> Result<()> {
        self.require_not_overdrawn(project, Holding::all_records).await?;
        if self.node.is_some() || self.holding(&project.id).files() < BASIC_FILE_BYTES {
            return Ok(());
        }
        self.require_file_room(&project.id, 0).await
    }

    /// Whether a project has room for more output. This waits if the pool must first give some back to the host.
    pub async fn has_output_room(&self, project: &ProjectId, bytes: u64) -> bool {
        bytes <= self.holding(project).quota_room()
            && self.require_file_room(project, bytes + COMMAND_GRACE).await.is_ok()
    }

    /// The same for the journals of its connections and usage, which never wait.
    pub fn has_journal_room(&self, project: &ProjectId) -> bool {
        let holding = self.holding(project);
        let fits = |host: Space| rule::file_room(holding.files(), host.free_bytes, self.host_reserve) > 0;
        !holding.quota.is_some_and(|quota| rule::is_overdrawn(holding.total(), holding.output, quota))
            && space_of(&self.directory).is_ok_and(fits)
    }

    /// Gives the most that a project's new image may unpack to, or refuses if that is under `least`.
    pub async fn admit_image(&self, project: &Project, least: u64) -> Result<u64> {
        let holding = Holding { quota: project.quotas.storage_bytes, ..self.count(&project.id).await? };
        if holding.quota_room() < least {
            return Err(over_quota(&holding).into());
        }
        let spare = space_of(&self.directory)?.free_bytes.saturating_sub(self.host_reserve);
        let free = spare + self.keeper.measure_pool(PoolKind::Images).await?.free;
        match forkyard_share::room(holding.here(), free) {
            room if room < least => Err(shortage("pool of images", holding.here(), free).into()),
            room => Ok(room.min(holding.quota_room())),
        }
    }

    pub fn add_output(&self, project: &ProjectId, session: &SessionId, bytes: u64) {
        lock(&self.ledger).update_output(project, session, Part::Commands, |old| old + bytes);
    }

    pub fn forget_output(&self, session: &SessionId) {
        lock(&self.ledger).forget_output(session);
    }

    /// Has all that a session writes count for its project. No command may run before this.
    pub async fn enroll(&self, session: &SessionRecord) -> Result<()> {
        self.assign(&session.project, &written_by(session), false).await
    }

    pub(super) async fn assign(
        &self,
        project: &ProjectId,
        volumes: &[(VolumeKind, VolumeId)],
        with_sources: bool,
    ) -> Result<()> {
        for volumes in volumes.chunks(MAX_PER_ACCOUNT_REQUEST) {
            let volumes = volumes.to_vec();
            self.keeper
                .change_accounts(AccountRequest::Assign { account: account(project), volumes, with_sources })
                .await?;
        }
        Ok(())
    }

    /// What counts against a project's quota just now.
    pub async fn usage(&self, project: &ProjectId) -> Result<u64> {
        Ok(self.count(project).await?.total())
    }

    /// Brings a changed quota into force on this host. Other nodes find it within seconds.
    pub async fn apply_quota(&self, project: &Project) -> Result<()> {
        lock(&self.ledger).of(&project.id).quota = project.quotas.storage_bytes;
        self.count(&project.id).await?;
        self.adjust().await
    }

    pub(super) fn mark_active(&self, projects: impl IntoIterator<Item = ProjectId>) {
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
                let limits = changes.iter().map(|(project, limit)| (account(project), *limit)).collect();
                // If this is dropped midway, nobody knows what the limits are.
                changes.iter().for_each(|(project, _)| lock(&self.ledger).of(project).limit = None);
                self.keeper.change_accounts(AccountRequest::Limit { limits }).await?;
                changes
                    .iter()
                    .for_each(|(project, limit)| lock(&self.ledger).of(project).limit = Some(*limit));
            }
        }
        Ok(())
    }

    /// Reads again what changes slowly: records, images, quotas, and what lies on other nodes.
    pub(super) async fn recount(&self) -> Result<()> {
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
    pub(super) async fn reclaim(&self) -> Result<()> {
        let (asked, mut began) = (Instant::now(), self.reclaiming.lock().await);
        if began.is_none_or(|began| began < asked) {
            *began = Some(Instant::now());
            self.keeper.change_accounts(AccountRequest::Reclaim).await?;
        }
        Ok(())
    }

    fn holding(&self, project: &ProjectId) -> Holding {
        *lock(&self.ledger).of(project)
    }

    async fn read_accounts(&self, projects: &[ProjectId]) -> Result<()> {
        let accounts = projects.iter().map(account).collect();
        let (used, pool) = self.keeper.read_accounts(AccountRequest::Read { accounts }).await?;
        let mut ledger = lock(&self.ledger);
        ledger.pool = pool;
        projects.iter().zip(used).for_each(|(project, used)| ledger.of(project).pool = used);
        Ok(())
    }

    /// Measures all that one project holds.
    async fn count(&self, project: &ProjectId) -> Result<Holding> {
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
            let (charges, _) = self.keeper.read_accounts(AccountRequest::ReadCharges { volumes }).await?;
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

    fn require_start_room(&self, project: &ProjectId) -> Result<(), ApiError> {
        let (holding, pool) = (self.holding(project), lock(&self.ledger).pool);
        if holding.quota_room() < START_BYTES {
            return Err(over_quota(&holding));
        }
        if rule::may_start(holding.here(), pool) {
            Ok(())
        } else {
            Err(shortage("pool", holding.here(), pool.free + pool.growth))
        }
    }

    async fn require_not_overdrawn(&self, project: &Project, part: fn(&Holding) -> u64) -> Result<()> {
        let Some(quota) = project.quotas.storage_bytes else { return Ok(()) };
        let is_overdrawn = |holding: &Holding| rule::is_overdrawn(holding.total(), part(holding), quota);
        let holding = self.holding(&project.id);
        if self.node.is_some() {
            // So that the figures of a project that runs nothing here are kept up too.
            self.mark_active([project.id.clone()]);
        }
        if !is_overdrawn(&holding) {
            return Ok(());
        }
        let holding = Holding { quota: Some(quota), ..self.count(&project.id).await? };
        if is_overdrawn(&holding) { Err(over_quota(&holding).into()) } else { Ok(()) }
    }

    async fn require_file_room(&self, project: &ProjectId, bytes: u64) -> Result<()> {
        let check = || -> Result<Option<u64>> {
            let (files, free) = (self.holding(project).files(), space_of(&self.directory)?.free_bytes);
            let fits = rule::file_room(files, free, self.host_reserve) > bytes;
            Ok((!fits).then_some(free.saturating_sub(self.host_reserve)))
        };
        if check()?.is_none() {
            return Ok(());
        }
        let mut futile_at = self.shrinking.lock().await;
        loop {
            self.count(project).await?;
            let Some(spare) = check()? else { return Ok(()) };
            let (holding, pool) = (self.holding(project), lock(&self.ledger).pool);
            let is_due = pool.free >= SHRINKABLE_BYTES
                && forkyard_share::room(holding.here(), pool.free + spare) > bytes
                && futile_at.is_none_or(|time| time.elapsed() >= SHRINK_RETRY);
            if !is_due {
                return Err(shortage("host's disk", holding.files(), spare).into());
            }
            if log_failure(self.keeper.shrink_pool(PoolKind::Disks).await).unwrap_or(0) == 0 {
                *futile_at = Some(Instant::now());
            }
        }
    }
}

/// A project's account, which no record needs to name.
fn account(project: &ProjectId) -> AccountId {
    let hash = digest(&SHA256, project.as_ref().as_bytes());
    AccountId(hash.as_ref().iter().take(6).fold(0, |number, byte| number << 8 | u64::from(*byte)))
}

/// The volumes that a session can write to.
pub(super) fn written_by(session: &SessionRecord) -> Vec<(VolumeKind, VolumeId)> {
    let drives = session.drives.iter().filter(|drive| drive.is_writable());
    let drives = drives.map(|drive| (VolumeKind::Drive, drive.mount.drive.clone()));
    drives.chain([(VolumeKind::Disk, volume(&session.id))]).collect()
}

fn shortage(place: &str, held: u64, free: u64) -> ApiError {
    Code::NoCapacity.because(format_args!(
        "The server is short of storage: the {place} is full for this project, which holds {} MiB while {} MiB are \
         left for all. {ADVICE}.",
        held / MIB,
        free / MIB,
    ))
}

fn over_quota(holding: &Holding) -> ApiError {
    let refusal = Code::QuotaExceeded.because(format_args!(
        "The project's quota `storageBytes` is {}. It is using {}, of which {} are records. {ADVICE}.",
        holding.quota.unwrap_or(u64::MAX),
        holding.total(),
        holding.all_records(),
    ));
    ApiError { retry_after_seconds: Some(RETRY_AFTER_SECONDS), ..refusal }
}
