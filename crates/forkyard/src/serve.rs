//! `forkyard serve` and `forkyard down`: from root, through the keeper, to a server with no privileges.

use std::io;
use std::net::{SocketAddr, TcpListener};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use forkyard_control::{Config, Control};
use forkyard_server::Listener;
use serde_json::json;
use tokio::runtime::Runtime;
use tokio::signal::unix::{SignalKind, signal};
use tracing_subscriber::filter::{LevelFilter, Targets};
use tracing_subscriber::prelude::*;

use crate::data_dir::{ADMIN_KEY_FILE, admin_key, check_format, mark_format, require_existing};
use crate::report::Report;
use crate::settings::Settings;
use crate::traces::Traces;

static AGENT: &[u8] = include_bytes!(env!("AGENT_EXECUTABLE"));

/// How long a signal waits for operations under way. The next start finishes any that it cuts.
const GRACE: Duration = Duration::from_secs(5);

pub fn serve(settings: &Settings, report: Report) -> anyhow::Result<()> {
    require_root("serve")?;
    let ingress = &settings.ingress;
    ingress.check()?;
    let (api, previews) = (bind(settings.listen)?, ingress.preview_listen.map(bind).transpose()?);
    let metrics = settings.metrics_listen.map(bind).transpose()?;
    let url = ingress.url(api.local_addr()?);
    let config = settings.control(api.local_addr()?, previews.as_ref().unwrap_or(&api).local_addr()?)?;

    let (runtime, control, tls) = start(settings, config, || ingress.read_tls())?;
    let outcome = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let listener = |socket, tls| tokio::net::TcpListener::from_std(socket).map(|socket| Listener { socket, tls });
        let previews = previews.map(|socket| listener(socket, tls.previews)).transpose()?;
        let metrics = metrics.map(|socket| listener(socket, None)).transpose()?;
        let api = forkyard_server::serve(listener(api, tls.api)?, previews, metrics, ingress.public_url(), Arc::clone(&control));
        control.start_webhooks().await?;
        report.result(&json!({ "url": url }), format_args!("Forkyard is listening on {url}"))?;
        let (address, key) = (ingress.public_url().unwrap_or(&url), settings.data_dir.join(ADMIN_KEY_FILE));
        tracing::info!("the dashboard is at {address}/dashboard/ and the first key is in {}", key.display());
        tokio::select! {
            never = api => match never {},
            never = control.keep_tidy() => match never {},
            never = control.keep_prepared() => match never {},
            never = control.keep_auditing() => match never {},
            () = control.keeper_lost() => bail!("the keeper has died; the sandboxes run on, so start the server again"),
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        let finish = async { tokio::join!(control.idle(), control.scrap_prepared(|_| true)) };
        let _ = tokio::time::timeout(GRACE, finish).await;
        tracing::info!("the server has ended; `forkyard down` stops its sandboxes too");
        Ok(())
    });
    let audited = runtime.block_on(control.close_audit());
    // Tearing the tasks down one by one would let some take the loss of others for a sandbox's death.
    std::mem::forget(runtime);
    outcome.and(audited.map_err(Into::into))
}

pub fn down(settings: &Settings, report: Report) -> anyhow::Result<()> {
    require_root("down")?;
    let directory = &settings.data_dir;
    require_existing(directory)?;
    check_format(directory)?;
    forkyard_keeper::end_server(directory)?;
    let config = settings.control(settings.listen, settings.listen)?;
    let (runtime, control, ()) = start(settings, config, || Ok(()))?;
    let stopped = runtime.block_on(control.shut_down())?;
    report.result(
        &json!({ "stopped": stopped }),
        format_args!("Forkyard is down. Sandboxes stopped: {stopped}."),
    )
}

pub fn recover_key(settings: &Settings, report: Report) -> anyhow::Result<()> {
    require_root("recover-key")?;
    require_existing(&settings.data_dir)?;
    let config = settings.control(settings.listen, settings.listen)?;
    let (runtime, control, ()) = start(settings, config, || Ok(()))?;
    let reply = runtime.block_on(control.recover_operator_key());
    // As in `serve`: the sandboxes run on.
    std::mem::forget(runtime);
    let reply = reply?;
    report.result(&reply, &reply.token)
}

fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| format!("could not listen on {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}

fn require_root(command: &str) -> anyhow::Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "`forkyard {command}` must start as root; run it with sudo"
    );
    Ok(())
}

/// The order matters. The keeper is forked while there is one thread and no secret in memory; the
/// files of keys belong to root; and privileges are gone before any thread starts or any record is read.
fn start<T>(
    settings: &Settings,
    config: Config,
    read_secrets: impl FnOnce() -> anyhow::Result<T>,
) -> anyhow::Result<(Runtime, Arc<Control>, T)> {
    let data_dir = std::path::absolute(&settings.data_dir)?;
    check_format(&data_dir)?;
    let keeper = forkyard_keeper::spawn(forkyard_keeper::Config {
        data_dir: data_dir.clone(),
        host_reserve: settings.host_reserve,
        engines: settings.engines.engines()?,
        agent: AGENT,
    })?;
    // The MCP library would log several lines for each message, quoting the caller.
    let ours = Targets::new().with_default(LevelFilter::INFO).with_target("rmcp", LevelFilter::OFF);
    let (traces, export) = settings.otlp_endpoint.as_ref().map(Traces::new).unzip();
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_target(false)
        .finish()
        .with(traces)
        .with(ours)
        .init();
    let secrets = read_secrets()?;
    mark_format(&data_dir).context("could not write the format version")?;
    let admin_key = admin_key(&data_dir).context("could not prepare the first key")?;
    let directory = forkyard_keeper::confine_server(&data_dir)?;

    let runtime = Runtime::new()?;
    if let Some(export) = export {
        runtime.spawn(async {
            export.await.inspect_err(|error| tracing::error!("cannot send traces: {error}"))
        });
    }
    let control = runtime.block_on(async {
        let control = Control::open(config, directory, keeper).await?;
        if let Some(key) = admin_key {
            control.adopt_admin_key(key.trim()).await?;
        }
        anyhow::Ok(control)
    })?;
    Ok((runtime, control, secrets))
}
