//! From root, through the keeper, to a server with no privileges: what `serve` and the commands that act
//! in its stead share.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, ensure};
use forkyard_control::{ClusterAccess, Config, Control};
use forkyard_keeper::Spawned;
use tokio::runtime::{self, Runtime};

use crate::data_dir::{admin_key, check_format, check_kind, mark_format};
use crate::settings::Settings;
use crate::traces::Telemetry;

static AGENT: &[u8] = include_bytes!(env!("AGENT_EXECUTABLE"));

pub struct Started<T> {
    pub runtime: Runtime,
    pub control: Arc<Control>,
    /// In a cluster.
    pub link_seed: Option<[u8; 32]>,
    pub secrets: T,
}

pub fn require_root(command: &str) -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "`forkyard {command}` must start as root; run it with sudo"
    );
    Ok(())
}

pub fn spawn_keeper(settings: &Settings, data_dir: &Path) -> anyhow::Result<OwnedFd> {
    Ok(spawn(settings, data_dir)?.control)
}

fn spawn(settings: &Settings, data_dir: &Path) -> anyhow::Result<Spawned> {
    let (host_reserve, engines) = (settings.host_reserve, settings.engines.engines()?);
    Ok(forkyard_keeper::spawn(forkyard_keeper::Config {
        data_dir: data_dir.to_owned(),
        host_reserve,
        engines,
        agent: AGENT,
    })?)
}

/// The directories of PostgreSQL's Unix sockets. A single server needs them too while it moves to a cluster.
fn database_sockets(
    settings: &Settings,
    config: &Config,
    access: Option<&ClusterAccess>,
) -> anyhow::Result<Vec<PathBuf>> {
    Ok(match access {
        Some(access) => access.database.socket_directories(),
        None if settings.cluster.is_cluster()? => {
            settings.cluster.access(&config.gateway)?.database.socket_directories()
        }
        None => Vec::new(),
    })
}

/// With `link`, it starts as the cluster's node at that address.
///
/// The order matters. The keeper is forked while there is one thread and no key in memory; the
/// files of keys belong to root; and privileges are gone before any thread starts or any record is read.
pub fn start<T>(
    settings: &Settings,
    config: Config,
    link: Option<SocketAddr>,
    read_secrets: impl FnOnce(&Config) -> anyhow::Result<T>,
) -> anyhow::Result<Started<T>> {
    let data_dir = std::path::absolute(&settings.data_dir)?;
    check_format(&data_dir)?;
    check_kind(&data_dir, link.is_some())?;
    let Spawned { control: keeper, server_root } = spawn(settings, &data_dir)?;
    let telemetry = Telemetry::prepare(settings.otlp_endpoint.as_ref(), &config.gateway);
    let secrets = read_secrets(&config)?;
    let access = link.map(|_| settings.cluster.access(&config.gateway)).transpose()?;
    let cluster_key = access.as_ref().map(|access| &access.key);
    let link_seed = cluster_key.map(|key| key.link_seed());
    mark_format(&data_dir).context("could not write the format version")?;
    let admin_key = admin_key(&data_dir, cluster_key).context("could not prepare the first key")?;
    // This reads the cgroup's limit, which the server's own root does not show.
    let workers = std::thread::available_parallelism().map_or(1, usize::from);
    let sockets = database_sockets(settings, &config, access.as_ref())?;
    let directory = forkyard_keeper::confine_server(&data_dir, server_root, &sockets)?;

    telemetry.start();
    let runtime = runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let node = access.zip(link.map(|address| settings.cluster.node(address)));
    let control = runtime.block_on(async {
        let control = Control::open(config, node, directory, keeper).await?;
        if let Some(key) = admin_key {
            control.adopt_admin_key(key.trim()).await?;
        }
        anyhow::Ok(control)
    })?;
    Ok(Started { runtime, control, link_seed, secrets })
}
