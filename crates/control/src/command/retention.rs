//! Where output is kept, and for how long: `output/SESSION/COMMAND` stays until the project's log
//! retention has passed since the session ended, or until its sandbox is deleted.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use forkyard_store::{CommandRecord, Project, SandboxRecord, SessionRecord};
use forkyard_wire::{CommandId, SessionId};

use super::spool::{self, blocking, or_absent};
use crate::error::{During, Result};
use crate::{Control, clock};

/// How much of the end of a command's output is looked at to explain it.
const TAIL_BYTES: usize = 64 * 1024;

impl Control {
    /// Whether the session's output is within its retention, in which case it can now be read on this node.
    pub(crate) async fn has_output(
        self: &Arc<Self>,
        project: &Project,
        session: &SessionRecord,
    ) -> Result<bool> {
        if self.output_has_expired(project, session).await? {
            return Ok(false);
        }
        self.reach_output(session).await.map(|()| true)
    }

    /// A held sandbox's output is evidence too, and stays.
    async fn output_has_expired(&self, project: &Project, session: &SessionRecord) -> Result<bool> {
        let Some(stopped) = &session.stopped else { return Ok(false) };
        if clock::for_expiry().saturating_sub(stopped.at) < project.log_retention() {
            return Ok(false);
        }
        Ok(!self.store.get::<SandboxRecord>(&session.sandbox).await?.is_some_and(|sandbox| sandbox.held))
    }

    /// The end of what a command has written to either stream, unless that is no longer kept.
    pub(crate) async fn output_tail(
        &self,
        project: &Project,
        session: &SessionRecord,
        command: &CommandRecord,
    ) -> Result<Option<Vec<u8>>> {
        let path = self.spool_path(&session.id, &command.id);
        let size = spool::size(&path).await.during("find a command's output")?;
        if size < command.stored_bytes || self.output_has_expired(project, session).await? {
            return Ok(None);
        }
        spool::tail(path, size, TAIL_BYTES).await.map(Some).during("read a command's output")
    }

    pub(crate) fn output_directory(&self) -> PathBuf {
        self.directory.join("output")
    }

    pub(super) fn spool_path(&self, session: &SessionId, command: &CommandId) -> Arc<Path> {
        self.output_directory().join(session.as_ref()).join(command.as_ref()).into()
    }

    pub(super) async fn output_size(&self, session: &SessionId) -> Result<u64> {
        let directory = self.output_directory().join(session.as_ref());
        let size = |entry: fs::DirEntry| match entry.file_name().to_string_lossy().parse::<CommandId>() {
            Ok(_) => Ok(entry.metadata()?.len()),
            Err(_) => Ok(0),
        };
        let sum = move || fs::read_dir(directory)?.map(|entry| size(entry?)).sum();
        or_absent(blocking(sum).await).during("measure a session's output")
    }

    pub(crate) async fn keeps_output(&self, id: &SessionId) -> Result<bool> {
        let Some(session) = self.store.get::<SessionRecord>(id).await? else { return Ok(false) };
        Ok(!self.output_has_expired(&self.project_record(&session.project).await?, &session).await?)
    }

    /// Removes a session's output from this node if its time has come.
    pub(crate) async fn expire_output(&self, id: &SessionId) -> Result<()> {
        if self.keeps_output(id).await? { Ok(()) } else { self.remove_output(id.as_ref()).await }
    }

    pub(crate) async fn remove_output(&self, session: &str) -> Result<()> {
        let directory = self.output_directory().join(session);
        or_absent(tokio::fs::remove_dir_all(directory).await).during("remove a session's output")?;
        session.parse().iter().for_each(|session| self.storage.forget_output(session));
        Ok(())
    }

    pub(crate) async fn sweep_output(&self) -> Result<()> {
        for session in self.sessions_with_output().await? {
            // A session that is booting is not on record yet, and already has connections to record.
            if self.live(&session).is_none() && !self.keeps_output(&session).await? {
                self.remove_output(session.as_ref()).await?;
                tracing::info!("the output of the session {session} has expired");
            }
        }
        Ok(())
    }

    pub(crate) async fn sessions_with_output(&self) -> Result<Vec<SessionId>> {
        let directory = self.output_directory();
        let entries = blocking(|| fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()).await;
        let entries = or_absent(entries).during("list the spooled output")?;
        Ok(entries.iter().filter_map(|entry| entry.file_name().to_string_lossy().parse().ok()).collect())
    }
}
