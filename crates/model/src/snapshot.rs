//! Why snapshots are taken, and for how long they are kept.

use serde::{Deserialize, Serialize};
use serde_with::skip_serializing_none;
use utoipa::ToSchema;

use crate::{ApiError, DAY, check};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum CreationMethod {
    Manual,
    Automatic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SnapshotOrigin {
    /// Its session ended.
    Stop,
    /// It was asked for while its session ran on.
    Checkpoint,
    /// Live forks start from it. It goes once nothing descends from it.
    Fork,
}

/// After each new snapshot of a sandbox, keep only its newest few.
#[skip_serializing_none]
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeepLastSnapshots {
    /// From 1 to 10.
    pub count: u32,
    /// The lifetime of those kept.
    pub expiration: Option<u64>,
    /// If false, the others return to the sandbox's `snapshotExpiration` instead.
    #[serde(default = "delete_evicted_by_default")]
    pub delete_evicted: bool,
}

fn delete_evicted_by_default() -> bool {
    true
}

impl KeepLastSnapshots {
    pub fn check(&self) -> check::Checked {
        check::within("keepLastSnapshots.count", Some(self.count.into()), 1..=10)?;
        check_expiration("keepLastSnapshots.expiration", self.expiration)
    }
}

/// Checks a snapshot's lifetime, in which 0 means that it never expires.
pub fn check_expiration(field: &str, lifetime: Option<u64>) -> Result<(), ApiError> {
    let holds = lifetime.is_none_or(|lifetime| lifetime == 0 || (DAY..=3653 * DAY).contains(&lifetime));
    check::require(holds, field, "it must be 0, for never, or from one day to ten years in milliseconds")
}
