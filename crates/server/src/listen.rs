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
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use rustix::net::sockopt;
use rustix::process::{Resource, getrlimit};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectReader;
use tokio_util::sync::CancellationToken;

use crate::arrival::{self, Arrival, PreviewName};
use crate::link::{Journey, Links};
use crate::{Shared, preview};

const HANDSHAKE_PATIENCE: Duration = Duration::from_secs(10);
/// How long a connection may take to send a request's headers, or sit idle between requests.
const HEADER_PATIENCE: Duration = Duration::from_secs(60);
/// After this much silence the kernel probes a peer, so that one that has vanished gives up its place.
const PROBE_AFTER: Duration = Duration::from_secs(60);
/// A listener's connections may hold one part in this many of the process's descriptors. With the API's and the
/// previews' full and the gateway at its half, a quarter is left for sessions, logs, links and the database.
const DESCRIPTOR_PARTS: usize = 8;

#[derive(Debug)]
pub struct Listener {
    pub socket: TcpListener,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// What one listener serves.
pub struct Site {
    pub control: Shared,
    /// Absent on the listener that is for previews alone.
    pub api: Option<TowerToHyperService<Router>>,
    pub previews: bool,
    pub public_url: Option<Arc<str>>,
    /// In a cluster.
    pub links: Option<Arc<Links>>,
    /// Only other nodes get through its handshake.
    pub is_link: bool,
}

impl Listener {
    /// Once this is dropped its connections take no further request, which the process's end could cut.
    pub(crate) async fn serve(mut self, site: Site) -> Infallible {
        let (site, closing) = (Arc::new(site), CancellationToken::new());
        let _close = closing.drop_guard_ref();
        let descriptors = getrlimit(Resource::Nofile).current.and_then(|limit| usize::try_from(limit).ok());
        let places = Arc::new(Semaphore::new(descriptors.unwrap_or(usize::MAX) / DESCRIPTOR_PARTS));
        loop {
            // While there is no place, new connections wait in the kernel, where they hold no descriptor.
            let place = Arc::clone(&places).acquire_owned().await.expect("the semaphore is never closed");
            // This `accept` waits out errors, such as a shortage of descriptors.
            let (socket, peer) = axum::serve::Listener::accept(&mut self.socket).await;
            // Streams send small records that must not wait for one another.
            let _ = socket.set_nodelay(true);
            let _ = sockopt::set_tcp_keepidle(&socket, PROBE_AFTER);
            let _ = sockopt::set_socket_keepalive(&socket, true);
            // The socket keeps the place, because a WebSocket outlives the task below.
            let socket = InspectReader::new(socket, move |_: &[u8]| {
                let _place = &place;
            });
            let (site, tls, peer) = (Arc::clone(&site), self.tls.clone(), peer.ip().to_canonical());
            let closing = closing.child_token();
            // The handshake is in the connection's own task, so one that stalls holds up no other.
            tokio::spawn(async move {
                let Some(tls) = tls else { return site.converse(socket, peer, false, closing).await };
                if let Ok(Ok(stream)) =
                    timeout(HANDSHAKE_PATIENCE, TlsAcceptor::from(tls).accept(socket)).await
                {
                    site.converse(stream, peer, true, closing).await;
                }
            });
        }
    }
}

impl Site {
    async fn converse(
        &self,
        stream: impl AsyncRead + AsyncWrite + Unpin + Send + 'static,
        peer: IpAddr,
        secure: bool,
        closing: CancellationToken,
    ) {
        let service = service_fn(|request: Request<Incoming>| async move {
            Ok::<_, Infallible>(self.answer(request.map(Body::new), peer, secure).await)
        });
        let mut http = http1::Builder::new();
        http.timer(TokioTimer::new()).header_read_timeout(HEADER_PATIENCE);
        // A connection's failure is its client's own affair.
        let mut connection = pin!(http.serve_connection(TokioIo::new(stream), service).with_upgrades());
        if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
            connection.as_mut().graceful_shutdown();
            let _ = connection.await;
        }
    }

    async fn answer(&self, mut request: Request, peer: IpAddr, secure: bool) -> Response {
        let journey = self.is_link.then(|| Journey::take(&mut request)).flatten().unwrap_or_else(|| {
            let is_preview = self.previews && self.preview(&self.arrival(&request, peer, secure)).is_some();
            Journey { peer, secure, is_preview, hops: 0 }
        });
        match &self.links {
            Some(links) => links.answer(request, journey, |request| self.answer_here(request, journey)).await,
            None => self.answer_here(request, journey).await,
        }
    }

    async fn answer_here(&self, mut request: Request, journey: Journey) -> Response {
        let arrival = self.arrival(&request, journey.peer, journey.secure);
        match (journey.is_preview.then(|| self.preview(&arrival)), &self.api) {
            (Some(Some(name)), _) => {
                preview::answer(&self.control, &name, &arrival, request).await.into_response()
            }
            (None, Some(api)) => {
                request.extensions_mut().insert(arrival);
                request.extensions_mut().insert(journey);
                api.call(request).await.into_response()
            }
            (Some(None), _) | (None, None) => preview::Problem::NotFound.into_response(),
        }
    }

    fn arrival(&self, request: &Request, peer: IpAddr, secure: bool) -> Arrival {
        Arrival { authority: arrival::authority(request), peer, secure, public_url: self.public_url.clone() }
    }

    fn preview(&self, arrival: &Arrival) -> Option<PreviewName> {
        arrival.preview(&self.control.preview_origin().domain)
    }
}
