//! A session's processes, and its usage over time: a file beside its output, which lasts as long as that does.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use forkyard_store::{Project, Reading};
use forkyard_wire::{Code, Process, ProcessList, ProcessState, SessionId, UsageHistory, UsageSample};

use crate::command::{blocking, or_absent};
use crate::egress::append;
use crate::error::{During, Result, refuse};
use crate::live::Live;
use crate::locks::lock;
use crate::{Control, clock};

/// A sample costs a request to the keeper, so they thin out: the pause is this share of the session's age.
/// A day has under 400.
const PAUSES_PER_AGE: u64 = 50;
const SHORTEST_PAUSE_MS: u64 = 2000;
/// The pause is also at least this for each running session, so that all together take 20 samples a second.
const PAUSE_PER_SESSION_MS: u64 = 50;

impl Control {
    pub async fn processes(&self, project: &Project, session: &SessionId) -> Result<ProcessList> {
        let live = self.running(project, session).await?;
        let census = live.agent.processes().await.map_err(|trouble| live.explain(trouble))?;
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

    pub async fn usage(self: &Arc<Self>, project: &Project, session: &SessionId) -> Result<UsageHistory> {
        if !self.has_output(project, &self.session_record(project, session).await?).await? {
            return refuse(Code::NotFound, "The session's usage is past the project's log retention.");
        }
        let path = self.usage_path(session);
        let lines = or_absent(blocking(|| fs::read(path)).await).during("read a session's usage")?;
        let mut samples: Vec<_> =
            lines.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()).collect();
        if let Some(live) = self.live(session) {
            samples.extend(self.sample(&live).await);
        }
        Ok(UsageHistory { samples })
    }

    /// Runs until the agent goes. A stop waits for it, and so never finds a sample half written.
    pub(crate) async fn keep_sampling(self: Arc<Self>, live: Arc<Live>, started_at: u64) {
        loop {
            let pause = (clock::now().saturating_sub(started_at) / PAUSES_PER_AGE).max(SHORTEST_PAUSE_MS);
            let crowd = lock(&self.live).len() as u64 * PAUSE_PER_SESSION_MS;
            let pause = tokio::time::sleep(Duration::from_millis(pause.max(crowd)));
            let Some(()) = live.agent.closed().run_until_cancelled(pause).await else { return };
            self.record_sample(&live).await;
        }
    }

    pub(crate) async fn record_sample(&self, live: &Live) {
        if let Some(sample) = self.sample(live).await.filter(|_| self.storage.has_journal_room(&live.project))
        {
            let (path, entry) = (self.usage_path(&live.id), format!("\n{}", serde_json::json!(sample)));
            // The likely cause of a failure is a full disk, which must not also fill the log.
            let _ = blocking(move || append(&path, entry.as_bytes())).await;
        }
    }

    async fn sample(&self, live: &Live) -> Option<UsageSample> {
        let (Reading { at, load, disk }, transfer) = (self.take_reading(live).await?, live.link.transfer());
        live.journal.transfer.save(transfer).await;
        Some(UsageSample {
            at,
            cpu_ms: load.cpu_ms,
            memory_bytes: load.memory_bytes,
            disk_bytes: disk.used_bytes,
            ingress_bytes: transfer.ingress,
            egress_bytes: transfer.egress,
        })
    }

    fn usage_path(&self, session: &SessionId) -> PathBuf {
        self.output_directory().join(session.as_ref()).join("usage")
    }
}
