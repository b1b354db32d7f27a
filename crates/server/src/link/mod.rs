//! Links between nodes, and sending a request on to the node that it is for.
//!
//! Every request is first tried where it arrives. If the answer is a [`ForwardTo`], the request goes as it came,
//! key and all, to the other node, which judges it afresh. So a link vouches only for where a request arrived.
//!
//! Both nodes charge the request to its project, so a link is no way around a project's share.

mod once;
mod pool;
mod tls;

use std::net::IpAddr;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::Request;
use axum::http::header::TRANSFER_ENCODING;
use axum::http::request::Parts;
use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, Version};
use axum::response::{IntoResponse, Response};
use forkyard_sandbox::Membership;
use forkyard_share::Budget;
use forkyard_wire::{NodeId, hop};
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use serde::{Deserialize, Serialize};
use tokio::sync::Semaphore;

use self::pool::{LinkPool, Undelivered};
use crate::body::declared_length;
use crate::connection::ClientConnection;
use crate::error::{Failure, ForwardTo};
use crate::replay::Replay;
use crate::spec::Repeat;
use crate::with_guard;

pub use self::tls::LinkTls;

const FORWARDED: HeaderName = HeaderName::from_static("forkyard-journey");
/// In the reply that opens a terminal. Only the sandbox's node can tell whose a token is.
pub const PROJECT: HeaderName = HeaderName::from_static("forkyard-project");
/// How many requests whose project is not known yet may be on their way to other nodes.
const MAX_UNCHARGED: usize = 32;
/// A sandbox can move while its request is on the way, but not this often.
const MAX_HOPS: u8 = 4;
/// The other node takes in a body of this size whether or not anything reads it.
const BUFFERED_BYTES: usize = 64 << 10;

/// How a request reached the cluster, and how many links it has crossed since.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Forwarded {
    pub peer: IpAddr,
    pub secure: bool,
    /// Decided where it arrived, since only that listener knows what it may serve.
    pub is_preview: bool,
    pub hops: u8,
}

#[derive(Debug)]
pub struct Links {
    membership: Arc<dyn Membership>,
    budget: Budget,
    pool: LinkPool,
    uncharged: Semaphore,
}

impl Forwarded {
    /// Only for a request that came over a link.
    pub fn take(request: &mut Request) -> Option<Self> {
        serde_json::from_slice(request.headers_mut().remove(FORWARDED)?.as_bytes()).ok()
    }
}

impl Links {
    pub fn new(membership: Arc<dyn Membership>, budget: Budget, tls: &LinkTls) -> Self {
        Self {
            membership,
            budget,
            pool: LinkPool::new(Arc::clone(&tls.client)),
            uncharged: Semaphore::new(MAX_UNCHARGED),
        }
    }

    pub async fn answer<F: Future<Output = Response>>(
        &self,
        request: Request,
        connection: &ClientConnection,
        forwarded: Forwarded,
        here: impl Fn(Request) -> F,
    ) -> Response {
        let (mut head, body) = request.into_parts();
        let (replay, mut unreachable) = (Replay::new(body), None);
        let try_here = |head: &Parts| {
            let mut request = Request::from_parts(head.clone(), replay.body());
            request.extensions_mut().insert(replay.clone());
            here(request)
        };
        let mut response = try_here(&head).await;
        let mut is_in_doubt = false;
        while let Some(ForwardTo(node)) = response.extensions().get().cloned()
            && forwarded.hops < MAX_HOPS
            && unreachable.as_ref() != Some(&node)
            && replay.is_whole()
        {
            // A preview declares nothing: what its visitors repeat is their own affair.
            let repeat = response.extensions().get().copied().unwrap_or(Repeat::Allowed);
            let has_our_key = repeat == Repeat::AddKey && once::ensure_key(&mut head);
            let body = if has_our_key && once::is_small(&head) { replay.body() } else { replay.last_body() };
            match self.send(&node, Request::from_parts(head.clone(), body), connection, forwarded).await {
                Ok(answer) => return once::conclude(answer, is_in_doubt),
                Err(Undelivered::Cut) if once::forbids_repeat(repeat, &head) => return once::in_doubt(),
                Err(Undelivered::Cut) if has_our_key && !replay.is_whole() => return once::in_doubt(),
                // Its receipt tells whether it took effect, once the other node has finished or been lost.
                Err(Undelivered::Cut) if has_our_key => {
                    is_in_doubt = true;
                    self.membership.avoid(&node);
                    unreachable = Some(node);
                    response = try_here(&head).await;
                }
                Err(Undelivered::Cut) => break,
                // A sandbox that was only to be placed there can start somewhere else.
                Err(Undelivered::Unsent) if unreachable.is_none() => {
                    self.membership.avoid(&node);
                    unreachable = Some(node);
                    response = try_here(&head).await;
                }
                Err(Undelivered::Unsent) => break,
            }
        }
        replay.forget();
        once::conclude(response, is_in_doubt)
    }

    async fn send(
        &self,
        node: &NodeId,
        mut request: Request,
        connection: &ClientConnection,
        forwarded: Forwarded,
    ) -> Result<Response, Undelivered> {
        let peer = self.membership.peer(node).await.ok_or(Undelivered::Unsent)?;
        let is_websocket = hop::is_websocket(request.headers());
        let caller_side = request.extensions_mut().remove::<OnUpgrade>().filter(|_| is_websocket);
        let onward = serde_json::json!(Forwarded { hops: forwarded.hops + 1, ..forwarded }).to_string();
        hop::end_request(request.headers_mut(), caller_side.is_some());
        request.headers_mut().insert(FORWARDED, HeaderValue::try_from(onward).expect("it is ASCII"));
        *request.version_mut() = Version::HTTP_11;

        let relay = Arc::new(self.membership.begin_relay());
        let _turn = if connection.is_charged() { None } else { self.uncharged.acquire().await.ok() };
        let mut response = if forwarded.is_preview && may_stall(request.headers()) {
            self.pool.send_alone(node, &peer, request).await?
        } else {
            self.pool.send(node, &peer, request).await?
        };
        if let Some(project) = response.headers().get(PROJECT).and_then(|project| project.to_str().ok())
            && let Err(refusal) = connection.charge(&self.budget.account(project).part("terminals"))
        {
            return Ok(Failure(refusal).into_response());
        }
        let caller_side = caller_side.filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS);
        hop::end(response.headers_mut(), caller_side.is_some());
        if let Some(caller_side) = caller_side {
            let owner_side = hyper::upgrade::on(&mut response);
            let relay = relay.clone();
            tokio::spawn(peer.gone.run_until_cancelled_owned(async move {
                let _relay = relay;
                let (caller, owner) = tokio::try_join!(caller_side, owner_side).ok()?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(caller), &mut TokioIo::new(owner)).await.ok()
            }));
        }
        Ok(response.map(|body| Body::new(with_guard(body, relay))))
    }
}

/// Whether a request's body could fill the buffers on the way to an app that is slow to read it.
fn may_stall(headers: &HeaderMap) -> bool {
    headers.contains_key(TRANSFER_ENCODING) || declared_length(headers) > BUFFERED_BYTES
}
