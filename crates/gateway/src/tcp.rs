//! Opening a guest's connections, so that its `connect()` tells the truth.
//!
//! ```text
//! SYN held ──dialled──▶ SYN written back ──accepted──▶ relayed
//!    │                        │
//!    └─ denied or refused ────┴─ stopped by a change of policy ──▶ reset
//! ```
//!
//! The guest's handshake completes only after the server's own has. Writing the SYN back into the
//! gateway namespace is what lets it reach the transparent listener.

use std::collections::HashMap;
use std::io;
use std::net::SocketAddrV4;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::guest::Guest;
use crate::limits::MAX_HANDSHAKES;
use crate::packet::{Ends, Syn};
use crate::policy::Purpose;
use crate::{destination, dns, lock, relay};

/// How long one dial lasts. A guest that is still trying then starts another with its next SYN.
const DIAL_TIMEOUT: Duration = Duration::from_secs(30);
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
    let purpose = if ends.remote == dns::SERVER { Purpose::NameService } else { Purpose::Tcp(ends.remote) };
    let Some(flow) = guest.admit(purpose) else {
        return guest.shared.tun.send(ends.reset(&syn));
    };
    handshakes.insert(ends, Handshake { syn, acceptor: None });
    drop(handshakes);
    tokio::spawn(flow.run(serve(Pending { guest: Arc::clone(guest), ends, reset_on_drop: true })));
}

/// Hands a connection from the listener to the flow that is waiting for it, if there is one.
pub fn accepted(guest: &Guest, ends: Ends, stream: TcpStream) {
    let acceptor = lock(&guest.handshakes.0).get_mut(&ends).and_then(|handshake| handshake.acceptor.take());
    if let Some(acceptor) = acceptor {
        // If the flow has just been stopped, the stream comes back and is dropped.
        drop(acceptor.send(stream));
    }
}

/// An error here is the guest's to see, as a reset, and is nothing for the server to report.
async fn serve(mut pending: Pending) -> io::Result<()> {
    let (guest, remote) = (Arc::clone(&pending.guest), pending.ends.remote);
    if remote == dns::SERVER {
        return dns::serve_stream(&guest, pending.accept().await?).await;
    }
    let Ok(dialled) = timeout(DIAL_TIMEOUT, dial(&guest, remote)).await else {
        // The destination is silent, so the gateway is too.
        pending.reset_on_drop = false;
        return Ok(());
    };
    let outside = dialled?;
    let inside = pending.accept().await?;
    if guest.allowance.has_many_connections() {
        relay::shrink_buffers(&inside)?;
    }
    relay::join(&inside, &outside, &guest.egress, &guest.ingress).await
}

async fn dial(guest: &Guest, remote: SocketAddrV4) -> io::Result<TcpStream> {
    destination::vet(&guest.shared.ranges, (*remote.ip()).into())?;
    let stream = TcpStream::connect(remote).await?;
    relay::prepare(&stream)?;
    Ok(stream)
}

/// Owns an entry of [`Handshakes`]. However its flow ends, the guest is not left waiting.
struct Pending {
    guest: Arc<Guest>,
    ends: Ends,
    reset_on_drop: bool,
}

impl Pending {
    /// Lets the guest's handshake complete.
    async fn accept(mut self) -> io::Result<TcpStream> {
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
