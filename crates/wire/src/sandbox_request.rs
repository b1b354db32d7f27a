//! The body that creates, forks or updates a sandbox.

use std::collections::BTreeMap;
use std::fmt;

use forkyard_model::check::{self, Checked, require};
use forkyard_model::{
    ApiError, Base, Checkout, DEFAULT_IMAGE, Engine, GitCheckout, KeepLastSnapshots, Mount, PolicyRequest,
    ResourceSpec, SandboxPatch, SandboxSpec, ServiceSpec, SnapshotId, check_expiration, check_idle_pause,
    check_name, check_ports, check_services,
};
use serde::Deserialize;
use serde_json::Value;
use utoipa::ToSchema;

const MAX_TAGS: usize = 5;
const MAX_TAG_KEY_BYTES: usize = 128;
const MAX_TAG_VALUE_BYTES: usize = 256;
const MAX_SECRETS: usize = 64;
const MAX_FAILOVER_REGIONS: usize = 32;
const MAX_SOURCE_FIELD_BYTES: usize = 8192;
/// These would collide with routes.
const RESERVED_NAMES: [&str; 3] = ["sessions", "snapshots", "drives"];

/// What a [`SandboxRequest`] is sent to do. Each takes most of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Purpose {
    Create,
    Fork,
    Update,
}

#[derive(Clone, Default, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SandboxRequest {
    pub project_id: Option<String>,
    pub name: Option<String>,
    pub runtime: Option<String>,
    pub image: Option<String>,
    pub architecture: Option<String>,
    pub source: Option<Source>,
    /// Only in an update: the snapshot that the next session starts from.
    pub current_snapshot_id: Option<SnapshotId>,

    pub persistent: Option<bool>,
    pub timeout: Option<u64>,
    pub resources: Option<Resources>,
    pub env: Option<BTreeMap<String, String>>,
    pub tags: Option<BTreeMap<String, String>>,
    /// Drives by the path at which they appear. A fork does not inherit them.
    pub mounts: Option<BTreeMap<String, Mount>>,
    pub network_policy: Option<PolicyRequest>,
    pub snapshot_expiration: Option<u64>,
    /// Null lifts the limit.
    #[serde(default, with = "serde_with::rust::double_option")]
    pub keep_last_snapshots: Option<Option<KeepLastSnapshots>>,
    /// Stored and echoed, like the next two.
    pub region: Option<String>,
    pub failover_regions: Option<Vec<String>>,
    pub expiry_notification_lead_time: Option<u64>,

    /// By default the project's, or a fork's source's. After an update it applies from the next session.
    #[serde(rename = "__engine")]
    pub engine: Option<Engine>,
    /// Only in a fork: take the running session's disk as it is now.
    #[serde(rename = "__live")]
    pub live: Option<bool>,
    /// In a fork, true takes the running source's processes along. False starts from a snapshot's files alone,
    /// though it has memory. Forks repeat their source's random numbers until they seed them anew.
    #[serde(rename = "__memory")]
    pub memory: Option<bool>,
    /// Pause it once nothing has used it for this long. 0 for never; by default the project's.
    #[serde(rename = "__idlePause")]
    pub idle_pause: Option<u64>,
    /// Commands that start with every session, and again whenever they end.
    #[serde(rename = "__services")]
    pub services: Option<Vec<ServiceSpec>>,
    /// Let a visitor of one of its previews resume it.
    #[serde(rename = "__wake")]
    pub wake: Option<bool>,
    /// The names of the project's secrets that the gateway adds to this sandbox's requests.
    #[serde(rename = "__secrets")]
    pub secrets: Option<Vec<String>>,
    /// Each gets a preview that anyone with its address can open.
    pub ports: Option<Vec<u16>>,
    /// Each gets a preview that only a link opens, whether or not it is also in `ports`.
    #[serde(rename = "__privatePorts")]
    pub private_ports: Option<Vec<u16>>,
    /// Refused unless empty, like the next.
    pub network_id: Option<String>,
    pub credentials: Option<BTreeMap<String, Value>>,
}

