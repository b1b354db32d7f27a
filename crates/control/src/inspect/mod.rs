//! Listing, reading, comparing and exporting the files of sandboxes and snapshots, without altering them.
//!
//! A tool sandbox does the reading, on volumes that are held [still](crate::still) meanwhile. It is trusted
//! no more than the guest that wrote them: all it says is capped, and its names are escaped again here.

mod export;
#[cfg(feature = "fuzz")]
pub mod fuzz;
mod home;
mod output;
mod path;
mod report;

use std::sync::Arc;

use bytes::Bytes;
pub use export::{Export, verified};
use forkyard_protocol::Name;
use forkyard_protocol::inspect::{Browse, Compare, View};
use forkyard_protocol::keeper::Tool;
use forkyard_store::Project;
use forkyard_wire::{ApiError, Diff, DiffQuery, Listing, check_name};
use futures_util::stream::BoxStream;

pub use self::home::expand_home;
pub use self::output::Bounds;
use self::output::Output;
use crate::Control;
use crate::error::Result;
use crate::images::MAX_IMAGE_BYTES;
use crate::keeper::volume;
use crate::still::{Still, Subject};

/// Bytes that end in an error unless they are whole. Dropping them ends the tool.
pub type Download = BoxStream<'static, Result<Bytes>>;

impl Control {
    pub async fn list_files(
        self: &Arc<Self>,
        project: &Project,
        subject: &Subject,
        path: Option<&str>,
    ) -> Result<Listing> {
        let mut listed = String::new();
        let list = |path: Name| {
            listed = path::tidy(&path).to_string();
            Browse::List(path)
        };
        let output = self.browse(project, subject, path, list).await?;
        report::listing(output, listed).await
    }

    pub async fn download_file(
        self: &Arc<Self>,
        project: &Project,
        subject: &Subject,
        path: Option<&str>,
    ) -> Result<Download> {
        let max_bytes = self.max_download_bytes();
        self.browse(project, subject, path, |path| Browse::Read { path, max_bytes }).await?.download().await
    }

    /// Gives a gzipped tar.
    pub async fn download_folder(
        self: &Arc<Self>,
        project: &Project,
        subject: &Subject,
        path: Option<&str>,
    ) -> Result<Download> {
        let max_bytes = self.max_download_bytes();
        self.browse(project, subject, path, |path| Browse::Archive { path, max_bytes })
            .await?
            .download()
            .await
    }

    pub async fn diff(self: &Arc<Self>, project: &Project, query: &DiffQuery) -> Result<Diff> {
        let from = query.from.as_deref().map(|text| subject("from", text)).transpose()?;
        let to = subject("to", &query.to)?;
        let path = parse_path(self, project, &to, query.path.as_deref()).await?;
        let turn = (self.tool_turns.take(&project.id).await, self.slots.permit(&project.id)?);
        let after = self.still(project, &to).await?;
        let before = match &from {
            Some(from) => Some(self.still_from_anywhere(project, from).await?),
            None => None,
        };
        let beneath = path.map(|path| path::names(&path::resolve(&after.machine.cwd, Some(path))));
        let question =
            Compare::Report { beneath: beneath.unwrap_or_default(), patches: query.patch.unwrap_or(true) };
        let tool = Tool::Compare {
            before: before.as_ref().map_or_else(|| View { snapshot: None, ..view(&after) }, view),
            after: view(&after),
        };
        report::diff(self.start_tool(tool, &question, (before, after, turn))).await
    }

    async fn browse(
        self: &Arc<Self>,
        project: &Project,
        subject: &Subject,
        path: Option<&str>,
        question: impl FnOnce(Name) -> Browse,
    ) -> Result<Output> {
        let path = parse_path(self, project, subject, path).await?;
        let turn = (self.tool_turns.take(&project.id).await, self.slots.permit(&project.id)?);
        let still = self.still(project, subject).await?;
        let question = question(path::resolve(&still.machine.cwd, path));
        Ok(self.start_tool(Tool::Browse { view: view(&still) }, &question, (still, turn)))
    }

    /// Only sparse files can add up to more.
    pub(crate) fn max_download_bytes(&self) -> u64 {
        self.config.disk_limit.saturating_add(MAX_IMAGE_BYTES)
    }
}

async fn parse_path(
    control: &Arc<Control>,
    project: &Project,
    subject: &Subject,
    text: Option<&str>,
) -> Result<Option<Name>> {
    let Some(text) = text else { return Ok(None) };
    let path = path::parse(text)?;
    // An escaped tilde is only a name.
    Ok(Some(if text.starts_with('~') { expand_home(control, project, subject, path).await? } else { path }))
}

fn view(still: &Still) -> View {
    View { image: Some(volume(&still.machine.image)), snapshot: still.volume.clone() }
}

fn subject(field: &str, text: &str) -> Result<Subject, ApiError> {
    match text.trim().split_once(':') {
        Some(("sandbox", name)) => check_name(field, name).map(|()| Subject::Sandbox(name.to_owned())),
        Some(("snapshot", id)) => {
            id.parse().map(Subject::Snapshot).map_err(|error| ApiError::invalid(field, error))
        }
        _ => Err(ApiError::invalid(field, "it must be sandbox:NAME or snapshot:ID")),
    }
}
