//! Holding a running disk to `--disk-limit`, and a drive to its size, when it shares data with other volumes.
//!
//! The pool charges a volume for what it wrote for as long as any copy holds that, and what the volume inherited
//! comes off its quota. So deleting a file of either kind gives no room back by itself. Two things correct that:
//!
//! - All that a copy holds is *excused* from the quota at once.
//! - The volume's files are added up whenever that could matter. What it no longer holds is *credited*. While
//!   they come to more than its limit, it takes no writes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use forkyard_common::{Locks, Result, lock, log_failure};
use forkyard_model::{DriveId, MIB, ProjectId, SessionId};
use forkyard_protocol::storage::Writable;
use forkyard_runtime::{Guest, KeeperClient, volume};
use forkyard_store::{Attachment, DriveRecord, SessionRecord, Store};

use super::shares::StorageShares;
use super::volume_watch::{Corrections, HEADROOM, LimitedVolume, VolumeWatch};

/// How far past its limit the headroom can take a disk in all. Beyond it, files can only be read and deleted.
const GRACE: u64 = 16 * MIB;
/// Added to every quota, since even an empty volume is charged for its metadata.
const METADATA_ALLOWANCE: u64 = MIB;

type Watches = HashMap<(SessionId, Writable), Arc<VolumeWatch>>;

#[derive(Debug)]
pub struct VolumeLimits {
    keeper: Arc<KeeperClient>,
    store: Store,
    disk_limit: u64,
    measuring: Arc<Locks<ProjectId>>,
    watched: Arc<Mutex<Watches>>,
}

/// The excuse for a snapshot that is only there to be read.
#[derive(Debug)]
pub struct ViewExcuse(Arc<VolumeWatch>, u64);

impl VolumeLimits {
    pub fn new(keeper: &Arc<KeeperClient>, store: &Store, disk_limit: u64) -> Self {
        Self {
            keeper: Arc::clone(keeper),
            store: store.clone(),
            disk_limit,
            measuring: Arc::default(),
            watched: Arc::default(),
        }
    }

    /// What a session may write, given what its disk already holds.
    pub fn disk_quota(&self, session: &SessionRecord) -> u64 {
        let left = |limit: u64| limit.saturating_sub(session.inherited_bytes);
        left(self.disk_limit).max(HEADROOM.min(left(self.disk_limit + GRACE)))
    }

    /// Watches those of a session's volumes that begin by sharing much of their data.
    pub async fn watch_shared(&self, session: &SessionRecord, guest: &Arc<Guest>) -> Result<()> {
        for limited in self.volumes_of(session).await? {
            if limited.began_shared() {
                self.watch(limited, guest);
            }
        }
        Ok(())
    }

    /// Takes up the watch over the volumes that an earlier server left running.
    pub async fn adopt(&self, session: &SessionRecord, guest: &Arc<Guest>) -> Result<()> {
        for limited in self.volumes_of(session).await? {
            let now = self.keeper.accounts().read_quota(limited.volume.clone()).await?;
            // One that is over its limit has had its excuse taken away, and will have again.
            let is_over = now.used_bytes > now.quota_bytes + HEADROOM;
            let excused =
                if is_over { now.used_bytes } else { now.quota_bytes.saturating_sub(limited.quota) };
            self.excuse(limited, guest, excused).await?;
        }
        self.watch_shared(session, guest).await
    }

    /// `charged` is what the session had written when the snapshot was taken.
    pub async fn excuse_checkpoint(
        &self,
        session: &SessionRecord,
        guest: &Arc<Guest>,
        charged: u64,
    ) -> Result<()> {
        self.excuse(self.disk_of(session), guest, charged).await
    }

    /// For just after a drive was copied beside its writer.
    pub async fn excuse_drive_copy(&self, writer: &Arc<Guest>, drive: &DriveId) -> Result<()> {
        let session = self.store.get::<SessionRecord>(&writer.id).await?;
        let attachment = session.iter().flat_map(|session| &session.drives).find(|it| it.drive == *drive);
        let Some(attachment) = attachment else { return Ok(()) };
        let Some(limited) = self.drive_of(attachment).await? else { return Ok(()) };
        let charged = self.keeper.accounts().read_quota(limited.volume.clone()).await?.used_bytes;
        self.excuse(limited, writer, charged).await
    }

    pub async fn excuse_view(
        &self,
        session: &SessionRecord,
        guest: &Arc<Guest>,
        charged: u64,
    ) -> Option<ViewExcuse> {
        let disk = Some(self.disk_of(session)).filter(|disk| !disk.is_negligible(charged))?;
        let watch = self.watch(disk, guest);
        log_failure(watch.change(|corrections| corrections.views.push(charged)).await);
        Some(ViewExcuse(watch, charged))
    }

    async fn excuse(&self, limited: LimitedVolume, guest: &Arc<Guest>, charged: u64) -> Result<()> {
        if limited.is_negligible(charged) {
            return Ok(());
        }
        self.watch(limited, guest).change(|corrections| corrections.copy = charged).await
    }

    fn disk_of(&self, session: &SessionRecord) -> LimitedVolume {
        let (limit, quota) = (self.disk_limit, self.disk_quota(session));
        LimitedVolume { volume: Writable::Disk(volume(&session.id)), limit, quota, is_lent: false }
    }

    /// Gives nothing for one that is read-only.
    async fn drive_of(&self, Attachment { drive, mount }: &Attachment) -> Result<Option<LimitedVolume>> {
        let Some(quota) = mount.quota else { return Ok(None) };
        let Some(drive) = self.store.get::<DriveRecord>(drive).await? else { return Ok(None) };
        let (limit, is_lent) = (size_limit(&drive), drive.account.lent);
        Ok(Some(LimitedVolume { volume: Writable::Drive(mount.drive.clone()), limit, quota, is_lent }))
    }

    async fn volumes_of(&self, session: &SessionRecord) -> Result<Vec<LimitedVolume>> {
        let mut volumes = vec![self.disk_of(session)];
        for attachment in &session.drives {
            volumes.extend(self.drive_of(attachment).await?);
        }
        Ok(volumes)
    }

    fn watch(&self, limited: LimitedVolume, guest: &Arc<Guest>) -> Arc<VolumeWatch> {
        let key = (guest.id.clone(), limited.volume.clone());
        let start = || {
            let watch =
                Arc::new(VolumeWatch::new(&self.keeper, limited, guest.project.clone(), &self.measuring));
            let (watched, key, own) = (Arc::clone(&self.watched), key.clone(), Arc::clone(&watch));
            let guest = Arc::clone(guest);
            tokio::spawn(async move {
                guest.agent.closed().run_until_cancelled(own.keep_within_limit(&guest)).await;
                lock(&watched).remove(&key);
            });
            watch
        };
        Arc::clone(lock(&self.watched).entry(key.clone()).or_insert_with(start))
    }
}

impl ViewExcuse {
    /// For when the snapshot has been deleted.
    pub async fn end(self, storage: &StorageShares) -> Result<()> {
        let Self(watch, charged) = self;
        log_failure(storage.census.reclaim().await);
        let withdraw = |Corrections { views, .. }: &mut Corrections| {
            views.iter().position(|view| *view == charged).map(|index| views.swap_remove(index));
        };
        watch.change(withdraw).await
    }
}

pub fn size_limit(drive: &DriveRecord) -> u64 {
    drive.max_bytes + METADATA_ALLOWANCE
}
