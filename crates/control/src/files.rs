//! A running sandbox's files. Its own agent does the work, with the default user's rights.

use std::io;

use bytes::Bytes;
use forkyard_protocol::agent::{Extract, MakeDirectory};
use forkyard_store::Project;
use forkyard_wire::{ApiError, MkdirRequest, ReadRequest, SessionId, resolve_path};
use futures_util::{Stream, TryStreamExt};

use crate::Control;
use crate::error::Result;
use crate::live::Live;

impl Control {
    /// Unpacks an archive into `directory`, or into the session's own.
    pub async fn write_files(
        &self,
        project: &Project,
        session: &SessionId,
        directory: Option<&str>,
        archive: impl Stream<Item = io::Result<Bytes>> + Send + 'static,
    ) -> Result<()> {
        let live = self.running(project, session).await?;
        let directory = resolve_path(&live.cwd, "x-cwd", directory)?;
        let extract = Extract { directory, max_bytes: self.config.upload_limit, preserve: false };
        live.agent.extract(&extract, archive).await.map_err(|trouble| live.explain(trouble))
    }

    pub async fn read_file(
        &self,
        project: &Project,
        session: &SessionId,
        request: &ReadRequest,
    ) -> Result<impl Stream<Item = io::Result<Bytes>> + use<>> {
        let live = self.running(project, session).await?;
        let path = locate(&live, request.cwd.as_deref(), &request.path)?;
        let bytes = live.agent.read_file(path).await.map_err(|trouble| live.explain(trouble))?;
        Ok(bytes.map_err(io::Error::other))
    }

    pub async fn make_directory(
        &self,
        project: &Project,
        session: &SessionId,
        request: &MkdirRequest,
    ) -> Result<()> {
        let live = self.running(project, session).await?;
        let path = locate(&live, request.cwd.as_deref(), &request.path)?;
        let _pass = live.enter().await?;
        let request = MakeDirectory { path, recursive: request.recursive.unwrap_or(false) };
        Ok(live.agent.make_directory(&request).await.map_err(ApiError::from)?)
    }
}

fn locate(live: &Live, cwd: Option<&str>, path: &str) -> Result<String, ApiError> {
    resolve_path(&resolve_path(&live.cwd, "cwd", cwd)?, "path", Some(path))
}
