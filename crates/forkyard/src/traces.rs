//! Sends the server's spans to an OpenTelemetry collector, as OTLP in JSON over HTTP.
//!
//! A collector that is slow or down loses spans, and holds up nothing.

use std::fmt::Debug;
use std::time::{Duration, SystemTime};

use reqwest::Url;
use serde_json::{Value, json};
use tokio::sync::mpsc;
use tracing::Subscriber;
use tracing::field::{Field, Visit};
use tracing::span::{Attributes, Id, Record};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::registry::LookupSpan;

const MAX_WAITING_SPANS: usize = 4096;
/// How long spans gather before they are sent.
const BATCH_DELAY: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);
/// By OpenTelemetry's convention, this field replaces the span's name.
const NAME_FIELD: &str = "otel.name";

pub struct Traces(mpsc::Sender<Value>);

struct OpenSpan {
    trace: u128,
    id: u64,
    parent: Option<u64>,
    name: String,
    attributes: Vec<Value>,
    began: SystemTime,
}

impl Traces {
    /// Also gives the task that sends them. `collector` is the address without `/v1/traces`.
    pub fn new(collector: &Url) -> (Self, impl Future<Output = reqwest::Result<()>> + use<>) {
        let (sender, spans) = mpsc::channel(MAX_WAITING_SPANS);
        (Self(sender), export(format!("{}/v1/traces", collector.as_str().trim_end_matches('/')), spans))
    }
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Traces {
    fn on_new_span(&self, attributes: &Attributes<'_>, id: &Id, context: Context<'_, S>) {
        let Some(span) = context.span(id) else { return };
        let ids = |open: &OpenSpan| (open.trace, open.id);
        let (trace, parent) = span.parent().and_then(|parent| parent.extensions().get().map(ids)).unzip();
        let mut open = OpenSpan {
            trace: trace.unwrap_or_else(rand::random),
            id: rand::random(),
            parent,
            name: span.name().to_owned(),
            attributes: Vec::new(),
            began: SystemTime::now(),
        };
        attributes.record(&mut open);
        span.extensions_mut().insert(open);
    }

    fn on_record(&self, id: &Id, values: &Record<'_>, context: Context<'_, S>) {
        if let Some(span) = context.span(id)
            && let Some(open) = span.extensions_mut().get_mut::<OpenSpan>()
        {
            values.record(open);
        }
    }

    fn on_close(&self, id: Id, context: Context<'_, S>) {
        let Some(open) = context.span(&id).and_then(|span| span.extensions_mut().remove::<OpenSpan>()) else {
            return;
        };
        let nanoseconds =
            |time: SystemTime| time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_nanos();
        let _ = self.0.try_send(json!({
            "traceId": format!("{:032x}", open.trace),
            "spanId": format!("{:016x}", open.id),
            "parentSpanId": open.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
            "name": open.name,
            "startTimeUnixNano": nanoseconds(open.began).to_string(),
            "endTimeUnixNano": nanoseconds(SystemTime::now()).to_string(),
            "attributes": open.attributes,
        }));
    }
}

impl Visit for OpenSpan {
    fn record_str(&mut self, field: &Field, value: &str) {
        match field.name() {
            NAME_FIELD => value.clone_into(&mut self.name),
            key => self.attributes.push(attribute(key, value)),
        }
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

fn attribute(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

async fn export(url: String, mut spans: mpsc::Receiver<Value>) -> reqwest::Result<()> {
    let client = reqwest::Client::builder().no_proxy().timeout(PATIENCE).build()?;
    let resource = json!({ "attributes": [attribute("service.name", "forkyard")] });
    let (mut batch, mut was_failing) = (Vec::new(), false);
    while spans.recv_many(&mut batch, MAX_WAITING_SPANS).await > 0 {
        let scopes = json!([{ "spans": std::mem::take(&mut batch) }]);
        let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": scopes }] });
        let failure =
            client.post(&url).json(&body).send().await.and_then(|reply| reply.error_for_status()).err();
        if !std::mem::replace(&mut was_failing, failure.is_some())
            && let Some(failure) = failure
        {
            tracing::warn!("traces are being lost: {:#}", anyhow::Error::from(failure.without_url()));
        }
        tokio::time::sleep(BATCH_DELAY).await;
    }
    Ok(())
}
