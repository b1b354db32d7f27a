//! Starting a guest, whether for a session or in advance of one.

use std::collections::BTreeMap;
use std::sync::Arc;

use derive_new::new;
use forkyard_common::{During, Records, Result, fail_point, log_failure};
use forkyard_model::{Engine, ImageId, PreviewOrigin, SessionId};
use forkyard_protocol::Slot;
use forkyard_protocol::agent::Boot;
use forkyard_protocol::keeper::{Launch, Limits, VolumeKind};
use forkyard_runtime::{AgentClient, KeeperClient, driver_of, volume};
use forkyard_storage::{default_user, runtime_directory};
use forkyard_store::{ImageRecord, Machine, SessionRecord, Store};

use crate::limits::SandboxLimits;

const RUNTIME_LAYOUT: &str = "legacy";
const FALLBACK_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
/// Vite refuses a `Host` that it was not told of, and projects tell it only of Vercel's.
const VITE_HOSTS_VARIABLE: &str = "__VITE_ADDITIONAL_SERVER_ALLOWED_HOSTS";
const TRUST_STORE: &str = "/etc/ssl/certs/ca-certificates.crt";
/// Read by programs that would otherwise trust only a bundle of their own.
const TRUST_STORE_VARIABLES: [&str; 10] = [
    "AWS_CA_BUNDLE",
    "CARGO_HTTP_CAINFO",
    "CURL_CA_BUNDLE",
    "GIT_SSL_CAINFO",
    "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH",
    "NODE_EXTRA_CA_CERTS",
    "NPM_CONFIG_CAFILE",
    "PIP_CERT",
    "REQUESTS_CA_BUNDLE",
    "SSL_CERT_FILE",
];

/// All that two guests with empty disks and no drives can differ in, until they are given to a session.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GuestShape {
    pub image: ImageId,
    pub runtime: Option<String>,
    pub engine: Engine,
    pub vcpus: u32,
}

impl GuestShape {
    pub fn of(machine: &Machine, engine: Engine, vcpus: u32) -> Self {
        Self { image: machine.image.clone(), runtime: machine.runtime.clone(), engine, vcpus }
    }
}

#[derive(Debug, new)]
pub struct Launcher {
    store: Store,
    keeper: Arc<KeeperClient>,
    limits: SandboxLimits,
    disk_limit: u64,
    max_processes: u32,
    origin: PreviewOrigin,
    extra_certificates: Vec<String>,
}

impl Launcher {
    /// The launch of a guest with an empty disk, named after `session`, and no drives.
    pub fn launch_plan(&self, shape: &GuestShape, session: &SessionId, slot: Slot) -> Launch {
        Launch {
            slot,
            kernel: driver_of(shape.engine).kernel(),
            image: volume(&shape.image),
            disk: volume(session),
            from: None,
            quota: self.disk_limit,
            limits: self.limits_of(shape.vcpus),
            mounts: Vec::new(),
            tenant: None,
            restores: false,
        }
    }

    pub fn limits_of(&self, vcpus: u32) -> Limits {
        Limits { vcpus, memory_bytes: self.limits.memory_of(vcpus), processes: self.max_processes }
    }

    /// The agent takes no command until it has been booted.
    pub async fn launch(&self, plan: Launch) -> Result<AgentClient> {
        let socket = self.keeper.launch(plan).await;
        fail_point("boot-after-launch");
        AgentClient::new(socket?).await.during("reach the new sandbox")
    }

    /// One that will not go is left for the next start-up to sweep.
    pub async fn delete_disk(&self, session: &SessionId) {
        log_failure(self.keeper.delete(VolumeKind::Disk, volume(session)).await);
    }

    /// What the agent needs to ready a session's guest. `env` is the sandbox's own.
    pub async fn boot_plan(&self, session: &SessionRecord, env: BTreeMap<String, String>) -> Result<Boot> {
        let machine = &session.machine;
        let first = self.first_boot(machine, self.store.image_record(&machine.image).await?, env);
        let writable = session.drives.iter().filter(|drive| drive.is_writable());
        Ok(Boot {
            layout: first.layout.filter(|_| session.source_snapshot.is_none()),
            drives: writable.map(|drive| drive.mount.path.to_string()).collect(),
            ..first
        })
    }

    /// The same for an empty disk and no drives.
    pub fn first_boot(&self, machine: &Machine, image: ImageRecord, env: BTreeMap<String, String>) -> Boot {
        let runtime = machine.runtime.as_deref();
        let preview_hosts = (VITE_HOSTS_VARIABLE.to_owned(), format!(".{}", self.origin.domain));
        Boot {
            layout: runtime.map(|_| RUNTIME_LAYOUT.to_owned()),
            user: default_user(machine, &image),
            cwd: machine.cwd.clone(),
            env: platform_environment(image.env, runtime)
                .into_iter()
                .chain([preview_hosts])
                .chain(env)
                .collect(),
            certificates: self.extra_certificates.clone(),
            gateway_certificate: machine.authority.as_ref().map(|authority| authority.certificate.clone()),
            drives: Vec::new(),
        }
    }
}

/// Lays the platform's variables over the image's.
fn platform_environment(
    mut env: BTreeMap<String, String>,
    runtime: Option<&str>,
) -> BTreeMap<String, String> {
    let directory = runtime.and_then(runtime_directory);
    let front = directory.map(|directory| format!("/vercel/runtimes/{directory}/bin:")).unwrap_or_default();
    let path = format!("{front}{}:/vercel/bin", env.get("PATH").map_or(FALLBACK_PATH, String::as_str));
    env.insert("PATH".to_owned(), path);
    env.insert("NODE_USE_SYSTEM_CA".to_owned(), "1".to_owned());
    env.extend(TRUST_STORE_VARIABLES.map(|name| (name.to_owned(), TRUST_STORE.to_owned())));
    env
}
