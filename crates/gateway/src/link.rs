//! The handles through which the rest of the server governs one sandbox's traffic.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use forkyard_model::Connection;
use futures_util::Stream;
use url::Url;

use crate::fetch::FetchError;
use crate::guest::{AttachedGuest, Stopping};
use crate::policy::{Destination, ProjectRules, SandboxRules};
use crate::{download, handshake};

/// A sandbox's attachment to the gateway. Dropping it ends its flows without waiting for them.
#[derive(Debug)]
pub struct Link(Arc<AttachedGuest>);

/// Bytes of TCP and UDP payload that a sandbox has exchanged with the outside. DNS is not counted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Transfer {
    pub ingress: u64,
    pub egress: u64,
}

impl Link {
    pub(crate) fn new(guest: Arc<AttachedGuest>) -> Self {
        Self(guest)
    }

    /// When this returns, every flow that the new rules forbid, open or pending, has ended.
    pub async fn set_rules(&self, sandbox: SandboxRules) {
        self.0.amend(|rules| rules.sandbox = sandbox).finish().await;
    }

    /// As [`Self::set_rules`], for those that the sandbox shares with its project.
    pub async fn set_project_rules(&self, project: Arc<ProjectRules>) {
        self.0.amend(|rules| rules.project = project).finish().await;
    }

    /// Ends every flow and refuses new ones, after which the slot's address can be used again.
    pub async fn close(&self) {
        self.0.close().finish().await;
    }

    /// Leaves a guest whose processes are stopped with no connection that is still being made.
    pub async fn settle_handshakes(&self) {
        handshake::settle(&self.0).await;
    }

    /// Adds what passed over the sandbox's earlier links.
    pub fn carry_over(&self, earlier: Transfer) {
        self.0.ingress.carry_over(earlier.ingress);
        self.0.egress.carry_over(earlier.egress);
    }

    /// What has passed since the link was attached, and what was carried over.
    pub fn transfer(&self) -> Transfer {
        Transfer { ingress: self.0.ingress.total(), egress: self.0.egress.total() }
    }

    pub fn open_connections(&self) -> Vec<Connection> {
        self.0.open_connections()
    }

    /// Lets the guest look up the URL's host and connect to its port, whatever the policy. The ceiling
    /// and the denied ranges still apply. A link has one source at a time.
    pub fn open_source(&self, url: &Url) -> SourceGrant {
        self.0.amend(|rules| rules.source = Destination::of(url));
        SourceGrant(Arc::clone(&self.0))
    }

    /// Downloads an `http` or `https` URL for a caller, within the ceiling and the denied ranges.
    pub async fn fetch(
        &self,
        url: &Url,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + Send + 'static + use<>, FetchError> {
        download::get(Arc::clone(&self.0), url.clone()).await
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
pub struct SourceGrant(Arc<AttachedGuest>);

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
