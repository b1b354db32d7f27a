//! What is listening in a running sandbox. Nothing here connects to a port, so its server notices nothing.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Result, refuse};
use forkyard_model::{Code, ListeningPort, PortWaitRequest, SessionId};

use forkyard_runtime::{Guest, Guests};
use forkyard_store::ProjectRecord;
use tokio::time::{Instant, sleep_until};

use crate::access::GuestAccess;
use crate::queries::SandboxQueries;

/// The pause between two looks doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug, new)]
pub struct Ports {
    guests: Arc<Guests>,
    access: Arc<GuestAccess>,
    sandbox_queries: Arc<SandboxQueries>,
}

impl Ports {
    pub async fn listening(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
    ) -> Result<Vec<ListeningPort>> {
        let guest = self.guests.running(project, session).await?;
        let _awake = guest.look()?;
        self.describe(project, session, listeners_in(&guest).await?).await
    }

    pub async fn wait_for(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        port: u16,
        request: PortWaitRequest,
    ) -> Result<ListeningPort> {
        let timeout = request.timeout()?;
        let (deadline, mut pause) = (Instant::now() + Duration::from_millis(timeout), FIRST_PAUSE);
        loop {
            let listeners = listeners_in(&*self.access.acquire(project, session).await?).await?;
            if let Some(found) = listeners.into_iter().find(|address| address.port() == port) {
                return Ok(self.describe(project, session, vec![found]).await?.remove(0));
            }
            if Instant::now() >= deadline {
                let message = format_args!("Nothing was listening on port {port} after {timeout} ms.");
                return refuse(Code::PortNotListening, message);
            }
            sleep_until(deadline.min(Instant::now() + pause)).await;
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }

    async fn describe(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        listeners: Vec<SocketAddr>,
    ) -> Result<Vec<ListeningPort>> {
        let previews = self
            .sandbox_queries
            .previews_of(&self.sandbox_queries.get_session(project, session).await?)
            .await?;
        let describe = |address: SocketAddr| ListeningPort {
            port: address.port(),
            address: address.ip(),
            declared: previews.iter().any(|preview| preview.port == address.port()),
        };
        Ok(listeners.into_iter().map(describe).collect())
    }
}

async fn listeners_in(guest: &Guest) -> Result<Vec<SocketAddr>> {
    guest.agent.listeners().await.map_err(|error| guest.explain(error))
}
