//! Reading the host's gauges for a command, so that its failure can be explained later.
//!
//! A reading costs a request to the keeper, so a command that succeeds quickly gets none.

use std::convert::Infallible;
use std::time::Duration;

use forkyard_protocol::keeper::Load;
use forkyard_store::Reading;
use tokio::time::{sleep, timeout};

use crate::error::log_failure;
use crate::keeper::volume;
use crate::live::Live;
use crate::{Control, clock};

/// How long a command runs before its first reading. Each later one comes at twice the age of the last.
const FIRST_READING: Duration = Duration::from_millis(500);
/// The longest that a busy keeper can hold up the news of a failure.
const PATIENCE: Duration = Duration::from_secs(5);

impl Control {
    /// Gives nothing once the session has begun to stop.
    pub(crate) async fn take_reading(&self, live: &Live) -> Option<Reading> {
        live.shared_reading(Duration::ZERO, self.read_gauges(live)).await
    }

    async fn read_gauges(&self, live: &Live) -> Option<Reading> {
        let gauges = timeout(PATIENCE, self.keeper.gauge(live.slot, volume(&live.id))).await.ok()?;
        let (load, disk) = live.is_running().then(|| log_failure(gauges))??;
        let load = Load { cpu_ms: load.cpu_ms.saturating_sub(live.idle_cpu_ms), ..load };
        Some(Reading { at: clock::now(), load, disk })
    }

    pub(super) async fn keep_reading(&self, live: &Live, readings: &mut Vec<Reading>) -> Infallible {
        let mut age = Duration::ZERO;
        loop {
            let pause = age.max(FIRST_READING);
            sleep(pause).await;
            age += pause;
            readings.extend(live.shared_reading(pause / 4, self.read_gauges(live)).await);
        }
    }
}
