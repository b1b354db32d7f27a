//! The S3 client's settings, and its timeouts.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use forkyard_common::Result;
use futures_util::future::BoxFuture;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{
    HttpClient, HttpConnector, HttpError, HttpErrorKind, HttpRequest, HttpResponse, HttpService,
    ReqwestConnector,
};
use object_store::{Certificate, ClientOptions, ObjectStore, RetryConfig};
use url::Url;

/// How long the server may be silent when it owes an answer.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
const SLOWEST_BYTES_PER_SECOND: u64 = 4096;
/// What an upload is first taken to manage.
const HOPED_BYTES_PER_SECOND: u64 = 256 * 1024;

/// For the small objects and for removals.
pub(super) fn brief_retries() -> RetryConfig {
    RetryConfig { retry_timeout: Duration::from_secs(15), ..RetryConfig::default() }
}

/// A part is sent again with its first signature, which S3 takes only for some minutes.
pub(super) fn upload_retries() -> RetryConfig {
    RetryConfig { retry_timeout: Duration::from_secs(4 * 60), max_retries: 6, ..RetryConfig::default() }
}

/// The library counts its timeout from the first attempt, so with one a long download would never be resumed.
pub(super) fn download_retries() -> RetryConfig {
    RetryConfig { retry_timeout: Duration::MAX, max_retries: 3, ..RetryConfig::default() }
}

/// How long that many bytes may take on a slow link. A connection that stalls is ended long before.
pub(super) fn transfer_timeout(bytes: u64) -> Duration {
    Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
}

pub(super) fn connect(
    bucket: &str,
    endpoint: Option<&Url>,
    extra_certificates: &[String],
    retries: RetryConfig,
) -> object_store::Result<Arc<dyn ObjectStore>> {
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
    let certificates = Certificate::from_pem_bundle(extra_certificates.concat().as_bytes())?;
    let mut builder = AmazonS3Builder::new()
        .with_client_options(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
        .with_http_connector(BucketConnector)
        .with_retry(retries)
        // Objects are removed one at a time, and some servers lack the bulk call.
        .with_disable_bulk_delete(true);
    // Not `from_env`, since the options above would then replace all of the client's that it had read.
    for (name, value) in std::env::vars_os() {
        let name = name.to_str().filter(|name| name.starts_with("AWS_"));
        if let Some((key, value)) = name.and_then(|name| name.to_lowercase().parse().ok()).zip(value.to_str())
        {
            builder = builder.with_config(key, value);
        }
    }
    if let Some(endpoint) = endpoint {
        builder = builder
            .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint.as_str().trim_end_matches('/'))
            .with_allow_http(endpoint.scheme() == "http");
    }
    Ok(Arc::new(builder.with_bucket_name(bucket).build()?))
}

#[derive(Debug)]
struct BucketConnector;

/// reqwest's read timeout runs from the start of a request, so an upload needs a client that has none.
#[derive(Debug)]
struct Clients {
    uploads: HttpClient,
    others: HttpClient,
    pace: UploadPace,
}

/// The bytes a second below which an upload is given up. Nothing else tells a slow link from a server that
/// will never answer, so this falls with each upload that is late, and rises with those that are quick.
#[derive(Debug)]
struct UploadPace(AtomicU64);

impl UploadPace {
    fn new() -> Self {
        Self(HOPED_BYTES_PER_SECOND.into())
    }

    fn allowance(&self, bytes: u64) -> Duration {
        READ_TIMEOUT + Duration::from_secs(bytes / self.0.load(Ordering::Relaxed))
    }

    /// A quarter of what was seen leaves room for the uploads that may join in.
    fn note(&self, bytes: u64, took: Duration) {
        // A small upload shows the link's delay, and not its speed.
        if bytes >= HOPED_BYTES_PER_SECOND {
            let pace = bytes / took.as_secs().max(1) / 4;
            self.0.store(pace.clamp(SLOWEST_BYTES_PER_SECOND, HOPED_BYTES_PER_SECOND), Ordering::Relaxed);
        }
    }
}

impl HttpConnector for BucketConnector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let connect = |options| ReqwestConnector::default().connect(options);
        let untimed = options.clone().with_read_timeout_disabled();
        Ok(HttpClient::new(Clients {
            uploads: connect(&untimed)?,
            others: connect(options)?,
            pace: UploadPace::new(),
        }))
    }
}

impl HttpService for Clients {
    fn call<'this: 'call, 'call>(
        &'this self,
        request: HttpRequest,
    ) -> BoxFuture<'call, Result<HttpResponse, HttpError>> {
        if request.method() != http::Method::PUT {
            return Box::pin(self.others.execute(request));
        }
        let (bytes, began) = (request.body().content_length() as u64, Instant::now());
        let upload = async {
            let (head, body) = self.uploads.execute(request).await?.into_parts();
            Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
        };
        Box::pin(async move {
            let answer = tokio::time::timeout(self.pace.allowance(bytes), upload).await;
            if !matches!(answer, Ok(Err(_))) {
                self.pace.note(bytes, began.elapsed());
            }
            answer.map_err(|late| HttpError::new(HttpErrorKind::Timeout, late))?
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PART: u64 = 16 << 20;

    #[test]
    fn a_silent_server_is_given_up_on_soon_and_the_slowest_link_gets_its_time_after_a_few_tries() {
        let (pace, needed) = (UploadPace::new(), transfer_timeout(PART));
        assert_eq!(pace.allowance(PART), Duration::from_secs(124));
        let late = std::iter::from_fn(|| {
            let allowance = pace.allowance(PART);
            (allowance < needed).then(|| pace.note(PART, allowance))
        });
        assert_eq!(late.take(100).count(), 3);
        pace.note(PART, Duration::from_secs(1));
        assert_eq!(pace.allowance(PART), Duration::from_secs(124));
    }
}
