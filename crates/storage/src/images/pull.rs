//! Pulling for a project. A pull is a task of its own, which all who want it watch and none can cancel.

use std::collections::HashMap;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use async_trait::async_trait;
use derive_new::new;
use forkyard_common::{During, Result, clock, lock, refuse};
use forkyard_gateway::{FetchError, Fetcher};
use forkyard_image::{Error as ImageError, Remote, Transport};
use forkyard_model::{
    ApiError, Code, DAY, Image, Login, MAX_IMAGE_BYTES, ProjectId, Pull, PullRequest, Reference,
};
use forkyard_store::{Batch, Durability, ImageRecord, Machine, ProjectRecord, PulledImage, Store};
use futures_util::TryStreamExt;
use http::{HeaderMap, StatusCode};
use reqwest::Response;
use tokio::sync::watch;
use tokio::time::timeout;
use url::Url;

use super::aliases;
use super::describe::describe_pull;
use super::logins::RegistryLogins;
use super::machine::machine_of;
use super::names::{Images, missing_image, split};
use super::unpack::ImageUnpacker;
use crate::capacity::host_disk::HostDisk;
use crate::volumes::VolumeStore;

/// Below the five minutes for which the JavaScript clients wait for an answer.
const CREATE_TIMEOUT: Duration = Duration::from_secs(240);
const MANIFEST_TIMEOUT: Duration = Duration::from_secs(5 * 60);
const DOWNLOAD_TIMEOUT: Duration = Duration::from_secs(60 * 60);
/// What a caller is told to wait if a registry that limits it does not say.
const RATE_LIMIT_WAIT: Duration = Duration::from_secs(60);
/// How long an image that a create pulled stays at least.
const LIFETIME: u64 = 14 * DAY;
// Both are for each project.
const MAX_PULLS_AT_ONCE: usize = 8;
const MAX_PULLED_IMAGES: usize = 500;

/// The way out for requests that the server makes on a project's behalf.
#[async_trait]
pub trait ProjectEgress: Debug + Send + Sync {
    /// It vets every address against the project's ceiling and the operator's rules.
    async fn fetcher(&self, project: &ProjectId) -> Result<Fetcher>;
}

/// Callers share a pull only if all of this is equal, so none gains or loses by another's login.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct PullJob {
    project: ProjectId,
    reference: Reference,
    login: Option<Login>,
    /// A create takes the image that the project has, and names a new one only for a time.
    for_create: bool,
}

#[derive(Debug)]
struct PullState {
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

#[derive(Debug, new)]
pub struct ImagePuller {
    store: Store,
    volumes: Arc<dyn VolumeStore>,
    egress: Arc<dyn ProjectEgress>,
    disk: Arc<HostDisk>,
    images: Arc<Images>,
    logins: Arc<RegistryLogins>,
    unpacker: Arc<ImageUnpacker>,
    #[new(default)]
    under_way: Mutex<HashMap<PullJob, watch::Receiver<PullState>>>,
}

impl ImagePuller {
    /// Pulls only a name that begins with its registry. A mistyped one must not fetch a stranger's image.
    pub async fn machine_of_image(self: &Arc<Self>, project: &ProjectId, text: &str) -> Result<Machine> {
        let (name, _) = split(text);
        let image = match self.images.find_image(project, text).await? {
            Some(image) => image,
            None if Reference::names_a_registry(name) => {
                self.pull_for_create(project, Reference::parse("image", text)?).await?
            }
            None => return Err(missing_image(text).into()),
        };
        Ok(machine_of(&image, Some(name), aliases::runtime_of(name)))
    }

    /// Asks the registry anew, and keeps the image until it is removed.
    pub async fn pull_anew(self: &Arc<Self>, project: ProjectRecord, request: PullRequest) -> Result<Image> {
        let reference = Reference::parse("reference", request.reference.trim())?;
        request.login.iter().try_for_each(Login::check)?;
        let job = PullJob { project: project.id, reference, login: request.login, for_create: false };
        let (pulled, image) = self.await_pull(job).await?;
        Ok(describe_pull(pulled, image))
    }

