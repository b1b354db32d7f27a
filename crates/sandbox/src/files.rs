//! A running sandbox's files. Its own agent does the work, with the default user's rights.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use derive_new::new;
use forkyard_common::Result;
use forkyard_model::{ApiError, SessionId, resolve_path};
use forkyard_protocol::agent::{Extract, MakeDirectory};
use forkyard_runtime::Guest;
use forkyard_store::ProjectRecord;
use futures_util::{Stream, TryStreamExt};

use crate::access::GuestAccess;

#[derive(Debug, new)]
pub struct GuestFiles {
    access: Arc<GuestAccess>,
    upload_limit: u64,
}

impl GuestFiles {
    /// Unpacks an archive into `directory`, or into the session's own.
    pub async fn write(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        directory: Option<&str>,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let guest = self.access.acquire(project, session).await?;
        let directory = resolve_path(&guest.cwd, "x-cwd", directory)?;
        let extract = Extract { directory, max_bytes: self.upload_limit, preserve: false };
        guest.agent.extract(&extract, archive).await.map_err(|error| guest.explain(error))
    }

    pub async fn read(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        cwd: Option<&str>,
        path: &str,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
        let guest = self.access.acquire(project, session).await?;
        let path = locate(&guest, cwd, path)?;
        let bytes = guest.agent.read_file(path).await.map_err(|error| guest.explain(error))?;
        Ok(bytes.map_err(move |error| {
            // The stream owns this, and so keeps the guest awake until it is dropped.
            let _awake = &guest;
            io::Error::other(error)
        }))
    }

    pub async fn make_directory(
        &self,
        project: &ProjectRecord,
        session: &SessionId,
        cwd: Option<&str>,
        path: &str,
        recursive: bool,
    ) -> Result<()> {
        let guest = self.access.acquire(project, session).await?;
        let path = locate(&guest, cwd, path)?;
        let _pass = guest.enter().await?;
        let request = MakeDirectory { path, recursive };
        Ok(guest.agent.make_directory(&request).await.map_err(ApiError::from)?)
    }
}

fn locate(guest: &Guest, cwd: Option<&str>, path: &str) -> Result<String, ApiError> {
    resolve_path(&resolve_path(&guest.cwd, "cwd", cwd)?, "path", Some(path))
}