#[derive(Clone, Copy, Debug, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Resources {
    pub vcpus: Option<u32>,
    /// In MiB. It follows from `vcpus`.
    pub memory: Option<u64>,
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(tag = "type", rename_all = "lowercase", deny_unknown_fields)]
pub enum Source {
    Git(GitSource),
    Tarball {
        url: String,
    },
    Snapshot {
        #[serde(rename = "snapshotId")]
        snapshot_id: SnapshotId,
    },
}

#[derive(Clone, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct GitSource {
    pub url: String,
    pub depth: Option<u32>,
    /// A branch, a tag or a commit.
    pub revision: Option<String>,
    pub username: Option<String>,
    pub password: Option<String>,
}

impl SandboxRequest {
    pub fn into_spec(mut self) -> Result<SandboxSpec, ApiError> {
        self.check(Purpose::Create)?;
        let base = match (&self.source, self.runtime.take()) {
            (Some(Source::Snapshot { snapshot_id }), _) => Base::Snapshot(snapshot_id.clone()),
            (_, Some(runtime)) => Base::Runtime(runtime),
            _ => Base::Image(self.image.take().unwrap_or_else(|| DEFAULT_IMAGE.to_owned())),
        };
        let checkout = match self.source.take() {
            Some(Source::Git(GitSource { url, depth, revision, username, password })) => {
                Some(Checkout::Git(GitCheckout { url, depth, revision, username, password }))
            }
            Some(Source::Tarball { url }) => Some(Checkout::Tarball { url }),
            Some(Source::Snapshot { .. }) | None => None,
        };
        Ok(SandboxSpec {
            name: self.name.take(),
            base,
            checkout,
            memory: self.memory,
            patch: self.into_patch(),
        })
    }

    /// The changes that an update asks for, and the snapshot that it makes current.
    pub fn into_update(mut self) -> Result<(SandboxPatch, Option<SnapshotId>), ApiError> {
        self.check(Purpose::Update)?;
        let snapshot = self.current_snapshot_id.take();
        Ok((self.into_patch(), snapshot))
    }

    pub(crate) fn into_patch(self) -> SandboxPatch {
        SandboxPatch {
            persistent: self.persistent,
            timeout: self.timeout,
            engine: self.engine,
            resources: self
                .resources
                .map(|Resources { vcpus, memory }| ResourceSpec { vcpus, memory_mib: memory }),
            env: self.env,
            tags: self.tags,
            mounts: self.mounts,
            policy: self.network_policy,
            secrets: self.secrets,
            ports: self.ports,
            private_ports: self.private_ports,
            snapshot_expiration: self.snapshot_expiration,
            keep_last_snapshots: self.keep_last_snapshots,
            region: self.region,
            failover_regions: self.failover_regions,
            expiry_notification_lead_time: self.expiry_notification_lead_time,
            idle_pause: self.idle_pause,
            services: self.services,
            wake: self.wake,
        }
    }

    /// Checks all that can be checked without knowing the server's settings.
    pub(crate) fn check(&self, purpose: Purpose) -> Result<(), ApiError> {
        self.check_fields_belong(purpose)?;
        self.check_supported()?;
        self.name.iter().try_for_each(|name| check_sandbox_name(name))?;
        require(self.runtime.is_none() || self.image.is_none(), "runtime", "give it or `image`, not both")?;
        self.image.iter().try_for_each(|image| check::check_image_name("image", image))?;
        self.runtime.iter().try_for_each(|runtime| check::check_image_name("runtime", runtime))?;
        self.source.iter().try_for_each(|source| self.check_source(source))?;
        self.env.iter().try_for_each(check::environment)?;
        self.tags.iter().try_for_each(check_tags)?;
        check_ports("ports", self.ports.as_deref())?;
        check_ports("__privatePorts", self.private_ports.as_deref())?;
        let secrets = self.secrets.as_deref().unwrap_or_default();
        require(
            secrets.len() <= MAX_SECRETS,
            "__secrets",
            format_args!("there are more than {MAX_SECRETS}"),
        )?;
        secrets.iter().try_for_each(|name| check_name("__secrets", name))?;
        check_idle_pause("__idlePause", self.idle_pause)?;
        check_services(self.services.as_deref().unwrap_or_default())?;
        check_expiration("snapshotExpiration", self.snapshot_expiration)?;
        self.keep_last_snapshots.iter().flatten().try_for_each(KeepLastSnapshots::check)?;
        self.region.iter().try_for_each(|region| check_name("region", region))?;
        let failover = self.failover_regions.as_deref().unwrap_or_default();
        require(failover.len() <= MAX_FAILOVER_REGIONS, "failoverRegions", "there are too many")?;
        failover.iter().try_for_each(|region| check_name("failoverRegions", region))?;
        check::within("expiryNotificationLeadTime", self.expiry_notification_lead_time, 60_000..=3_600_000)
    }

