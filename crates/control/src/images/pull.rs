//! Pulling for a project. A pull is a task of its own, which all who want it watch and none can cancel.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use forkyard_gateway::{FetchError, Fetcher};
use forkyard_image::{Error as ImageError, Remote, Transport};
use forkyard_store::{Batch, Durability, ImageRecord, Project, PulledImage};
use forkyard_wire::{ApiError, Code, DAY, Image, Login, ProjectId, Pull, PullRequest, Reference};
use futures_util::TryStreamExt;
use http::{HeaderMap, StatusCode};
use reqwest::Response;
use tokio::sync::watch;
use tokio::time::timeout;
use url::Url;

use super::MAX_IMAGE_BYTES;
use crate::error::{During, Result, refuse};
use crate::locks::lock;
use crate::{Control, clock, view};

/// Below the five minutes for which the JavaScript clients wait for an answer.
const CREATE_PATIENCE: Duration = Duration::from_secs(240);
const MANIFEST_PATIENCE: Duration = Duration::from_secs(5 * 60);
const DOWNLOAD_PATIENCE: Duration = Duration::from_secs(60 * 60);
/// What a caller is told to wait if a registry that limits it does not say.
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
/// How long an image that a create pulled stays at least.
const LIFETIME: u64 = 14 * DAY;
// Both are for each project.
const MAX_PULLS_AT_ONCE: usize = 8;
const MAX_PULLED_IMAGES: usize = 500;

#[derive(Debug, Default)]
pub struct Pulls(Mutex<HashMap<Job, watch::Receiver<State>>>);

/// Callers share a pull only if all of this is equal, so none gains or loses by another's login.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Job {
    project: ProjectId,
    reference: Reference,
    login: Option<Login>,
    /// A create takes the image that the project has, and names a new one only for a time.
    for_create: bool,
}

#[derive(Debug)]
struct State {
    progress: Pull,
    outcome: Option<Result<Pulled, ApiError>>,
}

type Pulled = (PulledImage, ImageRecord);

/// The gateway vets every address: the registry's, its token service's, and each redirect's.
struct Vetted(Fetcher);

impl Transport for Vetted {
    async fn get(&self, url: Url, headers: HeaderMap) -> Result<Response, ImageError> {
        self.0.get(url, headers).await.map_err(image_error)
    }

    async fn post(&self, url: Url, headers: HeaderMap, body: String) -> Result<Response, ImageError> {
        self.0.post(url, headers, body).await.map_err(image_error)
    }

    fn retry_after(response: &Response) -> Option<Duration> {
        clock::retry_after(response.headers())
    }
}

fn image_error(error: FetchError) -> ImageError {
    match error {
        FetchError::Transport(_) | FetchError::Timeout => ImageError::Transport(error.to_string()),
        _ => ImageError::Forbidden(error.to_string()),
    }
}

impl Control {
    /// Asks the registry anew, and keeps the image until it is removed.
    pub async fn pull_image(self: &Arc<Self>, project: Project, request: PullRequest) -> Result<Image> {
        let reference = Reference::parse("reference", request.reference.trim())?;
        request.login.iter().try_for_each(Login::check)?;
        let job = Job { project: project.id, reference, login: request.login, for_create: false };
        let (pulled, image) = self.await_pull(job).await?;
        Ok(view::pulled_image(pulled, image))
    }

    pub fn pulls(&self, project: &Project) -> Vec<Pull> {
        let pulls = lock(&self.images.pulls.0);
        let own = pulls.iter().filter(|(job, _)| job.project == project.id);
        own.map(|(_, state)| state.borrow().progress.clone()).collect()
    }

    pub(super) async fn pull_for_create(
        self: &Arc<Self>,
        project: &ProjectId,
        reference: Reference,
    ) -> Result<ImageRecord> {
        let late = Code::ImageNotReady
            .because(format_args!("The `image` '{reference}' is still being pulled. Try again later."));
        let job = Job { project: project.clone(), reference, login: None, for_create: true };
        Ok(timeout(CREATE_PATIENCE, self.await_pull(job)).await.or(Err(late))??.1)
    }

    async fn await_pull(self: &Arc<Self>, job: Job) -> Result<Pulled> {
        let mut state = self.join_or_start(job)?;
        let ended = state.wait_for(|state| state.outcome.is_some()).await.during("pull the image")?;
        Ok(ended.outcome.clone().expect("this is what was waited for")?)
    }

