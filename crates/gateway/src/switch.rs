//! Hands each packet and connection to the sandbox that it came from.
//!
//! All sandboxes share these two loops, so neither waits for anything but its own descriptor: the
//! work, and all parsing past the transport header, happens in each flow's task.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use forkyard_protocol::Slot;
use tokio::net::{TcpListener, TcpStream};

use crate::guest::Guest;
use crate::packet::{self, Ends, MAX_PACKET_SIZE, Packet};
use crate::{Shared, dns, lock, relay, tcp, udp};

/// The pause after an error, such as a lack of descriptors, that would otherwise recur at once.
const ERROR_PAUSE: Duration = Duration::from_millis(250);

#[derive(Debug, Default)]
pub struct Switch {
    guests: Mutex<HashMap<Slot, Weak<Guest>>>,
}

impl Switch {
    /// Gives the slot to `guest`, and ends the flows of any other that still has it.
    pub fn connect(&self, slot: Slot, guest: &Arc<Guest>) {
        let previous = lock(&self.guests).insert(slot, Arc::downgrade(guest));
        if let Some(previous) = previous.as_ref().and_then(Weak::upgrade) {
            previous.close();
        }
    }

    pub async fn read_packets(self: Arc<Self>, shared: Arc<Shared>) {
        let mut buffer = vec![0; MAX_PACKET_SIZE];
        loop {
            match shared.tun.receive(&mut buffer).await {
                Ok(bytes) => self.dispatch(&shared, bytes),
                Err(error) => pause_after("read a packet", error).await,
            }
        }
    }

    pub async fn accept_connections(self: Arc<Self>, listener: TcpListener) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => self.deliver(stream, peer),
                Err(error) => pause_after("accept a connection", error).await,
            }
        }
    }

    fn dispatch(&self, shared: &Shared, bytes: &[u8]) {
        let Some((ends, packet)) = packet::parse(bytes) else { return };
        match (self.sender_of(ends), packet) {
            (Some(guest), Packet::Syn(syn)) => tcp::request(&guest, ends, syn),
            (Some(guest), Packet::Datagram(query)) if ends.remote == dns::SERVER => {
                dns::serve_datagram(&guest, ends, query);
            }
            (Some(guest), Packet::Datagram(payload)) => udp::forward(&guest, ends, payload),
            (None, Packet::Syn(syn)) => shared.tun.send(ends.reset(&syn)),
            (None, Packet::Datagram(_)) => shared.tun.send(ends.port_unreachable()),
        }
    }

    /// A connection that nobody is waiting for is dropped, and so reset.
    fn deliver(&self, stream: TcpStream, peer: SocketAddr) {
        // A transparent socket's local address is the one that the guest dialled.
        let (Ok(()), SocketAddr::V4(guest), Ok(SocketAddr::V4(remote))) =
            (relay::prepare(&stream), peer, stream.local_addr())
        else {
            return;
        };
        let ends = Ends { guest, remote };
        if let Some(guest) = self.sender_of(ends) {
            tcp::accepted(&guest, ends, stream);
        }
    }

    fn sender_of(&self, ends: Ends) -> Option<Arc<Guest>> {
        lock(&self.guests).get(&Slot::of_address(*ends.guest.ip())?)?.upgrade()
    }
}

async fn pause_after(operation: &str, error: std::io::Error) {
    tracing::warn!(%error, "the gateway cannot {operation}");
    tokio::time::sleep(ERROR_PAUSE).await;
}
