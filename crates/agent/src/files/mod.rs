//! Runs each file call in a [worker]: a child with the default user's rights, under the sandbox's limits.
//!
//! Whatever a path turns out to be (a link into `/proc/self`, a FIFO, a file without end), it acts on the
//! worker and never on PID 1. The worker reads one line, its [`FileJob`], and then any upload. It writes one
//! line, a `Result<(), Refusal>`, and then any download.

mod extract;
mod place;
mod staging;
pub mod worker;

use std::collections::BTreeMap;
use std::future::pending;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use bytes::Bytes;
use forkyard_protocol::agent::{Extract, MakeDirectory, ReadFile, Refusal, RefusalKind};
use forkyard_protocol::log::ProcessStatus;
use futures_util::{Stream, stream};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufRead, AsyncReadExt, BufReader};
use tokio::net::unix::pipe::Receiver;

use crate::boot::BootedGuest;
use crate::message;
use crate::process::{ChildProcess, Exit, Processes, ProgramSpec};
use crate::refusal::{Result, refuse};

/// How long an abandoned worker has to find its pipes closed, and to put in place the files that came whole.
const CLEAN_UP_TIMEOUT: Duration = Duration::from_secs(20);
const CHUNK_BYTES: usize = 64 * 1024;

#[derive(Serialize, Deserialize)]
pub enum FileJob {
    Extract(Extract),
    Read(ReadFile),
    MakeDirectory(MakeDirectory),
}

/// A running worker. It is killed soon after it is dropped.
pub struct FileWorker {
    child: Rc<ChildProcess>,
    output: BufReader<Receiver>,
}

/// Starts a worker, feeds it `upload`, and waits for it to accept or refuse the job.
pub async fn call(
    processes: &Processes,
    guest: &BootedGuest,
    job: FileJob,
    upload: impl AsyncBufRead + Unpin,
) -> Result<FileWorker> {
    let program = ProgramSpec {
        name: "/proc/self/exe".to_owned(),
        args: vec![worker::ARGUMENT.to_owned()],
        env: BTreeMap::new(),
        directory: "/".into(),
        user: guest.user(),
    };
    let (mut input, child_input) = program.input_pipe()?;
    let (output, child_output) = program.output_pipe()?;
    let child = processes.spawn(program, [Some(child_input), Some(child_output), None]).await?;
    let mut worker = FileWorker { child: Rc::new(child), output: BufReader::new(output) };

    let feed = async move {
        // If the upload breaks off or the worker stops reading, the worker's answer says so.
        let _ = tokio::io::copy_buf(&mut message::line(&job).as_slice().chain(upload), &mut input).await;
        drop(input);
        pending().await
    };
    let answer = tokio::select! {
        answer = message::read_line::<Result<()>>(&mut worker.output) => answer,
        never = feed => never,
    };
    match answer {
        Ok(verdict) => verdict.map(|()| worker),
        Err(_) => {
            worker.child.kill();
            Err(interrupted(worker.child.exit().await))
        }
    }
}

impl FileWorker {
    /// The bytes after the answer. The stream ends in an error unless the worker ends well.
    pub fn output(self) -> impl Stream<Item = io::Result<Bytes>> {
        stream::try_unfold(self, |mut worker| async move {
            let mut chunk = Vec::with_capacity(CHUNK_BYTES);
            if worker.output.read_buf(&mut chunk).await? > 0 {
                return Ok(Some((chunk.into(), worker)));
            }
            let exit = worker.child.exit().await;
            if exit.status == ProcessStatus::Exited(0) {
                Ok(None)
            } else {
                Err(io::Error::other(interrupted(exit)))
            }
        })
    }
}

impl Drop for FileWorker {
    fn drop(&mut self) {
        let child = Rc::clone(&self.child);
        tokio::task::spawn_local(async move { tokio::time::timeout(CLEAN_UP_TIMEOUT, child.exit()).await });
    }
}

fn interrupted(exit: Exit) -> Refusal {
    if exit.memory_kills > 0 {
        refuse(RefusalKind::Exhausted, "the sandbox ran out of memory during the file operation")
    } else {
        refuse(RefusalKind::File, "the file operation was interrupted inside the sandbox")
    }
}
