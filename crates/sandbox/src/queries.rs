//! Reading and listing sandboxes and sessions. Nothing here takes a lock or changes anything.

use derive_new::new;
use forkyard_common::{Records, Result};
use forkyard_model::{Code, HistoryFilter, PageQuery, SandboxFilter, SessionId};
use forkyard_store::{Page, PageRequest, PreviewRecord, ProjectRecord, SandboxRecord, SessionRecord, Store};

use crate::locks::SandboxInfo;

#[derive(Debug, new)]
pub struct SandboxQueries {
    store: Store,
}

impl SandboxQueries {
    pub async fn get_sandbox(&self, project: &ProjectRecord, name: &str) -> Result<SandboxInfo> {
        let sandbox = self.store.sandbox_record(&project.id, name).await?;
        let session = self.store.get(&sandbox.current_session).await?;
        let session = session
            .ok_or_else(|| Code::NotFound.because(format_args!("The sandbox '{name}' was deleted.")))?;
        Ok(SandboxInfo { sandbox, session })
    }

    pub async fn get_session(&self, project: &ProjectRecord, id: &SessionId) -> Result<SessionRecord> {
        self.store.session_record(project, id).await
    }

    pub async fn sandboxes(
        &self,
        project: &ProjectRecord,
        filter: &SandboxFilter,
        page: &PageQuery,
    ) -> Result<Page<SandboxRecord>> {
        Ok(self.store.sandboxes(&project.id, filter, PageRequest::try_from(page)?).await?)
    }

    pub async fn sessions(
        &self,
        project: &ProjectRecord,
        filter: &HistoryFilter,
        page: &PageQuery,
    ) -> Result<Page<SessionRecord>> {
        self.store.history_of(project, filter, page).await
    }

    /// Those of the sandbox that now has the name of the session's, if one does.
    pub async fn previews_of(&self, session: &SessionRecord) -> Result<Vec<PreviewRecord>> {
        let sandbox = self.store.sandbox_named(&session.project, &session.sandbox_name).await?;
        Ok(sandbox.map(|sandbox| sandbox.previews).unwrap_or_default())
    }
}
