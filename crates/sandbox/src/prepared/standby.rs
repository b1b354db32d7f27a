//! Keeping standbys of the sizes that were started last, and handing out their slots.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};

use derive_new::new;
use forkyard_common::{Error, Operations, Result, lock, log_failure};
use forkyard_model::Engine;
use forkyard_protocol::Slot;
use forkyard_runtime::{KeeperClient, Metrics, Slots, driver_of};
use tokio::sync::Notify;

use super::REFILL_DELAY;
use crate::launch::Launcher;

#[derive(Debug, Default)]
struct Stock {
    /// The vCPUs of the latest starts, oldest first. There is to be one standby for each.
    wanted: VecDeque<u32>,
    ready: Vec<(u32, Slot)>,
}

impl Stock {
    fn take(&mut self, vcpus: u32) -> Option<Slot> {
        if self.wanted.pop_front().is_some() {
            self.wanted.push_back(vcpus);
        }
        let oldest = self.ready.iter().position(|(size, _)| *size == vcpus)?;
        Some(self.ready.remove(oldest).1)
    }

    /// Takes out those that are not wanted, and gives the newest size that is missing.
    fn match_demand(&mut self) -> (Vec<Slot>, Option<u32>) {
        let mut missing = self.wanted.clone();
        let is_surplus = |(size, _): &mut (u32, Slot)| {
            missing.iter().position(|wanted| wanted == size).and_then(|place| missing.remove(place)).is_none()
        };
        let surplus = self.ready.extract_if(.., is_surplus).map(|(_, slot)| slot).collect();
        (surplus, missing.pop_back())
    }
}

#[derive(Debug, new)]
pub struct StandbyPool {
    keeper: Arc<KeeperClient>,
    operations: Operations,
    slots: Arc<Slots>,
    metrics: Arc<Metrics>,
    launcher: Arc<Launcher>,
    #[new(default)]
    stock: Mutex<Stock>,
    #[new(default)]
    changed: Notify,
}

impl StandbyPool {
    /// Gives the slot of a standby, for the caller to launch in. If it has died, the keeper replaces it then.
    pub fn take(&self, engine: Engine, vcpus: u32, drives: usize) -> Option<Slot> {
        // Several drives call for a stricter seccomp filter than a standby has.
        if driver_of(engine).has_own_kernel() || drives > 1 {
            return None;
        }
        self.changed.notify_one();
        lock(&self.stock).take(vcpus).inspect(|_| self.metrics.standby_taken())
    }

    /// Keeps `count` ready, at first with `vcpus` each. One is made at a time, so they hold up no start.
    pub async fn keep_filled(self: &Arc<Self>, count: u16, vcpus: u32) -> Infallible {
        lock(&self.stock).wanted.resize(count.into(), vcpus);
        loop {
            tokio::time::sleep(REFILL_DELAY).await;
            for _ in 0..count {
                match self.operations.run(self, |this| async move { this.refill().await }).await {
                    Ok(true) => continue,
                    Err(fault @ Error::Fault { .. }) => {
                        tracing::warn!("no standby was started: {}", fault.chain())
                    }
                    // A refusal is the next start's to report, and that start is the cue to try again.
                    _ => {}
                }
                break;
            }
            self.changed.notified().await;
        }
    }

    /// Destroys them all, and makes no more.
    pub async fn discard(&self) {
        lock(&self.stock).wanted.clear();
        self.destroy_surplus().await;
    }

    /// How many are ready.
    pub fn count(&self) -> usize {
        lock(&self.stock).ready.len()
    }

    /// Says whether there was one to make.
    async fn refill(&self) -> Result<bool> {
        let Some(vcpus) = self.destroy_surplus().await else { return Ok(false) };
        let slot = self.slots.take()?;
        if let Err(error) = self.keeper.start_standby(slot, self.launcher.limits_of(vcpus)).await {
            self.destroy(slot).await;
            return Err(error);
        }
        lock(&self.stock).ready.push((vcpus, slot));
        self.destroy_surplus().await;
        Ok(true)
    }

    /// Gives the size to make next.
    async fn destroy_surplus(&self) -> Option<u32> {
        let (surplus, missing) = lock(&self.stock).match_demand();
        for slot in surplus {
            self.destroy(slot).await;
        }
        missing
    }

    /// A slot that will not halt stays taken, for the next start-up to sweep.
    async fn destroy(&self, slot: Slot) {
        if log_failure(self.keeper.halt(slot).await).is_some() {
            self.slots.give_back(slot);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_start_displaces_the_size_that_was_started_longest_ago() {
        let slot = |number: u16| Slot::try_from(number).expect("a slot");
        let mut stock = Stock { wanted: [2, 2].into(), ready: vec![(2, slot(0)), (2, slot(1))] };
        assert_eq!(stock.take(4), None);
        assert_eq!(stock.match_demand(), (vec![slot(1)], Some(4)));
        assert_eq!(stock.take(2), Some(slot(0)));
        assert_eq!(stock.match_demand(), (vec![], Some(2)));
        assert_eq!(stock.wanted, [4, 2]);
    }

    #[test]
    fn starts_ask_for_none_if_none_is_to_be_kept() {
        let mut stock = Stock::default();
        assert_eq!((stock.take(2), stock.match_demand()), (None, (vec![], None)));
    }
}
