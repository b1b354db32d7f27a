//! The gateway's own HTTPS connections, whose certificates it always verifies.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use futures_util::future::BoxFuture;
use http::Uri;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{Connected, Connection};
use hyper_util::rt::{TokioIo, TokioTimer};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, RootCertStore};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tower_service::Service;
use url::Url;

use super::body::Passing;
use super::{HANDSHAKE_TIMEOUT, HTTP1, HTTP2, MAX_HEAD_BYTES, Tasks};
use crate::guest::Flow;
use crate::policy::{Destination, FlowPurpose};
use crate::record::FlowError;
use crate::{dial, tls};

/// The most that is held of one response whose guest reads slowly.
const STREAM_WINDOW_BYTES: u32 = 1 << 20;
/// So large that stalled streams never hold up the others.
const CONNECTION_WINDOW_BYTES: u32 = 1 << 30;
const IDLE_TIMEOUT: Duration = Duration::from_secs(90);
const MAX_IDLE_CONNECTIONS: usize = 8;

/// The host's authorities and the operator's.
#[derive(Debug)]
pub struct Trust {
    pub http1: Arc<ClientConfig>,
    either: Arc<ClientConfig>,
}

pub fn roots(extra: &[String]) -> RootCertStore {
    let extra = extra.iter().filter_map(|pem| CertificateDer::from_pem_slice(pem.as_bytes()).ok());
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs.into_iter().chain(extra));
    roots
}

impl Trust {
    pub fn load(extra: &[String]) -> Self {
        let roots = roots(extra);
        if roots.is_empty() {
            tracing::warn!("the host trusts no certificate authority, so the gateway can verify no host");
        }
        let roots = Arc::new(roots);
        let offering = |protocols: &[&[u8]]| {
            let mut config = tls::client(Arc::clone(&roots));
            config.alpn_protocols = protocols.iter().map(|protocol| protocol.to_vec()).collect();
            // A resumed session would tie one sandbox's connections to another's.
            config.resumption = rustls::client::Resumption::disabled();
            Arc::new(config)
        };
        Self { http1: offering(&[HTTP1]), either: offering(&[HTTP2, HTTP1]) }
    }
}

/// A pool that belongs to one connection of one guest.
pub type Upstream = Client<UpstreamConnector, Passing>;

/// Leads to `origin` whatever a request's URI says, so that a rule can set `Host`.
pub fn to_origin(flow: &Arc<Flow>, origin: Destination, offer_http2: bool) -> Upstream {
    let trust = &flow.guest.shared.trust;
    let tls = Arc::clone(if offer_http2 { &trust.either } else { &trust.http1 });
    client(UpstreamConnector { flow: Arc::clone(flow), tls, origin: Some(origin) })
}

/// Leads to the host in each request's URI, which must be a `forwardURL`'s.
pub fn to_forwarders(flow: &Arc<Flow>) -> Upstream {
    client(UpstreamConnector {
        flow: Arc::clone(flow),
        tls: Arc::clone(&flow.guest.shared.trust.http1),
        origin: None,
    })
}

fn client(connector: UpstreamConnector) -> Upstream {
    Client::builder(Tasks(Arc::clone(&connector.flow)))
        .pool_timer(TokioTimer::new())
        .pool_idle_timeout(IDLE_TIMEOUT)
        .pool_max_idle_per_host(MAX_IDLE_CONNECTIONS)
        .http2_initial_stream_window_size(STREAM_WINDOW_BYTES)
        .http2_initial_connection_window_size(CONNECTION_WINDOW_BYTES)
        .http2_max_header_list_size(MAX_HEAD_BYTES)
        .build(connector)
}

#[derive(Clone)]
pub struct UpstreamConnector {
    flow: Arc<Flow>,
    tls: Arc<ClientConfig>,
    origin: Option<Destination>,
}

impl UpstreamConnector {
    async fn connect(self, uri: Uri) -> Result<TokioIo<VerifiedStream>, FlowError> {
        let flow = &self.flow;
        let (route, purpose): (_, fn(Destination) -> FlowPurpose) = match self.origin {
            Some(origin) => (origin, FlowPurpose::Origin),
            None => (forwarder(flow, &uri)?, FlowPurpose::Forward),
        };
        let name = ServerName::try_from(route.host()).map_err(FlowError::other)?;
        let (outside, permission) =
            dial::first_of(flow, &route, purpose, |purpose| flow.branch(purpose)).await?;
        let handshake = TlsConnector::from(self.tls).connect(name, outside.stream);
        let stream = timeout(HANDSHAKE_TIMEOUT, handshake).await.map_err(io::Error::from)??;
        Ok(TokioIo::new(VerifiedStream { stream, _permission: permission }))
    }
}

fn forwarder(flow: &Flow, uri: &Uri) -> Result<Destination, FlowError> {
    let route = Url::parse(&uri.to_string()).ok().as_ref().and_then(Destination::of);
    let route = route.ok_or_else(|| FlowError::other("the `forwardURL` has no host that can be dialled"))?;
    if let Some(name) = &route.name {
        flow.guest.rules()?.project.permit_lookup(name)?;
    }
    Ok(route)
}

impl Service<Uri> for UpstreamConnector {
    type Response = TokioIo<VerifiedStream>;
    type Error = FlowError;
    type Future = BoxFuture<'static, Result<Self::Response, FlowError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), FlowError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, uri: Uri) -> Self::Future {
        Box::pin(self.clone().connect(uri))
    }
}

/// A connection, with the permission that must outlast it.
pub struct VerifiedStream {
    stream: TlsStream<TcpStream>,
    _permission: Flow,
}

impl Connection for VerifiedStream {
    fn connected(&self) -> Connected {
        let is_http2 = self.stream.get_ref().1.alpn_protocol() == Some(HTTP2);
        if is_http2 { Connected::new().negotiated_h2() } else { Connected::new() }
    }
}

impl AsyncRead for VerifiedStream {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        // Many servers end a body by closing without TLS's goodbye, and clients take that for its end.
        match Pin::new(&mut self.stream).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl AsyncWrite for VerifiedStream {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
