//! Taking the room for a boot, so that whatever can refuse it does so before anything is launched.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Guard, Records, Result};
use forkyard_gateway::SandboxRules;
use forkyard_model::SandboxStatus;
use forkyard_runtime::{SlotPermit, Slots};
use forkyard_storage::{DriveMounts, ReservedDrives, Snapshots, VolumeStore};
use forkyard_store::{Batch, ProjectRecord, SandboxRecord, Sealer, SnapshotRecord, Store};
use forkyard_tenancy::QuotaEnforcer;

use crate::memory::restore::MemoryRestorer;
use crate::placement::Placement;
use crate::sealed::sandbox_rules;

/// All that a boot can be refused before it launches anything.
#[derive(Debug)]
pub struct Reservation {
    pub(super) project: ProjectRecord,
    pub(super) rules: SandboxRules,
    pub(super) source: Option<SnapshotRecord>,
    /// Whether the guests come from the source's memory.
    pub(super) restores: bool,
    pub(super) permits: Vec<SlotPermit>,
    /// From [`QuotaEnforcer::charge`]. It is committed whether or not there is a boot.
    pub(super) charged: Batch,
    /// Present if the boot takes the place of a session that has just ended.
    pub(super) drives: Option<ReservedDrives>,
    pub(super) _copies: [Guard; 2],
    pub(super) _open: Guard,
}

#[derive(Debug, new)]
pub struct Reserver {
    store: Store,
    sealer: Arc<Sealer>,
    slots: Arc<Slots>,
    volumes: Arc<dyn VolumeStore>,
    placement: Arc<dyn Placement>,
    snapshots: Arc<Snapshots>,
    drive_mounts: Arc<DriveMounts>,
    quotas: Arc<QuotaEnforcer>,
    restorer: Arc<MemoryRestorer>,
}

impl Reserver {
    /// Takes the room for one or more sandboxes that share their settings, and their snapshot or else their image.
    /// One that still runs is about to be restarted, and keeps its drives meanwhile.
    pub async fn reserve(&self, all: &[SandboxRecord], memory: Option<bool>) -> Result<Reservation> {
        let first = all.first().ok_or("there are none").during("start sandboxes")?;
        let _open = self.placement.admit_boot().await?;
        let is_restart = first.status == SandboxStatus::Running;
        let drives = if is_restart { Some(self.drive_mounts.reserve(first).await?) } else { None };
        let rules = sandbox_rules(&self.sealer, &first.project, &first.settings)?;
        let (source, _copies) = match &first.current_snapshot {
            Some(id) => self
                .snapshots
                .use_snapshot(&first.project, id)
                .await
                .map(|(source, copies)| (Some(source), copies))?,
            None => (None, self.volumes.fetch_disk(&first.machine.image, None).await?),
        };
        let project = self.store.project_record(&first.project).await?;
        let restores = self.restorer.admit(&project, all, source.as_ref(), memory).await?;
        let permits = all.iter().map(|_| self.slots.permit(&project.id)).collect::<Result<_>>()?;
        let charged = self.quotas.charge(&project, all).await?;
        Ok(Reservation { project, rules, source, restores, permits, charged, drives, _copies, _open })
    }
}
