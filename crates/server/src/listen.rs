//! Accepting connections, with or without TLS, and sending each request to the API or to a preview.

use std::convert::Infallible;
use std::net::IpAddr;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use forkyard_sandbox::Previews;
use forkyard_share::{Budget, MAX_HEADER_BYTES};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;

use crate::arrival::{self, Arrival, PreviewName};
use crate::connection::ClientConnection;
use crate::idle::IdleConnections;
use crate::link::{Forwarded, Links};
use crate::preview;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a connection may take to send a request's headers, or sit idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(60);
const MAX_HEADERS: usize = 256;
/// After this much silence the kernel probes a peer, so that one that has vanished gives up its place.
const PROBE_AFTER: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// What one listener serves.
pub struct Site {
    pub preview_service: Arc<Previews>,
    pub budget: Budget,
    /// Absent on the listener that is for previews alone.
    pub api: Option<TowerToHyperService<Router>>,
    pub previews: bool,
    pub public_url: Option<Arc<str>>,
    /// In a cluster.
    pub links: Option<Arc<Links>>,
    /// Only other nodes get through its handshake.
    pub is_link: bool,
    pub idle: Arc<IdleConnections>,
}

impl Listener {
    /// Once this is dropped its connections take no further request, which the process's end could cut.
    pub(crate) async fn serve(mut self, site: Site) -> Infallible {
        let (site, closing) = (Arc::new(site), CancellationToken::new());
        let _close = closing.drop_guard_ref();
        // With the longest queue that the kernel allows, a caller waits its turn in a flood and is not dropped.
        let _ = rustix::net::listen(&self.socket, i32::MAX);
        loop {
            site.idle.make_room().await;
            // This `accept` waits out errors, such as a shortage of descriptors.
            let (socket, peer) = axum::serve::Listener::accept(&mut self.socket).await;
            // Streams send small records that must not wait for one another.
            let _ = socket.set_nodelay(true);
            let _ = sockopt::set_tcp_keepidle(&socket, PROBE_AFTER);
            let _ = sockopt::set_socket_keepalive(&socket, true);
            let (connection, socket) = ClientConnection::accepted(socket, &site.idle);
            let (site, tls, peer) = (Arc::clone(&site), self.tls.clone(), peer.ip().to_canonical());
            let closing = closing.child_token();
            // The handshake is in the connection's own task, so one that stalls holds up no other.
            tokio::spawn(connection.closed().clone().run_until_cancelled_owned(async move {
                let Some(tls) = tls else {
                    return site.serve_connection(socket, &connection, peer, false, closing).await;
                };
                if let Ok(Ok(stream)) =
                    timeout(HANDSHAKE_TIMEOUT, TlsAcceptor::from(tls).accept(socket)).await
                {
                    site.serve_connection(stream, &connection, peer, true, closing).await;
                }
            }));
        }
    }
}

impl Site {
    async fn serve_connection(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        connection: &ClientConnection,
        peer: IpAddr,
        secure: bool,
        closing: CancellationToken,
    ) {
        let service = service_fn(|mut request: Request<Incoming>| async move {
            connection.begin_request();
            request.extensions_mut().insert(connection.clone());
            let response = self.answer(request.map(Body::new), connection, peer, secure).await;
            Ok::<_, Infallible>(connection.reply(response))
        });
        let mut http = http1::Builder::new();
        // The size also bounds what hyper holds of the bytes in each direction.
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(MAX_HEADER_BYTES);
        http.max_headers(MAX_HEADERS);
        // A connection's failure is its client's own affair.
        let mut served = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
        if closing.run_until_cancelled(served.as_mut()).await.is_none() {
            served.as_mut().graceful_shutdown();
            let _ = served.await;
        }
    }

    async fn answer(
        &self,
        mut request: Request,
        connection: &ClientConnection,
        peer: IpAddr,
        secure: bool,
    ) -> Response {
        let forwarded = self.is_link.then(|| Forwarded::take(&mut request)).flatten().unwrap_or_else(|| {
            let is_preview = self.previews && self.preview(&self.arrival(&request, peer, secure)).is_some();
            Forwarded { peer, secure, is_preview, hops: 0 }
        });
        let here = |request| self.answer_here(request, connection, forwarded);
        match &self.links {
            Some(links) => links.answer(request, connection, forwarded, here).await,
            None => here(request).await,
        }
    }

    async fn answer_here(
        &self,
        mut request: Request,
        connection: &ClientConnection,
        forwarded: Forwarded,
    ) -> Response {
        let arrival = self.arrival(&request, forwarded.peer, forwarded.secure);
        match (forwarded.is_preview.then(|| self.preview(&arrival)), &self.api) {
            (Some(Some(name)), _) => preview::answer(
                &self.preview_service,
                &self.budget,
                &name,
                &arrival,
                connection,
                forwarded.hops > 0,
                request,
            )
            .await
            .into_response(),
            (None, Some(api)) => {
                request.extensions_mut().insert(arrival);
                request.extensions_mut().insert(forwarded);
                let response = api.call(request).await.into_response();
                connection.note_reply(&response);
                response
            }
            (Some(None), _) | (None, None) => preview::Problem::NotFound.into_response(),
        }
    }

    fn arrival(&self, request: &Request, peer: IpAddr, secure: bool) -> Arrival {
        Arrival { authority: arrival::authority(request), peer, secure, public_url: self.public_url.clone() }
    }

    fn preview(&self, arrival: &Arrival) -> Option<PreviewName> {
        arrival.preview(&self.preview_service.origin().domain)
    }
}
