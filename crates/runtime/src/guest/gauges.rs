//! Reading the host's gauges for a guest. Each reading costs a request to the keeper.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use derive_new::new;
use forkyard_common::{Result, clock, log_failure};
use forkyard_protocol::keeper::Load;
use forkyard_store::Reading;
use tokio::time::{sleep, timeout};

use super::state::Guest;
use crate::keeper::{KeeperClient, volume};

/// How long a command runs before its first reading. Each later one comes at twice the age of the last.
const FIRST_READING: Duration = Duration::from_millis(500);

/// The longest that a busy keeper can hold up the news of a failure.
pub const GAUGE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, new)]
pub struct GaugeReader {
    keeper: Arc<KeeperClient>,
}

impl GaugeReader {
    /// Gives nothing once the session has begun to stop.
    pub async fn take_reading(&self, guest: &Guest) -> Option<Reading> {
        guest.readings.recent(Duration::ZERO, self.read_gauges(guest)).await
    }

    async fn read_gauges(&self, guest: &Guest) -> Option<Reading> {
        let gauges = timeout(GAUGE_TIMEOUT, self.keeper.gauge(guest.slot, volume(&guest.id))).await.ok()?;
        let (load, disk) = guest.is_running().then(|| log_failure(gauges))??;
        let load = Load { cpu_ms: load.cpu_ms.saturating_sub(guest.idle_cpu_ms), ..load };
        Some(Reading { at: clock::now(), load, disk })
    }

    pub async fn keep_reading(&self, guest: &Guest, readings: &mut Vec<Reading>) -> Infallible {
        let mut age = Duration::ZERO;
        loop {
            let pause = age.max(FIRST_READING);
            sleep(pause).await;
            drop(guest.usage.next_chore().await);
            age += pause;
            readings.extend(guest.readings.recent(pause / 4, self.read_gauges(guest)).await);
        }
    }

    /// For a jail that is gone. Its groups stay until its slot is halted.
    pub async fn read_after_death(&self, guest: &Guest, at: u64) -> Option<Reading> {
        let gauges = timeout(GAUGE_TIMEOUT, self.keeper.gauge(guest.slot, volume(&guest.id))).await;
        gauges.ok().and_then(Result::ok).map(|(load, disk)| Reading { at, load, disk })
    }
}
