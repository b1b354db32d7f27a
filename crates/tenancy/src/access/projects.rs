//! The settings of one environment of a project.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Operations, Records, Result};
use forkyard_model::{ProjectId, ProjectRequest};
use forkyard_runtime::{KeeperClient, driver_of, require_at_least};
use forkyard_storage::{OutputDirectory, StorageShares};
use forkyard_store::{Batch, Durability, ProjectRecord, Store};

use super::lock::AccessLock;
use crate::quota::QuotaEnforcer;

#[derive(Debug, new)]
pub struct Projects {
    store: Store,
    keeper: Arc<KeeperClient>,
    operations: Operations,
    shares: Arc<StorageShares>,
    access_lock: Arc<AccessLock>,
    output: Arc<OutputDirectory>,
    quotas: Arc<QuotaEnforcer>,
}

impl Projects {
    pub async fn describe(&self, record: ProjectRecord) -> Result<forkyard_model::Project> {
        Ok(forkyard_model::Project {
            log_retention: record.log_retention(),
            usage: self.quotas.usage(&record.id).await?,
            id: record.id,
            name: record.name,
            environment: record.environment,
            team_id: record.team,
            team_name: record.team_slug,
            default_engine: record.default_engine,
            minimum_engine: record.minimum_engine,
            default_idle_pause: record.default_idle_pause,
            quotas: record.quotas,
        })
    }

    /// Output that is older than a shortened retention is gone when this returns. A lowered quota stops nothing.
    pub async fn update(
        self: &Arc<Self>,
        id: ProjectId,
        request: ProjectRequest,
    ) -> Result<forkyard_model::Project> {
        request.check()?;
        self.operations
            .run(self, |this| async move {
                let changing = this.access_lock.take().await;
                let mut project = this.store.project_record(&id).await?;
                project.log_retention = request.log_retention.or(project.log_retention);
                project.default_idle_pause = request.default_idle_pause.unwrap_or(project.default_idle_pause);
                this.choose_engines(&mut project, request).await?;
                project.quotas = request.quotas.unwrap_or_default().over(project.quotas);
                this.store.commit(Batch::new().put(&project), Durability::Disk).await?;
                if request.quotas.is_some_and(|quotas| quotas.storage_bytes.is_some()) {
                    this.shares.apply_quota(&project).await?;
                }
                drop(changing);
                if request.log_retention.is_some() {
                    this.output.sweep().await?;
                }
                this.describe(project).await
            })
            .await
    }

    async fn choose_engines(&self, project: &mut ProjectRecord, request: ProjectRequest) -> Result<()> {
        if let Some(minimum) = request.minimum_engine {
            driver_of(minimum).require_installed(&self.keeper, "minimumEngine").await?;
            (project.minimum_engine, project.default_engine) = (minimum, project.default_engine.max(minimum));
        }
        if let Some(default) = request.default_engine {
            require_at_least(project.minimum_engine, "defaultEngine", default)?;
            driver_of(default).require_installed(&self.keeper, "defaultEngine").await?;
            project.default_engine = default;
        }
        Ok(())
    }
}
