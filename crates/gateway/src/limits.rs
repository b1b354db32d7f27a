//! How much of the server one sandbox may hold.

use std::num::NonZeroU64;
use std::sync::Arc;

use rustix::process::Resource;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::meter::{Rate, TimeShare};
use crate::policy::{Basis, Purpose};

/// What the operator allows each sandbox.
#[derive(Clone, Copy, Debug)]
pub struct Caps {
    /// TCP connections, the gateway's own on its behalf included. One more is reset.
    pub connections: usize,
    pub lookups_per_second: NonZeroU64,
    /// In each direction.
    pub bytes_per_second: Option<NonZeroU64>,
}

/// How many of a sandbox's connections get full-sized buffers.
const MAX_ROOMY_CONNECTIONS: usize = 32;
/// How many of them may have their TLS opened, which takes memory of the server's. One more is reset.
const MAX_INTERCEPTIONS: usize = 512;
/// Requests under way on those. One more gets 503.
const MAX_REQUESTS: usize = 256;
/// How much of each second may go on matching them against rules. More wait their turn.
const MATCHING_MICROSECONDS: NonZeroU64 = NonZeroU64::new(100_000).unwrap();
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
    max_connections: usize,
    connections: Arc<Semaphore>,
    interceptions: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    lookups: Rate,
    pub matching: TimeShare,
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
    pub fn new(caps: &Caps, descriptors: &Descriptors) -> Self {
        Self {
            max_connections: caps.connections,
            connections: semaphore(caps.connections),
            interceptions: semaphore(MAX_INTERCEPTIONS),
            requests: semaphore(MAX_REQUESTS),
            lookups: Rate::new(caps.lookups_per_second),
            matching: TimeShare::new(MATCHING_MICROSECONDS),
            udp_flows: semaphore(MAX_UDP_FLOWS),
            dns_clients: semaphore(MAX_DNS_CLIENTS),
            queued_bytes: semaphore(MAX_QUEUED_BYTES),
            own_descriptors: semaphore(descriptors.per_sandbox),
            shared_descriptors: Arc::clone(&descriptors.shared),
        }
    }

    /// Reserves the most that a flow can come to hold.
    pub fn for_flow(&self, purpose: &Purpose) -> Result<Share, Basis> {
        let (flows, descriptors) = match purpose {
            Purpose::Opening(_) | Purpose::Tunnel(..) | Purpose::Interception(_) => {
                (&self.connections, DESCRIPTORS_PER_CONNECTION)
            }
            Purpose::Origin(_) | Purpose::Forward(_) => (&self.connections, 1),
            Purpose::Request(..) => (&self.requests, 0),
            Purpose::Datagrams(_) => (&self.udp_flows, 1),
            Purpose::NameService => (&self.dns_clients, DESCRIPTORS_PER_DNS_CLIENT),
            // Each client makes one lookup at a time, and has paid for its descriptors.
            Purpose::Lookup(_) => {
                return take(&[]).filter(|_| self.lookups.admit(Instant::now())).ok_or(Basis::LookupCap);
            }
        };
        take(&[(flows, 1), (&self.own_descriptors, descriptors), (&self.shared_descriptors, descriptors)])
            .ok_or(Basis::ConnectionCap)
    }

    pub fn for_interception(&self) -> Result<Share, Basis> {
        take(&[(&self.interceptions, 1)]).ok_or(Basis::ConnectionCap)
    }

    pub fn has_many_connections(&self) -> bool {
        self.max_connections - self.connections.available_permits() > MAX_ROOMY_CONNECTIONS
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
    use crate::policy::Route;

    const CAPS: Caps =
        Caps { connections: 2048, lookups_per_second: NonZeroU64::MIN, bytes_per_second: None };
    const DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(203, 0, 113, 7), 443);

    fn exhaust(allowance: &Allowance, purpose: &Purpose) -> Vec<Share> {
        iter::from_fn(|| allowance.for_flow(purpose).ok()).collect()
    }

    #[test]
    fn each_kind_of_flow_has_its_own_cap_and_gets_its_share_back() {
        let allowance = Allowance::new(&CAPS, &Descriptors::out_of(1 << 20));
        let purposes = [
            Purpose::Opening(Route::to(DESTINATION)),
            Purpose::Datagrams(Route::to(DESTINATION)),
            Purpose::NameService,
        ];
        for _ in 0..2 {
            let held = purposes.each_ref().map(|purpose| exhaust(&allowance, purpose));
            assert_eq!(held.each_ref().map(Vec::len), [CAPS.connections, MAX_UDP_FLOWS, MAX_DNS_CLIENTS]);
        }
    }

    #[test]
    fn with_few_descriptors_one_sandbox_leaves_some_for_others_and_all_leave_some_for_the_server() {
        let descriptors = Descriptors::out_of(1200);
        let held = [(); 3].map(|()| {
            exhaust(&Allowance::new(&CAPS, &descriptors), &Purpose::Opening(Route::to(DESTINATION)))
        });
        assert_eq!(held.each_ref().map(Vec::len), [50, 50, 0]);
    }

    #[test]
    fn even_empty_packets_fill_the_queue() {
        let allowance = Allowance::new(&CAPS, &Descriptors::out_of(1024));
        let held: Vec<_> = iter::from_fn(|| allowance.for_packet(&[])).collect();
        assert_eq!(held.len(), MAX_QUEUED_BYTES / PACKET_OVERHEAD);
    }
}
