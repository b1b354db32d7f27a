//! Making the services, and handing each what it needs. This chooses between a single server's and a cluster's.
//!
//! The structs here only carry services from where they are made to where they are needed. No service sees one.

mod config;
mod deployment;
mod foundation;
mod inspect;
mod memory;
mod node;
mod sandbox;
mod services;
mod single;
mod storage;
mod tenancy;

use std::os::fd::OwnedFd;
use std::sync::Arc;

use forkyard_cluster::{ClusterAccess, NodeConfig};
use forkyard_common::Result;
use forkyard_runtime::KeeperClient;
use forkyard_storage::{DataDirectory, UsageWatch};

pub use self::config::ServiceConfig;
pub use self::deployment::{Assembly, Deployment};
pub use self::single::relocator;

/// Opens the records, and finishes or undoes whatever the last server left.
pub async fn open(
    config: &ServiceConfig,
    node: Option<(ClusterAccess, NodeConfig)>,
    data: DataDirectory,
    keeper: OwnedFd,
) -> Result<Assembly> {
    let keeper = Arc::new(KeeperClient::new(keeper)?);
    let assembly = match node {
        Some((access, node)) => node::open(config, data, keeper, access, node).await?,
        None => single::open(config, data, keeper).await?,
    };
    let base = &assembly.base;
    tokio::spawn(
        Arc::new(UsageWatch::new(
            base.store.clone(),
            base.keeper.clone(),
            base.host.clone(),
            base.shares.clone(),
            base.volume_limits.clone(),
            base.guests.clone(),
            base.output.clone(),
            base.directory.clone(),
        ))
        .run(),
    );
    Ok(assembly)
}

/// Halts every sandbox, saving none, and has the keeper give back all that it holds on the host.
pub async fn release_host(keeper: OwnedFd) -> Result<()> {
    KeeperClient::new(keeper)?.release().await
}

/// The same, unless a sandbox is running.
pub async fn release_idle_host(keeper: OwnedFd) -> Result<()> {
    let keeper = KeeperClient::new(keeper)?;
    if keeper.slots().await?.0.is_empty() { keeper.release().await } else { Ok(()) }
}
