//! Keeping the prepared guests, and handing them out.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use forkyard_common::{Error, Operations, Records, Result, lock, log_failure};
use forkyard_gateway::Authority;
use forkyard_model::{ApiError, DEFAULT_IMAGE, DEFAULT_RUNTIME, Engine, ImageId, MIB, ProjectId, SessionId};
use forkyard_protocol::Slot;
use forkyard_protocol::agent::Boot;
use forkyard_runtime::{AgentClient, KeeperClient, Metrics, Slots, volume};
use forkyard_storage::{ImageObserver, Images, VolumeStore, machine_of};
use forkyard_store::Store;
use futures_util::future::join_all;
use tokio::sync::Notify;

use super::REFILL_DELAY;
use super::demand::Demand;
use crate::launch::{GuestShape, Launcher};
use crate::limits::SandboxLimits;
use crate::sealed::new_authority;

/// What an idle guest takes outside its `work` cgroup: its agent, its namespaces and its link.
const BASE_MEMORY: u64 = 2 * MIB;

#[derive(Debug)]
pub struct PreparedGuest {
    /// The id that its session will have, and the name of its disk.
    pub session: SessionId,
    pub slot: Slot,
    pub authority: Authority,
    pub agent: AgentClient,
    /// The CPU time that it had used when it was taken, which is not its session's.
    pub cpu_ms: u64,
    shape: GuestShape,
}

#[derive(Debug)]
struct Inventory {
    demand: Demand,
    ready: Vec<PreparedGuest>,
    making: Option<GuestShape>,
}

impl Inventory {
    fn new(most: u16, memory: u64) -> Self {
        Self { demand: Demand::new(most.into(), memory), ready: Vec::new(), making: None }
    }

    /// Keeps one guest for each that is wanted. Gives the others, and the newest shape that is wanted and missing.
    fn match_demand(&mut self) -> (Vec<PreparedGuest>, Option<GuestShape>) {
        let (mut surplus, mut unmet) = (std::mem::take(&mut self.ready), None);
        for shape in self.demand.shapes() {
            match take_oldest(&mut surplus, shape) {
                Some(spare) => self.ready.push(spare),
                None => unmet = unmet.or(Some(shape)),
            }
        }
        (surplus, unmet.cloned())
    }
}

fn take_oldest(spares: &mut Vec<PreparedGuest>, shape: &GuestShape) -> Option<PreparedGuest> {
    let fits = |spare: &PreparedGuest| spare.shape == *shape && !spare.agent.closed().is_cancelled();
    spares.iter().position(fits).map(|oldest| spares.remove(oldest))
}

#[derive(Debug)]
pub struct PreparedPool {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    slots: Arc<Slots>,
    metrics: Arc<Metrics>,
    volumes: Arc<dyn VolumeStore>,
    images: Arc<Images>,
    launcher: Arc<Launcher>,
    limits: SandboxLimits,
    prepared_count: u16,
    inventory: Mutex<Inventory>,
    changed: Notify,
    /// Held while a spare is made.
    working: tokio::sync::Mutex<()>,
}

impl PreparedPool {
    pub fn new(
        store: Store,
        keeper: Arc<KeeperClient>,
        operations: Operations,
        slots: Arc<Slots>,
        metrics: Arc<Metrics>,
        volumes: Arc<dyn VolumeStore>,
        images: Arc<Images>,
        launcher: Arc<Launcher>,
        limits: SandboxLimits,
        prepared_count: u16,
        prepared_memory: u64,
    ) -> Self {
        Self {
            inventory: Inventory::new(prepared_count, prepared_memory).into(),
            changed: Notify::default(),
            working: tokio::sync::Mutex::default(),
            store,
            keeper,
            operations,
            slots,
            metrics,
            volumes,
            images,
            launcher,
            limits,
            prepared_count,
        }
    }

    /// Gives a spare of this shape, if one is ready and the project has room for a new sandbox.
    pub async fn take(&self, project: &ProjectId, shape: GuestShape) -> Option<PreparedGuest> {
        if self.prepared_count == 0 {
            return None;
        }
        let spare = {
            let mut inventory = lock(&self.inventory);
            let spare = take_oldest(&mut inventory.ready, &shape);
            if spare.is_some() {
                inventory.demand.hit(shape)
            } else {
                inventory.demand.miss(shape)
            }
            spare
        };
        self.changed.notify_one();
        let spare = spare?;
        if let Ok(used) = self.keeper.admit(spare.slot, project).await {
            self.metrics.prepared_taken();
            // So that a session that uses part of a millisecond is charged one, not none.
            return Some(PreparedGuest { cpu_ms: used.cpu_ms.saturating_sub(1), ..spare });
        }
        // The launch that follows makes room, or says why there is none.
        self.destroy(&spare.session, spare.slot).await;
        None
    }

