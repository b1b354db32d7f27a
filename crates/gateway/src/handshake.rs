//! Holding a guest's SYN until its connection has been judged, so that `connect()` tells the truth.
//!
//! ```text
//! SYN held ──let through──▶ SYN written back ──▶ accepted
//!    │                           │
//!    └─ denied or refused ───────┴─ stopped by a change of policy ──▶ reset
//! ```
//!
//! Writing the SYN back into the gateway namespace is what lets it reach the transparent listener.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::guest::AttachedGuest;
use crate::lock;
use crate::packet::FlowAddresses;

/// How long a guest may take over its half of a handshake.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long those that are under way get to complete, when they are settled.
const SETTLE_TIMEOUT: Duration = Duration::from_secs(1);
const SETTLE_POLL: Duration = Duration::from_millis(5);

/// Waits for the guest's handshakes, and refuses those that take too long.
pub async fn settle(guest: &AttachedGuest) {
    let deadline = Instant::now() + SETTLE_TIMEOUT;
    while !lock(&guest.handshakes).is_empty() && Instant::now() < deadline {
        sleep(SETTLE_POLL).await;
    }
    for (ends, handshake) in lock(&guest.handshakes).iter() {
        guest.shared.tun.send(ends.reset(&handshake.syn));
    }
}

/// Hands a connection from the listener to the flow that is waiting for it, if there is one.
pub fn accepted(guest: &AttachedGuest, ends: FlowAddresses, stream: TcpStream) {
    let acceptor = lock(&guest.handshakes).get_mut(&ends).and_then(|handshake| handshake.acceptor.take());
    if let Some(acceptor) = acceptor {
        // If the flow has just been stopped, the stream comes back and is dropped.
        drop(acceptor.send(stream));
    }
}

/// Owns an entry of [`AttachedGuest::handshakes`]. However its flow ends, the guest is not left waiting.
pub struct PendingHandshake {
    guest: Arc<AttachedGuest>,
    ends: FlowAddresses,
    reset_on_drop: bool,
}

impl PendingHandshake {
    pub fn new(guest: Arc<AttachedGuest>, ends: FlowAddresses) -> Self {
        Self { guest, ends, reset_on_drop: true }
    }

    /// Stays as silent as the destination has.
    pub fn ignore(mut self) {
        self.reset_on_drop = false;
    }

    /// Lets the guest's handshake complete.
    pub async fn accept(mut self) -> io::Result<TcpStream> {
        let (acceptor, accepted) = oneshot::channel();
        if let Some(handshake) = lock(&self.guest.handshakes).get_mut(&self.ends) {
            handshake.acceptor = Some(acceptor);
            self.guest.shared.tun.send(Some(&handshake.syn.bytes));
        }
        let stream = timeout(ACCEPT_TIMEOUT, accepted).await?.map_err(io::Error::other)?;
        self.reset_on_drop = false;
        Ok(stream)
    }
}

impl Drop for PendingHandshake {
    fn drop(&mut self) {
        let handshake = lock(&self.guest.handshakes).remove(&self.ends);
        if let Some(handshake) = handshake.filter(|_| self.reset_on_drop) {
            self.guest.shared.tun.send(self.ends.reset(&handshake.syn));
        }
    }
}
