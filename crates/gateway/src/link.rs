//! The handles through which the rest of the server governs one sandbox's traffic.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use url::Host;

use crate::guest::{Guest, Stopping};
use crate::policy::{Policy, Source};

/// A sandbox's attachment to the gateway. Dropping it ends its flows without waiting for them.
#[derive(Debug)]
pub struct Link(Arc<Guest>);

/// Bytes of TCP and UDP payload that a sandbox has exchanged with the outside. DNS is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub ingress: u64,
    pub egress: u64,
}

impl Link {
    pub(crate) fn new(guest: Arc<Guest>) -> Self {
        Self(guest)
    }

    /// When this returns, every flow that the new policy forbids, open or pending, has ended.
    pub async fn set_policy(&self, policy: Policy) {
        self.0.amend(|rules| rules.policy = policy).finish().await;
    }

    /// Ends every flow and refuses new ones, after which the slot's address can be used again.
    pub async fn close(&self) {
        self.0.close().finish().await;
    }

    /// What has passed since the link was attached.
    pub fn transfer(&self) -> Transfer {
        Transfer {
            ingress: self.0.ingress.load(Ordering::Relaxed),
            egress: self.0.egress.load(Ordering::Relaxed),
        }
    }

    /// Lets the guest look up `host` and connect to that port of it, whatever the policy. The denied
    /// ranges still apply. A link has one source at a time.
    pub fn open_source(&self, host: &Host<&str>, port: u16) -> SourceGrant {
        self.0.amend(|rules| rules.source = Some(Source::new(host, port)));
        SourceGrant(Arc::clone(&self.0))
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.0.close();
    }
}

/// Keeps a source's host open. Dropping it closes the host without waiting for its flows.
#[derive(Debug)]
#[must_use = "the host is closed again when the grant is dropped"]
pub struct SourceGrant(Arc<Guest>);

impl SourceGrant {
    /// When this returns, every flow that only the grant permitted has ended.
    pub async fn close(self) {
        self.revoke().finish().await;
    }

    fn revoke(&self) -> Stopping {
        self.0.amend(|rules| rules.source = None)
    }
}

impl Drop for SourceGrant {
    fn drop(&mut self) {
        self.revoke();
    }
}
