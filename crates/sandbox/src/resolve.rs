//! Turning what a caller asks for into the settings and the files that a sandbox starts with.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Records, Result};
use forkyard_model::{ApiError, Base, Engine, ProjectId, SandboxPatch, SandboxSpec, SnapshotId};
use forkyard_runtime::{KeeperClient, driver_of, require_at_least};
use forkyard_storage::{DriveMounts, ImagePuller, Images};
use forkyard_store::{Machine, Mounts, ProjectRecord, SandboxSettings, Sealer, Store};
use forkyard_tenancy::EgressRules;

use crate::limits::SandboxLimits;
use crate::sealed::{choose_policy, seal_service};

/// The files of a new sandbox, and the settings and variables that it has unless its request gives others.
pub struct ResolvedBase {
    pub machine: Machine,
    pub snapshot: Option<SnapshotId>,
    pub settings: SandboxSettings,
    pub env: BTreeMap<String, String>,
}

// Environment values must reach no log.
impl fmt::Debug for ResolvedBase {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ResolvedBase").field("snapshot", &self.snapshot).finish_non_exhaustive()
    }
}

#[derive(Debug, new)]
pub struct SpecResolver {
    store: Store,
    sealer: Arc<Sealer>,
    keeper: Arc<KeeperClient>,
    drive_mounts: Arc<DriveMounts>,
    images: Arc<Images>,
    puller: Arc<ImagePuller>,
    rules: Arc<EgressRules>,
    limits: SandboxLimits,
}

impl SpecResolver {
    /// Lays a patch over a sandbox's settings. Also gives the mounts that it asks for, if any.
    pub async fn settings(
        &self,
        project: &ProjectId,
        patch: &SandboxPatch,
        old: SandboxSettings,
    ) -> Result<(SandboxSettings, Option<Mounts>)> {
        let mut settings = self.limits.apply(patch, old)?;
        if let Some(engine) = patch.engine {
            require_at_least(self.store.project_record(project).await?.minimum_engine, "__engine", engine)?;
            driver_of(engine).require_installed(&self.keeper, "__engine").await?;
        }
        if let Some(policy) = &patch.policy {
            choose_policy(&self.sealer, project, &mut settings, policy)?;
        }
        if let Some(names) = &patch.secrets {
            let known = &self.rules.project_rules(project).await?.secrets;
            if let Some(name) = names.iter().find(|name| !known.contains_key(*name)) {
                let problem =
                    format_args!("this project has no secret '{name}'; add it with `forkyard secret set`");
                return Err(ApiError::invalid("__secrets", problem).into());
            }
            settings.secrets.clone_from(names);
        }
        if let Some(services) = &patch.services {
            settings.services =
                services.iter().map(|spec| seal_service(&self.sealer, project, spec)).collect();
        }
        let mounts = self.drive_mounts.resolve(project, &settings, patch).await?;
        Ok((settings, mounts))
    }

    /// What a new sandbox starts from.
    pub async fn base(
        &self,
        project: &ProjectRecord,
        SandboxSpec { base, memory, patch, .. }: &SandboxSpec,
    ) -> Result<ResolvedBase> {
        let (mut settings, mut env) = (self.limits.default_settings(project), BTreeMap::new());
        let (machine, snapshot) = match base {
            Base::Snapshot(id) => {
                let snapshot = self.store.usable_snapshot(&project.id, id).await?;
                let saved = snapshot.memory.filter(|_| *memory != Some(false));
                if let Some(saved) = &saved {
                    (settings.engine, settings.vcpus) = (Engine::Gvisor, saved.vcpus);
                }
                if let Some(presets) = snapshot.presets {
                    let keeps_services = patch.services.is_none() && !presets.services.is_empty();
                    if presets.is_from_recipe || saved.is_some() || keeps_services {
                        env = self.sealer.unseal(&snapshot.sandbox, &presets.env)?;
                    }
                    settings.services = presets.services;
                }
                (snapshot.machine, Some(snapshot.id))
            }
            Base::Runtime(runtime) => (self.images.machine_of_runtime(runtime).await?, None),
            Base::Image(image) => (self.puller.machine_of_image(&project.id, image).await?, None),
        };
        Ok(ResolvedBase { machine, snapshot, settings, env })
    }
}
