//! Starting a guest from a snapshot's memory. That is never left out unless the caller says so.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::Instant;

use derive_new::new;
use forkyard_common::{During, Error, Result, fail_point};
use forkyard_model::check::quoted;
use forkyard_model::{ApiError, Code};
use forkyard_protocol::agent::Boot;
use forkyard_protocol::memory::MonitorRequest;
use forkyard_runtime::{Guest, KeeperClient, MemoryStep, Metrics, volume};
use forkyard_store::{
    Batch, Mounts, ProjectRecord, SandboxRecord, SandboxSettings, Sealer, SessionRecord, SnapshotRecord,
};

use super::carried::CommandCarrier;
use super::fit::SessionSize;
use super::in_time;
use super::loans::MemoryLoans;
use crate::limits::SandboxLimits;

#[derive(Debug, new)]
pub struct MemoryRestorer {
    sealer: Arc<Sealer>,
    keeper: Arc<KeeperClient>,
    metrics: Arc<Metrics>,
    loans: Arc<MemoryLoans>,
    carrier: Arc<CommandCarrier>,
    limits: SandboxLimits,
}

impl MemoryRestorer {
    /// Says whether sandboxes of the same settings are to come from their source's memory, or refuses them.
    pub async fn admit(
        &self,
        project: &ProjectRecord,
        all: &[SandboxRecord],
        source: Option<&SnapshotRecord>,
        wanted: Option<bool>,
    ) -> Result<bool> {
        let saved = match (source.and_then(|source| source.memory.as_ref()), wanted) {
            (None, Some(true)) => {
                return Err(
                    ApiError::invalid("__memory", "it starts from no snapshot that has memory").into()
                );
            }
            (None, _) | (_, Some(false)) => return Ok(false),
            (Some(saved), _) => saved,
        };
        for sandbox in all {
            self.require_fit(SessionSize::of_saved(saved), project, &sandbox.settings, &sandbox.mounts)?;
        }
        if let (None, Some(sandbox), Some(source)) = (wanted, all.first(), source) {
            self.require_same_variables(sandbox, source)?;
        }
        // They share none of it.
        self.keeper
            .admit_memory(&project.id, saved.bytes.saturating_mul(all.len() as u64))
            .await
            .map(|()| true)
    }

    /// Refuses a sandbox of these settings that could not start from memory of that size.
    pub(crate) fn require_fit(
        &self,
        size: SessionSize,
        project: &ProjectRecord,
        settings: &SandboxSettings,
        mounts: &Mounts,
    ) -> Result<()> {
        size.require_fit(&self.limits, project, settings, mounts).map_err(not_restored)
    }

    /// Saved processes keep the values that they have, which a caller who gives others must not learn too late.
    fn require_same_variables(&self, sandbox: &SandboxRecord, source: &SnapshotRecord) -> Result<()> {
        let Some(presets) = &source.presets else { return Ok(()) };
        let old: BTreeMap<String, String> = self.sealer.unseal(&source.sandbox, &presets.env)?;
        let new: BTreeMap<String, String> = self.sealer.unseal(&sandbox.id, &sandbox.env)?;
        match old.iter().find(|(name, value)| new.get(*name) != Some(value)) {
            Some((name, _)) => Err(not_restored(format_args!(
                "its processes would keep their own value of {}, unless you accept that with `__memory: true` or `--with-memory`",
                quoted(name)
            ))),
            None => Ok(()),
        }
    }

    /// Boots a guest that was launched for this, and gives the batch that records the commands which run on in it.
    pub async fn restore(
        &self,
        session: &SessionRecord,
        guest: &Guest,
        source: &SnapshotRecord,
        boot: &Boot,
    ) -> Result<Batch> {
        let saved = source.memory.as_ref().ok_or("it has none").during("find a snapshot's memory")?;
        // One for the guest, and one to make it from.
        let _loan = self.loans.admit(&session.project, saved.bytes.saturating_mul(2)).await?;
        let began = Instant::now();
        self.loans.lend(session, saved.bytes).await?;
        let mut monitor = self
            .keeper
            .slot(session.slot)
            .monitor_to_restore(volume(&source.id))
            .await
            .map_err(|error| not_restored(ApiError::from(error)))?;
        let request = MonitorRequest::Restore { key: self.sealer.unseal(&source.id, &saved.key)? };
        in_time(monitor.ask(&request)).await.map_err(not_restored)?;
        fail_point("restore-after-decrypt");
        let unpack = async {
            Ok(self.carrier.unpack(guest, &source.id, saved.list_bytes, monitor.attachment()).await)
        };
        let commands = in_time(unpack).await.map_err(not_restored)??;
        guest.agent.boot(boot).await.map_err(not_restored)?;
        fail_point("restore-after-start");
        self.loans.take_back(session).await?;
        self.metrics.memory_step(MemoryStep::Restore, began.elapsed());
        Ok(commands)
    }
}

fn not_restored(reason: impl Display) -> Error {
    let reason = reason.to_string();
    let message = format_args!(
        "The snapshot's memory cannot be restored: {}. To start from its files alone, pass `__memory: false` or `--no-memory`.",
        reason.trim_end_matches('.')
    );
    Code::MemoryNotRestored.because(message).into()
}
