//! Finding records on a caller's behalf. Another project's are treated as missing.

use forkyard_model::{Code, HistoryFilter, ImageId, PageQuery, ProjectId, SessionId, SnapshotId};
use forkyard_store::{
    Act, History, ImageRecord, Intervention, Page, PageRequest, ProjectRecord, Record, SandboxRecord,
    SessionRecord, SnapshotRecord, Store,
};

use crate::clock;
use crate::error::{During, Result, log_failure, refuse, snapshot_gone};

pub trait Records {
    /// For an id that another record holds, like the next.
    fn project_record(&self, id: &ProjectId) -> impl Future<Output = Result<ProjectRecord>> + Send;
    fn image_record(&self, id: &ImageId) -> impl Future<Output = Result<ImageRecord>> + Send;

    fn sandbox_record(
        &self,
        project: &ProjectId,
        name: &str,
    ) -> impl Future<Output = Result<SandboxRecord>> + Send;
    fn session_record(
        &self,
        project: &ProjectRecord,
        id: &SessionId,
    ) -> impl Future<Output = Result<SessionRecord>> + Send;
    fn snapshot_record(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> impl Future<Output = Result<SnapshotRecord>> + Send;

    /// Also refuses one that has been deleted or has expired.
    fn usable_snapshot(
        &self,
        project: &ProjectId,
        id: &SnapshotId,
    ) -> impl Future<Output = Result<SnapshotRecord>> + Send;

    /// Lists sessions or snapshots.
    fn history_of<R: Record>(
        &self,
        project: &ProjectRecord,
        filter: &HistoryFilter,
        page: &PageQuery,
    ) -> impl Future<Output = Result<Page<R>>> + Send;

    /// Puts on record who or what acts on a session, before the act can have an effect to explain.
    /// A failure is only logged, since a database that cannot be written must not keep anything from being stopped.
    fn note(&self, session: &SessionId, act: Act) -> impl Future<Output = ()> + Send;
}

impl Records for Store {
    async fn project_record(&self, id: &ProjectId) -> Result<ProjectRecord> {
        self.get(id).await?.ok_or("its record is missing").during("find the project")
    }

    async fn sandbox_record(&self, project: &ProjectId, name: &str) -> Result<SandboxRecord> {
        match self.sandbox_named(project, name).await? {
            Some(sandbox) => Ok(sandbox),
            None => {
                refuse(Code::NotFound, format_args!("There is no sandbox named '{name}' in this project."))
            }
        }
    }

    async fn session_record(&self, project: &ProjectRecord, id: &SessionId) -> Result<SessionRecord> {
        match self.get::<SessionRecord>(id).await? {
            Some(session) if session.project == project.id => Ok(session),
            _ => refuse(Code::NotFound, format_args!("There is no session {id}.")),
        }
    }

    async fn snapshot_record(&self, project: &ProjectId, id: &SnapshotId) -> Result<SnapshotRecord> {
        match self.get::<SnapshotRecord>(id).await? {
            Some(snapshot) if snapshot.project == *project => Ok(snapshot),
            _ => refuse(Code::NotFound, format_args!("There is no snapshot {id}.")),
        }
    }

    async fn usable_snapshot(&self, project: &ProjectId, id: &SnapshotId) -> Result<SnapshotRecord> {
        Some(self.snapshot_record(project, id).await?)
            .filter(|snapshot| snapshot.is_usable(clock::for_expiry()))
            .ok_or_else(|| snapshot_gone(id))
    }

    async fn image_record(&self, id: &ImageId) -> Result<ImageRecord> {
        self.get(id).await?.ok_or("its record is missing").during("find the image")
    }

    async fn history_of<R: Record>(
        &self,
        project: &ProjectRecord,
        filter: &HistoryFilter,
        page: &PageQuery,
    ) -> Result<Page<R>> {
        let page = PageRequest::try_from(page)?;
        let sandbox = match &filter.sandbox {
            Some(name) => match self.sandbox_named(&project.id, name).await? {
                Some(sandbox) => Some(sandbox.id),
                None => return Ok(Page { records: Vec::new(), next: None }),
            },
            None => None,
        };
        let history = History {
            project: &project.id,
            sandbox: sandbox.as_ref(),
            since: filter.since,
            until: filter.until,
        };
        Ok(self.history(history, page).await?)
    }

    async fn note(&self, session: &SessionId, act: Act) {
        let noted = self.put(&Intervention::new(session, clock::now(), act)).await;
        log_failure(noted.during("record an intervention"));
    }
}