    pub fn pulls(&self, project: &ProjectRecord) -> Vec<Pull> {
        let pulls = lock(&self.under_way);
        let own = pulls.iter().filter(|(job, _)| job.project == project.id);
        own.map(|(_, state)| state.borrow().progress.clone()).collect()
    }

    async fn pull_for_create(
        self: &Arc<Self>,
        project: &ProjectId,
        reference: Reference,
    ) -> Result<ImageRecord> {
        let late = Code::ImageNotReady
            .because(format_args!("The `image` '{reference}' is still being pulled. Try again later."));
        let job = PullJob { project: project.clone(), reference, login: None, for_create: true };
        Ok(timeout(CREATE_TIMEOUT, self.await_pull(job)).await.or(Err(late))??.1)
    }

    async fn await_pull(self: &Arc<Self>, job: PullJob) -> Result<Pulled> {
        let mut state = self.join_or_start(job)?;
        let ended = state.wait_for(|state| state.outcome.is_some()).await.during("pull the image")?;
        Ok(ended.outcome.clone().expect("this is what was waited for")?)
    }

    fn join_or_start(self: &Arc<Self>, job: PullJob) -> Result<watch::Receiver<PullState>> {
        let mut pulls = lock(&self.under_way);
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
        let (news, state) = watch::channel(PullState { progress, outcome: None });
        pulls.insert(job.clone(), state.clone());
        let this = Arc::clone(self);
        // It is not among the operations that a stop waits for: a download that is cut off leaves nothing.
        tokio::spawn(async move {
            let outcome = this.pull(&job, &news).await.map_err(ApiError::from);
            lock(&this.under_way).remove(&job);
            news.send_modify(|state| state.outcome = Some(outcome));
        });
        Ok(state)
    }

    async fn pull(&self, job: &PullJob, news: &watch::Sender<PullState>) -> Result<Pulled> {
        match self.images.pulled_image(&job.project, &job.reference).await? {
            Some(pulled) if job.for_create => return Ok(pulled),
            None if self.store.pulled_images(&job.project).await?.len() >= MAX_PULLED_IMAGES => {
                let advice = "Remove some with `forkyard image rm`";
                let message =
                    format_args!("A project has at most {MAX_PULLED_IMAGES} pulled images. {advice}.");
                return refuse(Code::ImagePullFailed, message);
            }
            _ => self.disk.admit().await?,
        }
        let remote = self.find_remote(job).await?;
        let archive = remote.archive();
        if let Some(image) = self.images.usable_image(&job.project, archive.digest()).await?
            && let Ok(_using) = self.images.use_image(&image.id).await
            && !self.volumes.has_lost(&image).await?
        {
            return self.record_pull(job, image).await;
        }

        // Even if another project has this image: only fetching every layer shows a right to them.
        news.send_modify(|state| state.progress.size_bytes = archive.size());
        let layers = remote.download().map_err(|error| job.refusal(&error)).inspect_ok(|chunk| {
            news.send_modify(|state| state.progress.downloaded_bytes += chunk.len() as u64);
        });
        let file = timeout(DOWNLOAD_TIMEOUT, self.disk.spool(layers)).await;
        let mut file = file.map_err(|_| job.refusal(&ImageError::Timeout))??;
        let _naming = self.images.lock_digest(archive.digest()).await;
        let image = match self.unpacker.known_image(archive, &mut file).await? {
            Some(image) => image,
            None => self.unpacker.unpack_for(&job.project, archive, file).await?,
        };
        self.record_pull(job, image).await
    }

    async fn find_remote(&self, job: &PullJob) -> Result<Remote<Vetted>> {
        let (login, expires_at) = match &job.login {
            Some(login) => (Some(login.clone()), None),
            None => self.logins.login(&job.project, job.reference.registry()).await?.unzip(),
        };
        let transport = Vetted(self.egress.fetcher(&job.project).await?.requiring_tls());
        let remote = timeout(MANIFEST_TIMEOUT, Remote::find(transport, job.reference.clone(), login)).await;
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

    async fn record_pull(&self, job: &PullJob, image: ImageRecord) -> Result<Pulled> {
        // An explicit pull may have ended meanwhile, whose name must not gain an expiry.
        if job.for_create
            && let Some(pulled) = self.images.pulled_image(&job.project, &job.reference).await?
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

impl PullJob {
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
