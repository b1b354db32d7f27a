//! A session's processes, and its usage over time: a file beside its output, which lasts as long as that does.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{During, Result, blocking, clock, or_absent};
use forkyard_model::{Process, ProcessList, ProcessState, SessionId, UsageHistory, UsageSample};
use forkyard_runtime::{GaugeReader, Guest, Guests, append_entries};
use forkyard_storage::{OutputAccess, OutputDirectory, StorageShares};
use forkyard_store::{ProjectRecord, Reading};

/// A sample costs a request to the keeper, so they thin out: the pause is this share of the session's age.
/// A day has under 400.
const PAUSES_PER_AGE: u64 = 50;
const SHORTEST_PAUSE_MS: u64 = 2000;
/// The pause is also at least this for each running session, so that all together take 20 samples a second.
const PAUSE_PER_SESSION_MS: u64 = 50;

#[derive(Debug, new)]
pub struct ActivityMonitor {
    shares: Arc<StorageShares>,
    guests: Arc<Guests>,
    gauges: Arc<GaugeReader>,
    output: Arc<OutputDirectory>,
    output_access: Arc<OutputAccess>,
}

impl ActivityMonitor {
    pub async fn processes(&self, project: &ProjectRecord, session: &SessionId) -> Result<ProcessList> {
        let guest = self.guests.running(project, session).await?;
        let _awake = guest.look()?;
        let census = guest.agent.processes().await.map_err(|error| guest.explain(error))?;
        let processes = census.processes.into_iter().map(|process| Process {
            pid: process.pid,
            parent_pid: process.parent,
            user: process.user.to_string(),
            state: match process.state {
                'R' => ProcessState::Running,
                'T' | 't' => ProcessState::Stopped,
                'Z' | 'X' => ProcessState::Zombie,
                _ => ProcessState::Sleeping,
            },
            cpu_ms: process.cpu_ms,
            memory_bytes: process.memory_bytes,
            command: process.command.to_string(),
        });
        Ok(ProcessList { processes: processes.collect(), truncated: census.truncated })
    }

    pub async fn usage(&self, project: &ProjectRecord, session: &SessionId) -> Result<UsageHistory> {
        self.output_access.require(project, session, "usage is").await?;
        let path = self.output.usage_path(session);
        let lines = or_absent(blocking(|| fs::read(path)).await).during("read a session's usage")?;
        let mut samples: Vec<_> =
            lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
        if let Some(guest) = self.guests.get(session) {
            samples.extend(self.sample(&guest).await);
        }
        Ok(UsageHistory { samples })
    }

    /// Runs until the agent goes. A stop waits for it, and so never finds a sample half written.
    pub async fn keep_sampling(self: Arc<Self>, guest: Arc<Guest>, started_at: u64) {
        loop {
            let pause = (clock::now().saturating_sub(started_at) / PAUSES_PER_AGE).max(SHORTEST_PAUSE_MS);
            let crowd = self.guests.count() as u64 * PAUSE_PER_SESSION_MS;
            let pause = async {
                tokio::time::sleep(Duration::from_millis(pause.max(crowd))).await;
                drop(guest.usage.next_chore().await);
            };
            let Some(()) = guest.agent.closed().run_until_cancelled(pause).await else { return };
            self.record_sample(&guest).await;
        }
    }

    pub async fn record_sample(&self, guest: &Guest) {
        if let Some(sample) =
            self.sample(guest).await.filter(|_| self.shares.has_journal_room(&guest.project))
        {
            let (path, entry) =
                (self.output.usage_path(&guest.id), format!("\n{}", serde_json::json!(sample)));
            // The likely cause of a failure is a full disk, which must not also fill the log.
            let _ = blocking(move || append_entries(&path, entry.as_bytes())).await;
        }
    }

    async fn sample(&self, guest: &Guest) -> Option<UsageSample> {
        let (Reading { at, load, disk }, transfer) =
            (self.gauges.take_reading(guest).await?, guest.link.transfer());
        guest.journal.transfer.save(transfer).await;
        Some(UsageSample {
            at,
            cpu_ms: load.cpu_ms,
            memory_bytes: load.memory_bytes,
            disk_bytes: disk.used_bytes,
            ingress_bytes: transfer.ingress,
            egress_bytes: transfer.egress,
        })
    }
}
