//! Templates: names for snapshots. A snapshot that has one neither expires nor can be deleted.

mod build;

use std::sync::Arc;

use forkyard_store::{Batch, Durability, Pin, Project, TemplateRecord};
use forkyard_wire::{ApiError, Code, SnapshotId, Template, TemplateReply, TemplateRequest, check_name};

use crate::error::Result;
use crate::{Control, clock, view};

impl Control {
    pub async fn templates(&self, project: &Project) -> Result<Vec<Template>> {
        Ok(self.store.templates(&project.id).await?.into_iter().map(view::template).collect())
    }

    pub async fn template(&self, project: &Project, name: &str) -> Result<Template> {
        self.template_record(project, name).await.map(view::template)
    }

    /// Names a snapshot, or builds one. `recipe` is the request in a form in which equal ones are equal text.
    pub async fn put_template(
        self: &Arc<Self>,
        project: Project,
        name: String,
        request: TemplateRequest,
        recipe: String,
    ) -> Result<TemplateReply> {
        check_name("name", &name)?;
        request.check()?;
        self.to_the_end(|control| async move {
            match request.snapshot_id {
                Some(snapshot) => {
                    let template = control.name_snapshot(&project, &name, snapshot, None).await?;
                    Ok(TemplateReply { template, built: Some(false) })
                }
                None => control.build_once(&project, &name, request, &recipe).await,
            }
        })
        .await
    }

    /// Removes the name. Its snapshot stays, and can expire again.
    pub async fn delete_template(self: &Arc<Self>, project: Project, name: String) -> Result<Template> {
        self.to_the_end(|control| async move {
            let _name = control.template_locks.exclusive(TemplateRecord::id_of(&project.id, &name)).await;
            let template = control.template_record(&project, &name).await?;
            let (mut snapshot, _lock) = control.own_snapshot(&project.id, &template.snapshot).await?;
            snapshot.set_pin(Pin::Template(name), false, clock::now());
            control.store.commit(Batch::new().remove(&template).put(&snapshot), Durability::Disk).await?;
            Ok(view::template(template))
        })
        .await
    }

    /// Points the name at `snapshot`, and lets go of the one that it named before.
    async fn name_snapshot(
        &self,
        project: &Project,
        name: &str,
        snapshot: SnapshotId,
        hash: Option<String>,
    ) -> Result<Template> {
        self.await_safe(&self.snapshot_record(&project.id, &snapshot).await?.id).await?;
        let id = TemplateRecord::id_of(&project.id, name);
        let _name = self.template_locks.exclusive(id.clone()).await;
        let before = match self.store.get::<TemplateRecord>(&id).await? {
            Some(same) if same.snapshot == snapshot && (hash.is_none() || same.hash == hash) => {
                return Ok(view::template(same));
            }
            other => other.map(|template| template.snapshot),
        };
        let (mut snapshots, _locks) =
            self.own_snapshots(&project.id, before.into_iter().chain([snapshot.clone()])).await?;
        let now = clock::now();
        for record in &mut snapshots {
            if !record.is_usable(clock::for_expiry()) {
                return Err(ApiError::invalid("snapshotId", "the snapshot was deleted or has expired").into());
            }
            record.set_pin(Pin::Template(name.to_owned()), record.id == snapshot, now);
        }
        let template = TemplateRecord {
            id,
            project: project.id.clone(),
            name: name.to_owned(),
            snapshot,
            hash,
            created_at: now,
        };
        self.store
            .commit(snapshots.iter().fold(Batch::new().put(&template), Batch::put), Durability::Disk)
            .await?;
        Ok(view::template(template))
    }

    async fn template_record(&self, project: &Project, name: &str) -> Result<TemplateRecord> {
        let template = self.store.get(TemplateRecord::id_of(&project.id, name).as_str()).await?;
        Ok(template
            .ok_or_else(|| Code::NotFound.because(format_args!("There is no template named '{name}'.")))?)
    }
}
