//! `forkyard serve`.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use forkyard_cli::Reporter;
use forkyard_server::{LinkTls, Listener, Listeners};
use serde_json::json;
use tokio::signal::unix::{SignalKind, signal};

use super::data_dir::ADMIN_KEY_FILE;
use super::settings::Settings;
use super::start::{StartPurpose, Started, require_root, start};
use super::wiring::{Assembly, Deployment};

/// How long a signal waits for operations under way. The next start finishes any that it cuts.
const GRACE: Duration = Duration::from_secs(5);

pub fn serve(settings: &Settings, reporter: Reporter) -> anyhow::Result<()> {
    require_root("serve")?;
    let ingress = &settings.ingress;
    ingress.check()?;
    let (api, previews) = (bind(settings.listen)?, ingress.preview_listen.map(bind).transpose()?);
    let metrics = settings.metrics_listen.map(bind).transpose()?;
    let url = ingress.url(api.local_addr()?);
    let config = settings.config(api.local_addr()?, previews.as_ref().unwrap_or(&api).local_addr()?)?;

    let link = settings.cluster.is_cluster()?.then(|| bind(settings.cluster.listen()?)).transpose()?;
    let link_address = link.as_ref().map(TcpListener::local_addr).transpose()?;

    let Started { runtime, config, assembly, link_seed, secrets: tls } =
        start(settings, config, link_address, StartPurpose::Run, |_| ingress.read_tls())?;
    let Assembly { base, backends, services, deployment } = assembly;
    let link_tls = link_seed.zip(base.host.node()).map(|(seed, node)| LinkTls::new(&seed, node)).transpose();
    let link_tls = link_tls.map_err(|cause| anyhow!("could not make the node's certificate: {cause}"))?;
    let outcome = runtime.block_on(async {
        let ended = until_ended(&*deployment, settings.cluster.drain_timeout())?;
        let listener = |socket, tls| tokio::net::TcpListener::from_std(socket).map(|socket| Listener { socket, tls });
        let listeners = Listeners {
            api: listener(api, tls.api)?,
            previews: previews.map(|socket| listener(socket, tls.previews)).transpose()?,
            metrics: metrics.map(|socket| listener(socket, None)).transpose()?,
            link: link.map(tokio::net::TcpListener::from_std).transpose()?.zip(link_tls),
        };
        deployment.open_for_work().await?;
        reporter.result(&json!({ "url": url }), format_args!("Forkyard is listening on {url}"))?;
        let (address, key) = (ingress.public_url().unwrap_or(&url), settings.data_dir.join(ADMIN_KEY_FILE));
        tracing::info!("the dashboard is at {address}/dashboard/ and the first key is in {}", key.display());
        let routed = services.for_routes(&config, &base, &backends);
        let has_drained = tokio::select! {
            never = forkyard_server::serve(listeners, ingress.public_url(), routed) => match never {},
            never = deployment.keep_tidy() => match never {},
            never = services.sandbox.clock_watch.run() => match never {},
            never = services.sandbox.prepared.keep_filled() => match never {},
            never = services.sandbox.standbys.keep_filled(config.standbys, config.limits.default_vcpus()) => match never {},
            never = services.tenancy.audit_log.keep_writing() => match never {},
            () = base.keeper.closed() => bail!("the keeper has died; the sandboxes run on, so start the server again"),
            ended = ended => ended?,
        };
        let finish = async {
            let prepared = services.sandbox.prepared.discard_of(|_| true);
            tokio::join!(base.operations.idle(), deployment.relays_end(), prepared, services.sandbox.standbys.discard())
        };
        let _ = tokio::time::timeout(GRACE, finish).await;
        Ok(has_drained)
    });
    runtime.block_on(base.guests.save_transfers());
    let audited = runtime.block_on(services.tenancy.audit_log.close());
    let outcome = outcome.and_then(|has_drained| {
        audited?;
        if has_drained {
            runtime.block_on(deployment.leave())?;
            runtime.block_on(base.keeper.release())?;
            tracing::info!("the node has drained and left the cluster");
        } else {
            tracing::info!("the server has ended; `forkyard down` stops its sandboxes too");
        }
        Ok(())
    });
    // Tearing the tasks down one by one would let some take the loss of others for a sandbox's death.
    std::mem::forget(runtime);
    outcome
}

/// Resolves after a signal, and says whether the node has drained. It does on those that end a program for good,
/// as at a host's shutdown, unless a second cuts that short. SIGUSR1 is for a restart, and ends the server alone.
fn until_ended(
    deployment: &dyn Deployment,
    drain: Option<Duration>,
) -> anyhow::Result<impl Future<Output = anyhow::Result<bool>>> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let mut restart = signal(SignalKind::user_defined1())?;
    let mut signalled = async move || {
        tokio::select! {
            _ = terminate.recv() => drain,
            _ = interrupt.recv() => drain,
            _ = restart.recv() => None,
        }
    };
    Ok(async move {
        let Some(grace) = signalled().await else { return Ok(false) };
        tracing::info!("the node is draining");
        tokio::select! {
            drained = deployment.drain(grace) => Ok(drained.map(|_| true)?),
            _ = signalled() => bail!("the drain was cut short; start the node again within its lease to lose nothing"),
        }
    })
}

fn bind(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let listener = TcpListener::bind(address).with_context(|| format!("could not listen on {address}"))?;
    listener.set_nonblocking(true)?;
    Ok(listener)
}
