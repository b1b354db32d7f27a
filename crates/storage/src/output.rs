//! Where output is kept, and for how long: `output/SESSION/COMMAND` stays until the project's log
//! retention has passed since the session ended, or until its sandbox is deleted.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use derive_new::new;
use forkyard_common::{During, Records, Result, blocking, clock, or_absent};
use forkyard_model::{CommandId, SessionId};
use forkyard_runtime::{Guests, spool_size, spool_tail};
use forkyard_store::{CommandRecord, ProjectRecord, SandboxRecord, SessionRecord, Store};

use crate::capacity::shares::StorageShares;

/// How much of the end of a command's output is looked at to explain it.
const TAIL_BYTES: usize = 64 * 1024;

#[derive(Debug, new)]
pub struct OutputDirectory {
    store: Store,
    shares: Arc<StorageShares>,
    guests: Arc<Guests>,
    directory: PathBuf,
}

impl OutputDirectory {
    /// A held sandbox's output is evidence too, and stays.
    pub async fn has_expired(&self, project: &ProjectRecord, session: &SessionRecord) -> Result<bool> {
        let Some(stopped) = session.stopped() else { return Ok(false) };
        if clock::for_expiry().saturating_sub(stopped.at) < project.log_retention() {
            return Ok(false);
        }
        Ok(!self.store.get::<SandboxRecord>(&session.sandbox).await?.is_some_and(|sandbox| sandbox.held))
    }

    /// The end of what a command has written to either stream, unless that is no longer kept.
    pub async fn tail(
        &self,
        project: &ProjectRecord,
        session: &SessionRecord,
        command: &CommandRecord,
    ) -> Result<Option<Vec<u8>>> {
        let path = self.spool_path(&session.id, &command.id);
        let size = spool_size(&path).await.during("find a command's output")?;
        if size < command.stored_bytes || self.has_expired(project, session).await? {
            return Ok(None);
        }
        spool_tail(path, size, TAIL_BYTES).await.map(Some).during("read a command's output")
    }

    pub fn path(&self) -> PathBuf {
        self.directory.join("output")
    }

    pub fn spool_path(&self, session: &SessionId, command: &CommandId) -> Arc<Path> {
        self.path().join(session.as_ref()).join(command.as_ref()).into()
    }

    pub async fn size(&self, session: &SessionId) -> Result<u64> {
        let directory = self.path().join(session.as_ref());
        let size = |entry: fs::DirEntry| match entry.file_name().to_string_lossy().parse::<CommandId>() {
            Ok(_) => Ok(entry.metadata()?.len()),
            Err(_) => Ok(0),
        };
        let sum = move || fs::read_dir(directory)?.map(|entry| size(entry?)).sum();
        or_absent(blocking(sum).await).during("measure a session's output")
    }

    pub async fn is_kept(&self, id: &SessionId) -> Result<bool> {
        let Some(session) = self.store.get::<SessionRecord>(id).await? else { return Ok(false) };
        Ok(!self.has_expired(&self.store.project_record(&session.project).await?, &session).await?)
    }

    /// Removes a session's output from this node if its time has come.
    pub async fn expire(&self, id: &SessionId) -> Result<()> {
        if self.is_kept(id).await? { Ok(()) } else { self.remove(id.as_ref()).await }
    }

    pub async fn remove(&self, session: &str) -> Result<()> {
        let directory = self.path().join(session);
        or_absent(tokio::fs::remove_dir_all(directory).await).during("remove a session's output")?;
        session.parse().iter().for_each(|session| self.shares.forget_output(session));
        Ok(())
    }

    pub async fn sweep(&self) -> Result<()> {
        for session in self.sessions().await? {
            // A session that is booting is not on record yet, and already has connections to record.
            if self.guests.get(&session).is_none() && !self.is_kept(&session).await? {
                self.remove(session.as_ref()).await?;
                tracing::info!("the output of the session {session} has expired");
            }
        }
        Ok(())
    }

    pub async fn sessions(&self) -> Result<Vec<SessionId>> {
        let directory = self.path();
        let entries = blocking(|| fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()).await;
        let entries = or_absent(entries).during("list the spooled output")?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_string_lossy().parse().ok()).collect())
    }

    pub fn journal_path(&self, session: &SessionId) -> PathBuf {
        self.path().join(session.as_ref()).join("connections")
    }

    pub fn transfer_path(&self, session: &SessionId) -> PathBuf {
        self.path().join(session.as_ref()).join("transfer")
    }

    pub fn usage_path(&self, session: &SessionId) -> PathBuf {
        self.path().join(session.as_ref()).join("usage")
    }
}
