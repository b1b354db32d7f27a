//! A finished session's output as a layer: a gzipped tar of its directory, which only the server has written.

use std::fs::{self, File};
use std::io::{BufReader, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use derive_new::new;
use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use forkyard_common::{During, Result, blocking, or_absent};
use forkyard_model::ApiError;
use forkyard_runtime::Download;
use forkyard_sandbox::SandboxLocks;
use forkyard_storage::{HostDisk, OutputDirectory};
use forkyard_store::{LayerRecord, SessionRecord, Store};
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::ReaderStream;

const CHUNK_BYTES: usize = 256 * 1024;

#[derive(Debug, new)]
pub struct OutputLayers {
    store: Store,
    disk: Arc<HostDisk>,
    output: Arc<OutputDirectory>,
    sandbox_locks: Arc<SandboxLocks>,
    directory: PathBuf,
}

impl OutputLayers {
    /// Whether the layer is a session's output that is within its retention, or held.
    pub async fn is_kept(&self, layer: &LayerRecord) -> Result<bool> {
        let Ok(id) = layer.id.parse() else { return Ok(false) };
        if self.output.is_kept(&id).await? {
            return Ok(true);
        }
        let Some(session) = self.store.get::<SessionRecord>(&id).await? else { return Ok(false) };
        // A hold first ends the session, and only then marks its sandbox, all under this lock.
        let _owned = self.sandbox_locks.relock(&session).await?;
        self.output.is_kept(&id).await
    }

    /// Also gives the size of the files.
    pub async fn pack(&self, session: &str) -> Result<(Download, u64)> {
        let (home, directory) = (self.directory.clone(), self.output.path().join(session));
        let pack = move || {
            let mut archive =
                tar::Builder::new(GzEncoder::new(tempfile::tempfile_in(home)?, Compression::fast()));
            let mut bytes = 0;
            for entry in or_absent(fs::read_dir(directory).map(Some))?.into_iter().flatten() {
                let entry = entry?;
                bytes += entry.metadata()?.len();
                archive.append_path_with_name(entry.path(), entry.file_name())?;
            }
            let mut file = archive.into_inner()?.finish()?;
            file.rewind().map(|()| (file, bytes))
        };
        let (file, bytes) = blocking(pack).await.during("pack a session's output")?;
        let chunks = ReaderStream::with_capacity(tokio::fs::File::from_std(file), CHUNK_BYTES);
        Ok((chunks.map(|chunk| chunk.during("pack a session's output")).boxed(), bytes))
    }

    pub async fn unpack(&self, session: &str, bytes: Download) -> Result<()> {
        let mut file: File = self.disk.spool(bytes.map_err(ApiError::from)).await?.into_std().await;
        let (incoming, output) = (self.incoming_directory().join(session), self.output.path());
        self.output.remove(session).await?;
        let place = output.join(session);
        let unpack = move || {
            [&incoming, &output].into_iter().try_for_each(fs::create_dir_all)?;
            file.rewind()?;
            tar::Archive::new(GzDecoder::new(BufReader::new(file))).unpack(&incoming)?;
            fs::rename(incoming, place)
        };
        blocking(unpack).await.during("unpack a session's output")
    }

    pub async fn clear_incoming(&self) -> Result<()> {
        or_absent(tokio::fs::remove_dir_all(self.incoming_directory()).await)
            .during("remove half-fetched output")
    }

    fn incoming_directory(&self) -> PathBuf {
        self.directory.join("incoming")
    }
}