    fn join_or_start(self: &Arc<Self>, job: Job) -> Result<watch::Receiver<State>> {
        let mut pulls = lock(&self.images.pulls.0);
        if let Some(state) = pulls.get(&job) {
            return Ok(state.clone());
        }
        if pulls.keys().filter(|other| other.project == job.project).count() >= MAX_PULLS_AT_ONCE {
            return refuse(
                Code::NoCapacity,
                format_args!("The project has {MAX_PULLS_AT_ONCE} pulls under way."),
            );
        }
        let progress = Pull { reference: job.reference.to_string(), size_bytes: 0, downloaded_bytes: 0 };
        let (news, state) = watch::channel(State { progress, outcome: None });
        pulls.insert(job.clone(), state.clone());
        let control = Arc::clone(self);
        // It is not among the operations that a stop waits for: a download that is cut off leaves nothing.
        tokio::spawn(async move {
            let outcome = control.pull(&job, &news).await.map_err(ApiError::from);
            lock(&control.images.pulls.0).remove(&job);
            news.send_modify(|state| state.outcome = Some(outcome));
        });
        Ok(state)
    }

    async fn pull(self: &Arc<Self>, job: &Job, news: &watch::Sender<State>) -> Result<Pulled> {
        match self.pulled_image(&job.project, &job.reference).await? {
            Some(pulled) if job.for_create => return Ok(pulled),
            None if self.store.pulled_images(&job.project).await?.len() >= MAX_PULLED_IMAGES => {
                let advice = "Remove some with `forkyard image rm`";
                let message =
                    format_args!("A project has at most {MAX_PULLED_IMAGES} pulled images. {advice}.");
                return refuse(Code::ImagePullFailed, message);
            }
            _ => self.admit().await?,
        }
        let remote = self.find_remote(job).await?;
        let archive = remote.archive();
        if let Some(image) = self.usable_image(&job.project, archive.digest()).await?
            && let Ok(_using) = self.use_image(&image.id).await
            && !self.is_lost(&image).await?
        {
            return self.record_pull(job, image).await;
        }

        // Even if another project has this image: only fetching every layer shows a right to them.
        news.send_modify(|state| state.progress.size_bytes = archive.size());
        let layers = remote.download().map_err(|error| job.refusal(&error)).inspect_ok(|chunk| {
            news.send_modify(|state| state.progress.downloaded_bytes += chunk.len() as u64);
        });
        let file = timeout(DOWNLOAD_PATIENCE, self.spool(layers)).await;
        let mut file = file.map_err(|_| job.refusal(&ImageError::Timeout))??;
        let _naming = self.images.naming.exclusive(archive.digest().to_owned()).await;
        let image = match self.known_image(archive, &mut file).await? {
            Some(image) => image,
            None => self.unpack_for(&job.project, archive, file).await?,
        };
        self.record_pull(job, image).await
    }

    async fn find_remote(&self, job: &Job) -> Result<Remote<Vetted>> {
        let (login, expires_at) = match &job.login {
            Some(login) => (Some(login.clone()), None),
            None => self.login(&job.project, job.reference.registry()).await?.unzip(),
        };
        let transport = Vetted(self.gateway.fetcher(self.project_rules(&job.project).await?).requiring_tls());
        let remote = timeout(MANIFEST_PATIENCE, Remote::find(transport, job.reference.clone(), login)).await;
        let remote = remote.unwrap_or(Err(ImageError::Timeout)).map_err(|error| {
            let mut refusal = job.refusal(&error);
            if expires_at.flatten().is_some_and(|expiry| expiry <= clock::now()) {
                refusal.message +=
                    " The project's login has expired: store a new one with `forkyard image login`.";
            }
            refusal
        })?;
        if remote.archive().size() > MAX_IMAGE_BYTES {
            let message = format_args!("The layers of '{}' are over {MAX_IMAGE_BYTES} bytes.", job.reference);
            return refuse(Code::PayloadTooLarge, message);
        }
        Ok(remote)
    }

    async fn record_pull(&self, job: &Job, image: ImageRecord) -> Result<Pulled> {
        // An explicit pull may have ended meanwhile, whose name must not gain an expiry.
        if job.for_create
            && let Some(pulled) = self.pulled_image(&job.project, &job.reference).await?
        {
            return Ok(pulled);
        }
        let now = clock::now();
        let pulled = PulledImage {
            id: PulledImage::id_of(&job.project, &job.reference),
            project: job.project.clone(),
            reference: job.reference.to_string(),
            image: image.id.clone(),
            pulled_at: now,
            expires_at: job.for_create.then_some(now + LIFETIME),
        };
        self.store.commit(Batch::new().put(&pulled), Durability::Disk).await?;
        Ok((pulled, image))
    }
}

impl Job {
    fn refusal(&self, error: &ImageError) -> ApiError {
        let code = match error {
            ImageError::Unknown(_) => Code::NotFound,
            ImageError::Status { status: StatusCode::TOO_MANY_REQUESTS, .. } => Code::RateLimited,
            _ => Code::ImagePullFailed,
        };
        ApiError {
            retry_after_seconds: Some(error.retry_after().unwrap_or(RATE_LIMIT_WAIT).as_secs()),
            ..code.because(format_args!("Could not pull the `image` '{}': {error}.", self.reference))
        }
    }
}
