//! Spool files: `output/SESSION/COMMAND` holds the output frames of one command's log.
//!
//! A file is made at its first byte, and all of a session's go when the session ends.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use forkyard_store::SessionRecord;
use forkyard_wire::{CommandId, SessionId};

use super::log::scan;
use crate::Control;
use crate::error::{During, Result};

/// More than the largest frame, so that every read of a whole file makes progress.
const READ_BYTES: u64 = 256 * 1024;

#[derive(Debug)]
pub struct Spool {
    path: Arc<Path>,
    file: Option<Arc<File>>,
}

impl Spool {
    pub fn new(path: Arc<Path>) -> Self {
        Self { path, file: None }
    }

    pub async fn write(&mut self, offset: u64, frames: Bytes) -> io::Result<()> {
        let open = |path: &Path| {
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            File::options().write(true).create(true).truncate(false).open(path)
        };
        self.with_file(open, move |file| file.write_all_at(&frames, offset)).await
    }

    /// Reads some whole frames from `offset`, and none past `end`.
    pub async fn read(&mut self, offset: u64, end: u64) -> io::Result<Vec<u8>> {
        let size = usize::try_from((end - offset).min(READ_BYTES)).map_err(io::Error::other)?;
        let read = move |file: &File| {
            let mut frames = vec![0; size];
            file.read_exact_at(&mut frames, offset)?;
            frames.truncate(scan(&frames).map_err(io::Error::other)?.0);
            Ok(frames)
        };
        self.with_file(|path| File::open(path), read).await
    }

    async fn with_file<T: Send + 'static>(
        &mut self,
        open: fn(&Path) -> io::Result<File>,
        work: impl FnOnce(&File) -> io::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (path, file) = (Arc::clone(&self.path), self.file.take());
        let (file, outcome) = blocking(move || {
            let file = file.map_or_else(|| open(&path).map(Arc::new), Ok)?;
            work(&file).map(|outcome| (file, outcome))
        })
        .await?;
        self.file = Some(file);
        Ok(outcome)
    }
}

pub async fn size(path: &Path) -> io::Result<u64> {
    or_absent(tokio::fs::metadata(path).await.map(|metadata| metadata.len()))
}

/// Cuts off a last frame that a crash or a full disk left incomplete, and gives the size that remains.
pub async fn repair(path: &Arc<Path>) -> io::Result<u64> {
    let (mut spool, size) = (Spool::new(Arc::clone(path)), size(path).await?);
    let mut whole = 0;
    while whole < size {
        match spool.read(whole, size).await?.len() {
            0 => {
                return tokio::fs::File::options()
                    .write(true)
                    .open(path)
                    .await?
                    .set_len(whole)
                    .await
                    .map(|()| whole);
            }
            read => whole += read as u64,
        }
    }
    Ok(whole)
}

impl Control {
    fn output_directory(&self) -> PathBuf {
        self.directory.join("output")
    }

    pub(super) fn spool_path(&self, session: &SessionId, command: &CommandId) -> Arc<Path> {
        self.output_directory().join(session.as_ref()).join(command.as_ref()).into()
    }

    pub(super) async fn output_size(&self, session: &SessionId) -> Result<u64> {
        let directory = self.output_directory().join(session.as_ref());
        let sum = move || fs::read_dir(directory)?.map(|entry| Ok(entry?.metadata()?.len())).sum();
        or_absent(blocking(sum).await).during("measure a session's output")
    }

    pub(crate) async fn remove_output(&self, session: &SessionId) -> Result<()> {
        let directory = self.output_directory().join(session.as_ref());
        or_absent(tokio::fs::remove_dir_all(directory).await).during("remove a session's output")
    }

    /// Removes the output of every session but these.
    pub(crate) async fn sweep_output(&self, sessions: &[SessionRecord]) -> Result<()> {
        let directory = self.output_directory();
        let entries = blocking(|| fs::read_dir(directory)?.collect::<io::Result<Vec<_>>>()).await;
        for entry in or_absent(entries).during("list the spooled output")? {
            if !sessions.iter().any(|session| OsStr::new(session.id.as_ref()) == entry.file_name()) {
                tokio::fs::remove_dir_all(entry.path()).await.during("remove leftover output")?;
            }
        }
        Ok(())
    }
}

/// What was never written is empty.
fn or_absent<T: Default>(outcome: io::Result<T>) -> io::Result<T> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(T::default()),
        other => other,
    }
}

async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

#[cfg(test)]
mod tests {
    use forkyard_protocol::log::Frame;

    use super::*;

    #[tokio::test]
    async fn a_file_cut_anywhere_is_repaired_to_its_last_whole_frame() {
        let directory = tempfile::tempdir().unwrap();
        let path: Arc<Path> = directory.path().join("spool").into();
        let mut log = Vec::new();
        Frame::Stdout(b"one").encode(&mut log);
        Frame::Stderr(b"two").encode(&mut log);
        for cut in 0..=log.len() {
            fs::write(&path, &log[..cut]).unwrap();
            let whole = (cut / 8 * 8) as u64;
            assert_eq!((repair(&path).await.unwrap(), size(&path).await.unwrap()), (whole, whole));
        }
    }
}
