//! How much of the server one sandbox may hold: caps of its own, and its project's share of the budget.

use std::num::NonZeroU64;
use std::sync::Arc;

use forkyard_share::{BudgetAccount, BudgetCharge, Cost};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use crate::meter::{Rate, TimeShare};
use crate::policy::{Basis, FlowPurpose};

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

/// Two sockets, a pipe in each direction while data is moving, and a small buffer that has filled.
const CONNECTION: Cost = Cost { descriptors: 6, bytes: 512 << 10 };
/// The gateway's own connection on a guest's behalf, or a flow of UDP.
const SOCKET: Cost = Cost { descriptors: 1, bytes: 256 << 10 };
/// The guest's connection, and a socket for each of the resolver's three tries at two name servers.
const DNS_CLIENT: Cost = Cost { descriptors: 7, bytes: 64 << 10 };
/// The buffers of a connection whose TLS is opened, or of a request on one.
const BUFFERS: Cost = Cost { descriptors: 0, bytes: 256 << 10 };

/// What one sandbox has left.
#[derive(Debug)]
pub struct GuestAllowance {
    max_connections: usize,
    connections: Arc<Semaphore>,
    interceptions: Arc<Semaphore>,
    requests: Arc<Semaphore>,
    lookups: Rate,
    pub matching: TimeShare,
    udp_flows: Arc<Semaphore>,
    dns_clients: Arc<Semaphore>,
    queued_bytes: Arc<Semaphore>,
    account: BudgetAccount,
}

/// A part of an allowance, given back when dropped.
#[derive(Debug, Default)]
pub struct Permit {
    _permit: Option<OwnedSemaphorePermit>,
    _charge: BudgetCharge,
}

/// Bytes in a queue. Their share is what bounds it.
pub type Queued = (Vec<u8>, Permit);

impl GuestAllowance {
    pub fn new(caps: &Caps, account: BudgetAccount) -> Self {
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
            account,
        }
    }

    pub fn for_flow(&self, purpose: &FlowPurpose) -> Result<Permit, Basis> {
        match purpose {
            FlowPurpose::Opening(_) | FlowPurpose::Tunnel(..) | FlowPurpose::Interception(_) => {
                self.take(&self.connections, CONNECTION)
            }
            FlowPurpose::Origin(_) | FlowPurpose::Forward(_) | FlowPurpose::Download(_) => {
                self.take(&self.connections, SOCKET)
            }
            FlowPurpose::Request(..) => self.take(&self.requests, BUFFERS),
            FlowPurpose::Datagrams(_) => self.take(&self.udp_flows, SOCKET),
            FlowPurpose::NameService => self.take(&self.dns_clients, DNS_CLIENT),
            // Each client makes one lookup at a time, and has paid for its descriptors.
            FlowPurpose::Lookup(_) => {
                self.lookups.admit(Instant::now()).then(Permit::default).ok_or(Basis::LookupCap)
            }
        }
    }

    pub fn for_interception(&self) -> Result<Permit, Basis> {
        self.take(&self.interceptions, BUFFERS)
    }

    /// Whether its next connection must do with small buffers.
    pub fn has_many_connections(&self) -> bool {
        self.max_connections - self.connections.available_permits() > MAX_ROOMY_CONNECTIONS
            || self.account.holds_many_buffers()
    }

    pub fn for_packet(&self, packet: &[u8]) -> Option<Permit> {
        let bytes = (packet.len() + PACKET_OVERHEAD).try_into().ok()?;
        let permit = Arc::clone(&self.queued_bytes).try_acquire_many_owned(bytes).ok()?;
        Some(Permit { _permit: Some(permit), _charge: BudgetCharge::default() })
    }

    fn take(&self, cap: &Arc<Semaphore>, cost: Cost) -> Result<Permit, Basis> {
        let permit = Arc::clone(cap).try_acquire_owned().or(Err(Basis::ConnectionCap))?;
        let charge = self.account.take(cost).map_err(|shortage| Basis::Shortage(shortage.resource))?;
        Ok(Permit { _permit: Some(permit), _charge: charge })
    }
}

fn semaphore(permits: usize) -> Arc<Semaphore> {
    Arc::new(Semaphore::new(permits))
}

#[cfg(test)]
mod tests {
    use std::iter;
    use std::net::{Ipv4Addr, SocketAddrV4};

    use forkyard_share::Budget;

    use super::*;
    use crate::policy::Destination;

    const CAPS: Caps =
        Caps { connections: 2048, lookups_per_second: NonZeroU64::MIN, bytes_per_second: None };
    const DESTINATION: SocketAddrV4 = SocketAddrV4::new(Ipv4Addr::new(203, 0, 113, 7), 443);

    fn ample() -> GuestAllowance {
        GuestAllowance::new(&CAPS, Budget::new(1 << 20, 1 << 40).account("project"))
    }

    fn exhaust(allowance: &GuestAllowance, purpose: &FlowPurpose) -> Vec<Permit> {
        iter::from_fn(|| allowance.for_flow(purpose).ok()).collect()
    }

    #[test]
    fn each_kind_of_flow_has_its_own_cap_and_gets_its_share_back() {
        let allowance = ample();
        let purposes = [
            FlowPurpose::Opening(Destination::to(DESTINATION)),
            FlowPurpose::Datagrams(Destination::to(DESTINATION)),
            FlowPurpose::NameService,
        ];
        for _ in 0..2 {
            let held = purposes.each_ref().map(|purpose| exhaust(&allowance, purpose));
            assert_eq!(held.each_ref().map(Vec::len), [CAPS.connections, MAX_UDP_FLOWS, MAX_DNS_CLIENTS]);
        }
    }

    #[test]
    fn however_many_sandboxes_a_project_has_their_connections_leave_some_for_another() {
        let opening = FlowPurpose::Opening(Destination::to(DESTINATION));
        let short = [(2048, 1 << 40, "file descriptors"), (1 << 20, 1 << 30, "bytes of memory for buffers")];
        for (open_files, memory, resource) in short {
            let budget = Budget::new(open_files, memory);
            let sandbox = |project, name: u8| {
                GuestAllowance::new(&CAPS, budget.account(project).part(name.to_string()))
            };
            let _held: Vec<_> = (0..10).map(|name| exhaust(&sandbox("hog", name), &opening)).collect();
            assert_eq!(sandbox("hog", 10).for_flow(&opening).unwrap_err(), Basis::Shortage(resource));
            assert!(exhaust(&sandbox("victim", 0), &opening).len() > 10);
        }
    }

    #[test]
    fn even_empty_packets_fill_the_queue() {
        let allowance = ample();
        let held: Vec<_> = iter::from_fn(|| allowance.for_packet(&[])).collect();
        assert_eq!(held.len(), MAX_QUEUED_BYTES / PACKET_OVERHEAD);
    }
}