    fn check_fields_belong(&self, purpose: Purpose) -> Checked {
        use Purpose::{Create, Fork, Update};
        let fields: [(&str, bool, &[Purpose]); 7] = [
            // A fork has taken this one out already.
            ("__live", self.live == Some(true), &[]),
            ("__memory", self.memory.is_some(), &[Create, Fork]),
            ("name", self.name.is_some(), &[Create, Fork]),
            ("image", self.image.is_some(), &[Create, Fork]),
            ("runtime", self.runtime.is_some(), &[Create]),
            ("source", self.source.is_some(), &[Create]),
            ("currentSnapshotId", self.current_snapshot_id.is_some(), &[Update]),
        ];
        fields.into_iter().try_for_each(|(field, given, purposes)| {
            require(!given || purposes.contains(&purpose), field, "this request does not take it")
        })
    }

    fn check_supported(&self) -> Checked {
        let host = if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" };
        let foreign = self.architecture.as_ref().is_some_and(|given| given != host);
        let credentials = self.credentials.iter().flat_map(BTreeMap::values).any(|wanted| wanted != false);
        let fields = [
            ("networkId", self.network_id.is_some(), "it selects a network that Vercel hosts"),
            ("credentials", credentials, "it selects credentials that Vercel holds"),
            ("architecture", foreign, "sandboxes have the host's architecture"),
        ];
        match fields.into_iter().find(|(_, asked, _)| *asked) {
            Some((field, _, reason)) => Err(ApiError::unsupported(field, reason)),
            None => Ok(()),
        }
    }

    fn check_source(&self, source: &Source) -> Checked {
        match source {
            Source::Git(git) => git.check(),
            Source::Tarball { url } => check::text("source.url", url, MAX_SOURCE_FIELD_BYTES),
            Source::Snapshot { .. } => {
                let problem = "a snapshot brings its own";
                require(self.runtime.is_none(), "runtime", problem)?;
                require(self.image.is_none(), "image", problem)
            }
        }
    }
}

impl GitSource {
    fn check(&self) -> Checked {
        check::text("source.url", &self.url, MAX_SOURCE_FIELD_BYTES)?;
        require(self.depth != Some(0), "source.depth", "it must be at least 1")?;
        let fields =
            [("revision", &self.revision), ("username", &self.username), ("password", &self.password)];
        for (field, text) in fields {
            let text = text.as_deref().unwrap_or_default();
            check::text(format_args!("source.{field}"), text, MAX_SOURCE_FIELD_BYTES)?;
        }
        Ok(())
    }
}

pub(crate) fn check_sandbox_name(name: &str) -> Checked {
    check_name("name", name)?;
    require(!RESERVED_NAMES.contains(&name), "name", format_args!("'{name}' is reserved"))
}

fn check_tags(tags: &BTreeMap<String, String>) -> Checked {
    require(tags.len() <= MAX_TAGS, "tags", format_args!("there are more than {MAX_TAGS}"))?;
    tags.iter().try_for_each(|(key, value)| {
        require(!key.is_empty(), "tags", "a key is empty")?;
        check::text("tags", key, MAX_TAG_KEY_BYTES)?;
        check::text(format_args!("tags.{key}"), value, MAX_TAG_VALUE_BYTES)
    })
}

// Environment values, passwords and signed URLs must reach no log.
impl fmt::Debug for SandboxRequest {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("SandboxRequest").field("name", &self.name).finish_non_exhaustive()
    }
}

impl fmt::Debug for Source {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("Source").finish_non_exhaustive()
    }
}

impl fmt::Debug for GitSource {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("GitSource").finish_non_exhaustive()
    }
}
