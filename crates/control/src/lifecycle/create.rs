//! Create and fork.

use std::collections::BTreeMap;
use std::sync::Arc;

use forkyard_store::{
    Batch, Effect, Lineage, Machine, Mounts, Project, SandboxRecord, SessionRecord, Settings, Totals,
};
use forkyard_wire::{
    Code, DEFAULT_IMAGE, ForksRequest, Purpose, SandboxId, SandboxReply, SandboxRequest, SandboxStatus,
    SessionId, SnapshotId, SnapshotOrigin, Source,
};
use rand::distr::{Alphanumeric, SampleString};

use crate::error::{Result, log_failure, refuse};
use crate::events::Tell;
use crate::once::{Idempotency, Once, Ticket};
use crate::source::Fetch;
use crate::{Control, clock};

/// What new sandboxes are made from.
struct Origin {
    lineage: Option<Lineage>,
    machine: Machine,
    snapshot: Option<SnapshotId>,
    fetch: Option<Fetch>,
    settings: Settings,
    mounts: Mounts,
    env: BTreeMap<String, String>,
}

impl Control {
    pub async fn create(
        self: &Arc<Self>,
        project: Project,
        request: SandboxRequest,
        idempotency: Option<Idempotency>,
    ) -> Result<SandboxReply> {
        request.check(Purpose::Create)?;
        match self.once(&project.id, idempotency).await? {
            Once::First(ticket) => self.create_checked(project, request, ticket).await,
            Once::Repeat(effect) => Ok(self.made_before(effect).await?.remove(0)),
        }
    }

    pub(crate) async fn create_checked(
        self: &Arc<Self>,
        project: Project,
        request: SandboxRequest,
        ticket: Ticket,
    ) -> Result<SandboxReply> {
        let (machine, snapshot) = self.base(&project, &request).await?;
        let settings = self.settings(&project.id, &request, self.config.default_settings(&project)).await?;
        let mounts = self.mounts(&project.id, &settings, &request).await?.unwrap_or_default();
        self.place(&project, snapshot.as_ref()).await?;
        let fetch = request.source.map(Fetch::of).transpose()?.flatten();
        let env = request.env.unwrap_or_default();
        let origin = Origin { lineage: None, machine, snapshot, fetch, settings, mounts, env };
        let names = vec![request.name.unwrap_or_else(random_name)];
        self.to_the_end(|control| async move {
            Ok(control.make(&project, origin, names, &ticket).await?.remove(0))
        })
        .await
    }

    /// The machine, and the snapshot if any, that a create asks for.
    pub(crate) async fn base(
        self: &Arc<Self>,
        project: &Project,
        request: &SandboxRequest,
    ) -> Result<(Machine, Option<SnapshotId>)> {
        Ok(match (&request.source, &request.runtime) {
            (Some(Source::Snapshot { snapshot_id }), _) => {
                (self.usable_snapshot(&project.id, snapshot_id).await?.machine, Some(snapshot_id.clone()))
            }
            (_, Some(runtime)) => (self.machine_of_runtime(runtime).await?, None),
            _ => (
                self.machine_of_image(&project.id, request.image.as_deref().unwrap_or(DEFAULT_IMAGE)).await?,
                None,
            ),
        })
    }

    /// Makes sandboxes, all or none, from another's settings and its current snapshot or live disk.
    pub async fn fork(
        self: &Arc<Self>,
        project: Project,
        name: String,
        request: ForksRequest,
        idempotency: Option<Idempotency>,
    ) -> Result<Vec<SandboxReply>> {
        request.check()?;
        let ticket = match self.once(&project.id, idempotency).await? {
            Once::First(ticket) => ticket,
            Once::Repeat(effect) => return self.made_before(effect).await,
        };
        let names =
            request.names.unwrap_or_else(|| (0..request.count.unwrap_or(1)).map(|_| random_name()).collect());
        self.to_the_end(|control| async move {
            let overrides = request.overrides.unwrap_or_default();
            let origin = control.fork_origin(&project, &name, overrides, request.live == Some(true)).await?;
            let snapshot = origin.snapshot.clone();
            let forks = control.make(&project, origin, names, &ticket).await;
            if forks.is_err() {
                log_failure(control.collect_transient(&project.id, snapshot).await);
            }
            forks
        })
        .await
    }

