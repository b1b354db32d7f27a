//! The S3 bucket. Only this file and [`client`] know the library.
//!
//! Under its prefix, `cluster` and `generation` say [whose it is](super::ownership), and `layers/ID` are the layers.

use std::fmt;
use std::sync::Arc;

use forkyard_common::{During, Error, Result};
use forkyard_image::{Blob, Tally};
use forkyard_model::Code;
use forkyard_runtime::Download;
use forkyard_storage::verified;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{ObjectStore, ObjectStoreExt};
use tokio::io::AsyncWriteExt;
use url::Url;

use super::client;

const LEAST_PART_BYTES: usize = 16 << 20;
/// Half as many as S3 allows, since a layer can be larger than its estimate.
const PARTS: u64 = 5000;

#[derive(Clone)]
pub struct Bucket {
    /// These three differ only in how they retry.
    brief: Arc<dyn ObjectStore>,
    uploads: Arc<dyn ObjectStore>,
    downloads: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Bucket {
    /// `url` is `s3://BUCKET/PREFIX`. The region and the credentials come from the usual `AWS_` variables.
    pub fn new(url: &Url, endpoint: Option<&Url>, extra_certificates: &[String]) -> Result<Self> {
        let name = url.host_str().unwrap_or_default();
        let connect =
            |retries| client::connect(name, endpoint, extra_certificates, retries).during("use the bucket");
        let prefix = Path::from_url_path(url.path()).during("use the bucket")?;
        Ok(Self {
            brief: connect(client::brief_retries())?,
            uploads: connect(client::upload_retries())?,
            downloads: connect(client::download_retries())?,
            prefix,
        })
    }

    pub(super) async fn read_mark(&self, name: &str) -> Result<Option<String>> {
        let bytes = match self.brief.get(&self.prefix.clone().join(name)).await {
            Err(object_store::Error::NotFound { .. }) => return Ok(None),
            found => found.map_err(unreachable)?.bytes().await.map_err(unreachable)?,
        };
        Ok(Some(String::from_utf8_lossy(&bytes).into_owned()))
    }

    pub(super) async fn write_mark(&self, name: &str, text: String) -> Result<()> {
        self.brief.put(&self.prefix.clone().join(name), text.into()).await.map(drop).map_err(unreachable)
    }

    /// Nothing is stored unless `bytes` comes to its end.
    pub(super) async fn put(&self, id: &str, mut bytes: Download, estimate: u64) -> Result<Blob> {
        let part = usize::try_from(estimate / PARTS).unwrap_or(usize::MAX).max(LEAST_PART_BYTES);
        let mut writer =
            BufWriter::with_capacity(Arc::clone(&self.uploads), self.path(id), part).with_max_concurrency(2);
        let mut tally = Tally::default();
        let written = async {
            while let Some(chunk) = bytes.try_next().await? {
                tally.add(&chunk);
                writer.put(chunk).await.map_err(unreachable)?;
            }
            Ok(())
        };
        if let Err(error) = written.await {
            // The bucket's own rule for unfinished uploads is left with the parts if this fails too.
            let _ = writer.abort().await;
            return Err(error);
        }
        writer.shutdown().await.map_err(unreachable).map(|()| tally.finish())
    }

    /// It ends in an error unless the bytes are those that were put.
    pub(super) fn get(&self, id: &str, expected: Blob) -> Download {
        let (client, path) = (Arc::clone(&self.downloads), self.path(id));
        let bytes = stream::once(async move { client.get(&path).await.map(|found| found.into_stream()) });
        verified(bytes.try_flatten().map_err(unreachable).boxed(), expected, "fetch a layer")
    }

    pub(super) async fn remove(&self, id: &str) -> Result<()> {
        match self.brief.delete(&self.path(id)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            removed => removed.map_err(unreachable),
        }
    }

    fn path(&self, id: &str) -> Path {
        self.prefix.clone().join("layers").join(id)
    }
}

/// The cause names hosts and accounts, so it goes to the log alone.
fn unreachable(cause: impl std::error::Error) -> Error {
    // The library's message has all its causes but the first, such as a certificate that was refused.
    let origin = std::iter::successors(cause.source(), |&cause| cause.source()).last();
    let (message, origin) = (cause.to_string(), origin.map(ToString::to_string).unwrap_or_default());
    let origin = if message.contains(&origin) { String::new() } else { format!(": {origin}") };
    tracing::error!("could not use the bucket: {message}{origin}");
    Code::Unavailable.because("The cluster's bucket cannot be used. The server's log has the cause.").into()
}

impl fmt::Debug for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Bucket").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
