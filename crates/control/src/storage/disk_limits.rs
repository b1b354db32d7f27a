//! Holding a running disk to `--disk-limit` once snapshots have been taken of it.
//!
//! The pool charges a disk for what it wrote for as long as any snapshot holds that, so deleting such a file
//! gives no room back. All that a snapshot holds is therefore excused from the disk's quota. The disk could then
//! outgrow its limit, so its files are added up whenever it is charged more than it could have been without the
//! excuse. While they come to more than the limit, it takes no writes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use forkyard_protocol::keeper::VolumeKind;
use forkyard_protocol::storage::AccountRequest;
use forkyard_store::SessionRecord;
use forkyard_wire::SessionId;

use super::StorageShares;
use crate::error::{Result, log_failure};
use crate::keeper::{Keeper, volume};
use crate::live::Live;
use crate::locks::lock;
use crate::settings::MIB;

/// What a session may write to a disk that is full, so that it can start and clean up.
const HEADROOM: u64 = 4 * MIB;
/// How far past the limit that can take a disk in all. Beyond it, files can only be read and deleted.
const GRACE: u64 = 16 * MIB;
/// A snapshot that holds less than one part in this many of the quota is not worth excusing.
const NEGLIGIBLE_SHARE: u64 = 64;
/// A disk is looked at again before a writer of this many bytes a millisecond could reach its quota.
const FASTEST_WRITER: u64 = 2 * MIB;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A disk's files are added up for at most one part in this many of the time.
const MEASURING_SHARE: u32 = 10;

#[derive(Debug)]
pub struct DiskLimits {
    keeper: Arc<Keeper>,
    limit: u64,
    watched: Arc<Mutex<HashMap<SessionId, Arc<Disk>>>>,
}

#[derive(Debug)]
struct Disk {
    keeper: Arc<Keeper>,
    session: SessionId,
    limit: u64,
    quota: u64,
    excuses: tokio::sync::Mutex<Excuses>,
}

/// In bytes that were charged to the disk at some time.
#[derive(Debug, Default)]
struct Excuses {
    checkpoint: u64,
    views: Vec<u64>,
    /// None counts while the disk is over its limit.
    is_over: bool,
}

/// The excuse for a snapshot that is only there to be read.
#[derive(Debug)]
pub struct ViewExcuse(Arc<Disk>, u64);

impl DiskLimits {
    pub fn new(keeper: &Arc<Keeper>, limit: u64) -> Self {
        Self { keeper: Arc::clone(keeper), limit, watched: Arc::default() }
    }

    /// What a session may write, given what its disk already holds.
    pub fn quota(&self, session: &SessionRecord) -> u64 {
        let left = |limit: u64| limit.saturating_sub(session.inherited_bytes);
        left(self.limit).max(HEADROOM.min(left(self.limit + GRACE)))
    }

    /// `charged` is what the session had written when the snapshot was taken.
    pub async fn excuse_checkpoint(
        &self,
        session: &SessionRecord,
        live: Arc<Live>,
        charged: u64,
    ) -> Result<()> {
        let Some(disk) = self.watch(session, live, charged) else { return Ok(()) };
        disk.change(|excuses| excuses.checkpoint = charged).await
    }

    pub async fn excuse_view(
        &self,
        session: &SessionRecord,
        live: Arc<Live>,
        charged: u64,
    ) -> Option<ViewExcuse> {
        let disk = self.watch(session, live, charged)?;
        log_failure(disk.change(|excuses| excuses.views.push(charged)).await);
        Some(ViewExcuse(disk, charged))
    }

    /// Takes up the watch over a disk that an earlier server had excused something.
    pub(super) async fn adopt(&self, session: &SessionRecord, live: Arc<Live>) -> Result<()> {
        let (_, disk) = self.keeper.gauge(session.slot, volume(&session.id)).await?;
        // One that is over its limit has had its excuse taken away, and will have again.
        let is_over = disk.used_bytes > disk.quota_bytes + HEADROOM;
        let excused =
            if is_over { disk.used_bytes } else { disk.quota_bytes.saturating_sub(self.quota(session)) };
        self.excuse_checkpoint(session, live, excused).await
    }

    fn watch(&self, session: &SessionRecord, live: Arc<Live>, charged: u64) -> Option<Arc<Disk>> {
        let quota = self.quota(session);
        if charged <= quota / NEGLIGIBLE_SHARE {
            return None;
        }
        let start = || {
            let (keeper, session) = (Arc::clone(&self.keeper), session.id.clone());
            let disk =
                Arc::new(Disk { keeper, session, limit: self.limit, quota, excuses: Default::default() });
            let (watched, own) = (Arc::clone(&self.watched), Arc::clone(&disk));
            tokio::spawn(async move {
                live.agent.closed().run_until_cancelled(own.keep_within_limit()).await;
                lock(&watched).remove(&own.session);
            });
            disk
        };
        Some(Arc::clone(lock(&self.watched).entry(session.id.clone()).or_insert_with(start)))
    }
}

impl ViewExcuse {
    /// For when the snapshot has been deleted.
    pub async fn end(self, storage: &StorageShares) -> Result<()> {
        let Self(disk, charged) = self;
        log_failure(storage.reclaim().await);
        let withdraw = |Excuses { views, .. }: &mut Excuses| {
            views.iter().position(|view| *view == charged).map(|index| views.swap_remove(index));
        };
        disk.change(withdraw).await
    }
}

impl Disk {
    async fn change(&self, change: impl FnOnce(&mut Excuses)) -> Result<()> {
        let mut excuses = self.excuses.lock().await;
        change(&mut excuses);
        let most = excuses.views.iter().copied().fold(excuses.checkpoint, u64::max);
        let excused = if excuses.is_over { 0 } else { most };
        let request = AccountRequest::LimitDisk { disk: volume(&self.session), quota: self.quota, excused };
        self.keeper.change_accounts(request).await
    }

    async fn charged(&self) -> Result<u64> {
        let request =
            AccountRequest::ReadCharges { volumes: vec![(VolumeKind::Disk, volume(&self.session))] };
        Ok(self.keeper.read_accounts(request).await?.0.into_iter().sum())
    }

    async fn keep_within_limit(&self) {
        let mut fitted_at = 0;
        loop {
            let pause = log_failure(self.look(&mut fitted_at).await).unwrap_or(LONGEST_PAUSE);
            tokio::time::sleep(pause.max(SHORTEST_PAUSE)).await;
        }
    }

    /// `fitted_at` is the charge at which its files were last found to fit. Says when to look again.
    async fn look(&self, fitted_at: &mut u64) -> Result<Duration> {
        let (disk, began) = (volume(&self.session), Instant::now());
        let charged = self.charged().await?;
        let was_over = self.excuses.lock().await.is_over;
        let is_too_large =
            || async { Result::<_>::Ok(self.keeper.measure_disk(disk.clone()).await? > self.limit) };
        // Twice, since one walk can meet both a file and the one that replaces it.
        let is_over = charged > self.quota
            && charged != *fitted_at
            && is_too_large().await?
            && (was_over || is_too_large().await?);
        if is_over != was_over {
            self.change(|excuses| excuses.is_over = is_over).await?;
        }
        // A disk that was being written to may have held more than was found.
        *fitted_at =
            if is_over || charged <= self.quota || charged != self.charged().await? { 0 } else { charged };
        let until_full = Duration::from_millis(self.quota.saturating_sub(charged) / FASTEST_WRITER);
        Ok(until_full.min(LONGEST_PAUSE).max(began.elapsed() * MEASURING_SHARE))
    }
}
