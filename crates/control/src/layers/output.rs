//! A finished session's output as a layer: a gzipped tar of its directory, which only the server has written.

use std::fs::{self, File};
use std::io::{BufReader, Seek};
use std::path::PathBuf;
use std::sync::Arc;

use flate2::Compression;
use flate2::bufread::GzDecoder;
use flate2::write::GzEncoder;
use forkyard_store::{LayerRecord, SessionRecord};
use forkyard_wire::ApiError;
use futures_util::{StreamExt, TryStreamExt};
use tokio_util::io::ReaderStream;

use crate::Control;
use crate::cluster::elsewhere;
use crate::command::{blocking, or_absent};
use crate::error::{During, Result};
use crate::inspect::Download;

const CHUNK_BYTES: usize = 256 * 1024;

impl Control {
    /// Has the session's output here for a while, or sends the request to the one node that has it.
    pub(crate) async fn reach_output(self: &Arc<Self>, session: &SessionRecord) -> Result<()> {
        self.require_here(session)?;
        if self.cluster.is_none() || session.stopped.is_none() {
            return Ok(());
        }
        match self.store.get::<LayerRecord>(session.id.as_ref()).await? {
            Some(LayerRecord { stored: Some(_), .. }) => self.copy_of(None, &session.id).await.map(drop),
            Some(LayerRecord { node: Some(node), .. }) if Some(&node) != self.node() => Err(elsewhere(&node)),
            _ => Ok(()),
        }
    }

    /// Whether the layer is a session's output that is within its retention, or held.
    pub(super) async fn is_kept_output(&self, layer: &LayerRecord) -> Result<bool> {
        let Ok(id) = layer.id.parse() else { return Ok(false) };
        if self.keeps_output(&id).await? {
            return Ok(true);
        }
        let Some(session) = self.store.get::<SessionRecord>(&id).await? else { return Ok(false) };
        // A hold first ends the session, and only then marks its sandbox, all under this lock.
        let _owned = self.own(&session).await?;
        self.keeps_output(&id).await
    }

    /// Also gives the size of the files.
    pub(super) async fn pack_output(&self, session: &str) -> Result<(Download, u64)> {
        let (home, directory) = (self.directory.clone(), self.output_directory().join(session));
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

    pub(super) async fn unpack_output(&self, session: &str, bytes: Download) -> Result<()> {
        let mut file: File = self.spool(bytes.map_err(ApiError::from)).await?.into_std().await;
        let (incoming, output) = (self.incoming_directory().join(session), self.output_directory());
        self.remove_output(session).await?;
        let place = output.join(session);
        let unpack = move || {
            [&incoming, &output].into_iter().try_for_each(fs::create_dir_all)?;
            file.rewind()?;
            tar::Archive::new(GzDecoder::new(BufReader::new(file))).unpack(&incoming)?;
            fs::rename(incoming, place)
        };
        blocking(unpack).await.during("unpack a session's output")
    }

    pub(super) async fn clear_incoming_output(&self) -> Result<()> {
        or_absent(tokio::fs::remove_dir_all(self.incoming_directory()).await)
            .during("remove half-fetched output")
    }

    fn incoming_directory(&self) -> PathBuf {
        self.directory.join("incoming")
    }
}
