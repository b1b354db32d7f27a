//! Sandboxes that are started before anyone asks for them.
//!
//! A [`Spare`] is a guest that has booted on an empty disk, with its limits in force. It belongs to no
//! project, the gateway refuses its traffic, and no command has run in it. A create takes it off the shelf
//! for good, and nothing is ever put back. No record names it, so start-up sweeps away any that a crash left.

mod wishes;

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forkyard_gateway::Authority;
use forkyard_protocol::Slot;
use forkyard_protocol::agent::Boot;
use forkyard_wire::{ApiError, DEFAULT_IMAGE, DEFAULT_RUNTIME, Engine, ImageId, ProjectId, SessionId};
use futures_util::future::join_all;
use tokio::sync::Notify;

use self::wishes::Wishes;
use crate::agent::Agent;
use crate::egress::new_authority;
use crate::error::{Error, Result, log_failure};

use crate::keeper::volume;
use crate::launch::Shape;
use crate::locks::lock;
use crate::machine::machine;
use crate::settings::MIB;
use crate::{Config, Control};

/// Leaves the processors to the first command of the sandbox that was just taken.
const REFILL_DELAY: Duration = Duration::from_millis(100);
/// What an idle guest takes outside its `work` cgroup: its agent, its namespaces and its link.
const BASE_MEMORY: u64 = 2 * MIB;

#[derive(Debug)]
pub(crate) struct Spare {
    /// The id that its session will have, and the name of its disk.
    pub session: SessionId,
    pub slot: Slot,
    pub authority: Authority,
    pub agent: Agent,
    /// The CPU time that it had used when it was taken, which is not its session's.
    pub cpu_ms: u64,
    shape: Shape,
}

#[derive(Debug)]
pub(crate) struct Prepared {
    shelf: Mutex<Shelf>,
    changed: Notify,
    /// Held while a spare is made.
    working: tokio::sync::Mutex<()>,
}

#[derive(Debug)]
struct Shelf {
    wishes: Wishes,
    ready: Vec<Spare>,
    making: Option<Shape>,
}

impl Prepared {
    pub fn new(config: &Config) -> Self {
        let wishes = Wishes::new(config.prepared.into(), config.prepared_memory);
        let shelf = Mutex::new(Shelf { wishes, ready: Vec::new(), making: None });
        Self { shelf, changed: Notify::new(), working: tokio::sync::Mutex::default() }
    }

    pub fn count(&self) -> usize {
        lock(&self.shelf).ready.len()
    }
}

impl Shelf {
    /// Keeps one live spare for each wish. Gives the other spares, and the newest wish that is unmet.
    fn match_wishes(&mut self) -> (Vec<Spare>, Option<Shape>) {
        let (mut surplus, mut unmet) = (std::mem::take(&mut self.ready), None);
        for shape in self.wishes.shapes() {
            match take_oldest(&mut surplus, shape) {
                Some(spare) => self.ready.push(spare),
                None => unmet = unmet.or(Some(shape)),
            }
        }
        (surplus, unmet.cloned())
    }
}

fn take_oldest(spares: &mut Vec<Spare>, shape: &Shape) -> Option<Spare> {
    let fits = |spare: &Spare| spare.shape == *shape && !spare.agent.closed().is_cancelled();
    spares.iter().position(fits).map(|oldest| spares.remove(oldest))
}

impl Control {
    /// Gives a spare of this shape, if one is ready and the project has room for a new sandbox.
    pub(crate) async fn take_spare(&self, project: &ProjectId, shape: Shape) -> Option<Spare> {
        if self.config.prepared == 0 {
            return None;
        }
        let spare = {
            let mut shelf = lock(&self.prepared.shelf);
            let spare = take_oldest(&mut shelf.ready, &shape);
            if spare.is_some() {
                shelf.wishes.hit(shape)
            } else {
                shelf.wishes.miss(shape)
            }
            spare
        };
        self.prepared.changed.notify_one();
        let spare = spare?;
        if let Ok(used) = self.keeper.admit(spare.slot, project).await {
            self.metrics.spare_taken();
            // So that a session that uses part of a millisecond is charged one, not none.
            return Some(Spare { cpu_ms: used.cpu_ms.saturating_sub(1), ..spare });
        }
        // The launch that follows makes room, or says why there is none.
        self.scrap(&spare.session, spare.slot).await;
        None
    }

