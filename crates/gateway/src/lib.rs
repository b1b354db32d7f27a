//! The only way out of a sandbox.
//!
//! Guests' links end in a namespace with no uplink. The server holds two descriptors into it: a TUN
//! device, which yields every datagram and the first packet of every connection, and a transparent
//! listener, which yields the connections that it lets through. Whatever leaves does so from an
//! ordinary socket of the server's, after two checks: the sandbox's [`Policy`], and the address ranges
//! that are denied to all.
//!
//! A packet's source address names its sandbox, because the namespace drops forged ones. Nothing else
//! in a packet is trusted.

mod destination;
mod dns;
mod fetch;
mod guest;
mod limits;
mod link;
mod packet;
mod policy;
mod ranges;
mod relay;
mod switch;
mod tcp;
mod tun;
mod udp;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use bytes::Bytes;
use forkyard_protocol::Slot;
use futures_util::Stream;
use hickory_resolver::TokioResolver;
use hickory_resolver::net::NetError;
use ipnet::IpNet;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;
use url::Url;

pub use crate::fetch::FetchError;
pub use crate::link::{Link, SourceGrant, Transfer};
pub use crate::policy::Policy;

use crate::limits::Descriptors;
use crate::ranges::Ranges;
use crate::switch::Switch;
use crate::tun::Tun;

/// Why the gateway could not start.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use the gateway's TUN device")]
    Tun(#[source] io::Error),
    #[error("cannot use the gateway's listener")]
    Listener(#[source] io::Error),
    #[error("cannot set up the gateway's resolver")]
    Resolver(#[source] NetError),
}

/// The running gateway. It takes no new traffic once its last clone is dropped.
#[derive(Clone, Debug)]
pub struct Gateway {
    shared: Arc<Shared>,
    switch: Arc<Switch>,
    _tasks: Arc<[AbortOnDropHandle<()>; 2]>,
}

/// What all sandboxes use in common.
#[derive(Debug)]
struct Shared {
    tun: Tun,
    ranges: Ranges,
    resolver: TokioResolver,
    descriptors: Descriptors,
}

impl Gateway {
    /// Starts serving on the keeper's two descriptors. `egress_allow` opens ranges that are otherwise denied.
    ///
    /// The host's resolver settings, its hosts file and the process's limit of open files are read now.
    pub fn start(tun: OwnedFd, listener: OwnedFd, egress_allow: Vec<IpNet>) -> Result<Self, Error> {
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true).map_err(Error::Listener)?;
        let listener = TcpListener::from_std(listener).map_err(Error::Listener)?;
        let shared = Arc::new(Shared {
            tun: Tun::new(tun).map_err(Error::Tun)?,
            ranges: Ranges::opening(egress_allow),
            resolver: dns::host_resolver().map_err(Error::Resolver)?,
            descriptors: Descriptors::of_this_process(),
        });
        let switch = Arc::new(Switch::default());
        let tasks = [
            tokio::spawn(Arc::clone(&switch).read_packets(Arc::clone(&shared))),
            tokio::spawn(Arc::clone(&switch).accept_connections(listener)),
        ];
        Ok(Self { shared, switch, _tasks: Arc::new(tasks.map(AbortOnDropHandle::new)) })
    }

    /// Serves the guest in `slot` until the link is closed or dropped. Other slots' traffic is refused.
    pub fn attach(&self, slot: Slot, policy: Policy) -> Link {
        let guest = Arc::new(guest::Guest::new(Arc::clone(&self.shared), policy));
        self.switch.connect(slot, &guest);
        Link::new(guest)
    }

    /// Downloads an `http` or `https` URL for a caller, from no address that a sandbox could not reach.
    pub async fn fetch(
        &self,
        url: &Url,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + Send + 'static + use<>, FetchError> {
        fetch::get(Arc::clone(&self.shared), url.clone()).await
    }
}

/// Every lock here guards plain tables that no panic leaves half-changed, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config, RngSeed};

    pub fn seeded() -> Config {
        Config { cases: 4096, rng_seed: RngSeed::Fixed(7440), failure_persistence: None, ..Config::default() }
    }
}
