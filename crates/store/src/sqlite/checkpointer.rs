//! The thread that keeps the log short and on the disk, and the database no larger than its records.
//!
//! The end of a checkpoint syncs three times while commits wait, which on a busy disk is long. So
//! it is put off until commits pause, or else until the log is long enough to make it rare.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use tokio::sync::Mutex;

use super::log::{Checkpoint, Log};
use super::writer::Writer;
use super::{Fault, vacuum};

const INTERVAL: Duration = Duration::from_millis(500);
/// The length of log that is worth a checkpoint after an interval without commits.
const DUE_IN_A_PAUSE: u64 = 4 * 1024 * 1024;
const DUE_REGARDLESS: u64 = 64 * 1024 * 1024;
/// About 32 MiB.
const VACUUM_STEPS_PER_INTERVAL: usize = 32;

/// Dropping it ends the thread.
#[derive(Debug)]
pub(super) struct WalCheckpointer(Option<(Sender<Infallible>, JoinHandle<()>)>);

impl WalCheckpointer {
    pub fn start(writer: Arc<Mutex<Writer>>, log: Arc<Log>) -> io::Result<Self> {
        let (alive, ended) = mpsc::channel();
        let thread = thread::Builder::new().name("checkpointer".to_owned());
        Ok(Self(Some((alive, thread.spawn(move || watch(&writer, &log, &ended))?))))
    }
}

impl Drop for WalCheckpointer {
    fn drop(&mut self) {
        if let Some((alive, thread)) = self.0.take() {
            drop(alive);
            // A panic there has been reported already.
            thread.join().ok();
        }
    }
}

fn watch(writer: &Mutex<Writer>, log: &Log, ended: &Receiver<Infallible>) {
    let (mut before, mut failing, mut has_shrunk) = (0, false, false);
    while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
        let is_paused = log.used_bytes() == before;
        if !is_paused {
            log.sync();
        }
        // It fails on a full disk, and the checkpoint then says so.
        has_shrunk |= (0..VACUUM_STEPS_PER_INTERVAL)
            .take_while(|_| vacuum::step(writer.blocking_lock().connection()).unwrap_or(false))
            .count()
            > 0;
        let used = log.used_bytes();
        if used >= DUE_REGARDLESS || (is_paused && (has_shrunk || used >= DUE_IN_A_PAUSE)) {
            has_shrunk = false;
            let outcome = checkpoint(writer, log);
            if let (Err(error), false) = (&outcome, failing) {
                tracing::error!("could not copy the database's log: {error}");
            }
            failing = outcome.is_err();
        }
        before = used;
    }
}

fn checkpoint(writer: &Mutex<Writer>, log: &Log) -> Result<(), Fault> {
    log.copy_ahead()?;
    writer.blocking_lock().rewind_log(Checkpoint::Yielding)?;
    // From here on the witness would miss the new log.
    log.sync();
    Ok(())
}
