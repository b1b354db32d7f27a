//! Finding a preview, admitting a visitor, and connecting the two.

use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use derive_new::new;
use forkyard_common::{Records, Result, clock, poll, refuse};
use forkyard_model::{
    ApiError, Code, PREVIEW_ENTRANCE, PreviewLink, PreviewLinkRequest, PreviewOrigin, ProjectId,
};
use forkyard_protocol::agent::{Refusal, RefusalKind};
use forkyard_runtime::{AgentError, Guest, Guests, Tunnel, no_capacity};
use forkyard_store::{PreviewRecord, ProjectRecord, SandboxRecord, Sealer, Store};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::StreamReader;

use super::pass;
use super::wake::VisitorWaker;
use crate::access::GuestAccess;
use crate::services::START_TIMEOUT;
use crate::services::runner::ServiceRunner;

/// How many a session takes in its life. Each uses up two of the 2³⁰ streams that its agent's connection
/// has, and the session would end with the last.
const MAX_VISITS_EVER: u64 = 500_000_000;

/// A preview that exists. Only [`Previews::admit_visitor`] leads on from here.
#[derive(Debug)]
pub struct Preview {
    record: PreviewRecord,
    sandbox: SandboxRecord,
}

/// A preview that the visitor may use.
#[derive(Debug)]
pub struct AdmittedVisitor {
    preview: Preview,
    /// For a private one: when the visitor's pass expires.
    expires_at: Option<u64>,
}

impl Preview {
    pub fn is_private(&self) -> bool {
        self.record.private
    }
}

impl AdmittedVisitor {
    pub fn project(&self) -> &ProjectId {
        &self.preview.sandbox.project
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.expires_at.map(|at| Duration::from_millis(at.saturating_sub(clock::now())))
    }
}

#[derive(Debug, new)]
pub struct Previews {
    store: Store,
    sealer: Arc<Sealer>,
    guests: Arc<Guests>,
    access: Arc<GuestAccess>,
    services: Arc<ServiceRunner>,
    waker: Arc<VisitorWaker>,
    origin: PreviewOrigin,
}

impl Previews {
    pub fn origin(&self) -> &PreviewOrigin {
        &self.origin
    }

    pub async fn link(
        &self,
        project: &ProjectRecord,
        name: &str,
        request: PreviewLinkRequest,
    ) -> Result<PreviewLink> {
        let expires_at = clock::now() + request.lifetime()?;
        let sandbox = self.store.sandbox_record(&project.id, name).await?;
        let preview = sandbox.previews.iter().find(|preview| preview.port == request.port && preview.private);
        let PreviewRecord { subdomain, .. } = preview.ok_or_else(|| {
            ApiError::invalid(
                "port",
                format_args!("{} is not in the sandbox's `__privatePorts`", request.port),
            )
        })?;
        let pass = pass::issue(&self.sealer, subdomain, expires_at);
        let url = format!("{}{PREVIEW_ENTRANCE}?token={pass}", self.origin.url(subdomain));
        Ok(PreviewLink { url, expires_at })
    }

    pub async fn find(&self, subdomain: &str) -> Result<Option<Preview>> {
        let found = self.store.preview(subdomain).await?;
        Ok(found.map(|(sandbox, record)| Preview { record, sandbox }))
    }

    /// A private preview takes the longest-lived of the passes that open it.
    pub fn admit_visitor<'a>(
        &self,
        preview: Preview,
        passes: impl IntoIterator<Item = &'a str>,
    ) -> Option<AdmittedVisitor> {
        let check = |pass| pass::check(&self.sealer, &preview.record.subdomain, pass);
        let expires_at =
            if preview.is_private() { Some(passes.into_iter().filter_map(check).max()?) } else { None };
        Some(AdmittedVisitor { preview, expires_at })
    }

    /// Connects to the preview's port, and resumes the sandbox for that only if it is set to wake.
    /// `is_placed` if another node has sent the request here.
    ///
    /// The future holds the visit's place under the cap. It resolves when the connection must be cut:
    /// the port was withdrawn, the pass has expired, or the session has ended.
    pub async fn visit(
        &self,
        admission: AdmittedVisitor,
        visitor: IpAddr,
        is_placed: bool,
    ) -> Result<(impl AsyncRead + AsyncWrite + Unpin + use<>, BoxFuture<'static, ()>)> {
        let expiry = OptionFuture::from(admission.time_left().map(tokio::time::sleep));
        let Preview { record, sandbox } = admission.preview;
        let guest = self.running_guest(&sandbox, &record, is_placed).await?;
        let in_use = guest.usage.stream();
        let permit = guest.visitors.visits.take(&visitor, 1).map_err(no_capacity)?;
        if guest.visitors.visits_ever.fetch_add(1, Ordering::Relaxed) >= MAX_VISITS_EVER {
            return refuse(
                Code::NoCapacity,
                format_args!("The session has had {MAX_VISITS_EVER} connections."),
            );
        }
        let Tunnel { input, output, .. } = self.dial(&guest, &sandbox, record.port).await?;
        let (withdrawn, ended) = (guest.visitors.withdrawn(record), guest.agent.closed().clone());
        let over = async move {
            let _held = (permit, in_use);
            tokio::select! {
                () = withdrawn => {}
                () = ended.cancelled() => {}
                Some(()) = expiry => {}
            }
        };
        Ok((tokio::io::join(StreamReader::new(output), input), over.boxed()))
    }

    async fn running_guest(
        &self,
        sandbox: &SandboxRecord,
        preview: &PreviewRecord,
        is_placed: bool,
    ) -> Result<Arc<Guest>> {
        let mut guest = self.guests.if_running(&sandbox.current_session).await?;
        if guest.is_none() && sandbox.settings.wake {
            guest = self.guests.if_running(&self.waker.wake(sandbox, preview, is_placed).await?).await?;
        }
        Ok(guest.ok_or_else(|| Code::SandboxStopped.because("The sandbox has stopped."))?)
    }

    /// Waits for the port if it is a service's, which may be starting or about to be restarted.
    async fn dial(&self, guest: &Arc<Guest>, sandbox: &SandboxRecord, port: u16) -> Result<Tunnel> {
        let is_awaited = sandbox.settings.services.iter().any(|service| service.port == Some(port));
        let deadline = Instant::now() + START_TIMEOUT;
        if is_awaited {
            drop(self.access.wake(Arc::clone(guest)).await?);
            self.services.await_earlier(&guest.id, port).await;
        }
        poll(|| async {
            match self.access.wake(Arc::clone(guest)).await?.agent.dial(port).await {
                Err(AgentError::Refused(Refusal { kind: RefusalKind::NotListening, .. }))
                    if is_awaited && Instant::now() < deadline =>
                {
                    Ok(None)
                }
                dialled => dialled.map(Some).map_err(|error| guest.explain(error)),
            }
        })
        .await
    }
}
