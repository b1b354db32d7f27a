//! Holding a guest's SYN until its connection has been judged, so that `connect()` tells the truth.
//!
//! ```text
//! SYN held ──let through──▶ SYN written back ──▶ accepted
//!    │                           │
//!    └─ denied or refused ───────┴─ stopped by a change of policy ──▶ reset
//! ```
//!
//! Writing the SYN back into the gateway namespace is what lets it reach the transparent listener.

use std::collections::HashMap;
use std::io;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use forkyard_model::Protocol;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::guest::Guest;
use crate::limits::MAX_HANDSHAKES;
use crate::packet::{Ends, Syn};
use crate::policy::Purpose;
use crate::ticket::Ticket;
use crate::{connection, dns, lock};

/// How long a guest may take over its half of a handshake.
const ACCEPT_TIMEOUT: Duration = Duration::from_secs(10);

/// One guest's connections that have been asked for and not yet accepted.
#[derive(Debug, Default)]
pub struct Handshakes(Mutex<HashMap<Ends, Handshake>>);

#[derive(Debug)]
struct Handshake {
    /// The latest, since a guest that gives up may try again from the same port.
    syn: Syn,
    /// Present from when the SYN is written back.
    acceptor: Option<oneshot::Sender<TcpStream>>,
}

/// Handles a SYN from a guest.
pub fn request(guest: &Arc<Guest>, ends: Ends, syn: Syn) {
    let mut handshakes = lock(&guest.handshakes.0);
    if let Some(handshake) = handshakes.get_mut(&ends) {
        if handshake.acceptor.is_some() {
            guest.shared.tun.send(Some(&syn.bytes));
        }
        handshake.syn = syn;
        return;
    }
    if handshakes.len() >= MAX_HANDSHAKES {
        return;
    }
    let asked = (ends.remote != dns::SERVER).then(|| guest.names.route_to(ends.remote));
    let admitted = match &asked {
        Some(route) => {
            guest.admit(Purpose::Opening(route.clone()), Ticket::for_route(guest, Protocol::Tcp, route))
        }
        None => guest.admit(Purpose::NameService, Ticket::unrecorded(guest)),
    };
    let Some(flow) = admitted.map(Arc::new) else {
        return guest.shared.tun.send(ends.reset(&syn));
    };
    handshakes.insert(ends, Handshake { syn, acceptor: None });
    drop(handshakes);
    let pending = Pending { guest: Arc::clone(guest), ends, reset_on_drop: true };
    tokio::spawn(async move {
        let serve = async {
            match asked {
                Some(route) => connection::serve(&flow, pending, route).await,
                None => Ok(dns::serve_stream(&flow.guest, pending.accept().await?).await?),
            }
        };
        flow.conduct(serve).await;
    });
}

/// Hands a connection from the listener to the flow that is waiting for it, if there is one.
pub fn accepted(guest: &Guest, ends: Ends, stream: TcpStream) {
    let acceptor = lock(&guest.handshakes.0).get_mut(&ends).and_then(|handshake| handshake.acceptor.take());
    if let Some(acceptor) = acceptor {
        // If the flow has just been stopped, the stream comes back and is dropped.
        drop(acceptor.send(stream));
    }
}

/// Owns an entry of [`Handshakes`]. However its flow ends, the guest is not left waiting.
pub struct Pending {
    guest: Arc<Guest>,
    ends: Ends,
    reset_on_drop: bool,
}

impl Pending {
    /// Stays as silent as the destination has.
    pub fn ignore(mut self) {
        self.reset_on_drop = false;
    }

    /// Lets the guest's handshake complete.
    pub async fn accept(mut self) -> io::Result<TcpStream> {
        let (acceptor, accepted) = oneshot::channel();
        if let Some(handshake) = lock(&self.guest.handshakes.0).get_mut(&self.ends) {
            handshake.acceptor = Some(acceptor);
            self.guest.shared.tun.send(Some(&handshake.syn.bytes));
        }
        let stream = timeout(ACCEPT_TIMEOUT, accepted).await?.map_err(io::Error::other)?;
        self.reset_on_drop = false;
        Ok(stream)
    }
}

impl Drop for Pending {
    fn drop(&mut self) {
        let handshake = lock(&self.guest.handshakes.0).remove(&self.ends);
        if let Some(handshake) = handshake.filter(|_| self.reset_on_drop) {
            self.guest.shared.tun.send(self.ends.reset(&handshake.syn));
        }
    }
}
