//! Start-up: making the host agree with the records. Nothing else runs meanwhile.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use forkyard_protocol::Slot;
use forkyard_protocol::agent::VERSION;
use forkyard_protocol::keeper::VolumeKind;
use forkyard_store::{Batch, Durability, ImageRecord, SandboxRecord, SessionRecord};

use forkyard_wire::Engine;
use futures_util::{StreamExt, stream};

use super::supervise::due;
use crate::Control;
use crate::agent::Agent;
use crate::error::{During, Result, log_failure};
use crate::keeper::volume;
use crate::live::Live;

const SESSIONS_AT_ONCE: usize = 512;
/// The longest that one guest can hold up the start of the server.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);

impl Control {
    /// `taken` are the slots that the keeper has found in use.
    pub(crate) async fn recover(self: &Arc<Self>, taken: Vec<Slot>) -> Result<()> {
        super::clock_watch::ClockWatch(self).start().await?;
        // The database's spare room does not outlast a clean close.
        log_failure(self.admit().await);
        let sessions = self.store.unfinished_sessions(self.node()).await?;
        let recorded: HashSet<_> = sessions.iter().map(|session| session.slot).collect();
        recorded.iter().for_each(|slot| self.slots.reserve(*slot));
        // What no record names goes: processes before the volumes that they may have open.
        for slot in taken.into_iter().filter(|slot| !recorded.contains(slot)) {
            if log_failure(self.keeper.halt(slot).await).is_none() {
                self.slots.reserve(slot);
            }
        }
        self.sweep(&sessions).await?;
        let abandoned = self.store.commit(Batch::new().abandon_boots(self.node()), Durability::Process).await;
        log_failure(abandoned.during("undo the boots that were cut short"));
        match &self.cluster {
            Some(cluster) => self.resume_saving(cluster).await?,
            None => self.collect_all_transient().await?,
        }

        let adoptions = stream::iter(sessions).map(|session| async {
            let live = self.adopt(&session).await?;
            if live.is_none() {
                self.note_loss(&session).await;
            }
            // Deadlines that passed while no server ran apply before the first request is served,
            // unless the guest could drag its stop out.
            let reason = |session: &SessionRecord| due(session, live.as_deref());
            let must_flush = live.is_some() && session.engine != Engine::Container;
            if must_flush || log_failure(self.stop_if(&session, reason).await) != Some(true) {
                self.supervise(session, live);
            }
            Ok(())
        });
        adoptions
            .buffer_unordered(SESSIONS_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<()>>()?;
        log_failure(self.remove_builders(self.node()).await);
        Ok(())
    }

    async fn sweep(self: &Arc<Self>, sessions: &[SessionRecord]) -> Result<()> {
        let (images, snapshots) = match &self.cluster {
            Some(cluster) => self.recover_cache(cluster).await.map(|copies| (copies.clone(), copies))?,
            None => {
                log_failure(self.collect_images().await);
                let images =
                    self.store.all::<ImageRecord>().await?.iter().map(|image| volume(&image.id)).collect();
                (
                    images,
                    self.store.kept_snapshots().await?.iter().map(|snapshot| volume(&snapshot.id)).collect(),
                )
            }
        };
        let disks = sessions.iter().map(|session| volume(&session.id)).collect();
        let drives = self.recover_drives(sessions).await?;
        let recorded: [(_, HashSet<_>); 4] = [
            (VolumeKind::Image, images),
            (VolumeKind::Disk, disks),
            (VolumeKind::Snapshot, snapshots),
            (VolumeKind::Drive, drives),
        ];
        for (kind, recorded) in recorded {
            for id in self.keeper.volumes(kind, false).await?.into_iter().filter(|id| !recorded.contains(id))
            {
                tracing::info!("removing the leftover volume {id}");
                log_failure(self.keeper.delete(kind, id).await);
            }
        }
        Ok(())
    }

    /// Reconnects to a running session's agent and picks its commands up where their logs end.
    async fn adopt(self: &Arc<Self>, session: &SessionRecord) -> Result<Option<Arc<Live>>> {
        // A stop that was cut short may still have a flush to ask for.
        if session.stop.is_some() && session.engine == Engine::Container {
            return Ok(None);
        }
        let Some(socket) = self.keeper.connect(session.slot).await? else { return Ok(None) };
        let greeting = async {
            let agent = Agent::new(socket).await.during("reach a running sandbox")?;
            let hello = tokio::time::timeout(GREETING_PATIENCE, agent.hello()).await.ok();
            // An agent that is slow or frozen keeps its session, as it would have under the last server.
            match hello.transpose().during("greet a running sandbox")?.map_or(VERSION, |hello| hello.version)
            {
                VERSION => {
                    let sandbox = self.store.get::<SandboxRecord>(&session.sandbox).await?;
                    let sandbox = sandbox.ok_or("its record is missing").during("adopt a running sandbox")?;
                    self.attach(session, self.sandbox_rules(&sandbox.project, &sandbox.settings)?, agent)
                        .await
                }
                other => Err(format!("its agent speaks version {other}")).during("adopt a running sandbox"),
            }
        };
        let Some(live) = log_failure(greeting.await) else { return Ok(None) };
        if let Some(stop) = session.stop {
            live.stop.get_or_init(|| stop.reason);
        }
        self.follow_again(&live).await?;
        Ok(Some(live))
    }
}
