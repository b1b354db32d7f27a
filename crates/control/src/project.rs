//! The settings of one environment of a project.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Project};
use forkyard_wire::{ProjectId, ProjectReply, ProjectRequest};

use crate::Control;
use crate::error::{During, Result};

impl Control {
    pub async fn project(&self, record: Project) -> Result<ProjectReply> {
        let project = forkyard_wire::Project {
            log_retention: record.log_retention(),
            usage: self.project_usage(&record.id).await?,
            id: record.id,
            name: record.name,
            environment: record.environment,
            team_id: record.team,
            team_name: record.team_slug,
            default_engine: record.default_engine,
            minimum_engine: record.minimum_engine,
            quotas: record.quotas,
        };
        Ok(ProjectReply { project })
    }

    /// Output that is older than a shortened retention is gone when this returns. A lowered quota stops nothing.
    pub async fn update_project(
        self: &Arc<Self>,
        id: ProjectId,
        request: ProjectRequest,
    ) -> Result<ProjectReply> {
        request.check()?;
        self.to_the_end(|control| async move {
            let changing = control.access.changing.exclusive(()).await;
            let mut project = control.project_record(&id).await?;
            project.log_retention = request.log_retention.or(project.log_retention);
            control.choose_engines(&mut project, request).await?;
            project.quotas = request.quotas.unwrap_or_default().over(project.quotas);
            control.store.commit(Batch::new().put(&project), Durability::Disk).await?;
            if request.quotas.is_some_and(|quotas| quotas.storage_bytes.is_some()) {
                control.storage.apply_quota(&project).await?;
            }
            drop(changing);
            if request.log_retention.is_some() {
                control.sweep_output().await?;
            }
            control.project(project).await
        })
        .await
    }

    /// For an id that another record holds.
    pub(crate) async fn project_record(&self, id: &ProjectId) -> Result<Project> {
        self.store.get(id).await?.ok_or("its record is missing").during("find the project")
    }
}
