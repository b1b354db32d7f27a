//! Bringing one new session's guest to the point where it takes commands.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Instant;

use derive_new::new;
use forkyard_common::{Result, clock};
use forkyard_gateway::SandboxRules;
use forkyard_model::{ApiError, SessionEvent};
use forkyard_protocol::agent::Boot;
use forkyard_protocol::keeper::Launch;
use forkyard_runtime::{AgentClient, KeeperClient, Metrics, tenant, volume};
use forkyard_storage::{DriveMounts, ReservedDrives, StorageShares, VolumeLimits};
use forkyard_store::{Batch, SandboxRecord, Sealer, SessionRecord, SnapshotRecord};

use crate::attach::GuestAttacher;
use crate::launch::{GuestShape, Launcher};
use crate::memory::restore::MemoryRestorer;
use crate::sealed::{new_authority, seal_authority};
use crate::source::fetch::{SourceFetch, SourceFetcher};
use crate::state::advance;

#[derive(Debug, new)]
pub struct Starter {
    sealer: Arc<Sealer>,
    keeper: Arc<KeeperClient>,
    metrics: Arc<Metrics>,
    shares: Arc<StorageShares>,
    volume_limits: Arc<VolumeLimits>,
    drive_mounts: Arc<DriveMounts>,
    launcher: Arc<Launcher>,
    source_fetcher: Arc<SourceFetcher>,
    attacher: Arc<GuestAttacher>,
    restorer: Arc<MemoryRestorer>,
}

/// What the sessions of one boot have in common.
#[derive(Clone, Copy, Debug)]
pub struct StartInputs<'a> {
    pub fetch: Option<&'a SourceFetch>,
    pub reserved: Option<&'a ReservedDrives>,
    pub source: Option<&'a SnapshotRecord>,
}

impl Starter {
    /// Starts the session, and gives the batch that records it.
    pub async fn start(
        &self,
        sandbox: &mut SandboxRecord,
        session: &mut SessionRecord,
        prepared: Option<AgentClient>,
        rules: SandboxRules,
        StartInputs { fetch, reserved, source }: StartInputs<'_>,
    ) -> Result<Batch> {
        let began = Instant::now();
        let env: BTreeMap<String, String> = self.sealer.unseal(&sandbox.id, &sandbox.env)?;
        let is_prepared = prepared.is_some();
        let (agent, boot) = match prepared {
            Some(agent) if env.is_empty() => (agent, None),
            // It has its files, and lacks only the variables.
            Some(agent) => {
                (agent, Some(Boot { layout: None, ..self.launcher.boot_plan(session, env).await? }))
            }
            None => {
                self.drive_mounts.attach(sandbox, session, reserved).await?;
                // The keeper takes longer than the making of a CA, so it is asked first.
                let launch = self.launcher.launch(self.launch_of(session));
                let boot = async {
                    if session.machine.authority.is_none() {
                        session.machine.authority =
                            Some(seal_authority(&self.sealer, &session.project, &new_authority()?));
                    }
                    self.launcher.boot_plan(session, env).await
                };
                let (agent, boot) = tokio::join!(biased; launch, boot);
                let agent = agent?;
                self.keeper.assign(session.slot, &session.project, reserved.is_none()).await?;
                (agent, Some(boot?))
            }
        };
        let ready = async {
            let guest = self.attacher.attach(session, rules, agent).await?;
            // The gateway has its rules by now, so they hold from a restored process's first instruction.
            let carried = match (boot, source.filter(|_| session.is_restored)) {
                (Some(boot), Some(source)) => self.restorer.restore(session, &guest, source, &boot).await?,
                (Some(boot), None) => {
                    guest.agent.boot(&boot).await.map(|()| Batch::new()).map_err(ApiError::from)?
                }
                (None, _) => Batch::new(),
            };
            Result::<_>::Ok((guest, carried))
        };
        // Any other guest was enrolled by its launch.
        let enroll = async { if is_prepared { self.shares.enroll(session).await } else { Ok(()) } };
        let (enrolled, guest) = tokio::join!(biased; enroll, ready);
        let (guest, carried) = enrolled.and(guest)?;
        self.volume_limits.watch_shared(session, &guest).await?;
        if let Some(fetch) = fetch {
            self.source_fetcher.fetch(&guest, &session.machine, fetch).await?;
        }

        self.metrics.session_started(session.engine, began.elapsed());
        let started =
            advance(sandbox, session, SessionEvent::Started { at: clock::now().max(session.created_at) })?;
        guest.postpone(session.deadline());
        Ok(started.and(carried))
    }

    fn launch_of(&self, session: &SessionRecord) -> Launch {
        let shape = GuestShape::of(&session.machine, session.engine, session.vcpus);
        Launch {
            from: session.source_snapshot.as_ref().map(volume),
            quota: self.volume_limits.disk_quota(session),
            mounts: session.drives.iter().map(|drive| drive.mount.clone()).collect(),
            tenant: Some(tenant(&session.project)),
            restores: session.is_restored,
            ..self.launcher.launch_plan(&shape, &session.id, session.slot)
        }
    }
}
