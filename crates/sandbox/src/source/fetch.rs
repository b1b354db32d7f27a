//! Fetching a source, of either kind.

use std::fmt;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use derive_new::new;
use forkyard_common::Result;
use forkyard_model::{ApiError, Checkout, Code};
use forkyard_protocol::agent::Extract;
use forkyard_runtime::Guest;
use forkyard_store::Machine;
use futures_util::TryStreamExt;
use url::Url;

use super::git::{Repository, web_url};

/// Below the five minutes for which the JavaScript clients wait for an answer.
const FETCH_TIMEOUT: Duration = Duration::from_secs(280);

/// A source that has to be fetched.
pub enum SourceFetch {
    Git(Repository),
    Tarball(Url),
}

// A signed URL must reach no log.
impl fmt::Debug for SourceFetch {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SourceFetch").finish_non_exhaustive()
    }
}

impl SourceFetch {
    pub fn of(checkout: Checkout) -> Result<Self, ApiError> {
        Ok(match checkout {
            Checkout::Git(git) => Self::Git(Repository::new(git)?),
            Checkout::Tarball { url } => Self::Tarball(web_url(&url)?),
        })
    }
}

#[derive(Debug, new)]
pub struct SourceFetcher {
    upload_limit: u64,
}

impl SourceFetcher {
    pub async fn fetch(&self, guest: &Guest, machine: &Machine, fetch: &SourceFetch) -> Result<()> {
        let fetched = tokio::time::timeout(FETCH_TIMEOUT, async {
            match fetch {
                // Vercel clones into the directory itself for runtimes, and beneath it for images.
                SourceFetch::Git(repository) => repository.clone_into(guest, machine.runtime.is_some()).await,
                SourceFetch::Tarball(url) => self.unpack_tarball(guest, url).await,
            }
        });
        let problem = match fetched.await {
            Ok(Ok(())) => return Ok(()),
            Ok(Err(problem)) => problem,
            Err(_) => format!("it took longer than {} seconds", FETCH_TIMEOUT.as_secs()),
        };
        Err(Code::SourceFailed.because(format_args!("Could not fetch `source`: {problem}")).into())
    }

    /// The server downloads it, within the project's ceiling, so the guest never sees a signed URL.
    async fn unpack_tarball(&self, guest: &Guest, url: &Url) -> Result<(), String> {
        let archive = guest.link.fetch(url).await.map_err(|error| error.to_string())?;
        // The agent learns only that its input stopped, so the download's own error says more.
        let broke = Arc::new(OnceLock::new());
        let noted = Arc::clone(&broke);
        let archive = archive.inspect_err(move |error| drop(noted.set(error.to_string())));
        let extract = Extract { directory: guest.cwd.clone(), max_bytes: self.upload_limit, preserve: true };
        let extracted = guest.agent.extract(&extract, archive).await;
        // A plain tar that breaks off between two members looks whole.
        broke.get().cloned().map_or_else(|| extracted.map_err(|error| error.to_string()), Err)
    }
}