    /// The source's lock is given up before the forks' are taken, so two forks cannot wait for each other.
    async fn fork_origin(
        self: &Arc<Self>,
        project: &Project,
        name: &str,
        overrides: SandboxRequest,
        live: bool,
    ) -> Result<Origin> {
        // Before the source is locked, since it may have to be pulled.
        let replacement = match &overrides.image {
            Some(image) => Some(self.machine_of_image(&project.id, image).await?),
            None => None,
        };
        let source = self.own_settled(&project.id, name).await?;
        let settings = self.settings(&project.id, &overrides, source.sandbox.settings.clone()).await?;
        let mounts = self.mounts(&project.id, &settings, &overrides).await?.unwrap_or_default();
        let env =
            overrides.env.map_or_else(|| self.sealer.unseal(&source.sandbox.id, &source.sandbox.env), Ok)?;
        let lineage = Some(Lineage { parent: name.to_owned(), family: source.sandbox.family().clone() });
        if source.session.stopped.is_some() {
            self.place(project, source.sandbox.current_snapshot.as_ref()).await?;
        }
        let (machine, snapshot) = match replacement {
            Some(machine) => (machine, None),
            None if live && source.session.stopped.is_none() => {
                let snapshot = self.snapshot_live(&source, SnapshotOrigin::Fork, None).await?;
                (snapshot.machine, Some(snapshot.id))
            }
            None if live && source.sandbox.current_snapshot.is_none() => {
                return refuse(
                    Code::NoSnapshot,
                    format_args!("'{name}' is not running, and its files are gone."),
                );
            }
            None => (source.sandbox.machine, source.sandbox.current_snapshot),
        };
        Ok(Origin { lineage, machine, snapshot, fetch: None, settings, mounts, env })
    }

    async fn make(
        self: &Arc<Self>,
        project: &Project,
        origin: Origin,
        names: Vec<String>,
        ticket: &Ticket,
    ) -> Result<Vec<SandboxReply>> {
        let _image = self.use_image(&origin.machine.image).await?;
        let _locks = self
            .sandbox_locks
            .exclusive_all(names.iter().map(|name| (project.id.clone(), name.clone())).collect())
            .await;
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
            Some(id) => Some(self.snapshot_locks.shared(id.clone()).await),
            None => None,
        };
        let events = sandboxes.iter().fold(Batch::new(), Batch::sandbox_created);
        let room = self.reserve(&sandboxes).await?;
        let sessions = self.boot(&mut sandboxes, origin.fetch.as_ref(), ticket, events, room).await?;
        Ok(sandboxes
            .into_iter()
            .zip(sessions)
            .map(|(sandbox, session)| self.config.reply(sandbox, session))
            .collect())
    }

    fn new_sandbox(&self, project: &Project, origin: &Origin, name: String) -> SandboxRecord {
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
            // The boot replaces these three before anything is recorded.
            status: SandboxStatus::Stopped,
            current_session: SessionId::random(),
            expires_at: None,
        }
    }

    /// What an earlier request with the same key made, as it now stands.
    async fn made_before(&self, effect: Effect) -> Result<Vec<SandboxReply>> {
        let gone =
            || Code::NotFound.because("The sandbox that this `Idempotency-Key` made has been deleted.");
        let mut replies = Vec::new();
        for id in effect.sessions {
            let session: SessionRecord = self.store.get(&id).await?.ok_or_else(gone)?;
            replies
                .push(self.config.reply(self.store.get(&session.sandbox).await?.ok_or_else(gone)?, session));
        }
        Ok(replies)
    }
}

fn random_name() -> String {
    format!("sandbox-{}", Alphanumeric.sample_string(&mut rand::rng(), 12).to_lowercase())
}
