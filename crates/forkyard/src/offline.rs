//! The commands that root runs in a server's stead, on its data directory.

use std::time::Duration;

use anyhow::ensure;
use bytesize::ByteSize;
use serde_json::json;
use tokio::runtime::Runtime;

use crate::data_dir::{check_format, check_kind, require_existing};
use crate::report::Report;
use crate::settings::Settings;
use crate::start::{Started, require_root, spawn_keeper, start};

pub fn down(settings: &Settings, report: Report) -> anyhow::Result<()> {
    end_server("down", settings, settings.cluster.is_cluster()?)?;
    let Started { runtime, control, .. } = start_alike(settings)?;
    let stopped = runtime.block_on(async {
        let stopped = control.drain(Duration::ZERO).await;
        // A single server tries a failed stop again at its next start. A node that has left cannot.
        if stopped.is_ok() || control.node().is_none() {
            control.leave().await?;
        }
        stopped
    })?;
    report.result(
        &json!({ "stopped": stopped }),
        format_args!("Forkyard is down. Sandboxes stopped: {stopped}."),
    )
}

/// Needs neither the cluster's database nor its bucket.
pub fn abandon(settings: &Settings, report: Report) -> anyhow::Result<()> {
    end_server("down", settings, true)?;
    let keeper = spawn_keeper(settings, &std::path::absolute(&settings.data_dir)?)?;
    Runtime::new()?.block_on(forkyard_control::release_host(keeper))?;
    report.result(&json!({}), "Forkyard is down. The node's sandboxes were ended unsaved.")
}

pub fn recover_key(settings: &Settings, report: Report) -> anyhow::Result<()> {
    require_root("recover-key")?;
    require_existing(&settings.data_dir)?;
    let Started { runtime, control, .. } = start_alike(settings)?;
    let reply = runtime.block_on(control.recover_operator_key());
    // As in `serve`: the sandboxes run on.
    std::mem::forget(runtime);
    let reply = reply?;
    report.result(&reply, &reply.token)
}

pub fn move_to_cluster(settings: &Settings, report: Report) -> anyhow::Result<()> {
    let config = settings.control(settings.listen, settings.listen)?;
    ensure!(
        settings.cluster.is_cluster()?,
        "name the cluster with --database-url, --bucket and --cluster-key"
    );
    end_server("move-to-cluster", settings, false)?;
    let Started { runtime, control, secrets: access, .. } =
        start(settings, config, None, |config| settings.cluster.access(&config.gateway))?;
    let moved = runtime.block_on(async {
        let moved = control.relocate(access).await?;
        control.leave().await.map(|()| moved)
    });
    // After a failure, sandboxes that have not been stopped run on.
    std::mem::forget(runtime);
    let moved = moved?;
    let (layers, size, stopped) = (moved.layers, ByteSize(moved.stored_bytes), moved.stopped_sandboxes);
    let next = "Start its nodes, each with a new data directory. This server's keys open it.";
    report.result(
        &moved,
        format_args!("The cluster has the records, and {layers} layers of {size}. Sandboxes stopped: {stopped}.\n{next}"),
    )
}

/// Refuses first what it can, so that a mistake ends no server.
fn end_server(command: &str, settings: &Settings, is_node: bool) -> anyhow::Result<()> {
    require_root(command)?;
    require_existing(&settings.data_dir)?;
    check_format(&settings.data_dir)?;
    check_kind(&settings.data_dir, is_node)?;
    Ok(forkyard_keeper::end_server(&settings.data_dir)?)
}

/// As `serve` would, but with no listener.
fn start_alike(settings: &Settings) -> anyhow::Result<Started<()>> {
    let link = settings.cluster.is_cluster()?.then(|| settings.cluster.listen()).transpose()?;
    start(settings, settings.control(settings.listen, settings.listen)?, link, |_| Ok(()))
}
