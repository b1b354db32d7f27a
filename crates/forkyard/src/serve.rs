//! `forkyard serve` and `forkyard down`: from root, through the keeper, to a server with no privileges.

use std::io;
use std::net::TcpListener;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use forkyard_control::Control;
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};

use crate::data_dir::{admin_key, check_format, mark_format, require_existing};
use crate::report::Report;
use crate::settings::Settings;

static AGENT: &[u8] = include_bytes!(env!("AGENT_EXECUTABLE"));

/// How long a signal waits for operations under way. The next start finishes any that it cuts.
const GRACE: Duration = Duration::from_secs(5);

pub fn serve(settings: &Settings, report: Report) -> anyhow::Result<()> {
    require_root("serve")?;
    let listener = TcpListener::bind(settings.listen)
        .with_context(|| format!("could not listen on {}", settings.listen))?;
    listener.set_nonblocking(true)?;
    let url = format!("http://{}", listener.local_addr()?);

    let (runtime, control) = start(settings)?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let api = forkyard_server::serve(tokio::net::TcpListener::from_std(listener)?, Arc::clone(&control));
        report.result(&json!({ "url": url }), format_args!("Forkyard is listening on {url}"))?;
        tokio::select! {
            never = api => match never {},
            never = control.keep_tidy() => match never {},
            () = control.keeper_lost() => bail!("the keeper has died; the sandboxes run on, so start the server again"),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        let _ = tokio::time::timeout(GRACE, control.idle()).await;
        tracing::info!("the server has ended; `forkyard down` stops its sandboxes too");
        Ok(())
    });
    // Tearing the tasks down one by one would let some take the loss of others for a sandbox's death.
    std::mem::forget(runtime);
    outcome
}

pub fn down(settings: &Settings, report: Report) -> anyhow::Result<()> {
    require_root("down")?;
    let directory = &settings.data_dir;
    require_existing(directory)?;
    check_format(directory)?;
    forkyard_keeper::end_server(directory)?;
    let (runtime, control) = start(settings)?;
    let stopped = runtime.block_on(control.shut_down())?;
    report.result(
        &json!({ "stopped": stopped }),
        format_args!("Forkyard is down. Sandboxes stopped: {stopped}."),
    )
}

pub fn recover_key(settings: &Settings, report: Report) -> anyhow::Result<()> {
    require_root("recover-key")?;
    require_existing(&settings.data_dir)?;
    let (runtime, control) = start(settings)?;
    let reply = runtime.block_on(control.recover_operator_key());
    // As in `serve`: the sandboxes run on.
    std::mem::forget(runtime);
    let reply = reply?;
    report.result(&reply, &reply.token)
}

fn require_root(command: &str) -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "`forkyard {command}` must start as root; run it with sudo"
    );
    Ok(())
}

/// The order matters. The keeper is forked while there is one thread and no secret in memory; the
/// key's file belongs to root; and privileges are gone before any thread starts or any record is read.
fn start(settings: &Settings) -> anyhow::Result<(Runtime, Arc<Control>)> {
    let config = settings.control()?;
    let data_dir = std::path::absolute(&settings.data_dir)?;
    check_format(&data_dir)?;
    let keeper = forkyard_keeper::spawn(forkyard_keeper::Config {
        data_dir: data_dir.clone(),
        host_reserve: settings.host_reserve,
        agent: AGENT,
    })?;
    tracing_subscriber::fmt().with_writer(io::stderr).with_target(false).init();
    mark_format(&data_dir).context("could not write the format version")?;
    let admin_key = admin_key(&data_dir).context("could not prepare the first key")?;
    let directory = forkyard_keeper::confine_server(&data_dir)?;

    let runtime = Runtime::new()?;
    let control = runtime.block_on(async {
        let control = Control::open(config, directory, keeper).await?;
        if let Some(key) = admin_key {
            control.adopt_admin_key(key.trim()).await?;
        }
        anyhow::Ok(control)
    })?;
    Ok((runtime, control))
}
