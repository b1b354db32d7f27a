//! The server's log, and the traces that it sends to an OpenTelemetry collector.
//!
//! A collector that is slow or down loses spans, and holds up nothing.

use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, io};

use anyhow::{Context, bail};
use bytes::Bytes;
use forkyard_gateway::GatewayConfig;
use http::{Request, Response};
use opentelemetry::trace::TracerProvider;
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::propagation::TraceContextPropagator;
use opentelemetry_sdk::trace::{BatchConfigBuilder, BatchSpanProcessor, SdkTracer, SdkTracerProvider};
use reqwest::Url;
use tracing::Subscriber;
use tracing::subscriber::DefaultGuard;
use tracing_subscriber::filter::{LevelFilter, Targets, filter_fn};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::LookupSpan;

const SERVICE: &str = "forkyard";
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long spans gather before they are sent, and so how many a server that ends can lose.
const DEFAULT_DELAY: Duration = Duration::from_secs(1);

/// The exporter reads files that only root may, and has threads, which a server must not have until it is
/// confined. So it is set up in two steps, and between them only this thread logs.
pub struct Telemetry {
    export: Option<ExportSettings>,
    _interim_log: DefaultGuard,
}

struct ExportSettings {
    /// The flag's. Without it the exporter reads its variables.
    endpoint: Option<String>,
    protocol: Protocol,
    tls: rustls::ClientConfig,
}

impl Telemetry {
    /// `collector` is the address without `/v1/traces`.
    pub fn prepare(collector: Option<&Url>, gateway: &GatewayConfig) -> Self {
        let _interim_log = tracing::subscriber::set_default(log());
        Self {
            export: ExportSettings::read(collector, gateway).inspect_err(report).ok().flatten(),
            _interim_log,
        }
    }

    pub fn start(self) {
        let tracer = self.export.and_then(|export| export.start().inspect_err(report).ok());
        let traces = tracer.map(|tracer| {
            let layer = tracing_opentelemetry::layer().with_tracer(tracer).with_context_activation(false);
            let layer = layer.with_location(false).with_target(false).with_threads(false);
            // The log's lines stay out of the traces, since they can name things.
            let ours = filter_fn(|what| what.is_span() && what.target().starts_with(SERVICE));
            layer.with_tracked_inactivity(false).with_filter(ours)
        });
        log().with(traces).init();
    }
}

fn log() -> impl Subscriber + for<'a> LookupSpan<'a> + Send + Sync {
    // The libraries would log several lines for each message or retry, and the first would quote the caller.
    let silent = ["rmcp", "object_store", "tokio_postgres"].map(|library| (library, LevelFilter::OFF));
    let ours = Targets::new().with_default(LevelFilter::INFO).with_targets(silent);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false))
        .with(ours)
}

/// The variables may be meant for other programs on the host, so they do not keep the server from starting.
fn report(error: &anyhow::Error) {
    tracing::error!("cannot send traces: {error:#}");
}

fn variable(name: &str) -> Option<String> {
    env::var(name).ok().map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
}

fn exporter_variable(name: &str) -> Option<String> {
    ["TRACES_", ""].into_iter().find_map(|signal| variable(&format!("OTEL_EXPORTER_OTLP_{signal}{name}")))
}

impl ExportSettings {
    fn read(collector: Option<&Url>, gateway: &GatewayConfig) -> anyhow::Result<Option<Self>> {
        let is = |name, word| variable(name).is_some_and(|value| value.eq_ignore_ascii_case(word));
        let is_asked_for = collector.is_some() || exporter_variable("ENDPOINT").is_some();
        if !is_asked_for || is("OTEL_SDK_DISABLED", "true") || is("OTEL_TRACES_EXPORTER", "none") {
            return Ok(None);
        }
        let protocol = match exporter_variable("PROTOCOL").map(|name| name.to_lowercase()).as_deref() {
            None if collector.is_some() => Protocol::HttpJson,
            Some("http/json") => Protocol::HttpJson,
            None | Some("http/protobuf") => Protocol::HttpBinary,
            Some(other) => {
                bail!("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or http/json, not {other}")
            }
        };
        let mut trust = gateway.clone();
        if let Some(file) = exporter_variable("CERTIFICATE") {
            let found = super::egress_settings::certificates(file.as_ref());
            trust.extra_certificates.extend(found.with_context(|| format!("could not read {file}"))?);
        }
        let endpoint = collector.map(|url| format!("{}/v1/traces", url.as_str().trim_end_matches('/')));
        Ok(Some(Self { endpoint, protocol, tls: trust.client_tls() }))
    }

    fn start(self) -> anyhow::Result<SdkTracer> {
        let timeout = exporter_variable("TIMEOUT").and_then(|text| text.parse().ok());
        let client = reqwest::blocking::Client::builder()
            .tls_backend_preconfigured(self.tls)
            .no_proxy()
            // A redirect would take the headers, which hold the collector's key, to another host.
            .redirect(reqwest::redirect::Policy::none())
            .timeout(timeout.map_or(DEFAULT_TIMEOUT, Duration::from_millis));
        let collector = Collector { client: client.build()?, is_failing: AtomicBool::new(false) };
        let mut exporter =
            SpanExporter::builder().with_http().with_protocol(self.protocol).with_http_client(collector);
        if let Some(endpoint) = self.endpoint {
            exporter = exporter.with_endpoint(endpoint);
        }
        let mut batches = BatchConfigBuilder::default();
        if variable("OTEL_BSP_SCHEDULE_DELAY").is_none() {
            batches = batches.with_scheduled_delay(DEFAULT_DELAY);
        }
        let processor = BatchSpanProcessor::builder(exporter.build()?).with_batch_config(batches.build());
        let mut resource = Resource::builder();
        let is_named = variable("OTEL_SERVICE_NAME").is_some()
            || variable("OTEL_RESOURCE_ATTRIBUTES").is_some_and(|list| list.contains("service.name"));
        if !is_named {
            resource = resource.with_service_name(SERVICE);
        }
        opentelemetry::global::set_text_map_propagator(TraceContextPropagator::new());
        let provider = SdkTracerProvider::builder().with_resource(resource.build());
        Ok(provider.with_span_processor(processor.build()).build().tracer(SERVICE))
    }
}

/// Logs why sending has begun to fail, which the exporter does not tell.
#[derive(Debug)]
struct Collector {
    client: reqwest::blocking::Client,
    is_failing: AtomicBool,
}

#[async_trait::async_trait]
impl HttpClient for Collector {
    async fn send_bytes(&self, request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        let answer = self.client.send_bytes(request).await.map_err(|error| match error.downcast() {
            // The address can hold a key.
            Ok(error) => reqwest::Error::without_url(*error).into(),
            Err(other) => other,
        });
        let failure = match &answer {
            Ok(response) if response.status().is_success() => None,
            Ok(response) => Some(format!("the collector answered {}", response.status())),
            Err(error) => Some(causes(&**error)),
        };
        if !self.is_failing.swap(failure.is_some(), Ordering::Relaxed)
            && let Some(failure) = failure
        {
            tracing::warn!("traces are being lost: {failure}");
        }
        answer
    }
}

fn causes(error: &(dyn std::error::Error + 'static)) -> String {
    anyhow::Chain::new(error).map(ToString::to_string).collect::<Vec<_>>().join(": ")
}
