//! Correcting one running volume's quota, as [`volume_limits`](super::volume_limits) describes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use forkyard_common::{Locks, Result, log_failure};
use forkyard_model::{MIB, ProjectId};
use forkyard_protocol::storage::{AccountRequest, Writable};
use forkyard_runtime::{Guest, KeeperClient};

/// What a session may write to a disk that is full, so that it can start and clean up.
pub const HEADROOM: u64 = 4 * MIB;
/// Less than one part in this many of a volume's room is not worth excusing or crediting.
const NEGLIGIBLE_SHARE: u64 = 64;
/// A volume is looked at again before a writer of this many bytes a millisecond could reach its quota.
const FASTEST_WRITER: u64 = 2 * MIB;
const SHORTEST_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A project's files are added up for at most one part in this many of the time.
const MEASURING_SHARE: u32 = 10;

/// In bytes.
#[derive(Debug)]
pub struct LimitedVolume {
    pub volume: Writable,
    /// The most that it may hold.
    pub limit: u64,
    /// What its session began with.
    pub quota: u64,
    /// Whether a copy from before its session may hold what is charged to it.
    pub is_lent: bool,
}

#[derive(Debug)]
pub struct VolumeWatch {
    keeper: Arc<KeeperClient>,
    limited: LimitedVolume,
    project: ProjectId,
    measuring: Arc<Locks<ProjectId>>,
    corrections: tokio::sync::Mutex<Corrections>,
}

/// In bytes.
#[derive(Debug, Default)]
pub struct Corrections {
    /// What was charged to the volume when its latest lasting copy was taken.
    pub copy: u64,
    /// The same for each copy that is only there to be read.
    pub views: Vec<u64>,
    credit: u64,
    /// None counts while the volume is over its limit.
    is_over: bool,
}

impl LimitedVolume {
    fn inherited(&self) -> u64 {
        self.limit.saturating_sub(self.quota)
    }

    pub fn began_shared(&self) -> bool {
        self.is_lent || self.inherited() > self.limit / NEGLIGIBLE_SHARE
    }

    pub fn is_negligible(&self, charged: u64) -> bool {
        charged <= self.quota / NEGLIGIBLE_SHARE
    }

    /// Whether adding its files up could change what it may write.
    fn is_in_doubt(&self, charged: u64) -> bool {
        let is_tight = self.quota.saturating_sub(charged) < self.limit / 2;
        charged > self.quota || (is_tight && self.began_shared())
    }

    /// What must be added to the quota for the volume to grow to its limit. The pool and the sum count
    /// metadata differently, so a small difference counts for nothing.
    fn credit(&self, charged: u64, held: u64) -> u64 {
        let shared = self.inherited() + if self.is_lent { charged } else { 0 };
        let credit = (charged + self.inherited()).saturating_sub(held).min(shared);
        if credit > HEADROOM.max(self.limit / NEGLIGIBLE_SHARE) { credit } else { 0 }
    }
}

impl VolumeWatch {
    pub fn new(
        keeper: &Arc<KeeperClient>,
        limited: LimitedVolume,
        project: ProjectId,
        measuring: &Arc<Locks<ProjectId>>,
    ) -> Self {
        let (keeper, measuring) = (Arc::clone(keeper), Arc::clone(measuring));
        Self { keeper, limited, project, measuring, corrections: Default::default() }
    }

    pub async fn change(&self, change: impl FnOnce(&mut Corrections)) -> Result<()> {
        let mut corrections = self.corrections.lock().await;
        change(&mut corrections);
        let Corrections { copy, ref views, credit, is_over } = *corrections;
        let (credit, excused) =
            if is_over { (0, 0) } else { (credit, views.iter().copied().fold(copy, u64::max)) };
        // The keeper goes past the limit only by way of an excuse.
        let raise = credit.min(self.limited.inherited());
        let (volume, quota) = (self.limited.volume.clone(), self.limited.quota + raise);
        let excused = excused.max(credit - raise);
        self.keeper.accounts().change(AccountRequest::LimitVolume { volume, quota, excused }).await
    }

    async fn charged(&self) -> Result<u64> {
        Ok(self.keeper.accounts().read_quota(self.limited.volume.clone()).await?.used_bytes)
    }

    pub async fn keep_within_limit(&self, guest: &Guest) {
        let (mut last, mut is_settled, mut pause) = (None, false, SHORTEST_PAUSE);
        loop {
            tokio::time::sleep(pause).await;
            drop(guest.usage.next_chore().await);
            let Some(charged) = log_failure(self.charged().await) else {
                pause = LONGEST_PAUSE;
                continue;
            };
            let is_idle = last.replace(charged) == Some(charged);
            if !(is_idle && is_settled) {
                is_settled = log_failure(self.correct(charged).await).unwrap_or(false);
            }
            let until_full =
                Duration::from_millis(self.limited.quota.saturating_sub(charged) / FASTEST_WRITER);
            let relaxed = if is_idle { pause * 3 / 2 } else { SHORTEST_PAUSE };
            pause = until_full.max(relaxed).min(LONGEST_PAUSE);
        }
    }

    /// Says whether the outcome holds for as long as the charge stays as it is.
    async fn correct(&self, charged: u64) -> Result<bool> {
        let before = self.corrections.lock().await.verdict();
        if before == (0, false) && !self.limited.is_in_doubt(charged) {
            return Ok(true);
        }
        let (_turn, began) = (self.measuring.exclusive(self.project.clone()).await, Instant::now());
        let (mut credit, mut is_over) = self.judge().await?;
        // Twice, since one walk can miss a file, or meet both it and the one that replaces it.
        if credit > before.0 || (is_over && !before.1) {
            let again = self.judge().await?;
            (credit, is_over) = (credit.min(again.0), is_over && again.1);
        }
        if (credit, is_over) != before {
            self.change(|corrections| (corrections.credit, corrections.is_over) = (credit, is_over)).await?;
        }
        // A volume that was being written to may have held more than was found.
        let is_settled = !is_over && charged == self.charged().await?;
        tokio::time::sleep(began.elapsed() * (MEASURING_SHARE - 1)).await;
        Ok(is_settled)
    }

    /// Adds the files up, and gives the volume's credit and whether it is over its limit.
    async fn judge(&self) -> Result<(u64, bool)> {
        let before = self.charged().await?;
        let held = self.keeper.accounts().measure_in_use(self.limited.volume.clone()).await?;
        let charged = before.min(self.charged().await?);
        Ok((self.limited.credit(charged, held), charged > self.limited.quota && held > self.limited.limit))
    }
}

impl Corrections {
    fn verdict(&self) -> (u64, bool) {
        (self.credit, self.is_over)
    }
}
