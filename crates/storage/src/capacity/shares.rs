//! Holding each project to its share of this host's storage, and to its quota.
//!
//! Guests' writes never pass through the server, so the kernel refuses those, at the limit of the project's
//! account in the pool. Everything else asks here first.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use forkyard_common::{Result, lock, log_failure};
use forkyard_model::{ApiError, Code, MIB, ProjectId, SessionId, Space};
use forkyard_protocol::keeper::{VolumeId, VolumeKind};
use forkyard_protocol::storage::PoolKind;
use forkyard_runtime::KeeperClient;
use forkyard_store::{ProjectRecord, SessionRecord, StorageRoom, Store};

use super::accounting::Accounting;
use super::census::{StorageCensus, written_by};
use super::host_disk::space_of;
use super::ledger::{Holding, Part};
use super::rule::{self, BASIC_FILE_BYTES, COMMAND_GRACE, START_BYTES};

/// A pool with less room than this has nothing to give back.
const SHRINKABLE_BYTES: u64 = 384 * MIB;
/// More than guests can have written since the ledger was last brought up to date.
const STALE_BYTES: u64 = 512 * MIB;
/// How long the pool is left alone after it gave nothing back.
const SHRINK_RETRY: Duration = Duration::from_secs(10);
/// No wait helps. Told a minute, the clients give up at once.
const RETRY_AFTER_SECONDS: u64 = 60;
const ADVICE: &str = "Delete some of its sandboxes, snapshots, drives or images";

#[derive(Debug)]
pub struct StorageShares {
    pub(crate) census: StorageCensus,
    keeper: Arc<KeeperClient>,
    directory: PathBuf,
    host_reserve: u64,
    /// When the pool last gave nothing back.
    shrinking: tokio::sync::Mutex<Option<Instant>>,
}

impl StorageShares {
    pub fn new(
        store: &Store,
        keeper: &Arc<KeeperClient>,
        accounting: Arc<dyn Accounting>,
        directory: PathBuf,
        host_reserve: u64,
    ) -> Self {
        let census = StorageCensus::new(store, keeper, accounting);
        Self { census, keeper: Arc::clone(keeper), directory, host_reserve, shrinking: Default::default() }
    }

    /// Refuses what would add a volume, unless the project has room. Its account then has a limit that is current.
    pub async fn admit(&self, project: &ProjectRecord) -> Result<()> {
        let (id, quota) = (&project.id, project.quotas.storage_bytes);
        let is_current = {
            let mut ledger = lock(&self.census.ledger);
            let holding = ledger.of(id);
            holding.last_active = Some(Instant::now());
            std::mem::replace(&mut holding.quota, quota) == quota && holding.limit.is_some()
        };
        if quota.is_some() {
            self.census.count(id).await?;
        }
        if !is_current || quota.is_some() {
            self.census.adjust().await?;
        }
        if self.require_start_room(id).is_err() {
            self.census.reclaim().await?;
            self.census.count(id).await?;
            self.census.mark_active([id.clone()]);
            self.census.adjust().await?;
            self.require_start_room(id)?;
        }
        self.require_file_room(id, 0).await
    }

    /// Counts a command's record of about `bytes`, or refuses it.
    pub async fn admit_command(&self, project: &ProjectRecord, bytes: u64) -> Result<()> {
        self.require_not_overdrawn(project, |holding| holding.output + holding.all_records()).await?;
        self.require_file_room(&project.id, bytes).await?;
        if !self.census.accounting.is_remote() {
            lock(&self.census.ledger).of(&project.id).records += bytes;
        }
        Ok(())
    }

    /// Refuses a request whose audit entry the project has no room for.
    pub async fn admit_audit_entry(&self, project: &ProjectRecord) -> Result<()> {
        self.require_not_overdrawn(project, Holding::all_records).await?;
        if self.census.accounting.is_remote() || self.census.holding(&project.id).files() < BASIC_FILE_BYTES {
            return Ok(());
        }
        self.require_file_room(&project.id, 0).await
    }

    /// Whether a project has room for more output. This waits if the pool must first give some back to the host.
    pub async fn has_output_room(&self, project: &ProjectId, bytes: u64) -> bool {
        !self.is_past_quota(project, bytes)
            && self.require_file_room(project, bytes + COMMAND_GRACE).await.is_ok()
    }

    /// Whether it is the quota that leaves no room for more output.
    pub fn is_past_quota(&self, project: &ProjectId, bytes: u64) -> bool {
        bytes > self.census.holding(project).quota_room()
    }

    /// As [`Self::has_output_room`], for the journals of its connections and usage, which never wait.
    pub fn has_journal_room(&self, project: &ProjectId) -> bool {
        let holding = self.census.holding(project);
        let fits = |host: Space| rule::file_room(holding.files(), host.free_bytes, self.host_reserve) > 0;
        !holding.quota.is_some_and(|quota| rule::is_overdrawn(holding.total(), holding.output, quota))
            && space_of(&self.directory).is_ok_and(fits)
    }

