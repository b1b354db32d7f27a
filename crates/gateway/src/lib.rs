//! The only way out of a sandbox.
//!
//! Guests' links end in a namespace with no uplink. The server holds two descriptors into it: a TUN
//! device, which yields every datagram and the first packet of every connection, and a transparent
//! listener, which yields the connections that it lets through. Whatever leaves does so from an
//! ordinary socket of the server's, after three checks: the sandbox's policy, its project's ceiling, and
//! the address ranges that are denied to all.
//!
//! A packet's source address names its sandbox, because the namespace drops forged ones. Nothing else
//! in a packet is trusted.

mod authority;
mod connection;
mod dial;
mod dns;
mod download;
mod fetch;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod guest;
mod handshake;
mod intercept;
mod limits;
mod link;
mod meter;
mod names;
mod opening;
mod outbound;
mod owner;
mod packet;
mod policy;
mod proxy;
mod ranges;
mod record;
mod relay;
mod resolver;
mod switch;
mod tcp;
mod tls;
mod tun;
mod udp;

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use forkyard_protocol::SlotLink;
use forkyard_share::BudgetAccount;
use hickory_resolver::net::NetError;
use ipnet::IpNet;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub use crate::authority::Authority;
pub use crate::fetch::{FetchError, Fetcher};
pub use crate::limits::Caps;
pub use crate::link::{Link, SourceGrant, Transfer};
pub use crate::owner::Owner;
pub use crate::policy::{ProjectRules, SandboxRules};
pub use crate::proxy::{Bypass, Proxy};

use crate::guest::AttachedGuest;
use crate::intercept::Trust;
use crate::policy::Rules;
use crate::ranges::Ranges;
use crate::resolver::HostResolver;
use crate::switch::Switch;
use crate::tun::Tun;

/// What the operator chose.
#[derive(Clone, Debug)]
pub struct GatewayConfig {
    /// Ranges that are otherwise denied.
    pub egress_allow: Vec<IpNet>,
    /// PEM certificates that the gateway and the sandboxes trust beside their own.
    pub extra_certificates: Vec<String>,
    pub proxy: Option<Proxy>,
    pub no_proxy: Vec<Bypass>,
    pub caps: Caps,
}

impl GatewayConfig {
    /// Trusts the host's CAs and the extra ones.
    pub fn client_tls(&self) -> rustls::ClientConfig {
        tls::client(Arc::new(intercept::roots(&self.extra_certificates)))
    }
}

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
    shared: Arc<GatewayResources>,
    switch: Arc<Switch>,
    _tasks: Arc<[AbortOnDropHandle<()>; 2]>,
}

/// What all sandboxes use in common.
#[derive(Debug)]
struct GatewayResources {
    tun: Tun,
    ranges: Ranges,
    resolver: HostResolver,
    trust: Trust,
    proxy: Option<Proxy>,
    no_proxy: Vec<Bypass>,
    caps: Caps,
}

impl Gateway {
    /// Starts serving on the keeper's two descriptors.
    ///
    /// The host's trust store is read now.
    pub fn start(tun: OwnedFd, listener: OwnedFd, config: GatewayConfig) -> Result<Self, Error> {
        let listener = std::net::TcpListener::from(listener);
        listener.set_nonblocking(true).map_err(Error::Listener)?;
        let listener = TcpListener::from_std(listener).map_err(Error::Listener)?;
        let shared = Arc::new(GatewayResources {
            tun: Tun::new(tun).map_err(Error::Tun)?,
            ranges: Ranges::opening(config.egress_allow),
            trust: Trust::load(&config.extra_certificates),
            proxy: config.proxy,
            no_proxy: config.no_proxy,
            caps: config.caps,
            resolver: HostResolver::new().map_err(Error::Resolver)?,
        });
        let switch = Arc::new(Switch::default());
        let tasks = [
            tokio::spawn(Arc::clone(&switch).read_packets(Arc::clone(&shared))),
            tokio::spawn(Arc::clone(&switch).accept_connections(listener)),
        ];
        Ok(Self { shared, switch, _tasks: Arc::new(tasks.map(AbortOnDropHandle::new)) })
    }

    /// Serves the guest in a slot until the link is closed or dropped. Other slots' traffic is refused.
    /// Its flows are charged to its project's `account`.
    pub fn attach(
        &self,
        link: SlotLink,
        sandbox: SandboxRules,
        project: Arc<ProjectRules>,
        authority: Option<Authority>,
        owner: Arc<dyn Owner>,
        account: &BudgetAccount,
    ) -> Link {
        let account = account.part(format!("slot {}", link.slot.number()));
        let rules = Rules { sandbox, project, source: None };
        let guest = Arc::new(AttachedGuest::new(
            Arc::clone(&self.shared),
            link.guest_address(),
            rules,
            authority,
            owner,
            account,
        ));
        self.switch.connect(link.slot, &guest);
        Link::new(guest)
    }

    /// For the downloads that belong to no sandbox.
    pub fn fetcher(&self, project: Arc<ProjectRules>) -> Fetcher {
        Fetcher { shared: Arc::clone(&self.shared), project, needs_tls: false }
    }
}

/// Every lock here guards plain tables that no panic leaves half-changed, so poison means nothing.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use proptest::test_runner::{Config as ProptestConfig, RngSeed};

    pub fn seeded() -> ProptestConfig {
        ProptestConfig {
            cases: 4096,
            rng_seed: RngSeed::Fixed(7440),
            failure_persistence: None,
            ..ProptestConfig::default()
        }
    }
}
