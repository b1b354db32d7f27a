//! What is listening in a running sandbox. Nothing here connects to a port, so its server notices nothing.

use std::net::SocketAddr;
use std::time::Duration;

use forkyard_store::Project;
use forkyard_wire::{Code, ListeningPort, PortWaitRequest, SessionId};
use tokio::time::{Instant, sleep_until};

use crate::Control;
use crate::error::{Result, refuse};

/// The pause between two looks doubles from the first of these to the second.
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

impl Control {
    pub async fn listening_ports(
        &self,
        project: &Project,
        session: &SessionId,
    ) -> Result<Vec<ListeningPort>> {
        self.describe(project, session, self.listeners(project, session).await?).await
    }

    pub async fn wait_for_port(
        &self,
        project: &Project,
        session: &SessionId,
        port: u16,
        request: PortWaitRequest,
    ) -> Result<ListeningPort> {
        let timeout = request.timeout()?;
        let (deadline, mut pause) = (Instant::now() + Duration::from_millis(timeout), FIRST_PAUSE);
        loop {
            let listeners = self.listeners(project, session).await?;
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

    async fn listeners(&self, project: &Project, session: &SessionId) -> Result<Vec<SocketAddr>> {
        let live = self.running(project, session).await?;
        live.agent.listeners().await.map_err(|trouble| live.explain(trouble))
    }

    async fn describe(
        &self,
        project: &Project,
        session: &SessionId,
        listeners: Vec<SocketAddr>,
    ) -> Result<Vec<ListeningPort>> {
        let routes = self.with_routes(self.get_session(project, session).await?).await?.routes;
        let describe = |address: SocketAddr| ListeningPort {
            port: address.port(),
            address: address.ip(),
            declared: routes.iter().any(|route| route.port == address.port()),
        };
        Ok(listeners.into_iter().map(describe).collect())
    }
}
