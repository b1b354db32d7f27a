//! Laying a patch over a sandbox's settings, within what the operator allows.

use std::collections::BTreeMap;

use forkyard_common::Result;
use forkyard_model::{ApiError, DEFAULT_REGION, MAX_PORTS, MIB, ResourceSpec, SandboxPatch};
use forkyard_store::{ProjectRecord, SandboxSettings};

pub const MIN_TIMEOUT: u64 = 1000;
const DEFAULT_TIMEOUT: u64 = 5 * 60 * 1000;
const DEFAULT_VCPUS: u32 = 2;
/// The clients work `memory` out with this figure, whatever the server really gives.
const CLIENTS_MIB_PER_VCPU: u64 = 2048;

/// What the operator allows one sandbox.
#[derive(Clone, Copy, Debug)]
pub struct SandboxLimits {
    /// In bytes.
    pub memory_per_vcpu: u64,
    pub max_vcpus: u32,
    pub max_timeout_ms: u64,
}

impl SandboxLimits {
    pub fn default_vcpus(&self) -> u32 {
        DEFAULT_VCPUS.min(self.max_vcpus)
    }

    pub fn memory_of(&self, vcpus: u32) -> u64 {
        u64::from(vcpus) * self.memory_per_vcpu
    }

    pub fn default_settings(&self, project: &ProjectRecord) -> SandboxSettings {
        SandboxSettings {
            persistent: true,
            engine: project.default_engine,
            vcpus: self.default_vcpus(),
            ports: Vec::new(),
            private_ports: Vec::new(),
            timeout: DEFAULT_TIMEOUT.min(self.max_timeout_ms),
            tags: BTreeMap::new(),
            policy: None,
            sealed_policy: None,
            secrets: Vec::new(),
            snapshot_expiration: None,
            keep_last_snapshots: None,
            region: DEFAULT_REGION.to_owned(),
            failover_regions: None,
            expiry_notification_lead_time: None,
            idle_pause: project.default_idle_pause,
            services: Vec::new(),
            wake: false,
        }
    }

    /// Each field that the patch gives replaces the old one whole. Those that are sealed are left as they are.
    pub fn apply(&self, patch: &SandboxPatch, old: SandboxSettings) -> Result<SandboxSettings, ApiError> {
        let max = self.max_timeout_ms;
        if patch.timeout.is_some_and(|timeout| !(MIN_TIMEOUT..=max).contains(&timeout)) {
            return Err(ApiError::invalid(
                "timeout",
                format_args!("it must be from {MIN_TIMEOUT} to {max} ms"),
            ));
        }
        let new = SandboxSettings {
            persistent: patch.persistent.unwrap_or(old.persistent),
            engine: patch.engine.unwrap_or(old.engine),
            vcpus: patch.resources.map_or(Ok(old.vcpus), |resources| self.vcpus(resources, old.vcpus))?,
            ports: patch.ports.clone().unwrap_or(old.ports),
            private_ports: patch.private_ports.clone().unwrap_or(old.private_ports),
            timeout: patch.timeout.unwrap_or(old.timeout),
            tags: patch.tags.clone().unwrap_or(old.tags),
            policy: old.policy,
            sealed_policy: old.sealed_policy,
            secrets: old.secrets,
            snapshot_expiration: patch.snapshot_expiration.or(old.snapshot_expiration),
            keep_last_snapshots: patch.keep_last_snapshots.unwrap_or(old.keep_last_snapshots),
            region: patch.region.clone().unwrap_or(old.region),
            failover_regions: patch.failover_regions.clone().or(old.failover_regions),
            expiry_notification_lead_time: patch
                .expiry_notification_lead_time
                .or(old.expiry_notification_lead_time),
            idle_pause: patch.idle_pause.unwrap_or(old.idle_pause),
            services: old.services,
            wake: patch.wake.unwrap_or(old.wake),
        };
        if new.failover_regions.iter().flatten().any(|region| *region == new.region) {
            return Err(ApiError::invalid("failoverRegions", "it must not contain `region`"));
        }
        if new.declared_ports().len() > MAX_PORTS {
            return Err(ApiError::invalid(
                "ports",
                format_args!("with the private ones there are more than {MAX_PORTS}"),
            ));
        }
        Ok(new)
    }

    fn vcpus(&self, resources: ResourceSpec, old: u32) -> Result<u32, ApiError> {
        let vcpus = resources.vcpus.unwrap_or(old);
        if !(1..=self.max_vcpus).contains(&vcpus) || (vcpus > 1 && vcpus % 2 == 1) {
            let problem = format_args!("it must be 1 or an even number, up to {}", self.max_vcpus);
            return Err(ApiError::invalid("resources.vcpus", problem));
        }
        let fitting = [self.memory_per_vcpu / MIB, CLIENTS_MIB_PER_VCPU].map(|each| each * u64::from(vcpus));
        if resources.memory_mib.is_some_and(|memory| !fitting.contains(&memory)) {
            let problem = format_args!("it must be {} for {vcpus} vCPUs", fitting[0]);
            return Err(ApiError::invalid("resources.memory", problem));
        }
        Ok(vcpus)
    }
}
