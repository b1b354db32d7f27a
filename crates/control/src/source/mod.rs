//! Filling a new sandbox from a git repository or an archive, before it runs anything of its caller's.

mod git;

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use forkyard_protocol::agent::Extract;
use forkyard_store::Machine;
use forkyard_wire::{ApiError, Code, Source};
use futures_util::TryStreamExt;
use url::Url;

use self::git::Repository;
use crate::Control;
use crate::error::Result;
use crate::live::Live;

/// Below the five minutes for which the JavaScript clients wait for an answer.
const PATIENCE: Duration = Duration::from_secs(280);

/// A source that has to be fetched. It has no `Debug`, since it holds credentials.
pub enum Fetch {
    Git(Repository),
    Tarball(Url),
}

impl Fetch {
    pub fn of(source: Source) -> Result<Option<Self>, ApiError> {
        Ok(match source {
            Source::Git(git) => Some(Self::Git(Repository::new(git)?)),
            Source::Tarball { url } => Some(Self::Tarball(web_url(&url)?)),
            Source::Snapshot { .. } => None,
        })
    }
}

fn web_url(text: &str) -> Result<Url, ApiError> {
    let url = Url::parse(text).map_err(|error| ApiError::invalid("source.url", error))?;
    match url.scheme() {
        "http" | "https" => Ok(url),
        _ => Err(ApiError::invalid("source.url", "it must start with https:// or http://")),
    }
}

impl Control {
    pub(crate) async fn fetch_source(&self, live: &Live, machine: &Machine, fetch: &Fetch) -> Result<()> {
        let fetched = tokio::time::timeout(PATIENCE, async {
            match fetch {
                // Vercel clones into the directory itself for runtimes, and beneath it for images.
                Fetch::Git(repository) => repository.clone_into(live, machine.runtime.is_some()).await,
                Fetch::Tarball(url) => self.unpack_tarball(live, url).await,
            }
        });
        let problem = match fetched.await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(problem)) => problem,
            Err(_) => format!("it took longer than {} seconds", PATIENCE.as_secs()),
        };
        Err(Code::SourceFailed.because(format_args!("Could not fetch `source`: {problem}")).into())
    }

    /// The server downloads it, within the project's ceiling, so the guest never sees a signed URL.
    async fn unpack_tarball(&self, live: &Live, url: &Url) -> Result<(), String> {
        let archive = live.link.fetch(url).await.map_err(|error| error.to_string())?;
        // The agent learns only that its input stopped, so the download's own error says more.
        let broke = Arc::new(OnceLock::new());
        let noted = Arc::clone(&broke);
        let archive = archive.inspect_err(move |error| drop(noted.set(error.to_string())));
        let extract =
            Extract { directory: live.cwd.clone(), max_bytes: self.config.upload_limit, preserve: true };
        let extracted = live.agent.extract(&extract, archive).await;
        // A plain tar that breaks off between two members looks whole.
        broke.get().cloned().map_or_else(|| extracted.map_err(|trouble| trouble.to_string()), Err)
    }
}
