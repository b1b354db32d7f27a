//! Hands each packet and connection to the sandbox that it came from.
//!
//! All sandboxes share the two loops here, so these only sort. Each sandbox has its own inbox and its
//! own task to work through it, and one that sends a flood fills and delays only those.

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use forkyard_protocol::Slot;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::guest::AttachedGuest;
use crate::limits::Queued;
use crate::packet::{self, FlowAddresses, MAX_PACKET_SIZE, Packet};
use crate::{GatewayResources, dns, handshake, lock, relay, tcp, udp};

/// The pause after an error, such as a lack of descriptors, that would otherwise recur at once.
const ERROR_PAUSE: Duration = Duration::from_millis(250);
/// How many of one sandbox's packets are handled before every other task has had its turn.
const PACKETS_PER_TURN: usize = 8;

#[derive(Debug, Default)]
pub struct Switch {
    ports: Mutex<HashMap<Slot, Port>>,
}

#[derive(Debug)]
struct Port {
    guest: Weak<AttachedGuest>,
    inbox: UnboundedSender<Queued>,
}

impl Switch {
    /// Gives the slot to `guest`, and ends the flows of any other that still has it.
    pub fn connect(&self, slot: Slot, guest: &Arc<AttachedGuest>) {
        let (inbox, packets) = mpsc::unbounded_channel();
        tokio::spawn(serve_inbox(Arc::downgrade(guest), packets));
        let mut ports = lock(&self.ports);
        // This ends the tasks of guests that have gone. Only when the table would grow, so that it costs little.
        if ports.len() == ports.capacity() {
            ports.retain(|_, port| port.guest.strong_count() > 0);
        }
        let previous = ports.insert(slot, Port { guest: Arc::downgrade(guest), inbox });
        drop(ports);
        if let Some(previous) = previous.and_then(|port| port.guest.upgrade()) {
            previous.close();
        }
    }

    pub async fn read_packets(self: Arc<Self>, shared: Arc<GatewayResources>) {
        let mut buffer = vec![0; MAX_PACKET_SIZE];
        loop {
            match shared.tun.receive(&mut buffer).await {
                Ok(bytes) => self.enqueue(&shared, bytes),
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

    fn enqueue(&self, shared: &GatewayResources, bytes: &[u8]) {
        let Some((guest, inbox)) = packet::source(bytes).and_then(|source| self.port_of(source)) else {
            return refuse(shared, bytes);
        };
        if let Some(share) = guest.allowance.for_packet(bytes) {
            // This fails only while the runtime shuts down.
            drop(inbox.send((bytes.to_vec(), share)));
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
        if let Some((sender, _)) = self.port_of(*guest.ip()) {
            handshake::accepted(&sender, FlowAddresses { guest, remote }, stream);
        }
    }

    fn port_of(&self, address: Ipv4Addr) -> Option<(Arc<AttachedGuest>, UnboundedSender<Queued>)> {
        let ports = lock(&self.ports);
        let port = ports.get(&Slot::of_address(address)?)?;
        Some((port.guest.upgrade()?, port.inbox.clone()))
    }
}

async fn serve_inbox(guest: Weak<AttachedGuest>, mut inbox: UnboundedReceiver<Queued>) {
    let mut batch = Vec::new();
    while inbox.recv_many(&mut batch, PACKETS_PER_TURN).await > 0 {
        let Some(guest) = guest.upgrade() else { return };
        for (bytes, share) in batch.drain(..) {
            match packet::parse(&bytes) {
                Some((ends, Packet::Syn(syn))) => tcp::request(&guest, ends, syn),
                Some((ends, Packet::Datagram(query))) if ends.remote == dns::SERVER => {
                    dns::serve_datagram(&guest, ends, query);
                }
                Some((ends, Packet::Datagram(payload))) => {
                    udp::forward(&guest, ends, (payload.to_vec(), share))
                }
                None => {}
            }
        }
        tokio::task::yield_now().await;
    }
}

/// Answers for a slot that has no link. A guest whose address is translated ignores the refusal of a datagram.
fn refuse(shared: &GatewayResources, bytes: &[u8]) {
    shared.tun.send(packet::parse(bytes).and_then(|(ends, packet)| match packet {
        Packet::Syn(syn) => ends.reset(&syn),
        Packet::Datagram(_) => ends.port_unreachable(*ends.guest.ip()),
    }));
}

async fn pause_after(operation: &str, error: std::io::Error) {
    tracing::warn!(%error, "the gateway cannot {operation}");
    tokio::time::sleep(ERROR_PAUSE).await;
}