    /// Keeps the shelf as it is wished for. One spare is made at a time, so a create never finds the host full of them.
    pub async fn keep_prepared(self: &Arc<Self>) -> Infallible {
        self.expect_defaults().await;
        loop {
            self.prepared.changed.notified().await;
            tokio::time::sleep(REFILL_DELAY).await;
            // Bounded, in case spares die as fast as they are made.
            for _ in 0..self.config.prepared {
                let restocked = self.to_the_end(|control| async move { Ok(control.restock().await) }).await;
                if log_failure(restocked) != Some(true) {
                    break;
                }
            }
        }
    }

    /// Until creates show what is wanted, it is what the clients ask for by default.
    pub(crate) async fn expect_defaults(&self) {
        let runtime = self.machine_of_runtime(DEFAULT_RUNTIME).await.ok();
        let image = self.shared_image_named(DEFAULT_IMAGE).await.ok().flatten();
        let machines = runtime.into_iter().chain(image.map(|image| machine(&image, None, None)));
        let shape = |machine| Shape::of(&machine, Engine::default(), self.config.default_vcpus());
        lock(&self.prepared.shelf).wishes.guess(&machines.map(shape).collect::<Vec<_>>());
        self.prepared.changed.notify_one();
    }

    /// Scraps the spares of these images, and makes no more until a create asks for one.
    pub async fn scrap_prepared(&self, of_image: impl Fn(&ImageId) -> bool) {
        let making_one = {
            let mut shelf = lock(&self.prepared.shelf);
            shelf.wishes.forget(|shape| of_image(&shape.image));
            shelf.making.as_ref().is_some_and(|shape| of_image(&shape.image))
        };
        self.scrap_surplus().await;
        if making_one {
            drop(self.prepared.working.lock().await);
        }
    }

    /// Says whether there was a spare to make.
    async fn restock(self: &Arc<Self>) -> bool {
        let _working = self.prepared.working.lock().await;
        let (surplus, unmet) = {
            let mut shelf = lock(&self.prepared.shelf);
            let (surplus, unmet) = shelf.match_wishes();
            shelf.making.clone_from(&unmet);
            (surplus, unmet)
        };
        self.scrap_all(&surplus).await;
        let Some(shape) = unmet else { return false };
        match self.prepare(&shape).await {
            Ok((spare, memory)) => {
                let mut shelf = lock(&self.prepared.shelf);
                shelf.wishes.note_cost(&shape, memory);
                shelf.ready.push(spare);
            }
            Err(error) => {
                // A refusal is the next create's to report, and that create is the cue to try again.
                if matches!(error, Error::Fault { .. }) {
                    tracing::warn!("no sandbox was prepared: {}", error.chain());
                }
                lock(&self.prepared.shelf).wishes.forget(|wished| *wished == shape);
            }
        }
        self.scrap_surplus().await;
        lock(&self.prepared.shelf).making = None;
        true
    }

    async fn scrap_surplus(&self) {
        let (surplus, _) = lock(&self.prepared.shelf).match_wishes();
        self.scrap_all(&surplus).await;
    }

    async fn scrap_all(&self, spares: &[Spare]) {
        join_all(spares.iter().map(|spare| self.scrap(&spare.session, spare.slot))).await;
    }

    /// Gives the spare with the memory that it takes.
    async fn prepare(self: &Arc<Self>, shape: &Shape) -> Result<(Spare, u64)> {
        let _in_use = (self.use_image(&shape.image).await?, self.copy_of(None, &shape.image).await?);
        let image = self.image(&shape.image).await?;
        let authority = new_authority()?;
        let boot = Boot {
            gateway_certificate: Some(authority.certificate.clone()),
            ..self.first_boot(&machine(&image, None, shape.runtime.as_deref()), image, BTreeMap::new())
        };
        let (session, slot) = (SessionId::random(), self.slots.take()?);
        let started = async {
            let agent = self.launch(self.launch_plan(shape, &session, slot)).await?;
            agent.boot(&boot).await.map_err(ApiError::from)?;
            let (load, _) = self.keeper.gauge(slot, volume(&session)).await?;
            Ok((agent, BASE_MEMORY + load.memory_bytes))
        };
        match started.await {
            Ok((agent, memory)) => {
                Ok((Spare { session, slot, authority, agent, cpu_ms: 0, shape: shape.clone() }, memory))
            }
            Err(error) => {
                self.scrap(&session, slot).await;
                Err(error)
            }
        }
    }

    /// A slot that will not halt stays taken, for the next start-up to sweep.
    async fn scrap(&self, session: &SessionId, slot: Slot) {
        if log_failure(self.keeper.halt(slot).await).is_some() {
            self.slots.give_back(slot);
            self.delete_disk(session).await;
        }
    }
}
