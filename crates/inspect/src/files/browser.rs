//! Listing, reading and comparing.

use std::sync::Arc;

use derive_new::new;
use forkyard_common::{Records, Result};
use forkyard_model::{ApiError, Diff, DiffQuery, Listing, check_name};
use forkyard_protocol::inspect::{Browse, CompareQuery, View};
use forkyard_protocol::keeper::Tool;
use forkyard_protocol::{MAX_PATH_BYTES, Name};
use forkyard_runtime::{Download, ToolOutput, ToolRunner};
use forkyard_storage::default_user;
use forkyard_store::{ProjectRecord, Store};
use futures_util::TryStreamExt;

use super::{path, report};
use crate::views::{FileSource, ReadOnlyView, ViewOpener};

#[derive(Debug, new)]
pub struct FileBrowser {
    store: Store,
    tools: Arc<ToolRunner>,
    views: Arc<ViewOpener>,
}

impl FileBrowser {
    pub async fn list_files(
        &self,
        project: &ProjectRecord,
        source: &FileSource,
        path: Option<&str>,
    ) -> Result<Listing> {
        let mut listed = String::new();
        let list = |path: Name| {
            listed = path::tidy(&path).to_string();
            Browse::List(path)
        };
        let output = self.browse(project, source, path, list).await?;
        report::listing(output, listed).await
    }

    pub async fn download_file(
        &self,
        project: &ProjectRecord,
        source: &FileSource,
        path: Option<&str>,
    ) -> Result<Download> {
        let max_bytes = self.tools.max_download_bytes();
        self.browse(project, source, path, |path| Browse::Read { path, max_bytes }).await?.download().await
    }

    /// Gives a gzipped tar.
    pub async fn download_folder(
        &self,
        project: &ProjectRecord,
        source: &FileSource,
        path: Option<&str>,
    ) -> Result<Download> {
        let max_bytes = self.tools.max_download_bytes();
        self.browse(project, source, path, |path| Browse::Archive { path, max_bytes }).await?.download().await
    }

    pub async fn diff(&self, project: &ProjectRecord, query: &DiffQuery) -> Result<Diff> {
        let from = query.from.as_deref().map(|text| parse_source("from", text)).transpose()?;
        let to = parse_source("to", &query.to)?;
        let path = self.parse_path(project, &to, query.path.as_deref()).await?;
        let turn = self.tools.reserve(&project.id).await?;
        let after = self.views.open(project, &to).await?;
        let before = match &from {
            Some(from) => Some(self.views.open_from_anywhere(project, from).await?),
            None => None,
        };
        let beneath = path.map(|path| path::names(&path::resolve(&after.machine.cwd, Some(path))));
        let question = CompareQuery::Report {
            beneath: beneath.unwrap_or_default(),
            patches: query.patch.unwrap_or(true),
        };
        let tool = Tool::Compare {
            before: before
                .as_ref()
                .map_or_else(|| View { snapshot: None, ..after.volumes() }, ReadOnlyView::volumes),
            after: after.volumes(),
        };
        report::diff(self.tools.start(tool, &question, (before, after, turn))).await
    }

    async fn browse(
        &self,
        project: &ProjectRecord,
        source: &FileSource,
        path: Option<&str>,
        question: impl FnOnce(Name) -> Browse,
    ) -> Result<ToolOutput> {
        let path = self.parse_path(project, source, path).await?;
        let turn = self.tools.reserve(&project.id).await?;
        let view = self.views.open(project, source).await?;
        let question = question(path::resolve(&view.machine.cwd, path));
        Ok(self.tools.start(Tool::Browse { view: view.volumes() }, &question, (view, turn)))
    }

    async fn parse_path(
        &self,
        project: &ProjectRecord,
        source: &FileSource,
        text: Option<&str>,
    ) -> Result<Option<Name>> {
        let Some(text) = text else { return Ok(None) };
        let path = path::parse(text)?;
        // An escaped tilde is only a name.
        Ok(Some(if text.starts_with('~') { self.expand_home(project, source, path).await? } else { path }))
    }

    /// Expands `~` and `~USER` at the start of a path, as a shell does.
    /// Gives any other path as it is, and so one that names no user in those files.
    pub async fn expand_home(
        &self,
        project: &ProjectRecord,
        source: &FileSource,
        path: Name,
    ) -> Result<Name> {
        let Some(after) = path.0.strip_prefix(b"~") else { return Ok(path) };
        let (user, rest) = after.split_at(after.iter().position(|byte| *byte == b'/').unwrap_or(after.len()));
        if user.first().is_some_and(|first| !first.is_ascii_alphabetic() && *first != b'_')
            || user.contains(&b':')
        {
            return Ok(path);
        }
        let turn = self.tools.reserve(&project.id).await?;
        let view = self.views.open(project, source).await?;
        let name = match user {
            [] => default_user(&view.machine, &self.store.image_record(&view.machine.image).await?),
            name => String::from_utf8_lossy(name).into_owned(),
        };
        let tool = Tool::Browse { view: view.volumes() };
        let mut answer =
            self.tools.start(tool, &Browse::Home { user: name }, (view, turn)).download().await?;
        let mut home = Vec::new();
        while home.len() <= MAX_PATH_BYTES
            && let Some(chunk) = answer.try_next().await?
        {
            home.extend(chunk);
        }
        if home.is_empty() && !user.is_empty() {
            return Ok(path);
        }
        if !home.starts_with(b"/") || home.contains(&0) || home.len() + rest.len() > MAX_PATH_BYTES {
            return Err(ApiError::invalid(
                "path",
                "/etc/passwd gives the user no home directory that can be used",
            )
            .into());
        }
        Ok(Name([&home, rest].concat()))
    }
}

fn parse_source(field: &str, text: &str) -> Result<FileSource, ApiError> {
    match text.trim().split_once(':') {
        Some(("sandbox", name)) => check_name(field, name).map(|()| FileSource::Sandbox(name.to_owned())),
        Some(("snapshot", id)) => {
            id.parse().map(FileSource::Snapshot).map_err(|error| ApiError::invalid(field, error))
        }
        _ => Err(ApiError::invalid(field, "it must be sandbox:NAME or snapshot:ID")),
    }
}
