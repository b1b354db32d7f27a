//! From root, through the keeper, to a server with no privileges: what `serve` and the commands that act
//! in its stead share.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use anyhow::{Context, anyhow, ensure};
use forkyard_cluster::ClusterAccess;
use forkyard_keeper::{Executables, KeeperConfig, SpawnedKeeper};
use forkyard_storage::{DataDirectory, OpenMode, damage};
use tokio::runtime::{self, Runtime};

use super::data_dir::{
    FormatFile, admin_key, check_format, check_kind, check_parts, refusal, remove_empty_pools,
};
use super::settings::Settings;
use super::traces::Telemetry;
use super::wiring::{self, Assembly, ServiceConfig, release_host, release_idle_host};

const EXECUTABLES: Executables = Executables {
    keeper: include_bytes!(concat!(env!("STATIC_EXECUTABLES"), "/forkyard-keeper")),
    agent: include_bytes!(concat!(env!("STATIC_EXECUTABLES"), "/forkyard-agent")),
};

pub struct Started<T> {
    pub runtime: Runtime,
    pub config: ServiceConfig,
    pub assembly: Assembly,
    /// In a cluster.
    pub link_seed: Option<[u8; 32]>,
    pub secrets: T,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StartPurpose {
    Run,
    /// If the records are corrupt, the sandboxes are halted all the same, and the error is [`Halted`].
    Down,
    Repair {
        delete_unknown: bool,
    },
}

/// Why the sandboxes were halted and not stopped.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Halted(pub String);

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

fn spawn(settings: &Settings, data_dir: &Path) -> anyhow::Result<SpawnedKeeper> {
    let (host_reserve, engines) = (settings.host_reserve, settings.engines.engines()?);
    let config = KeeperConfig { host_reserve, engines, ceilings: settings.ceilings() };
    Ok(forkyard_keeper::spawn(data_dir, config, EXECUTABLES)?)
}

/// The directories of PostgreSQL's Unix sockets. A single server needs them too while it moves to a cluster.
fn database_sockets(
    settings: &Settings,
    config: &ServiceConfig,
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
    config: ServiceConfig,
    link: Option<SocketAddr>,
    purpose: StartPurpose,
    read_secrets: impl FnOnce(&ServiceConfig) -> anyhow::Result<T>,
) -> anyhow::Result<Started<T>> {
    let data_dir = std::path::absolute(&settings.data_dir)?;
    check_format(&data_dir)?;
    check_kind(&data_dir, link.is_some())?;
    let mode = match purpose {
        StartPurpose::Repair { delete_unknown } => {
            remove_empty_pools(&data_dir).map(|()| OpenMode::Repair { delete_unknown })?
        }
        StartPurpose::Run | StartPurpose::Down => {
            check_parts(&data_dir, link.is_some()).map(|()| OpenMode::Check)?
        }
    };
    let witness = forkyard_keeper::lock(&data_dir)?;
    let SpawnedKeeper { control: keeper, server_root } = spawn(settings, &data_dir)?;
    let telemetry = Telemetry::prepare(settings.otlp_endpoint.as_ref(), &config.gateway);
    let secrets = read_secrets(&config)?;
    let access = link.map(|_| settings.cluster.access(&config.gateway)).transpose()?;
    let cluster_key = access.as_ref().map(|access| &access.key);
    let link_seed = cluster_key.map(|key| key.link_seed());
    let format = FormatFile::open(&data_dir).context("could not write the format version")?;
    let admin_key = admin_key(&data_dir, cluster_key).context("could not prepare the first key")?;
    // This reads the cgroup's limit, which the server's own root does not show.
    let workers = std::thread::available_parallelism().map_or(1, usize::from);
    let sockets = database_sockets(settings, &config, access.as_ref())?;
    let directory = forkyard_keeper::confine_server(&data_dir, server_root, &sockets)?;

    telemetry.start();
    let runtime = runtime::Builder::new_multi_thread().worker_threads(workers).enable_all().build()?;
    let node = access.zip(link.map(|address| settings.cluster.node(address)));
    let data = DataDirectory { directory, witness, mode };
    let assembly = runtime.block_on(async {
        let assembly = match wiring::open(&config, node, data, keeper.try_clone()?).await {
            Ok(assembly) => assembly,
            Err(error) => return Err(give_up(error, purpose, &data_dir, keeper).await),
        };
        format.raise().context("could not write the format version")?;
        if let Some(key) = admin_key {
            assembly.services.tenancy.keys.adopt_admin_key(key.trim()).await?;
        }
        anyhow::Ok(assembly)
    })?;
    Ok(Started { runtime, config, assembly, link_seed, secrets })
}

async fn give_up(
    error: forkyard_common::Error,
    purpose: StartPurpose,
    data_dir: &Path,
    keeper: OwnedFd,
) -> anyhow::Error {
    let Some(problem) = damage(&error) else { return error.into() };
    if purpose == StartPurpose::Down && error.is_corruption() {
        return release_host(keeper).await.map_or_else(Into::into, |()| Halted(problem).into());
    }
    if let Err(error) = release_idle_host(keeper).await {
        tracing::error!("{}", error.chain());
    }
    anyhow!(refusal(data_dir, problem))
}
