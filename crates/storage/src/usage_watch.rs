//! The task that keeps the [shares](crate::StorageShares) in step with what is stored.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use derive_new::new;
use forkyard_common::{During, Result, blocking, lock, log_failure, or_absent};
use forkyard_model::{CommandId, ProjectId, SessionId};
use forkyard_runtime::{Guest, Guests, KeeperClient, ThisHost};
use forkyard_store::{SessionRecord, Store};
use tokio::time::sleep;

use crate::capacity::census::written_by;
use crate::capacity::ledger::Part;
use crate::capacity::shares::StorageShares;
use crate::capacity::volume_limits::VolumeLimits;
use crate::output::OutputDirectory;

const ADJUST_INTERVAL: Duration = Duration::from_millis(100);
const RECOUNT_INTERVAL: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// In the server's directory, once the volumes that were made before there were accounts are in theirs.
const ASSIGNED_FILE: &str = "volumes-assigned";
const JOURNALS: [&str; 2] = ["connections", "usage"];

#[derive(Debug, new)]
pub struct UsageWatch {
    store: Store,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    shares: Arc<StorageShares>,
    volume_limits: Arc<VolumeLimits>,
    guests: Arc<Guests>,
    output: Arc<OutputDirectory>,
    directory: PathBuf,
}

impl UsageWatch {
    /// Runs for as long as the keeper does.
    pub async fn run(self: Arc<Self>) {
        let adjust = repeat(ADJUST_INTERVAL, || async {
            self.shares.census.mark_active(self.guests.awake().iter().map(|guest| guest.project.clone()));
            self.shares.census.adjust().await
        });
        let recount = repeat(RECOUNT_INTERVAL, || async {
            self.measure_journals().await?;
            self.shares.census.recount().await
        });
        let take_stock = async {
            log_failure(self.take_stock().await);
        };
        tokio::select! {
            biased;
            () = self.keeper.closed() => {}
            _ = async { tokio::join!(adjust, recount, take_stock) } => {}
        }
    }

    /// Finds what earlier servers left.
    async fn take_stock(&self) -> Result<()> {
        let sessions = self.store.unfinished_sessions(self.host.node()).await?;
        for session in &sessions {
            if let Some(guest) = self.guests.get(&session.id) {
                log_failure(self.volume_limits.adopt(session, &guest).await);
            }
        }
        for id in self.output.sessions().await? {
            let Some(session) = self.store.get::<SessionRecord>(&id).await? else { continue };
            let directory = self.output.path().join(id.as_ref());
            let add = |mut sums: [u64; 2], entry: io::Result<fs::DirEntry>| {
                let entry = entry?;
                let is_command = entry.file_name().to_string_lossy().parse::<CommandId>().is_ok();
                sums[usize::from(!is_command)] += entry.metadata()?.len();
                Ok(sums)
            };
            let sums = blocking(move || {
                or_absent(fs::read_dir(directory).and_then(|mut all| all.try_fold([0; 2], add)))
            });
            let [commands, journals] = sums.await.during("measure a session's output")?;
            self.note_size(&session.project, &id, Part::Commands, commands);
            self.note_size(&session.project, &id, Part::Journals, journals);
        }
        let marker = self.directory.join(ASSIGNED_FILE);
        if !marker.exists() {
            self.assign_earlier_volumes(&sessions).await?;
            tokio::fs::write(marker, "").await.during("note that the volumes have accounts")?;
        }
        Ok(())
    }

    async fn assign_earlier_volumes(&self, sessions: &[SessionRecord]) -> Result<()> {
        let mut volumes: HashMap<ProjectId, Vec<_>> = HashMap::new();
        for session in sessions {
            volumes.entry(session.project.clone()).or_default().extend(written_by(session));
        }
        for (project, volume) in self.shares.census.accounting.lasting_volumes().await? {
            volumes.entry(project).or_default().push(volume);
        }
        for (project, volumes) in volumes {
            // One at a time, since each is read whole.
            for volume in volumes {
                self.shares.census.assign(&project, &[volume], true).await?;
            }
        }
        Ok(())
    }

    async fn measure_journals(&self) -> Result<()> {
        let (sessions, output) = (self.guests.awake(), self.output.path());
        let measure = move || {
            let size = |guest: &Guest, name| {
                fs::metadata(output.join(guest.id.as_ref()).join(name)).map_or(0, |file| file.len())
            };
            let sum = |guest: &Guest| JOURNALS.iter().map(|name| size(guest, name)).sum::<u64>();
            Ok(sessions.into_iter().map(|guest| (sum(&guest), guest)).collect::<Vec<_>>())
        };
        for (bytes, guest) in blocking(measure).await.during("measure the sessions' journals")? {
            self.note_size(&guest.project, &guest.id, Part::Journals, bytes);
            guest.journal.set_paused(!self.shares.has_journal_room(&guest.project));
        }
        Ok(())
    }

    /// Files only grow until their directory goes, which may have happened since they were measured.
    fn note_size(&self, project: &ProjectId, session: &SessionId, part: Part, bytes: u64) {
        if bytes > 0 {
            lock(&self.shares.census.ledger)
                .update_output(project, session, part, |counted| counted.max(bytes));
            if !self.output.path().join(session.as_ref()).exists() {
                self.shares.forget_output(session);
            }
        }
    }
}

async fn repeat<F: Future<Output = Result<()>>>(pause: Duration, work: impl Fn() -> F) {
    loop {
        let outcome = work().await;
        // A keeper that is being released fails requests too. By then this task has ended.
        sleep(if outcome.is_ok() { pause } else { RETRY_AFTER }).await;
        log_failure(outcome);
    }
}
