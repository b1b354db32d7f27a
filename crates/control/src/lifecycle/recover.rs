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

use super::clock_watch::ClockWatch;
use super::supervise::due;
use crate::Control;
use crate::agent::Agent;
use crate::error::{During, Result, log_failure};
use crate::integrity::{Sweep, Unknown};
use crate::keeper::volume;
use crate::live::Live;

const SESSIONS_AT_ONCE: usize = 512;
/// The longest that one guest can hold up the start of the server.
const GREETING_PATIENCE: Duration = Duration::from_secs(2);

impl Control {
    /// `taken` are the slots that the keeper has found in use.
    pub(crate) async fn recover(self: &Arc<Self>, taken: Vec<Slot>, unknown: Unknown) -> Result<()> {
        ClockWatch(self).start().await?;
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
        self.sweep(&sessions, unknown).await?;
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

    async fn sweep(self: &Arc<Self>, sessions: &[SessionRecord], unknown: Unknown) -> Result<()> {
        let unsaved = self.volumes_lost_with_lease().await?;
        let sweep = Sweep { keeper: &self.keeper, store: &self.store, unknown, unsaved };
        sweep.run_on_output(&self.output_directory()).await?;
        sweep.run(VolumeKind::Disk, &sessions.iter().map(|session| volume(&session.id)).collect()).await?;
        sweep.run(VolumeKind::Drive, &self.recover_drives(sessions).await?).await?;
        if let Some(cluster) = &self.cluster {
            for (kind, copies) in self.recover_cache(cluster).await? {
                sweep.run(kind, &copies).await?;
            }
            return Ok(());
        }
        let images = self.store.all::<ImageRecord>().await?;
        sweep.run(VolumeKind::Image, &images.iter().map(|image| volume(&image.id)).collect()).await?;
        let snapshots = self.store.kept_snapshots().await?;
        sweep
            .run(VolumeKind::Snapshot, &snapshots.iter().map(|snapshot| volume(&snapshot.id)).collect())
            .await?;
        sweep.run(VolumeKind::Version, &HashSet::new()).await?;
        log_failure(self.collect_images().await);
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
                    self.keeper.assign(session.slot, &session.project, false).await?;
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
