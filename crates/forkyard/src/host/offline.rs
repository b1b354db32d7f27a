//! The commands that root runs in a server's stead, on its data directory.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use forkyard_cli::{Reporter, notice};
use forkyard_storage::damage;
use forkyard_wire::SetAsideList;
use serde_json::json;
use tokio::runtime::Runtime;

use super::data_dir::{check_format, check_kind, check_parts, require_existing};
use super::settings::Settings;
use super::start::{Halted, StartPurpose, Started, require_root, spawn_keeper, start};
use super::wiring::{self, Assembly};

const HALTED: &str = "Forkyard is down. Its sandboxes were halted, and their disks are kept as they were.";

pub fn down(settings: &Settings, reporter: Reporter) -> anyhow::Result<()> {
    end_server("down", settings, settings.cluster.is_cluster()?)?;
    match stop_sandboxes(settings) {
        Ok(stopped) => reporter.result(
            &json!({ "stopped": stopped }),
            format_args!("Forkyard is down. Sandboxes stopped: {stopped}."),
        ),
        Err(error) => {
            let Halted(problem) = error.downcast()?;
            let advice = "Restore the directory from a backup, or run `forkyard repair`.";
            notice("warning", format_args!("{problem}. {advice}"));
            reporter.result(&json!({ "halted": true }), HALTED)
        }
    }
}

fn stop_sandboxes(settings: &Settings) -> anyhow::Result<usize> {
    let Started { runtime, assembly: Assembly { base, deployment, .. }, .. } =
        start_alike(settings, StartPurpose::Down)?;
    runtime.block_on(async {
        let stopped = deployment.drain(Duration::ZERO).await;
        // A single server tries a failed stop again at its next start. A node that has left cannot.
        if stopped.is_ok() || base.host.node().is_none() {
            deployment.leave().await?;
            base.keeper.release().await?;
        }
        stopped.map_err(|error| damage(&error).map_or_else(|| error.into(), |problem| Halted(problem).into()))
    })
}

/// Needs no records: neither a single server's, nor a cluster's database and bucket.
pub fn abandon(settings: &Settings, reporter: Reporter) -> anyhow::Result<()> {
    require_directory("down", settings)?;
    let data_dir = std::path::absolute(&settings.data_dir)?;
    forkyard_keeper::end_server(&data_dir)?;
    forkyard_keeper::lock(&data_dir)?;
    let keeper = spawn_keeper(settings, &data_dir)?;
    Runtime::new()?.block_on(wiring::release_host(keeper))?;
    reporter.result(&json!({ "halted": true }), HALTED)
}

pub fn repair(settings: &Settings, delete_unknown: bool, reporter: Reporter) -> anyhow::Result<()> {
    require_directory("repair", settings)?;
    let Started { runtime, assembly, .. } = start_alike(settings, StartPurpose::Repair { delete_unknown })?;
    let volumes = runtime.block_on(assembly.services.storage.set_aside.list());
    // As in `serve`: the sandboxes run on.
    std::mem::forget(runtime);
    let list = SetAsideList { volumes: volumes? };
    let next = "Start the server; `forkyard pool set-aside` then lists them.";
    reporter.result(
        &list,
        format_args!("The directory can be used. Volumes set aside: {}.\n{next}", list.volumes.len()),
    )
}

pub fn recover_key(settings: &Settings, reporter: Reporter) -> anyhow::Result<()> {
    require_directory("recover-key", settings)?;
    let Started { runtime, assembly, .. } = start_alike(settings, StartPurpose::Run)?;
    let reply = runtime.block_on(assembly.services.tenancy.keys.recover_operator_key());
    // As in `serve`: the sandboxes run on.
    std::mem::forget(runtime);
    let reply = reply?;
    reporter.result(&reply, &reply.token)
}

pub fn move_to_cluster(settings: &Settings, reporter: Reporter) -> anyhow::Result<()> {
    let config = settings.config(settings.listen, settings.listen)?;
    ensure!(
        settings.cluster.is_cluster()?,
        "name the cluster with --database-url, --bucket and --cluster-key"
    );
    end_server("move-to-cluster", settings, false)?;
    let Started { runtime, assembly, secrets: access, .. } =
        start(settings, config, None, StartPurpose::Run, |config| settings.cluster.access(&config.gateway))?;
    let moved = runtime.block_on(async {
        let moved = wiring::relocator(&assembly.base, &assembly.services).relocate(access).await?;
        assembly.base.keeper.release().await.map(|()| moved)
    });
    // After a failure, sandboxes that have not been stopped run on.
    std::mem::forget(runtime);
    let moved = moved?;
    let (layers, size, stopped) = (moved.layers, ByteSize(moved.stored_bytes), moved.stopped_sandboxes);
    let next = "Start its nodes, each with a new data directory. This server's keys open it.";
    reporter.result(
        &moved,
        format_args!("The cluster has the records, and {layers} layers of {size}. Sandboxes stopped: {stopped}.\n{next}"),
    )
}

/// Refuses first what it can, so that a mistake ends no server.
fn end_server(command: &str, settings: &Settings, is_node: bool) -> anyhow::Result<()> {
    require_directory(command, settings)?;
    check_kind(&settings.data_dir, is_node)?;
    check_parts(&settings.data_dir, is_node)?;
    Ok(forkyard_keeper::end_server(&settings.data_dir)?)
}

fn require_directory(command: &str, settings: &Settings) -> anyhow::Result<()> {
    require_root(command)?;
    require_existing(&settings.data_dir)?;
    check_format(&settings.data_dir)
}

/// As `serve` would, but with no listener.
fn start_alike(settings: &Settings, purpose: StartPurpose) -> anyhow::Result<Started<()>> {
    let link = settings.cluster.is_cluster()?.then(|| settings.cluster.listen()).transpose()?;
    start(settings, settings.config(settings.listen, settings.listen)?, link, purpose, |_| Ok(()))
}
