//! The S3 client's settings, and its timeouts.

use std::sync::Arc;
use std::time::Duration;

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
const RETRY_TIMEOUT: Duration = Duration::from_secs(15);
const SLOWEST_BYTES_PER_SECOND: u64 = 4096;

/// How long that many bytes may take on a slow link. A connection that stalls is ended long before.
pub(super) fn transfer_timeout(bytes: u64) -> Duration {
    Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
}

pub(super) fn connect(
    bucket: &str,
    endpoint: Option<&Url>,
    extra_certificates: &[String],
) -> object_store::Result<Arc<dyn ObjectStore>> {
    let options = ClientOptions::new().with_timeout_disabled().with_read_timeout(READ_TIMEOUT);
    let certificates = Certificate::from_pem_bundle(extra_certificates.concat().as_bytes())?;
    let mut builder = AmazonS3Builder::new()
        .with_client_options(certificates.into_iter().fold(options, ClientOptions::with_root_certificate))
        .with_http_connector(Connector)
        .with_retry(RetryConfig { retry_timeout: RETRY_TIMEOUT, ..RetryConfig::default() })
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
struct Connector;

/// reqwest's read timeout runs from the start of a request, so an upload needs a client that has none.
#[derive(Debug)]
struct Clients {
    uploads: HttpClient,
    others: HttpClient,
}

impl HttpConnector for Connector {
    fn connect(&self, options: &ClientOptions) -> object_store::Result<HttpClient> {
        let connect = |options| ReqwestConnector::default().connect(options);
        let untimed = options.clone().with_read_timeout_disabled();
        Ok(HttpClient::new(Clients { uploads: connect(&untimed)?, others: connect(options)? }))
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
        let sending = transfer_timeout(request.body().content_length() as u64);
        let upload = async {
            let (head, body) = self.uploads.execute(request).await?.into_parts();
            Ok(HttpResponse::from_parts(head, body.bytes().await?.into()))
        };
        Box::pin(async move {
            let answer = tokio::time::timeout(READ_TIMEOUT + sending, upload).await;
            answer.map_err(|late| HttpError::new(HttpErrorKind::Timeout, late))?
        })
    }
}
