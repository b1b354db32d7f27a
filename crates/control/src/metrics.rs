//! The server's Prometheus metrics. Every label comes from a short fixed list, never from a caller or a guest.

use std::sync::atomic::Ordering;
use std::time::Duration;

use forkyard_protocol::storage::PoolKind;
use forkyard_wire::{Connection, EndReason, Engine, StopReason};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use serde::Serialize;

use crate::Control;
use crate::error::{During, Result};
use crate::locks::lock;

type Labelled<M> = Family<Vec<(&'static str, String)>, M>;

#[derive(Debug)]
pub struct Metrics {
    registry: Registry,
    requests: Labelled<Counter>,
    request_times: Labelled<Histogram>,
    start_times: Labelled<Histogram>,
    stops: Labelled<Counter>,
    commands: Labelled<Counter>,
    connections: Labelled<Counter>,
    running: Labelled<Gauge>,
    prepared: Gauge,
    prepared_starts: Counter,
    free: Labelled<Gauge>,
    load: Labelled<Gauge>,
    pinned: Gauge,
}

impl Default for Metrics {
    fn default() -> Self {
        fn add<M: Metric + Clone>(registry: &mut Registry, name: &str, help: &str, metric: M) -> M {
            registry.register(name, help, metric.clone());
            metric
        }
        // From 2 ms to about a minute.
        let times = || Labelled::new_with_constructor(|| Histogram::new(exponential_buckets(0.002, 2.0, 16)));
        let mut registry = Registry::with_prefix("forkyard");
        let all = &mut registry;
        Self {
            requests: add(all, "requests", "API requests answered", Labelled::default()),
            request_times: add(all, "request_seconds", "Time until a reply's headers", times()),
            start_times: add(
                all,
                "session_start_seconds",
                "Time to start a session, with any source",
                times(),
            ),
            stops: add(all, "sessions_stopped", "Sessions that ended", Labelled::default()),
            commands: add(all, "commands_ended", "Commands that ended", Labelled::default()),
            connections: add(all, "connections", "Guests' connections and lookups", Labelled::default()),
            running: add(all, "sessions_running", "Sessions that have an agent", Labelled::default()),
            prepared: add(
                all,
                "prepared_sandboxes",
                "Sandboxes that are ready for a create",
                Gauge::default(),
            ),
            prepared_starts: add(
                all,
                "prepared_starts",
                "Creates that took a prepared sandbox",
                Counter::default(),
            ),
            free: add(all, "free_bytes", "Space left for writing", Labelled::default()),
            pinned: add(
                all,
                "pinned_layers",
                "Layers that cannot be stored, and that only this node has",
                Gauge::default(),
            ),
            load: add(all, "node_load_percent", "How much of a node's capacity is used", Labelled::default()),
            registry,
        }
    }
}

impl Metrics {
    /// `route` is a template, such as `/v2/sandboxes/{name}`.
    pub fn request(&self, route: &str, method: &str, status: u16, took: Duration) {
        let mut labels = vec![("route", route.to_owned()), ("method", method.to_owned())];
        self.request_times.get_or_create(&labels).observe(took.as_secs_f64());
        labels.push(("status", status.to_string()));
        self.requests.get_or_create(&labels).inc();
    }

    pub(crate) fn session_started(&self, engine: Engine, took: Duration) {
        self.start_times.get_or_create(&vec![label("engine", engine)]).observe(took.as_secs_f64());
    }

    pub(crate) fn spare_taken(&self) {
        self.prepared_starts.inc();
    }

    pub(crate) fn session_stopped(&self, reason: StopReason) {
        self.stops.get_or_create(&vec![label("reason", reason)]).inc();
    }

    pub(crate) fn command_ended(&self, reason: EndReason) {
        self.commands.get_or_create(&vec![label("reason", reason)]).inc();
    }

    pub(crate) fn connection(&self, connection: &Connection) {
        let labels = vec![label("protocol", connection.protocol), label("verdict", connection.verdict)];
        self.connections.get_or_create(&labels).inc();
    }
}

/// The value is the API's own word.
fn label(name: &'static str, word: impl Serialize) -> (&'static str, String) {
    (name, serde_json::json!(word).as_str().unwrap_or_default().to_owned())
}

impl Control {
    /// In the OpenMetrics text format.
    pub async fn scrape(&self) -> Result<String> {
        let Metrics { registry, running, prepared, free, load, pinned, .. } = &self.metrics;
        if let Some(cluster) = &self.cluster {
            let own = self.own_record(cluster);
            pinned.set(cluster.layers.pinned.load(Ordering::Relaxed).try_into().unwrap_or(i64::MAX));
            load.clear();
            load.get_or_create(&vec![label("state", own.state)]).set(own.load.into());
        }
        prepared.set(self.prepared.count().try_into().unwrap_or(i64::MAX));
        for engine in [Engine::Container, Engine::Gvisor, Engine::Microvm] {
            let count = lock(&self.live).values().filter(|live| live.engine == engine).count();
            running.get_or_create(&vec![label("engine", engine)]).set(count.try_into().unwrap_or(i64::MAX));
        }
        let host = self.host_space()?.free_bytes;
        let pool = self.keeper.measure_pool(PoolKind::Disks).await?.free;
        for (place, bytes) in [("host", host), ("pool", pool)] {
            free.get_or_create(&vec![label("place", place)]).set(bytes.cast_signed());
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, registry).during("encode the metrics")?;
        Ok(text)
    }
}
