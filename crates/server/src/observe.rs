//! Gives each API request an id, a span and a place in the metrics, and serves those.

use std::sync::Arc;
use std::time::Instant;

use axum::Router;
use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, HeaderName, HeaderValue};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use forkyard_inspect::MetricsExporter;
use forkyard_runtime::Metrics;
use forkyard_wire::RequestId;
use opentelemetry::propagation::Extractor;
use tracing::Instrument;
use tracing::field::Empty;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use crate::error::{Failure, ForwardTo};

const REQUEST_ID: HeaderName = HeaderName::from_static("x-request-id");
const METHODS: [&str; 6] = ["GET", "HEAD", "POST", "PUT", "PATCH", "DELETE"];
/// Stands for a route or a method that the caller made up.
const OTHER: &str = "other";
const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// The id is always ours: one that a caller chose could forge a line of the log.
pub async fn observe(State(metrics): State<Arc<Metrics>>, mut request: Request, next: Next) -> Response {
    let (id, began) = (RequestId::random(), Instant::now());
    let route = request.extensions().get::<MatchedPath>().map_or(OTHER, MatchedPath::as_str);
    let route = route.strip_prefix("/api").unwrap_or(route).to_owned();
    let method = method_of(&request);
    let span = tracing::info_span!("request", %id, method, route, status = Empty);
    // Both do nothing unless traces are sent.
    let caller = opentelemetry::global::get_text_map_propagator(|format| {
        format.extract(&TraceHeaders(request.headers()))
    });
    let _ = span.set_parent(caller);
    let header = HeaderValue::from_str(id.as_ref()).expect("an id is letters and digits");
    request.extensions_mut().insert(id);

    let mut response = next.run(request).instrument(span.clone()).await;
    span.record("status", response.status().as_u16());
    // The node that answers it counts it.
    if response.extensions().get::<ForwardTo>().is_none() {
        metrics.request(&route, method, response.status().as_u16(), began.elapsed());
    }
    response.headers_mut().insert(REQUEST_ID, header);
    response
}

struct TraceHeaders<'a>(&'a HeaderMap);

impl Extractor for TraceHeaders<'_> {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name)?.to_str().ok()
    }

    fn keys(&self) -> Vec<&str> {
        self.0.keys().map(HeaderName::as_str).collect()
    }
}

pub fn method_of(request: &Request) -> &'static str {
    METHODS.into_iter().find(|known| *known == request.method()).unwrap_or(OTHER)
}

/// A listener of their own spares the scraper a key.
pub fn metrics(exporter: Arc<MetricsExporter>) -> Router {
    let scrape = async |State(exporter): State<Arc<MetricsExporter>>| -> Result<Response, Failure> {
        Ok(([(CONTENT_TYPE, OPEN_METRICS)], exporter.scrape().await?).into_response())
    };
    Router::new().route("/metrics", get(scrape)).with_state(exporter)
}
