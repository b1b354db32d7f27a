//! The settings of one environment of a project.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Project};
use forkyard_wire::{ProjectId, ProjectReply, ProjectRequest};

use crate::error::{During, Result};
use crate::{Control, clock};

impl Control {
    pub fn project(&self, record: Project) -> ProjectReply {
        let project = forkyard_wire::Project {
            log_retention: record.log_retention(),
            usage: self.ledger.usage(&record.id, clock::now()),
            id: record.id,
            name: record.name,
            environment: record.environment,
            team_id: record.team,
            team_name: record.team_slug,
            default_engine: record.default_engine,
            minimum_engine: record.minimum_engine,
            quotas: record.quotas,
        };
        ProjectReply { project }
    }

    /// Output that is older than a shortened retention is gone when this returns. A lowered quota stops nothing.
    pub async fn update_project(
        self: &Arc<Self>,
        id: ProjectId,
        request: ProjectRequest,
    ) -> Result<ProjectReply> {
        request.check()?;
        self.to_the_end(|control| async move {
            let changing = control.access.changing.lock().await;
            let mut project = control.project_record(&id).await?;
            project.log_retention = request.log_retention.or(project.log_retention);
            control.choose_engines(&mut project, request).await?;
            project.quotas = request.quotas.unwrap_or_default().over(project.quotas);
            control.store.commit(Batch::new().put(&project), Durability::Disk).await?;
            drop(changing);
            if request.log_retention.is_some() {
                control.sweep_output().await?;
            }
            Ok(control.project(project))
        })
        .await
    }

    /// For an id that another record holds.
    pub(crate) async fn project_record(&self, id: &ProjectId) -> Result<Project> {
        self.store.get(id).await?.ok_or("its record is missing").during("find the project")
    }
}
