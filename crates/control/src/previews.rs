//! Previews: the addresses of a sandbox's declared ports, who may use them, and the way through to a port.

use std::net::IpAddr;
use std::sync::atomic::Ordering;
use std::time::Duration;

use forkyard_store::{PreviewRecord, Project, SandboxRecord};
use forkyard_wire::{
    ApiError, Code, PREVIEW_ENTRANCE, PreviewLink, PreviewLinkRequest, PreviewOrigin, ProjectId, Route,
    Session, SessionId, SessionReply,
};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::io::StreamReader;

use crate::agent::Tunnel;
use crate::costs::no_capacity;
use crate::error::{Result, refuse};
use crate::{Control, clock, pass};

/// How many requests and WebSockets may be under way to a session's previews. One visitor's share is 256.
pub const MAX_VISITS: u64 = 285;
/// How many a session takes in its life. Each uses up two of the 2³⁰ streams that its agent's connection
/// has, and the session would end with the last.
const MAX_VISITS_EVER: u64 = 500_000_000;

/// A preview that exists. Only [`Control::admit_visitor`] leads on from here.
#[derive(Debug)]
pub struct Preview {
    record: PreviewRecord,
    session: SessionId,
    project: ProjectId,
}

/// A preview that the visitor may use.
#[derive(Debug)]
pub struct Admission {
    preview: Preview,
    /// For a private one: when the visitor's pass expires.
    expires_at: Option<u64>,
}

impl Preview {
    pub fn is_private(&self) -> bool {
        self.record.private
    }
}

impl Admission {
    pub fn project(&self) -> &ProjectId {
        &self.preview.project
    }

    pub fn time_left(&self) -> Option<Duration> {
        self.expires_at.map(|at| Duration::from_millis(at.saturating_sub(clock::now())))
    }
}

pub fn routes(origin: &PreviewOrigin, sandbox: &SandboxRecord) -> Vec<Route> {
    let route = |preview: &PreviewRecord| Route {
        url: origin.url(&preview.subdomain),
        subdomain: preview.subdomain.clone(),
        port: preview.port,
        private: preview.private.then_some(true),
    };
    sandbox.previews.iter().map(route).collect()
}

impl Control {
    pub fn preview_origin(&self) -> &PreviewOrigin {
        &self.config.previews
    }

    /// Adds its sandbox's routes to a session.
    pub async fn with_routes(&self, session: Session) -> Result<SessionReply> {
        let sandbox = self.store.sandbox_named(&session.project_id, &session.source_sandbox_name).await?;
        let routes = sandbox.map(|sandbox| routes(&self.config.previews, &sandbox)).unwrap_or_default();
        Ok(SessionReply { session, routes })
    }

    pub async fn preview_link(
        &self,
        project: &Project,
        name: &str,
        request: PreviewLinkRequest,
    ) -> Result<PreviewLink> {
        let expires_at = clock::now() + request.lifetime()?;
        let sandbox = self.sandbox_record(&project.id, name).await?;
        let preview = sandbox.previews.iter().find(|preview| preview.port == request.port && preview.private);
        let PreviewRecord { subdomain, .. } = preview.ok_or_else(|| {
            ApiError::invalid(
                "port",
                format_args!("{} is not in the sandbox's `__privatePorts`", request.port),
            )
        })?;
        let pass = pass::issue(&self.sealer, subdomain, expires_at);
        let url = format!("{}{PREVIEW_ENTRANCE}?token={pass}", self.config.previews.url(subdomain));
        Ok(PreviewLink { url, expires_at })
    }

    pub async fn preview(&self, subdomain: &str) -> Result<Option<Preview>> {
        let found = self.store.preview(subdomain).await?;
        Ok(found.map(|(sandbox, record)| Preview {
            record,
            session: sandbox.current_session,
            project: sandbox.project,
        }))
    }

    /// A private preview takes the longest-lived of the passes that open it.
    pub fn admit_visitor<'a>(
        &self,
        preview: Preview,
        passes: impl IntoIterator<Item = &'a str>,
    ) -> Option<Admission> {
        let check = |pass| pass::check(&self.sealer, &preview.record.subdomain, pass);
        let expires_at =
            if preview.is_private() { Some(passes.into_iter().filter_map(check).max()?) } else { None };
        Some(Admission { preview, expires_at })
    }

    /// Connects to the preview's port, and never resumes the sandbox for that.
    ///
    /// The future holds the visit's place under the cap. It resolves when the connection must be cut:
    /// the port was withdrawn, the pass has expired, or the session has ended.
    pub async fn visit(
        &self,
        admission: Admission,
        visitor: IpAddr,
    ) -> Result<(impl AsyncRead + AsyncWrite + Unpin + use<>, BoxFuture<'static, ()>)> {
        let expiry = OptionFuture::from(admission.time_left().map(tokio::time::sleep));
        let Preview { record, session, .. } = admission.preview;
        let Some(live) = self.if_running(&session).await? else {
            return refuse(Code::SandboxStopped, "The sandbox has stopped.");
        };
        let permit = live.ingress.visits.take(&visitor, 1).map_err(no_capacity)?;
        if live.ingress.visits_ever.fetch_add(1, Ordering::Relaxed) >= MAX_VISITS_EVER {
            return refuse(
                Code::NoCapacity,
                format_args!("The session has had {MAX_VISITS_EVER} connections."),
            );
        }
        let Tunnel { input, output, .. } =
            live.agent.dial(record.port).await.map_err(|trouble| live.explain(trouble))?;
        let (withdrawn, ended) = (live.ingress.withdrawn(record), live.agent.closed().clone());
        let over = async move {
            let _permit = permit;
            tokio::select! {
                () = withdrawn => {}
                () = ended.cancelled() => {}
                Some(()) = expiry => {}
            }
        };
        Ok((tokio::io::join(StreamReader::new(output), input), over.boxed()))
    }
}
