//! Making new sandboxes, all or none: the part that create and fork share.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Result, WithEvents, clock, refuse};
use forkyard_model::{Code, SandboxId, SandboxStatus, SessionId, SnapshotId};
use forkyard_storage::{Images, Snapshots};
use forkyard_store::{
    Batch, Effect, Lineage, Machine, Mounts, ProjectRecord, SandboxRecord, SandboxSettings, Sealer,
    SessionRecord, Store, Totals,
};
use forkyard_tenancy::PendingReceipt;
use rand::distr::{Alphanumeric, SampleString};

use super::boot::Booter;
use super::reserve::Reserver;
use crate::locks::{SandboxInfo, SandboxLocks};
use crate::source::fetch::SourceFetch;

/// What new sandboxes are made from.
pub struct Origin {
    pub lineage: Option<Lineage>,
    pub machine: Machine,
    pub snapshot: Option<SnapshotId>,
    /// Whether to restore the snapshot's memory. By default, if it has any.
    pub memory: Option<bool>,
    pub fetch: Option<SourceFetch>,
    pub settings: SandboxSettings,
    pub mounts: Mounts,
    pub env: BTreeMap<String, String>,
}

// Environment values must reach no log.
impl fmt::Debug for Origin {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Origin").field("snapshot", &self.snapshot).finish_non_exhaustive()
    }
}

#[derive(Debug, new)]
pub struct SandboxMaker {
    store: Store,
    sealer: Arc<Sealer>,
    snapshots: Arc<Snapshots>,
    images: Arc<Images>,
    sandbox_locks: Arc<SandboxLocks>,
    reserver: Arc<Reserver>,
    booter: Arc<Booter>,
}

impl SandboxMaker {
    /// A name that is absent is generated.
    pub async fn make(
        &self,
        project: &ProjectRecord,
        origin: Origin,
        names: Vec<Option<String>>,
        receipt: &PendingReceipt,
    ) -> Result<Vec<SandboxInfo>> {
        let names: Vec<_> = names.into_iter().map(|name| name.unwrap_or_else(random_name)).collect();
        let _image = self.images.use_image(&origin.machine.image).await?;
        let _locks = self.sandbox_locks.lock_names(&project.id, &names).await;
        let mut sandboxes = Vec::new();
        for name in names {
            if self.store.sandbox_named(&project.id, &name).await?.is_some() {
                // Programs match on this wording, which is Vercel's.
                return refuse(
                    Code::BadRequest,
                    format!("A sandbox with the name '{name}' already exists for this project."),
                );
            }
            sandboxes.push(self.new_sandbox(project, &origin, name));
        }
        let _in_use = match &origin.snapshot {
            Some(id) => Some(self.snapshots.share(id).await),
            None => None,
        };
        let events = sandboxes.iter().fold(Batch::new(), Batch::sandbox_created);
        let room = self.reserver.reserve(&sandboxes, origin.memory).await?;
        let sessions = self.booter.boot(&mut sandboxes, origin.fetch.as_ref(), receipt, events, room).await?;
        Ok(sandboxes
            .into_iter()
            .zip(sessions)
            .map(|(sandbox, session)| SandboxInfo { sandbox, session })
            .collect())
    }

    fn new_sandbox(&self, project: &ProjectRecord, origin: &Origin, name: String) -> SandboxRecord {
        let (id, now) = (SandboxId::random(), clock::unique());
        SandboxRecord {
            env: self.sealer.seal(&id, &origin.env),
            id,
            project: project.id.clone(),
            name,
            lineage: origin.lineage.clone(),
            machine: origin.machine.clone(),
            settings: origin.settings.clone(),
            mounts: origin.mounts.clone(),
            previews: origin.settings.previews(&[]),
            current_snapshot: origin.snapshot.clone(),
            held: false,
            totals: Totals::default(),
            created_at: now,
            updated_at: now,
            status_updated_at: now,
            // The boot replaces these four before anything is recorded.
            status: SandboxStatus::Stopped,
            current_session: SessionId::random(),
            expires_at: None,
            paused_at: None,
        }
    }

    /// What an earlier request with the same key made, as it now stands.
    pub async fn made_before(&self, effect: Effect) -> Result<Vec<SandboxInfo>> {
        let gone =
            || Code::NotFound.because("The sandbox that this `Idempotency-Key` made has been deleted.");
        let mut made = Vec::new();
        for id in effect.sessions {
            let session: SessionRecord = self.store.get(&id).await?.ok_or_else(gone)?;
            made.push(SandboxInfo {
                sandbox: self.store.get(&session.sandbox).await?.ok_or_else(gone)?,
                session,
            });
        }
        Ok(made)
    }
}
fn random_name() -> String {
    format!("sandbox-{}", Alphanumeric.sample_string(&mut rand::rng(), 12).to_lowercase())
}