    /// Keeps those ready that are in demand. One spare is made at a time, so a create never finds the host full of them.
    pub async fn keep_filled(self: &Arc<Self>) -> Infallible {
        self.expect_defaults().await;
        loop {
            self.changed.notified().await;
            tokio::time::sleep(REFILL_DELAY).await;
            // Bounded, in case spares die as fast as they are made.
            for _ in 0..self.prepared_count {
                let refilled = self.operations.run(self, |this| async move { Ok(this.refill().await) }).await;
                if log_failure(refilled) != Some(true) {
                    break;
                }
            }
        }
    }

    /// Until creates show what is wanted, it is what the clients ask for by default.
    async fn expect_defaults(&self) {
        let runtime = self.images.machine_of_runtime(DEFAULT_RUNTIME).await.ok();
        let image = self.images.shared_image_named(DEFAULT_IMAGE).await.ok().flatten();
        let machines = runtime.into_iter().chain(image.map(|image| machine_of(&image, None, None)));
        let shape = |machine| GuestShape::of(&machine, Engine::default(), self.limits.default_vcpus());
        lock(&self.inventory).demand.guess(&machines.map(shape).collect::<Vec<_>>());
        self.changed.notify_one();
    }

    /// Destroys the spares of these images, and makes no more until a create asks for one.
    pub async fn discard_of(&self, of_image: impl Fn(&ImageId) -> bool) {
        let making_one = {
            let mut inventory = lock(&self.inventory);
            inventory.demand.forget(|shape| of_image(&shape.image));
            inventory.making.as_ref().is_some_and(|shape| of_image(&shape.image))
        };
        self.destroy_surplus().await;
        if making_one {
            drop(self.working.lock().await);
        }
    }

    /// Says whether there was a spare to make.
    async fn refill(&self) -> bool {
        let _working = self.working.lock().await;
        let (surplus, unmet) = {
            let mut inventory = lock(&self.inventory);
            let (surplus, unmet) = inventory.match_demand();
            inventory.making.clone_from(&unmet);
            (surplus, unmet)
        };
        self.destroy_all(&surplus).await;
        let Some(shape) = unmet else { return false };
        match self.prepare(&shape).await {
            Ok((spare, memory)) => {
                let mut inventory = lock(&self.inventory);
                inventory.demand.note_cost(&shape, memory);
                inventory.ready.push(spare);
            }
            Err(error) => {
                // A refusal is the next create's to report, and that create is the cue to try again.
                if matches!(error, Error::Fault { .. }) {
                    tracing::warn!("no sandbox was prepared: {}", error.chain());
                }
                lock(&self.inventory).demand.forget(|wanted| *wanted == shape);
            }
        }
        self.destroy_surplus().await;
        lock(&self.inventory).making = None;
        true
    }

    async fn destroy_surplus(&self) {
        let (surplus, _) = lock(&self.inventory).match_demand();
        self.destroy_all(&surplus).await;
    }

    async fn destroy_all(&self, spares: &[PreparedGuest]) {
        join_all(spares.iter().map(|spare| self.destroy(&spare.session, spare.slot))).await;
    }

    /// Gives the spare with the memory that it takes.
    async fn prepare(&self, shape: &GuestShape) -> Result<(PreparedGuest, u64)> {
        let _in_use = (
            self.images.use_image(&shape.image).await?,
            self.volumes.fetch(None, shape.image.as_ref()).await?,
        );
        let image = self.store.image_record(&shape.image).await?;
        let authority = new_authority()?;
        let boot = Boot {
            gateway_certificate: Some(authority.certificate.clone()),
            ..self.launcher.first_boot(
                &machine_of(&image, None, shape.runtime.as_deref()),
                image,
                BTreeMap::new(),
            )
        };
        let (session, slot) = (SessionId::random(), self.slots.take()?);
        let started = async {
            let agent = self.launcher.launch(self.launcher.launch_plan(shape, &session, slot)).await?;
            agent.boot(&boot).await.map_err(ApiError::from)?;
            let (load, _) = self.keeper.gauge(slot, volume(&session)).await?;
            Ok((agent, BASE_MEMORY + load.memory_bytes))
        };
        match started.await {
            Ok((agent, memory)) => Ok((
                PreparedGuest { session, slot, authority, agent, cpu_ms: 0, shape: shape.clone() },
                memory,
            )),
            Err(error) => {
                self.destroy(&session, slot).await;
                Err(error)
            }
        }
    }

    /// A slot that will not halt stays taken, for the next start-up to sweep.
    async fn destroy(&self, session: &SessionId, slot: Slot) {
        if log_failure(self.keeper.halt(slot).await).is_some() {
            self.slots.give_back(slot);
            self.launcher.delete_disk(session).await;
        }
    }

    /// How many are ready.
    pub fn count(&self) -> usize {
        lock(&self.inventory).ready.len()
    }
}

#[async_trait]
impl ImageObserver for PreparedPool {
    async fn names_changed(&self) {
        self.expect_defaults().await;
    }

    async fn release(&self, images: &[ImageId]) {
        self.discard_of(|image| images.contains(image)).await;
    }
}
