//! Laying a request over a sandbox's settings, within what the operator allows.

use std::collections::BTreeMap;

use forkyard_store::{Project, Settings};
use forkyard_wire::{ApiError, DAY, MAX_PORTS, Resources, SandboxRequest};

use crate::Config;

pub const MIB: u64 = 1024 * 1024;
pub const DEFAULT_SNAPSHOT_LIFETIME: u64 = 30 * DAY;
pub const MIN_TIMEOUT: u64 = 1000;
const DEFAULT_TIMEOUT: u64 = 5 * 60 * 1000;
const DEFAULT_VCPUS: u32 = 2;
pub const DEFAULT_REGION: &str = "iad1";
/// The clients work `memory` out with this figure, whatever the server really gives.
const CLIENTS_MIB_PER_VCPU: u64 = 2048;

impl Config {
    pub(crate) fn default_vcpus(&self) -> u32 {
        DEFAULT_VCPUS.min(self.max_vcpus)
    }

    pub(crate) fn memory_of(&self, vcpus: u32) -> u64 {
        u64::from(vcpus) * self.memory_per_vcpu
    }

    pub(crate) fn default_settings(&self, project: &Project) -> Settings {
        Settings {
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
        }
    }

    /// Each field that the request gives replaces the old one whole. The network's are left as they are.
    pub(crate) fn apply(&self, request: &SandboxRequest, old: Settings) -> Result<Settings, ApiError> {
        let max = self.max_timeout_ms;
        if request.timeout.is_some_and(|timeout| !(MIN_TIMEOUT..=max).contains(&timeout)) {
            return Err(ApiError::invalid(
                "timeout",
                format_args!("it must be from {MIN_TIMEOUT} to {max} ms"),
            ));
        }
        let new = Settings {
            persistent: request.persistent.unwrap_or(old.persistent),
            engine: request.engine.unwrap_or(old.engine),
            vcpus: request.resources.map_or(Ok(old.vcpus), |resources| self.vcpus(resources, old.vcpus))?,
            ports: request.ports.clone().unwrap_or(old.ports),
            private_ports: request.private_ports.clone().unwrap_or(old.private_ports),
            timeout: request.timeout.unwrap_or(old.timeout),
            tags: request.tags.clone().unwrap_or(old.tags),
            policy: old.policy,
            sealed_policy: old.sealed_policy,
            secrets: old.secrets,
            snapshot_expiration: request.snapshot_expiration.or(old.snapshot_expiration),
            keep_last_snapshots: request.keep_last_snapshots.unwrap_or(old.keep_last_snapshots),
            region: request.region.clone().unwrap_or(old.region),
            failover_regions: request.failover_regions.clone().or(old.failover_regions),
            expiry_notification_lead_time: request
                .expiry_notification_lead_time
                .or(old.expiry_notification_lead_time),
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

    fn vcpus(&self, resources: Resources, old: u32) -> Result<u32, ApiError> {
        let vcpus = resources.vcpus.unwrap_or(old);
        if !(1..=self.max_vcpus).contains(&vcpus) || (vcpus > 1 && vcpus % 2 == 1) {
            let problem = format_args!("it must be 1 or an even number, up to {}", self.max_vcpus);
            return Err(ApiError::invalid("resources.vcpus", problem));
        }
        let fitting = [self.memory_per_vcpu / MIB, CLIENTS_MIB_PER_VCPU].map(|each| each * u64::from(vcpus));
        if resources.memory.is_some_and(|memory| !fitting.contains(&memory)) {
            let problem = format_args!("it must be {} for {vcpus} vCPUs", fitting[0]);
            return Err(ApiError::invalid("resources.memory", problem));
        }
        Ok(vcpus)
    }
}

/// The lifetime that a sandbox's settings give its snapshots, if they give one.
pub fn snapshot_lifetime(settings: &Settings) -> Option<u64> {
    settings.keep_last_snapshots.and_then(|keep| keep.expiration).or(settings.snapshot_expiration)
}
