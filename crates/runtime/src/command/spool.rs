//! Spool files. One holds the output frames of one command's log, and is made at its first byte.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use forkyard_common::{blocking, or_absent};
use forkyard_protocol::log::Frame;

use super::log::{frames, scan};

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
    pub async fn read(&mut self, offset: u64, end: u64) -> io::Result<Bytes> {
        let size = usize::try_from((end - offset).min(READ_BYTES)).map_err(io::Error::other)?;
        let read = move |file: &File| {
            let mut frames = vec![0; size];
            file.read_exact_at(&mut frames, offset)?;
            frames.truncate(scan(&frames).map_err(io::Error::other)?.0);
            Ok(frames.into())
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

pub async fn spool_size(path: &Path) -> io::Result<u64> {
    or_absent(tokio::fs::metadata(path).await.map(|metadata| metadata.len()))
}

/// Cuts off a last frame that a crash or a full disk left incomplete, and gives the size that remains.
pub async fn repair_spool(path: &Arc<Path>) -> io::Result<u64> {
    let (mut spool, size) = (Spool::new(Arc::clone(path)), spool_size(path).await?);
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

/// The last `most` bytes of output in the file's first `size`. Frames can be found only from the start.
pub async fn spool_tail(path: Arc<Path>, size: u64, most: usize) -> io::Result<Vec<u8>> {
    let (mut spool, mut offset, mut tail) = (Spool::new(path), 0, Vec::new());
    while offset < size {
        let read = spool.read(offset, size).await?;
        if read.is_empty() {
            break;
        }
        offset += read.len() as u64;
        for frame in frames(&read) {
            if let Frame::Stdout(bytes) | Frame::Stderr(bytes) = frame {
                tail.extend_from_slice(bytes);
            }
        }
        tail.drain(..tail.len().saturating_sub(most));
    }
    Ok(tail)
}

#[cfg(test)]
mod tests {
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
            assert_eq!(
                (repair_spool(&path).await.unwrap(), spool_size(&path).await.unwrap()),
                (whole, whole)
            );
        }
    }
}
