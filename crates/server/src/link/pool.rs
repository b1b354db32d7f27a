//! Connections to the other nodes. Each carries one request at a time, and is cut when its node's lease ends.

use std::collections::HashMap;
use std::io;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use axum::body::Body;
use axum::extract::Request;
use axum::http::Response;
use forkyard_sandbox::Peer;
use forkyard_wire::NodeId;
use hyper::body::Incoming;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use rustix::net::sockopt;
use rustls::ClientConfig;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::TlsConnector;

use crate::lock;
use crate::preview::MAX_RESPONSE_HEADERS;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(3);
/// A peer that has its lease and cannot be reached is found out by probes, this far apart.
const PROBE_AFTER: Duration = Duration::from_secs(2);
/// No probe is sent while data is unacknowledged, or waits for the peer to read it. This bounds both.
const MAX_STALL_MS: u32 = 30_000;
/// Well within the time after which the other side closes an idle connection.
const IDLE_FOR: Duration = Duration::from_secs(20);
const MAX_IDLE_FOR_EACH: usize = 32;

#[derive(Clone, Copy, Debug)]
pub enum Undelivered {
    /// The node got none of it.
    Unsent,
    /// The node may have acted on it.
    Cut,
}

type Idle = HashMap<NodeId, Vec<(Instant, SendRequest<Body>)>>;

#[derive(Debug)]
pub struct LinkPool {
    tls: Arc<ClientConfig>,
    idle: Arc<Mutex<Idle>>,
}

impl LinkPool {
    pub fn new(tls: Arc<ClientConfig>) -> Self {
        Self { tls, idle: Arc::default() }
    }

    pub async fn send(
        &self,
        node: &NodeId,
        peer: &Peer,
        mut request: Request,
    ) -> Result<Response<Incoming>, Undelivered> {
        loop {
            let kept = self.take_idle(node);
            let is_new = kept.is_none();
            let mut sender = match kept {
                Some(sender) => sender,
                None => self.open(node, peer, MAX_STALL_MS).await?,
            };
            match sender.try_send_request(request).await {
                Ok(response) => {
                    tokio::spawn(keep_when_free(Arc::clone(&self.idle), node.clone(), sender));
                    return Ok(response);
                }
                Err(mut failure) => request = failure.take_message().ok_or(Undelivered::Cut)?,
            }
            if is_new {
                return Err(Undelivered::Unsent);
            }
        }
    }

    /// Sends on a connection that is not kept, and that waits for as long as the other node is there but does not read.
    pub async fn send_alone(
        &self,
        node: &NodeId,
        peer: &Peer,
        request: Request,
    ) -> Result<Response<Incoming>, Undelivered> {
        self.open(node, peer, 0).await?.send_request(request).await.or(Err(Undelivered::Cut))
    }

    async fn open(
        &self,
        node: &NodeId,
        peer: &Peer,
        max_stall_ms: u32,
    ) -> Result<SendRequest<Body>, Undelivered> {
        let connected = timeout(CONNECT_TIMEOUT, self.connect(node, peer, max_stall_ms)).await;
        connected.unwrap_or_else(|late| Err(late.into())).map_err(|cause| {
            tracing::warn!("could not reach {node} at {}: {cause}", peer.address);
            Undelivered::Unsent
        })
    }

    fn take_idle(&self, node: &NodeId) -> Option<SendRequest<Body>> {
        let mut idle = lock(&self.idle);
        let senders = idle.get_mut(node)?;
        senders.retain(|(since, sender)| since.elapsed() < IDLE_FOR && sender.is_ready());
        let sender = senders.pop();
        if senders.is_empty() {
            idle.remove(node);
        }
        sender.map(|(_, sender)| sender)
    }

    /// The certificate must name the node, since another may have its address by now.
    async fn connect(&self, node: &NodeId, peer: &Peer, max_stall_ms: u32) -> io::Result<SendRequest<Body>> {
        let socket = TcpStream::connect(peer.address).await?;
        socket.set_nodelay(true)?;
        sockopt::set_tcp_keepidle(&socket, PROBE_AFTER)?;
        sockopt::set_tcp_keepintvl(&socket, PROBE_AFTER)?;
        sockopt::set_socket_keepalive(&socket, true)?;
        sockopt::set_tcp_user_timeout(&socket, max_stall_ms)?;
        let name = node.to_string().try_into().map_err(io::Error::other)?;
        let stream = TlsConnector::from(Arc::clone(&self.tls)).connect(name, socket).await?;
        // With room for those that the other node adds to a preview's.
        let handshake =
            http1::Builder::new().max_headers(2 * MAX_RESPONSE_HEADERS).handshake(TokioIo::new(stream));
        let (sender, connection) = handshake.await.map_err(io::Error::other)?;
        tokio::spawn(peer.gone.clone().run_until_cancelled_owned(connection.with_upgrades()));
        Ok(sender)
    }
}

async fn keep_when_free(idle: Arc<Mutex<Idle>>, node: NodeId, mut sender: SendRequest<Body>) {
    if sender.ready().await.is_ok() {
        let mut idle = lock(&idle);
        let senders = idle.entry(node).or_default();
        if senders.len() < MAX_IDLE_FOR_EACH {
            senders.push((Instant::now(), sender));
        }
    }
}
