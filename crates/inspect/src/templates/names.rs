//! Giving, finding and removing the names.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{ClusterLocks, Operations, Records, Result, clock};
use forkyard_model::{ApiError, Code, SnapshotId, Template};
use forkyard_storage::{Replication, Snapshots};
use forkyard_store::{Batch, Durability, Pin, Presets, ProjectRecord, SnapshotRecord, Store, TemplateRecord};

#[derive(Debug, new)]
pub struct Templates {
    #[new(value = r#"ClusterLocks::new("template", &store)"#)]
    by_name: ClusterLocks<String>,
    store: Store,
    operations: Operations,
    replication: Arc<dyn Replication>,
    snapshots: Arc<Snapshots>,
}

impl Templates {
    pub async fn list(&self, project: &ProjectRecord) -> Result<Vec<Template>> {
        Ok(self.store.templates(&project.id).await?.into_iter().map(describe).collect())
    }

    pub async fn get(&self, project: &ProjectRecord, name: &str) -> Result<Template> {
        self.template_record(project, name).await.map(describe)
    }

    /// Removes the name. Its snapshot stays, and can expire again.
    pub async fn delete(self: &Arc<Self>, project: ProjectRecord, name: String) -> Result<Template> {
        self.operations
            .run(self, |this| async move {
                let _name = this.by_name.exclusive(TemplateRecord::id_of(&project.id, &name)).await;
                let template = this.template_record(&project, &name).await?;
                let (mut snapshot, _lock) = this.snapshots.lock_one(&project.id, &template.snapshot).await?;
                snapshot.set_pin(Pin::Template(name), false, clock::now());
                this.store.commit(Batch::new().remove(&template).put(&snapshot), Durability::Disk).await?;
                Ok(describe(template))
            })
            .await
    }

    /// For a snapshot that a build has just made.
    pub async fn set_presets(
        &self,
        project: &ProjectRecord,
        id: &SnapshotId,
        presets: Presets,
    ) -> Result<()> {
        let (snapshot, _lock) = self.snapshots.lock_one(&project.id, id).await?;
        Ok(self.store.put(&SnapshotRecord { presets: Some(presets), ..snapshot }).await?)
    }

    /// Points the name at `snapshot`, and lets go of the one that it named before.
    pub async fn name_snapshot(
        &self,
        project: &ProjectRecord,
        name: &str,
        snapshot: SnapshotId,
        hash: Option<String>,
    ) -> Result<Template> {
        self.replication.await_safe(&self.store.snapshot_record(&project.id, &snapshot).await?.id).await?;
        let id = TemplateRecord::id_of(&project.id, name);
        let _name = self.by_name.exclusive(id.clone()).await;
        let before = match self.store.get::<TemplateRecord>(&id).await? {
            Some(same) if same.snapshot == snapshot && (hash.is_none() || same.hash == hash) => {
                return Ok(describe(same));
            }
            other => other.map(|template| template.snapshot),
        };
        let (mut snapshots, _locks) =
            self.snapshots.lock_all(&project.id, before.into_iter().chain([snapshot.clone()])).await?;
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
        Ok(describe(template))
    }

    async fn template_record(&self, project: &ProjectRecord, name: &str) -> Result<TemplateRecord> {
        let template = self.store.get(TemplateRecord::id_of(&project.id, name).as_str()).await?;
        Ok(template
            .ok_or_else(|| Code::NotFound.because(format_args!("There is no template named '{name}'.")))?)
    }
}

fn describe(record: TemplateRecord) -> Template {
    Template {
        name: record.name,
        snapshot_id: record.snapshot,
        hash: record.hash,
        created_at: record.created_at,
    }
}
