//! The server's Prometheus metrics. Every label comes from a short fixed list, never from a caller or a guest.

use std::time::Duration;

use forkyard_common::{During, Result};
use forkyard_model::{Connection, EndReason, Engine, NodeState, StopReason};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::{Metric, Registry};
use serde::Serialize;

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
    paused: Gauge,
    memory_times: Labelled<Histogram>,
    prepared: Gauge,
    prepared_starts: Counter,
    standbys: Gauge,
    standby_starts: Counter,
    free: Labelled<Gauge>,
    load: Labelled<Gauge>,
    pinned: Gauge,
}

/// What is measured only when the metrics are asked for.
#[derive(Debug)]
pub struct ServerLevels {
    /// A node's state, and its load in percent.
    pub node: Option<(NodeState, u32)>,
    pub prepared: usize,
    pub standbys: usize,
    /// The engine of each running session.
    pub running: Vec<Engine>,
    pub paused: usize,
    pub host_free_bytes: u64,
    pub pool_free_bytes: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum MemoryStep {
    /// Copying, encrypting and writing it.
    Save,
    /// Waiting for that to reach the disk.
    Sync,
    Restore,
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
            paused: add(all, "sessions_paused", "Those of them that are paused", Gauge::default()),
            memory_times: add(
                all,
                "memory_seconds",
                "Time for each step of saving and restoring memory",
                times(),
            ),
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
            standbys: add(all, "standbys", "Containers that wait for a start's files", Gauge::default()),
            standby_starts: add(
                all,
                "standby_starts",
                "Starts that were given a standby",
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

    pub fn session_started(&self, engine: Engine, took: Duration) {
        self.start_times.get_or_create(&vec![label("engine", engine)]).observe(took.as_secs_f64());
    }

    pub fn memory_step(&self, step: MemoryStep, took: Duration) {
        self.memory_times.get_or_create(&vec![label("step", step)]).observe(took.as_secs_f64());
    }

    pub fn prepared_taken(&self) {
        self.prepared_starts.inc();
    }

    pub fn standby_taken(&self) {
        self.standby_starts.inc();
    }

    pub fn session_stopped(&self, reason: StopReason) {
        self.stops.get_or_create(&vec![label("reason", reason)]).inc();
    }

    pub fn command_ended(&self, reason: EndReason) {
        self.commands.get_or_create(&vec![label("reason", reason)]).inc();
    }

    pub fn connection(&self, connection: &Connection) {
        let labels = vec![label("protocol", connection.protocol), label("verdict", connection.verdict)];
        self.connections.get_or_create(&labels).inc();
    }

    /// How many layers only this node has.
    pub fn set_pinned_layers(&self, count: usize) {
        self.pinned.set(count.try_into().unwrap_or(i64::MAX));
    }

    /// In the OpenMetrics text format.
    pub fn encode(&self, levels: &ServerLevels) -> Result<String> {
        if let Some((state, load)) = levels.node {
            self.load.clear();
            self.load.get_or_create(&vec![label("state", state)]).set(load.into());
        }
        self.prepared.set(levels.prepared.try_into().unwrap_or(i64::MAX));
        self.paused.set(levels.paused.try_into().unwrap_or(i64::MAX));
        self.standbys.set(levels.standbys.try_into().unwrap_or(i64::MAX));
        for engine in Engine::ALL {
            let count = levels.running.iter().filter(|running| **running == engine).count();
            self.running
                .get_or_create(&vec![label("engine", engine)])
                .set(count.try_into().unwrap_or(i64::MAX));
        }
        for (place, bytes) in [("host", levels.host_free_bytes), ("pool", levels.pool_free_bytes)] {
            self.free.get_or_create(&vec![label("place", place)]).set(bytes.cast_signed());
        }
        let mut text = String::new();
        prometheus_client::encoding::text::encode(&mut text, &self.registry).during("encode the metrics")?;
        Ok(text)
    }
}

/// The value is the API's own word.
fn label(name: &'static str, word: impl Serialize) -> (&'static str, String) {
    (name, serde_json::json!(word).as_str().unwrap_or_default().to_owned())
}
