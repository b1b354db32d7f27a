//! How much of the server one sandbox may hold.

use std::sync::Arc;

use rustix::process::Resource;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::policy::Purpose;

/// TCP connections of one sandbox. One more is reset.
const MAX_CONNECTIONS: usize = 2048;
/// Of those, how many get full-sized buffers towards the guest.
const MAX_ROOMY_CONNECTIONS: usize = 32;
/// How many connections may be waiting for their destination. One more waits for its SYN to be sent again.
pub const MAX_HANDSHAKES: usize = 512;
/// Pairs of a guest's port and a destination that have exchanged UDP lately. One more is refused.
const MAX_UDP_FLOWS: usize = 512;
/// DNS datagrams being answered, and DNS connections. One more is refused.
const MAX_DNS_CLIENTS: usize = 256;
/// What a sandbox's packets may occupy while they wait their turn. More are dropped.
const MAX_QUEUED_BYTES: usize = 4 << 20;
/// What a waiting packet is charged beyond its length, for its place in a queue.
const PACKET_OVERHEAD: usize = 128;

/// Two sockets, and a pipe in each direction while data is moving.
const DESCRIPTORS_PER_CONNECTION: u32 = 6;
/// The guest's connection, and a socket for each of the resolver's three tries at two name servers.
const DESCRIPTORS_PER_DNS_CLIENT: u32 = 7;

/// The gateway's share of the process's descriptors: half, of which one sandbox may hold half.
#[derive(Debug)]
pub struct Descriptors {
    shared: Arc<Semaphore>,
    per_sandbox: usize,
}

impl Descriptors {
    pub fn of_this_process() -> Self {
        let limit = rustix::process::getrlimit(Resource::Nofile).current;
        Self::out_of(limit.and_then(|limit| limit.try_into().ok()).unwrap_or(Semaphore::MAX_PERMITS))
    }

    fn out_of(limit: usize) -> Self {
        Self { shared: semaphore(limit / 2), per_sandbox: limit / 4 }
    }
}

/// What one sandbox has left.
#[derive(Debug)]
pub struct Allowance {
    connections: Arc<Semaphore>,
    udp_flows: Arc<Semaphore>,
    dns_clients: Arc<Semaphore>,
    queued_bytes: Arc<Semaphore>,
    own_descriptors: Arc<Semaphore>,
    shared_descriptors: Arc<Semaphore>,
}

/// A part of an allowance, given back when dropped.
#[derive(Debug)]
pub struct Share {
    _permits: Vec<OwnedSemaphorePermit>,
}

/// Bytes in a queue. Their share is what bounds it.
pub type Queued = (Vec<u8>, Share);

impl Allowance {
    pub fn new(descriptors: &Descriptors) -> Self {
        Self {
            connections: semaphore(MAX_CONNECTIONS),
            udp_flows: semaphore(MAX_UDP_FLOWS),
            dns_clients: semaphore(MAX_DNS_CLIENTS),
            queued_bytes: semaphore(MAX_QUEUED_BYTES),
            own_descriptors: semaphore(descriptors.per_sandbox),
            shared_descriptors: Arc::clone(&descriptors.shared),
        }
    }

    /// Reserves the most that a flow can come to hold.
    pub fn for_flow(&self, purpose: &Purpose) -> Option<Share> {
        let (flows, descriptors) = match purpose {
            Purpose::Tcp(_) => (&self.connections, DESCRIPTORS_PER_CONNECTION),
            Purpose::Udp => (&self.udp_flows, 1),
            Purpose::NameService => (&self.dns_clients, DESCRIPTORS_PER_DNS_CLIENT),
            // Each client makes one lookup at a time, and has paid for it.
            Purpose::Lookup(_) => return take(&[]),
        };
        take(&[(flows, 1), (&self.own_descriptors, descriptors), (&self.shared_descriptors, descriptors)])
    }

    pub fn has_many_connections(&self) -> bool {
        MAX_CONNECTIONS - self.connections.available_permits() > MAX_ROOMY_CONNECTIONS
    }

    pub fn for_packet(&self, packet: &[u8]) -> Option<Share> {
        take(&[(&self.queued_bytes, (packet.len() + PACKET_OVERHEAD).try_into().ok()?)])
    }
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

/// Takes all of the amounts or none.
fn take(amounts: &[(&Arc<Semaphore>, u32)]) -> Option<Share> {
    let permits = amounts.iter().map(|&(pool, amount)| Arc::clone(pool).try_acquire_many_owned(amount).ok());
    Some(Share { _permits: permits.collect::<Option<_>>()? })
}

#[cfg(test)]
mod tests {
    use std::iter;
    use std::net::{Ipv4Addr, SocketAddrV4};

    use super::*;

    const DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(203, 0, 113, 7), 443);

    fn exhaust(allowance: &Allowance, purpose: &Purpose) -> Vec<Share> {
        iter::from_fn(|| allowance.for_flow(purpose)).collect()
    }

    #[test]
    fn each_kind_of_flow_has_its_own_cap_and_gets_its_share_back() {
        let allowance = Allowance::new(&Descriptors::out_of(1 << 20));
        let purposes = [Purpose::Tcp(DESTINATION), Purpose::Udp, Purpose::NameService];
        for _ in 0..2 {
            let held = purposes.each_ref().map(|purpose| exhaust(&allowance, purpose));
            assert_eq!(held.each_ref().map(Vec::len), [MAX_CONNECTIONS, MAX_UDP_FLOWS, MAX_DNS_CLIENTS]);
        }
    }

    #[test]
    fn with_few_descriptors_one_sandbox_leaves_some_for_others_and_all_leave_some_for_the_server() {
        let descriptors = Descriptors::out_of(1200);
        let held = [(); 3].map(|()| exhaust(&Allowance::new(&descriptors), &Purpose::Tcp(DESTINATION)));
        assert_eq!(held.each_ref().map(Vec::len), [50, 50, 0]);
    }

    #[test]
    fn even_empty_packets_fill_the_queue() {
        let allowance = Allowance::new(&Descriptors::out_of(1024));
        let held: Vec<_> = iter::from_fn(|| allowance.for_packet(&[])).collect();
        assert_eq!(held.len(), MAX_QUEUED_BYTES / PACKET_OVERHEAD);
    }
}
