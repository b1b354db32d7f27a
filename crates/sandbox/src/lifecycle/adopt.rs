//! Start-up: taking up the sessions that the last server left unfinished.

use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{During, Records, Result, log_failure};
use forkyard_protocol::agent::VERSION;
use forkyard_runtime::{AgentClient, Guest, KeeperClient, ThisHost, driver_of};
use forkyard_store::{Act, Found, SandboxRecord, Sealer, SessionRecord, Store};
use futures_util::{StreamExt, stream};

use super::end::SessionEnder;
use super::supervise::{Supervisor, reason_to_stop};
use crate::attach::GuestAttacher;
use crate::commands::follower::Followers;
use crate::memory::save::MemorySaver;
use crate::sealed::sandbox_rules;

const SESSIONS_AT_ONCE: usize = 512;

/// The longest that one guest can hold up the start of the server.
const GREETING_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Debug, new)]
pub struct Adopter {
    store: Store,
    sealer: Arc<Sealer>,
    keeper: Arc<KeeperClient>,
    host: Arc<ThisHost>,
    attacher: Arc<GuestAttacher>,
    followers: Arc<Followers>,
    saver: Arc<MemorySaver>,
    ender: Arc<SessionEnder>,
    supervisor: Arc<Supervisor>,
}

impl Adopter {
    /// Each is either stopped or supervised when this returns.
    pub async fn adopt_all(&self, sessions: Vec<SessionRecord>) -> Result<()> {
        let adoptions = stream::iter(sessions).map(|session| async {
            let guest = self.adopt(&session).await?;
            if guest.is_none() {
                self.note_loss(&session).await;
            }
            // Deadlines that passed while no server ran apply before the first request is served,
            // unless the guest could drag its stop out.
            let reason = |session: &SessionRecord| reason_to_stop(session, guest.as_deref());
            let has_own_kernel = driver_of(session.engine).has_own_kernel();
            let can_delay = guest
                .as_ref()
                .is_some_and(|guest| has_own_kernel || !guest.commands.service_runs().is_empty());
            if can_delay || log_failure(self.ender.stop_if(&session, reason).await) != Some(true) {
                self.supervisor.supervise(session, guest);
            }
            Ok(())
        });
        adoptions
            .buffer_unordered(SESSIONS_AT_ONCE)
            .collect::<Vec<_>>()
            .await
            .into_iter()
            .collect::<Result<()>>()
    }

    /// Reconnects to a running session's agent and picks its commands up where their logs end.
    async fn adopt(&self, session: &SessionRecord) -> Result<Option<Arc<Guest>>> {
        // A stop that was cut short may still have a flush to ask for.
        if session.stop().is_some() && !driver_of(session.engine).has_own_kernel() {
            return Ok(None);
        }
        // The last server may have ended between a freeze and its record, or a freeze and its thaw.
        let (slot, is_paused) = (self.keeper.slot(session.slot), session.state.paused_at().is_some());
        log_failure(if is_paused { slot.pause().await } else { slot.wake().await });
        let Some(socket) = self.keeper.connect(session.slot).await? else { return Ok(None) };
        let greeting = async {
            let agent = AgentClient::new(socket).await.during("reach a running sandbox")?;
            let hello = if is_paused {
                None
            } else {
                tokio::time::timeout(GREETING_TIMEOUT, agent.hello()).await.ok()
            };
            // An agent that is slow or frozen keeps its session, as it would have under the last server.
            match hello.transpose().during("greet a running sandbox")?.map_or(VERSION, |hello| hello.version)
            {
                VERSION => {
                    let sandbox = self.store.get::<SandboxRecord>(&session.sandbox).await?;
                    let sandbox = sandbox.ok_or("its record is missing").during("adopt a running sandbox")?;
                    self.keeper.assign(session.slot, &session.project, false).await?;
                    let rules = sandbox_rules(&self.sealer, &sandbox.project, &sandbox.settings)?;
                    Ok((self.attacher.attach(session, rules, agent).await?, sandbox.settings))
                }
                other => Err(format!("its agent speaks version {other}")).during("adopt a running sandbox"),
            }
        };
        let Some((guest, settings)) = log_failure(greeting.await) else { return Ok(None) };
        if let Some(stop) = session.stop() {
            guest.stop.get_or_init(|| stop.reason);
        }
        self.store.note(&guest.id, Act::Restart(Found::Running)).await;
        self.followers.follow_unfinished(&guest).await?;
        // A service that has to be started must not hold up the server's own start.
        let _ = tokio::time::timeout(GREETING_TIMEOUT, self.supervisor.begin(&settings, &guest)).await;
        if session.has_memory_loan {
            tokio::spawn(Arc::clone(&self.saver).recover(Arc::clone(&guest)));
        }
        Ok(Some(guest))
    }

    /// For a session that a new server could not adopt.
    async fn note_loss(&self, session: &SessionRecord) {
        if session.stop().is_none() {
            let found = if session.epoch == self.host.epoch { Found::Dead } else { Found::LostWithHost };
            self.store.note(&session.id, Act::Restart(found)).await;
        }
    }
}
