//! A guest's UDP, other than to the gateway's name server.
//!
//! Each pair of a guest's port and a destination gets a connected socket, so only that destination
//! can answer.

use std::io;
use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use forkyard_model::Protocol;
use rustix::buffer::spare_capacity;
use rustix::io::Errno;
use tokio::io::Interest;
use tokio::net::UdpSocket;
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::guest::{AttachedGuest, Flow};
use crate::limits::Queued;
use crate::packet::{FlowAddresses, MAX_PACKET_SIZE};
use crate::policy::{Destination, FlowPurpose};
use crate::record::{FlowError, FlowRecord};
use crate::{dns, lock};

/// How long a flow lasts with no datagram in either direction.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
/// The same for an outside name server, which clients ask each question from a new port.
const DNS_IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// Handles a datagram from a guest.
pub fn forward(guest: &Arc<AttachedGuest>, ends: FlowAddresses, payload: Queued) {
    let Some(queue) = queue_for(guest, ends) else {
        return guest.refuse_datagram(ends);
    };
    // If the flow has just ended, the datagram is lost, as any may be.
    drop(queue.send(payload));
}

fn queue_for(guest: &Arc<AttachedGuest>, ends: FlowAddresses) -> Option<UnboundedSender<Queued>> {
    let mut flows = lock(&guest.udp_flows);
    if let Some(sender) = flows.get(&ends) {
        return Some(sender.clone());
    }
    let route = Destination { name: guest.names.route_to(ends.remote).name, ..Destination::to(ends.remote) };
    let flow = guest
        .admit(FlowPurpose::Datagrams(route.clone()), guest.new_record().for_route(Protocol::Udp, &route))?;
    let (sender, queue) = mpsc::unbounded_channel();
    flows.insert(ends, sender.clone());
    drop(flows);
    let exchange = Exchange { guest: Arc::clone(guest), ends, queue };
    tokio::spawn(async move { flow.run_and_record(exchange.run(&flow, route)).await });
    Some(sender)
}

/// Owns an entry of [`AttachedGuest::udp_flows`].
struct Exchange {
    guest: Arc<AttachedGuest>,
    ends: FlowAddresses,
    queue: UnboundedReceiver<Queued>,
}

impl Exchange {
    async fn run(mut self, flow: &Flow, route: Destination) -> Result<(), FlowError> {
        let relayed = self.relay_until_idle(&flow.record, &route).await;
        relayed.inspect_err(|_| self.guest.refuse_datagram(self.ends))
    }

    async fn relay_until_idle(&mut self, record: &FlowRecord, route: &Destination) -> Result<(), FlowError> {
        let Self { guest, ends, queue } = self;
        guest.shared.vet(route)?;
        if guest.shared.proxy_for(route).is_some() {
            return Err(FlowError::other("the upstream proxy carries no UDP"));
        }
        let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).await?;
        socket.connect(ends.remote).await?;
        let idle = if ends.remote.port() == dns::SERVER.port() { DNS_IDLE_TIMEOUT } else { IDLE_TIMEOUT };
        loop {
            tokio::select! {
                Some((payload, _share)) = queue.recv() => match socket.send(&payload).await {
                    Ok(sent) => record.sent.pass(sent).await,
                    Err(error) => forgive_too_big(error)?,
                },
                received = receive(&socket) => match received {
                    Ok(payload) => {
                        guest.shared.tun.send(ends.datagram(&payload));
                        record.received.pass(payload.len()).await;
                    }
                    Err(error) => forgive_too_big(error)?,
                },
                () = tokio::time::sleep(idle) => return Ok(()),
            }
        }
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        lock(&self.guest.udp_flows).remove(&self.ends);
    }
}

/// Takes a buffer only when there is something to read, so that idle flows hold none.
async fn receive(socket: &UdpSocket) -> io::Result<Vec<u8>> {
    let read = || {
        let mut payload = Vec::with_capacity(MAX_PACKET_SIZE);
        rustix::io::read(socket, spare_capacity(&mut payload))?;
        Ok(payload)
    };
    socket.async_io(Interest::READABLE | Interest::ERROR, read).await
}

/// A router's word that a datagram was too big costs that datagram. The kernel fragments the next.
fn forgive_too_big(error: io::Error) -> io::Result<()> {
    if Errno::from_io_error(&error) == Some(Errno::MSGSIZE) { Ok(()) } else { Err(error) }
}
