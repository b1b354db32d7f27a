//! For how long a snapshot is kept after its last use.

use forkyard_model::DAY;
use forkyard_store::SandboxSettings;

pub const DEFAULT_SNAPSHOT_LIFETIME: u64 = 30 * DAY;

/// The lifetime that a sandbox's settings give its snapshots, if they give one.
pub fn snapshot_lifetime(settings: &SandboxSettings) -> Option<u64> {
    settings.keep_last_snapshots.and_then(|keep| keep.expiration).or(settings.snapshot_expiration)
}
