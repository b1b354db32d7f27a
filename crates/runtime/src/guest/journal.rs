//! The record of a session's connections: a file beside its output, which lasts as long as that does.
//!
//! Each entry is a line feed and then JSON. In that order, an entry that a crash cut short spoils no other.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forkyard_common::{blocking, lock};
use forkyard_model::{Connection, Protocol, Verdict};

use super::transfer::TransferFile;

/// About 150,000 entries. A full record takes no more.
const MAX_RECORD_BYTES: u64 = 32 << 20;
/// Beyond this it takes no more denials and lookups, which cost a guest nothing to cause.
pub const CROWDED_BYTES: u64 = MAX_RECORD_BYTES / 2;
/// How long entries gather before they are written.
const WRITE_DELAY: Duration = Duration::from_millis(500);
/// The writing end of a running session's record.
#[derive(Debug)]
pub struct Journal {
    path: Arc<Path>,
    state: Mutex<JournalState>,
    writing: tokio::sync::Mutex<()>,
    pub transfer: TransferFile,
}

#[derive(Debug, Default)]
struct JournalState {
    unwritten: Vec<u8>,
    /// As of the last write.
    file_size: u64,
    is_closed: bool,
    is_paused: bool,
    has_lost_entries: bool,
}

impl Journal {
    pub fn at(path: PathBuf, transfer: TransferFile) -> Self {
        Self { path: path.into(), state: Mutex::default(), writing: tokio::sync::Mutex::default(), transfer }
    }

    pub fn add(self: &Arc<Self>, connection: &Connection) {
        let carried_data = connection.verdict == Verdict::Allowed && connection.protocol != Protocol::Dns;
        let limit = if carried_data { MAX_RECORD_BYTES } else { CROWDED_BYTES };
        let mut state = lock(&self.state);
        state.has_lost_entries |= state.is_paused;
        if state.is_closed || state.is_paused || state.file_size + state.unwritten.len() as u64 >= limit {
            return;
        }
        if state.unwritten.is_empty() {
            let journal = Arc::clone(self);
            tokio::spawn(async move {
                tokio::time::sleep(WRITE_DELAY).await;
                journal.flush().await;
            });
        }
        state.unwritten.push(b'\n');
        serde_json::to_writer(&mut state.unwritten, connection).expect("a connection is plain fields");
    }

    /// Entries are dropped while its project has no room for them.
    pub fn set_paused(&self, is_paused: bool) {
        lock(&self.state).is_paused = is_paused;
    }

    /// Writes what is left, and takes no more.
    pub async fn close(&self) {
        lock(&self.state).is_closed = true;
        self.transfer.close().await;
        self.flush().await;
    }

    pub async fn flush(&self) {
        let _turn = self.writing.lock().await;
        let (entries, path) = (std::mem::take(&mut lock(&self.state).unwritten), Arc::clone(&self.path));
        if entries.is_empty() {
            return;
        }
        match blocking(move || append_entries(&path, &entries)).await {
            Ok(size) => lock(&self.state).file_size = size,
            // The likely cause is a full disk, which must not also fill the log.
            Err(_) => lock(&self.state).has_lost_entries = true,
        }
    }

    pub fn has_lost_entries(&self) -> bool {
        lock(&self.state).has_lost_entries
    }
}

/// Gives the file's new size.
pub fn append_entries(path: &Path, entries: &[u8]) -> io::Result<u64> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options().append(true).create(true).open(path)?;
    if file.metadata()?.len() < MAX_RECORD_BYTES {
        file.write_all(entries)?;
    }
    Ok(file.metadata()?.len())
}