    /// Gives the most that a project's new image may unpack to, or refuses if that is under `least`.
    pub async fn admit_image(&self, project: &ProjectRecord, least: u64) -> Result<u64> {
        let holding =
            Holding { quota: project.quotas.storage_bytes, ..self.census.count(&project.id).await? };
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

    /// Refuses to fetch a copy that would take its project past its share of this node. The quota has counted it already.
    pub async fn admit_copy<'a>(&'a self, project: &'a ProjectId, bytes: u64) -> Result<IncomingCopy<'a>> {
        self.census.count(project).await?;
        let mut ledger = lock(&self.census.ledger);
        let promised: u64 = ledger.holdings.values().map(|holding| holding.incoming).sum();
        let free = (ledger.pool.free + ledger.pool.growth).saturating_sub(promised);
        let holding = ledger.of(project);
        let held = holding.here() + holding.incoming;
        if forkyard_share::room(held, free) < bytes {
            return Err(shortage("pool", held, free).into());
        }
        holding.incoming += bytes;
        Ok(IncomingCopy { census: &self.census, project, bytes })
    }

    pub fn add_output(&self, project: &ProjectId, session: &SessionId, bytes: u64) {
        lock(&self.census.ledger).update_output(project, session, Part::Commands, |old| old + bytes);
    }

    pub fn forget_output(&self, session: &SessionId) {
        lock(&self.census.ledger).forget_output(session);
    }

    /// Has all that a session writes count for its project. No command may run before this.
    pub async fn enroll(&self, session: &SessionRecord) -> Result<()> {
        self.census.assign(&session.project, &written_by(session), false).await
    }

    /// What counts against a project's quota just now.
    pub async fn usage(&self, project: &ProjectId) -> Result<u64> {
        Ok(self.census.count(project).await?.total())
    }

    /// How much more a project's guests can write just now.
    pub async fn room(&self, project: &ProjectId) -> StorageRoom {
        let known = || {
            let (holding, pool) = (self.census.holding(project), lock(&self.census.ledger).pool);
            let granted = holding.limit.map_or(u64::MAX, |limit| limit.saturating_sub(holding.pool));
            StorageRoom { quota: holding.quota.map(|_| holding.quota_room()), share: granted.min(pool.free) }
        };
        if known().share < STALE_BYTES {
            log_failure(self.census.count(project).await);
        }
        known()
    }

    /// Brings a changed quota into force on this host. Other nodes find it within seconds.
    pub async fn apply_quota(&self, project: &ProjectRecord) -> Result<()> {
        lock(&self.census.ledger).of(&project.id).quota = project.quotas.storage_bytes;
        self.census.count(&project.id).await?;
        self.census.adjust().await
    }

    fn require_start_room(&self, project: &ProjectId) -> Result<(), ApiError> {
        let (holding, pool) = (self.census.holding(project), lock(&self.census.ledger).pool);
        if holding.quota_room() < START_BYTES {
            return Err(over_quota(&holding));
        }
        if rule::may_start(holding.here(), pool) {
            Ok(())
        } else {
            Err(shortage("pool", holding.here(), pool.free + pool.growth))
        }
    }

    async fn require_not_overdrawn(&self, project: &ProjectRecord, part: fn(&Holding) -> u64) -> Result<()> {
        let Some(quota) = project.quotas.storage_bytes else { return Ok(()) };
        let is_overdrawn = |holding: &Holding| rule::is_overdrawn(holding.total(), part(holding), quota);
        let holding = self.census.holding(&project.id);
        if self.census.accounting.is_remote() {
            // So that the figures of a project that runs nothing here are kept up too.
            self.census.mark_active([project.id.clone()]);
        }
        if !is_overdrawn(&holding) {
            return Ok(());
        }
        let holding = Holding { quota: Some(quota), ..self.census.count(&project.id).await? };
        if is_overdrawn(&holding) { Err(over_quota(&holding).into()) } else { Ok(()) }
    }

    async fn require_file_room(&self, project: &ProjectId, bytes: u64) -> Result<()> {
        let check = || -> Result<Option<u64>> {
            let (files, free) = (self.census.holding(project).files(), space_of(&self.directory)?.free_bytes);
            let fits = rule::file_room(files, free, self.host_reserve) > bytes;
            Ok((!fits).then_some(free.saturating_sub(self.host_reserve)))
        };
        if check()?.is_none() {
            return Ok(());
        }
        let mut futile_at = self.shrinking.lock().await;
        loop {
            self.census.count(project).await?;
            let Some(spare) = check()? else { return Ok(()) };
            let (holding, pool) = (self.census.holding(project), lock(&self.census.ledger).pool);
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

/// Holds a copy's room until it is dropped.
#[derive(Debug)]
pub struct IncomingCopy<'a> {
    census: &'a StorageCensus,
    project: &'a ProjectId,
    bytes: u64,
}

impl IncomingCopy<'_> {
    /// Has what the fetch wrote count as the project's from now on.
    pub async fn arrive(self, written: (VolumeKind, VolumeId)) -> Result<()> {
        self.census.assign(self.project, &[written], false).await?;
        // In one step with the cluster's total, which has it already.
        self.census.count(self.project).await.map(drop)
    }
}

impl Drop for IncomingCopy<'_> {
    fn drop(&mut self) {
        lock(&self.census.ledger).of(self.project).incoming -= self.bytes;
    }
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
