//! Waiting for a command and reading its output. No reader can hold up another, or the command.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use forkyard_common::{During, Result, refuse};
use forkyard_model::{ApiError, Code, CommandId, EndReason};
use forkyard_protocol::log::Frame;
use forkyard_store::CommandRecord;
use futures_util::{Stream, stream};
use tokio::sync::watch;

use super::log::frames;
use super::spool::{Spool, spool_size};
use crate::usage::UseGuard;

#[derive(Debug)]
pub struct CommandProgress {
    pub record: CommandRecord,
    /// How much of the spool file holds whole frames.
    pub stored: u64,
    /// The last of those frames, so that a reader that keeps up need not read the file.
    pub latest: Bytes,
}

impl CommandProgress {
    /// The frames from `offset` on, if they are in memory.
    fn held_from(&self, offset: u64) -> Option<Bytes> {
        let wanted = usize::try_from(self.stored - offset).ok()?;
        Some(self.latest.slice(self.latest.len().checked_sub(wanted)?..))
    }
}

#[derive(Clone, Debug)]
pub struct CommandHandle {
    progress: watch::Receiver<CommandProgress>,
    args: Arc<[String]>,
    path: Arc<Path>,
    /// Keeps the guest from an idle pause while anyone waits for the command.
    _in_use: Option<Arc<UseGuard>>,
}

/// A command's record, with its arguments unsealed.
pub struct CommandInfo {
    pub record: CommandRecord,
    pub args: Vec<String>,
}

impl CommandInfo {
    /// Absent while it runs.
    pub fn exit_code(&self) -> Option<u8> {
        self.record.ending.map(|ending| ending.exit_code)
    }
}

// Arguments must reach no log.
impl std::fmt::Debug for CommandInfo {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.debug_struct("CommandInfo").field("id", &self.record.id).finish_non_exhaustive()
    }
}

/// Bytes as the command wrote them, which need not end at a character's end.
#[derive(Debug)]
pub enum CommandOutput {
    Stdout(Bytes),
    Stderr(Bytes),
}

impl CommandHandle {
    pub fn new(progress: watch::Receiver<CommandProgress>, args: Vec<String>, path: Arc<Path>) -> Self {
        Self { progress, args: args.into(), path, _in_use: None }
    }

    pub async fn ended(record: CommandRecord, args: Vec<String>, path: Arc<Path>) -> Result<Self> {
        let stored = spool_size(&path).await.during("find a command's output")?;
        if stored < record.stored_bytes {
            return refuse(Code::NotFound, format_args!("The output of {} is no longer kept.", record.id));
        }
        Ok(Self::new(watch::channel(CommandProgress { record, stored, latest: Bytes::new() }).1, args, path))
    }

    pub fn attended(self, in_use: UseGuard) -> Self {
        Self { _in_use: Some(in_use.into()), ..self }
    }

    /// How much of its log has been stored.
    pub fn stored(&self) -> u64 {
        self.progress.borrow().stored
    }

    pub fn id(&self) -> CommandId {
        self.with_record(|record| record.id.clone())
    }

    /// The id by which its agent knows it.
    pub fn first_id(&self) -> CommandId {
        self.with_record(|record| record.first_id().clone())
    }

    /// Reads the record as it stands, without a copy of it or of the arguments.
    pub fn with_record<T>(&self, read: impl FnOnce(&CommandRecord) -> T) -> T {
        read(&self.progress.borrow().record)
    }

    /// The command as it was at its start, however quickly it has ended since.
    pub fn as_started(&self) -> CommandInfo {
        let record = CommandRecord { ending: None, ..self.progress.borrow().record.clone() };
        CommandInfo { record, args: self.args.to_vec() }
    }

    /// The command as it stands.
    pub fn command(&self) -> CommandInfo {
        CommandInfo { record: self.progress.borrow().record.clone(), args: self.args.to_vec() }
    }

    /// The command once it has ended, however that came about.
    pub async fn wait(mut self) -> CommandInfo {
        drop(self.progress.wait_for(|progress| progress.record.ending.is_some()).await);
        self.command()
    }

    /// The command once it has ended by itself, or an error if its session ended first.
    pub async fn finish(self) -> Result<CommandInfo, ApiError> {
        let command = self.wait().await;
        let why = match command.record.ending.map(|ending| ending.reason) {
            Some(EndReason::SessionTimeout) => "the session reached its timeout",
            Some(EndReason::SessionStopped) => "the sandbox was stopped",
            Some(EndReason::Lost) | None => "the sandbox died or lost track of it",
            Some(_) => return Ok(command),
        };
        Err(Code::SandboxStreamClosed.because(format_args!("The command did not finish: {why}.")))
    }

    /// All the output from the first byte, in batches. It ends with an error unless it was complete.
    pub fn output(&self) -> impl Stream<Item = Result<Vec<CommandOutput>, ApiError>> + use<> {
        self.output_until(u64::MAX)
    }

    /// The output that is stored by now, without waiting for more.
    pub fn output_so_far(&self) -> impl Stream<Item = Result<Vec<CommandOutput>, ApiError>> + use<> {
        self.output_until(self.progress.borrow().stored)
    }

    fn output_until(&self, end: u64) -> impl Stream<Item = Result<Vec<CommandOutput>, ApiError>> + use<> {
        let reader =
            OutputReader { spool: Spool::new(Arc::clone(&self.path)), handle: self.clone(), offset: 0 };
        stream::try_unfold(reader, move |mut reader| async move {
            if reader.offset >= end {
                return Ok(None);
            }
            Ok(reader.next().await?.map(|batch| (batch, reader)))
        })
    }
}

struct OutputReader {
    handle: CommandHandle,
    spool: Spool,
    offset: u64,
}

impl OutputReader {
    async fn next(&mut self) -> Result<Option<Vec<CommandOutput>>, ApiError> {
        let news = |now: &CommandProgress| {
            now.stored > self.offset || now.record.truncated || now.record.ending.is_some()
        };
        drop(self.handle.progress.wait_for(news).await);
        let (stored, truncated, held) = {
            let now = self.handle.progress.borrow();
            (now.stored, now.record.truncated, now.held_from(self.offset))
        };
        if stored > self.offset {
            let gone = |_| Code::SandboxStreamClosed.because("The output is no longer kept.");
            let read = match held {
                Some(held) => held,
                None => self.spool.read(self.offset, stored).await.map_err(gone)?,
            };
            // Nothing whole is left only after a write that failed, which marks the record as truncated.
            if !read.is_empty() {
                self.offset += read.len() as u64;
                return Ok(Some(frames(&read).filter_map(|frame| output(&read, frame)).collect()));
            }
        }
        if truncated {
            let message =
                "The rest of the output was dropped, at the session's output limit or for want of disk.";
            return Err(Code::OutputLimitExceeded.because(message));
        }
        self.handle.clone().finish().await.map(|_| None)
    }
}

fn output(read: &Bytes, frame: Frame<'_>) -> Option<CommandOutput> {
    match frame {
        Frame::Stdout(bytes) => Some(CommandOutput::Stdout(read.slice_ref(bytes))),
        Frame::Stderr(bytes) => Some(CommandOutput::Stderr(read.slice_ref(bytes))),
        Frame::End(_) => None,
    }
}
