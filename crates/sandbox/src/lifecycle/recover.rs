//! Start-up: making the host agree with the records. Nothing else runs meanwhile.

use std::collections::HashSet;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Result, log_failure};
use forkyard_protocol::Slot;
use forkyard_protocol::keeper::VolumeKind;
use forkyard_runtime::{KeeperClient, Slots, ThisHost, volume};
use forkyard_storage::{DriveMounts, HostDisk, OutputDirectory, Sweep, Unknown, VolumeStore};
use forkyard_store::{Batch, Durability, SessionRecord, Store};

use super::clock_watch::ClockWatch;

#[derive(Debug, new)]
pub struct Recovery {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    slots: Arc<Slots>,
    volumes: Arc<dyn VolumeStore>,
    disk: Arc<HostDisk>,
    output: Arc<OutputDirectory>,
    drive_mounts: Arc<DriveMounts>,
    clock_watch: Arc<ClockWatch>,
}

impl Recovery {
    /// `taken` are the slots that the keeper has found in use. Gives the sessions that are left to adopt.
    pub async fn recover(&self, taken: Vec<Slot>, unknown: Unknown) -> Result<Vec<SessionRecord>> {
        self.clock_watch.start().await?;
        // The database's spare room does not outlast a clean close.
        log_failure(self.disk.admit().await);
        let sessions = self.store.unfinished_sessions(self.host.node()).await?;
        let recorded: HashSet<_> = sessions.iter().map(|session| session.slot).collect();
        recorded.iter().for_each(|slot| self.slots.reserve(*slot));
        // What no record names goes: processes before the volumes that they may have open.
        for slot in taken.into_iter().filter(|slot| !recorded.contains(slot)) {
            if log_failure(self.keeper.halt(slot).await).is_none() {
                self.slots.reserve(slot);
            }
        }
        self.sweep(&sessions, unknown).await?;
        let abandoned =
            self.store.commit(Batch::new().abandon_boots(self.host.node()), Durability::Process).await;
        log_failure(abandoned.during("undo the boots that were cut short"));
        Ok(sessions)
    }

    async fn sweep(&self, sessions: &[SessionRecord], unknown: Unknown) -> Result<()> {
        let unsaved = self.volumes.unsaved().await?;
        let sweep = Sweep { keeper: &self.keeper, store: &self.store, unknown, unsaved };
        sweep.run_on_output(&self.output.path()).await?;
        sweep.run(VolumeKind::Disk, &sessions.iter().map(|session| volume(&session.id)).collect()).await?;
        sweep.run(VolumeKind::Drive, &self.drive_mounts.recover(sessions).await?).await?;
        for (kind, kept) in self.volumes.recover().await? {
            sweep.run(kind, &kept).await?;
        }
        Ok(())
    }
}
