//! What a sandbox can be asked to be, and ways of finding one.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::check::{self, Checked};
use crate::{DAY, Engine, KeepLastSnapshots, Mount, PolicyRequest, ServiceSpec, SnapshotId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum SandboxStatus {
    Running,
    Stopping,
    Stopped,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum SandboxSort {
    #[default]
    CreatedAt,
    Name,
    StatusUpdatedAt,
    CurrentSnapshotId,
}

/// What a create gets if it names nothing: the first on the routes that take a runtime, the second on the others.
pub const DEFAULT_RUNTIME: &str = "node24";

pub const DEFAULT_IMAGE: &str = "vercel/sandbox/universal";

pub const DEFAULT_REGION: &str = "iad1";

/// A sandbox that is to be made.
#[derive(Clone, Debug)]
pub struct SandboxSpec {
    /// Generated if absent.
    pub name: Option<String>,
    pub base: Base,
    pub checkout: Option<Checkout>,
    /// Whether to restore the snapshot's memory. By default, if it has any.
    pub memory: Option<bool>,
    /// Laid over the server's defaults.
    pub patch: SandboxPatch,
}

/// What a new sandbox's files start as.
#[derive(Clone, Debug)]
pub enum Base {
    Runtime(String),
    Image(String),
    Snapshot(SnapshotId),
}

/// Code to put into a new sandbox before it runs anything of its caller's.
#[derive(Clone)]
pub enum Checkout {
    Git(GitCheckout),
    Tarball { url: String },
}

#[derive(Clone)]
pub struct GitCheckout {
    pub url: String,
    pub depth: Option<u32>,
    /// A branch, a tag or a commit.
    pub revision: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
}

/// Changes to a sandbox's settings. Each field that is present replaces the old value whole.
#[derive(Clone, Default)]
pub struct SandboxPatch {
    pub persistent: Option<bool>,
    pub timeout: Option<u64>,
    pub engine: Option<Engine>,
    pub resources: Option<ResourceSpec>,
    pub env: Option<BTreeMap<String, String>>,
    pub tags: Option<BTreeMap<String, String>>,
    /// By the path at which each appears.
    pub mounts: Option<BTreeMap<String, Mount>>,
    pub policy: Option<PolicyRequest>,
    pub secrets: Option<Vec<String>>,
    pub ports: Option<Vec<u16>>,
    pub private_ports: Option<Vec<u16>>,
    pub snapshot_expiration: Option<u64>,
    /// `Some(None)` lifts the limit.
    pub keep_last_snapshots: Option<Option<KeepLastSnapshots>>,
    pub region: Option<String>,
    pub failover_regions: Option<Vec<String>>,
    pub expiry_notification_lead_time: Option<u64>,
    /// 0 for never.
    pub idle_pause: Option<u64>,
    pub services: Option<Vec<ServiceSpec>>,
    pub wake: Option<bool>,
}

pub fn check_idle_pause(field: &str, time: Option<u64>) -> Checked {
    let holds = time.is_none_or(|time| time == 0 || (1000..=365 * DAY).contains(&time));
    check::require(holds, field, "it must be 0, for never, or from one second to a year in milliseconds")
}

#[derive(Clone, Copy, Debug)]
pub struct ResourceSpec {
    pub vcpus: Option<u32>,
    /// Only checked, since memory follows from the vCPUs.
    pub memory_mib: Option<u64>,
}

/// Sandboxes that are to be made from another.
#[derive(Clone, Debug)]
pub struct ForkSpec {
    /// One entry for each fork. A name that is absent is generated.
    pub names: Vec<Option<String>>,
    /// Start from the running session's disk, and not from the current snapshot.
    pub is_live: bool,
    /// Whether the forks have their source's processes. By default, if they start from a snapshot that has them.
    pub memory: Option<bool>,
    /// Start from this image, and take only the settings from the source.
    pub image: Option<String>,
    pub patch: SandboxPatch,
}

#[derive(Clone, Debug, Default)]
pub struct SandboxFilter {
    pub sort_by: SandboxSort,
    pub name_prefix: Option<String>,
    /// A key and its value.
    pub tag: Option<(String, String)>,
    pub status: Option<SandboxStatus>,
    /// Only this sandbox and those that forks relate it to.
    pub family_of: Option<String>,
}

// Environment values, passwords and signed URLs must reach no log.
impl fmt::Debug for SandboxPatch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SandboxPatch").finish_non_exhaustive()
    }
}

impl fmt::Debug for Checkout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Checkout").finish_non_exhaustive()
    }
}

impl fmt::Debug for GitCheckout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GitCheckout").finish_non_exhaustive()
    }
}
