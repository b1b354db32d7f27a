//! A project's own settings.

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Project};
use forkyard_wire::{ProjectReply, ProjectRequest};

use crate::error::Result;
use crate::{Control, view};

impl Control {
    pub fn project(&self, project: Project) -> ProjectReply {
        ProjectReply { project: view::project(project) }
    }

    /// Output that is older than a shortened retention is gone when this returns.
    pub async fn update_project(
        self: &Arc<Self>,
        mut project: Project,
        request: ProjectRequest,
    ) -> Result<ProjectReply> {
        request.check()?;
        project.log_retention = request.log_retention.or(project.log_retention);
        self.to_the_end(|control| async move {
            control.store.commit(Batch::new().put(&project), Durability::Disk).await?;
            control.sweep_output().await?;
            Ok(control.project(project))
        })
        .await
    }
}
