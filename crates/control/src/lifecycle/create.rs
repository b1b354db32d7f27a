//! Create, fork and resume.

use std::collections::BTreeMap;
use std::sync::Arc;

use forkyard_store::{Machine, Project, SandboxRecord, Settings, Totals};
use forkyard_wire::{
    Code, Purpose, SandboxId, SandboxReply, SandboxRequest, SandboxStatus, SessionId, SnapshotId, Source,
    StopReason,
};
use rand::distr::{Alphanumeric, SampleString};

use crate::error::{Result, refuse};
use crate::source::Fetch;
use crate::{Control, clock};

const DEFAULT_IMAGE: &str = "vercel/sandbox/universal";

/// What a new sandbox is made from, before its request is laid over it.
struct Origin {
    machine: Machine,
    snapshot: Option<SnapshotId>,
    settings: Settings,
    env: BTreeMap<String, String>,
}

impl Control {
    pub async fn create(self: &Arc<Self>, project: Project, request: SandboxRequest) -> Result<SandboxReply> {
        request.check(Purpose::Create)?;
        let (machine, snapshot) = match (&request.source, &request.runtime) {
            (Some(Source::Snapshot { snapshot_id }), _) => {
                (self.usable_snapshot(&project.id, snapshot_id).await?.machine, Some(snapshot_id.clone()))
            }
            (_, Some(runtime)) => (self.machine_of_runtime(runtime).await?, None),
            _ => (self.machine_of_image(request.image.as_deref().unwrap_or(DEFAULT_IMAGE)).await?, None),
        };
        let origin =
            Origin { machine, snapshot, settings: self.config.default_settings(), env: BTreeMap::new() };
        self.create_from(project, origin, request).await
    }

    /// Makes a sandbox from another's settings and current snapshot.
    pub async fn fork(
        self: &Arc<Self>,
        project: Project,
        name: &str,
        request: SandboxRequest,
    ) -> Result<SandboxReply> {
        request.check(Purpose::Fork)?;
        // Through the lock, so that a stop that is under way has made its snapshot.
        let source = self.own_named(&project.id, name).await?.sandbox;
        let (machine, snapshot) = match &request.image {
            Some(image) => (self.machine_of_image(image).await?, None),
            None => (source.machine, source.current_snapshot),
        };
        let env = self.sealer.unseal(&source.id, &source.env)?;
        self.create_from(project, Origin { machine, snapshot, settings: source.settings, env }, request).await
    }

    async fn create_from(
        self: &Arc<Self>,
        project: Project,
        origin: Origin,
        request: SandboxRequest,
    ) -> Result<SandboxReply> {
        let settings = self.config.apply(&request, origin.settings)?;
        let fetch = request.source.map(Fetch::of).transpose()?.flatten();
        let (id, now) = (SandboxId::random(), clock::unique());
        let mut sandbox = SandboxRecord {
            env: self.sealer.seal(&id, &request.env.unwrap_or(origin.env)),
            id,
            project: project.id,
            name: request.name.unwrap_or_else(random_name),
            machine: origin.machine,
            settings,
            // The boot replaces these three before anything is recorded.
            status: SandboxStatus::Stopped,
            current_session: SessionId::random(),
            expires_at: None,
            current_snapshot: origin.snapshot,
            totals: Totals::default(),
            created_at: now,
            updated_at: now,
            status_updated_at: now,
        };
        self.to_the_end(|control| async move {
            let _lock = control.lock_name(&sandbox.project, &sandbox.name).await;
            if control.store.sandbox_named(&sandbox.project, &sandbox.name).await?.is_some() {
                // Programs match on this wording, which is Vercel's.
                let taken =
                    format!("A sandbox with the name '{}' already exists for this project.", sandbox.name);
                return refuse(Code::BadRequest, taken);
            }
            let session = control.boot(&mut sandbox, fetch).await?;
            Ok(control.config.reply(sandbox, session))
        })
        .await
    }

    /// Gives the running session, starting one if need be. A stop that is under way finishes first.
    pub async fn resume(self: &Arc<Self>, project: Project, name: String) -> Result<SandboxReply> {
        self.to_the_end(|control| async move {
            let mut owned = control.own_named(&project.id, &name).await?;
            let resumed = !control.live(&owned.session.id).is_some_and(|live| live.is_running());
            if resumed {
                control.stop_owned(&mut owned, StopReason::Exited, None).await?;
                if owned.sandbox.current_snapshot.is_none() {
                    // Programs match on "no snapshot available", which is Vercel's wording.
                    return refuse(
                        Code::NoSnapshot,
                        format!("Cannot resume '{name}': no snapshot available."),
                    );
                }
                owned.session = control.boot(&mut owned.sandbox, None).await?;
            }
            Ok(SandboxReply { resumed: Some(resumed), ..control.config.reply(owned.sandbox, owned.session) })
        })
        .await
    }
}

fn random_name() -> String {
    format!("sandbox-{}", Alphanumeric.sample_string(&mut rand::rng(), 12).to_lowercase())
}
