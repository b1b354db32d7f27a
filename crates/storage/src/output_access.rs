//! Reading a session's output, wherever it was written.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Records, Result, refuse};
use forkyard_model::{Code, SessionId};
use forkyard_runtime::ThisHost;
use forkyard_store::{ProjectRecord, SessionRecord, Store};

use crate::output::OutputDirectory;
use crate::volumes::VolumeStore;

#[derive(Debug, new)]
pub struct OutputAccess {
    store: Store,
    host: Arc<ThisHost>,
    volumes: Arc<dyn VolumeStore>,
    output: Arc<OutputDirectory>,
}

impl OutputAccess {
    /// Whether the session's output is within its retention, in which case it can now be read on this node.
    pub async fn is_readable(&self, project: &ProjectRecord, session: &SessionRecord) -> Result<bool> {
        if self.output.has_expired(project, session).await? {
            return Ok(false);
        }
        self.host.require_here(session)?;
        self.volumes.fetch_output(session).await.map(|()| true)
    }

    /// The same for a caller who needs it. `subject` begins the refusal, as in "output is".
    pub async fn require(&self, project: &ProjectRecord, session: &SessionId, subject: &str) -> Result<()> {
        if self.is_readable(project, &self.store.session_record(project, session).await?).await? {
            return Ok(());
        }
        refuse(Code::NotFound, format_args!("The session's {subject} past the project's log retention."))
    }
}
