//! The S3 bucket. Nothing outside this file knows the client.
//!
//! Under its prefix, `cluster` says whose it is and `layers/ID` are the layers.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use forkyard_image::{Blob, Tally};
use forkyard_store::Store;
use forkyard_wire::Code;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{Certificate, ClientOptions, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use url::Url;

use crate::error::{During, Error, Result};
use crate::inspect::{Download, verified};

const READ_PATIENCE: Duration = Duration::from_secs(60);
const RETRY_FOR: Duration = Duration::from_secs(15);
const LEAST_PART_BYTES: usize = 16 << 20;
/// Half as many as S3 allows, since a layer can be larger than its estimate.
const PARTS: u64 = 5000;

#[derive(Clone)]
pub struct Bucket {
    client: Arc<dyn ObjectStore>,
    prefix: Path,
}

impl Bucket {
    /// `url` is `s3://BUCKET/PREFIX`. The region and the credentials come from the usual `AWS_` variables.
    pub fn new(url: &Url, endpoint: Option<&Url>, extra_certificates: &[String]) -> Result<Self> {
        let open = || {
            let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_PATIENCE);
            let options =
                options.with_allow_http(endpoint.is_some_and(|endpoint| endpoint.scheme() == "http"));
            let certificates = Certificate::from_pem_bundle(extra_certificates.concat().as_bytes())?;
            let mut builder = AmazonS3Builder::from_env()
                .with_bucket_name(url.host_str().unwrap_or_default())
                .with_client_options(
                    certificates.into_iter().fold(options, ClientOptions::with_root_certificate),
                )
                .with_retry(RetryConfig { retry_timeout: RETRY_FOR, ..RetryConfig::default() });
            if let Some(endpoint) = endpoint {
                builder = builder.with_endpoint(endpoint.as_str().trim_end_matches('/'));
            }
            Ok::<_, object_store::Error>(Self {
                client: Arc::new(builder.build()?),
                prefix: Path::from_url_path(url.path())?,
            })
        };
        open().during("use the bucket")
    }

    /// Marks the bucket as this cluster's. Another's is a fault, since its layers would be taken for garbage.
    pub(crate) async fn claim(&self, store: &Store) -> Result<()> {
        let (path, ours) = (self.prefix.clone().join("cluster"), store.cluster_id().await?);
        let mark = match self.client.get(&path).await {
            Err(object_store::Error::NotFound { .. }) => {
                return self.client.put(&path, ours.into()).await.map(drop).map_err(unreachable);
            }
            found => found.map_err(unreachable)?.bytes().await.map_err(unreachable)?,
        };
        let problem =
            "it holds the layers of a cluster with another database; give this one a prefix of its own";
        (mark == ours).then_some(()).ok_or(problem).during("use the bucket")
    }

    /// Nothing is stored unless `bytes` comes to its end.
    pub(super) async fn put(&self, id: &str, mut bytes: Download, estimate: u64) -> Result<Blob> {
        let part = usize::try_from(estimate / PARTS).unwrap_or(usize::MAX).max(LEAST_PART_BYTES);
        let mut writer =
            BufWriter::with_capacity(Arc::clone(&self.client), self.path(id), part).with_max_concurrency(2);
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
        let (client, path) = (Arc::clone(&self.client), self.path(id));
        let bytes = stream::once(async move { client.get(&path).await.map(|found| found.into_stream()) });
        verified(bytes.try_flatten().map_err(unreachable).boxed(), expected, "fetch a layer")
    }

    pub(super) async fn remove(&self, id: &str) -> Result<()> {
        match self.client.delete(&self.path(id)).await {
            Err(object_store::Error::NotFound { .. }) => Ok(()),
            removed => removed.map_err(unreachable),
        }
    }

    pub(super) fn ids(&self) -> BoxStream<'static, Result<String>> {
        let objects = self.client.list(Some(&self.prefix.clone().join("layers")));
        objects
            .map_ok(|object| object.location.filename().unwrap_or_default().to_owned())
            .map_err(unreachable)
            .boxed()
    }

    fn path(&self, id: &str) -> Path {
        self.prefix.clone().join("layers").join(id)
    }
}

/// The cause names hosts and accounts, so it goes to the log alone.
fn unreachable(cause: impl fmt::Display) -> Error {
    tracing::error!("could not use the bucket: {cause}");
    Code::Unavailable.because("The cluster's bucket cannot be used. The server's log has the cause.").into()
}

impl fmt::Debug for Bucket {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Bucket").field("prefix", &self.prefix).finish_non_exhaustive()
    }
}
