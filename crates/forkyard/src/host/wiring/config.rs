//! The settings that the services are given.

use forkyard_model::PreviewOrigin;
use forkyard_sandbox::SandboxLimits;
use forkyard_tenancy::Issuers;

/// What the operator chose. Sizes are in bytes.
#[derive(Clone, Debug)]
pub struct ServiceConfig {
    pub gateway: forkyard_gateway::GatewayConfig,
    /// The URL that forward tokens name as their issuer.
    pub issuer: String,
    pub limits: SandboxLimits,
    pub max_processes: u32,
    pub disk_limit: u64,
    pub drive_limit: u64,
    /// For each session.
    pub output_limit: u64,
    /// For each upload, unpacked.
    pub upload_limit: u64,
    /// For each project's pulled images, unpacked.
    pub pull_limit: u64,

    /// How many sandboxes are kept ready, and the memory that they may take together.
    pub prepared: u16,
    pub prepared_memory: u64,
    pub standbys: u16,
    pub swaps_paused: bool,
    /// What the server leaves free on the host's disk.
    pub host_reserve: u64,
    /// In milliseconds, like the next two.
    pub audit_retention: u64,
    pub event_retention: u64,
    /// The wait before each retry of a delivery.
    pub webhook_retries: Vec<u64>,
    pub issuers: Issuers,
    pub previews: PreviewOrigin,
}
