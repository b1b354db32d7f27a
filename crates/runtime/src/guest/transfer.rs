//! A session's network byte counts, in a file beside its output, so that they outlast the server.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use forkyard_common::blocking;
use forkyard_gateway::Transfer;
use tokio::sync::Mutex;

#[derive(Debug)]
pub struct TransferFile {
    path: Arc<Path>,
    /// Absent once the session has ended, after which its directory may be removed.
    saved: Mutex<Option<Transfer>>,
}

impl TransferFile {
    /// Also gives the counts that an earlier server left.
    pub fn open(path: PathBuf) -> (Self, Transfer) {
        let saved = read_transfer(&path);
        (Self { path: path.into(), saved: Mutex::new(Some(saved)) }, saved)
    }

    pub async fn save(&self, counts: Transfer) {
        let mut saved = self.saved.lock().await;
        if saved.is_some_and(|saved| counts.ingress > saved.ingress || counts.egress > saved.egress) {
            let path = Arc::clone(&self.path);
            // The likely cause of a failure is a full disk, which must not also fill the log.
            if blocking(move || write(&path, counts)).await.is_ok() {
                *saved = Some(counts);
            }
        }
    }

    pub async fn close(&self) {
        *self.saved.lock().await = None;
    }
}

/// A session that has passed nothing has no file.
pub fn read_transfer(path: &Path) -> Transfer {
    match fs::read(path).unwrap_or_default().as_chunks() {
        (&[ingress, egress], []) => {
            Transfer { ingress: u64::from_le_bytes(ingress), egress: u64::from_le_bytes(egress) }
        }
        _ => Transfer::default(),
    }
}

/// In place and in one call, so that the file is never cut short and needs no more room.
fn write(path: &Path, counts: Transfer) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.write_all_at([counts.ingress, counts.egress].map(u64::to_le_bytes).as_flattened(), 0)
}
