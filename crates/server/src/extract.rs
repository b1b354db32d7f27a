//! Extractors whose rejections are in Vercel's shape and name the field.

use std::fmt::Display;
use std::io;

use axum::extract::{FromRequest, FromRequestParts, OriginalUri, Request};
use axum::http::request::Parts;
use bytes::Bytes;
use forkyard_tenancy::Idempotency;
use forkyard_wire::{ApiError, Code, MAX_JSON_BYTES, parse_json};
use futures_util::{Stream, StreamExt};
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use serde_path_to_error::Segment;

use crate::body::declared_length;
use crate::error::Failure;

/// The private fields that mean something here. The clients' own are dropped.
const OUR_PRIVATE_FIELDS: [&str; 8] =
    ["__engine", "__idlePause", "__live", "__memory", "__privatePorts", "__secrets", "__services", "__wake"];
/// A parser's message can quote the input, which can be long.
const MAX_PROBLEM_CHARACTERS: usize = 600;

const MAX_CONTAINERS: usize = 10_000;
const MAX_ITEMS: usize = 200_000;
const MAX_KEY_BYTES: usize = 255;

/// A JSON object. An empty body stands for `{}`.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, _: &S) -> Result<Self, Failure> {
        // Copied as it comes, since each small piece would otherwise keep a whole buffer alive.
        let (declared, mut bytes) = (declared_length(request.headers()), Vec::new());
        let mut chunks = request.into_body().into_data_stream();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|error| ApiError::invalid("body", error))?;
            if bytes.len() + chunk.len() > MAX_JSON_BYTES {
                let message = format_args!("The `body` is larger than {MAX_JSON_BYTES} bytes.");
                return Err(Code::PayloadTooLarge.because(message).into());
            }
            bytes.reserve_exact(declared.saturating_sub(bytes.len()));
            bytes.extend_from_slice(&chunk);
        }
        Ok(Self(parse(&bytes)?))
    }
}

pub fn parse<T: DeserializeOwned>(bytes: &[u8]) -> Result<T, ApiError> {
    check_complexity(bytes)?;
    let mut fields: Map<String, Value> = match bytes.trim_ascii() {
        [] => Map::new(),
        _ => {
            parse_json(bytes).map_err(|error| invalid("body", format!("it is not a JSON object: {error}")))?
        }
    };
    fields.retain(|name, _| !name.starts_with("__") || OUR_PRIVATE_FIELDS.contains(&name.as_str()));
    decode(Value::Object(fields))
}

/// A parsed value takes up to a hundred times the room of its text, so size alone does not bound memory.
fn check_complexity(json: &[u8]) -> Result<(), ApiError> {
    let (mut containers, mut items, mut in_string) = (0, 0, false);
    let mut bytes = json.iter();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => drop(bytes.next()),
            (b'{' | b'[', false) => containers += 1,
            (b',', false) => items += 1,
            _ => {}
        }
    }
    if containers > MAX_CONTAINERS || items > MAX_ITEMS {
        let limits = format_args!("over {MAX_CONTAINERS} objects and arrays, or over {MAX_ITEMS} items");
        return Err(Code::PayloadTooLarge.because(format_args!("The `body` has {limits}.")));
    }
    Ok(())
}

pub fn decode<T: DeserializeOwned>(body: Value) -> Result<T, ApiError> {
    serde_path_to_error::deserialize(body).map_err(|error| locate("body", &error))
}

/// A [`Body`], and the request's `Idempotency-Key` if it has one.
pub struct Keyed<T>(pub T, pub Option<Idempotency>);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Keyed<T> {
    type Rejection = Failure;

    async fn from_request(request: Request, state: &S) -> Result<Self, Failure> {
        let key =
            request.headers().get("idempotency-key").map(|key| key.to_str().unwrap_or_default().to_owned());
        if key.as_ref().is_some_and(|key| !(1..=MAX_KEY_BYTES).contains(&key.len())) {
            return Err(invalid(
                "Idempotency-Key",
                format_args!("use 1 to {MAX_KEY_BYTES} ASCII characters"),
            )
            .into());
        }
        let uri = request.extensions().get::<OriginalUri>().map_or(request.uri(), |original| &original.0);
        let route = uri.path().trim_start_matches("/api").to_owned();
        // A `Value` sorts its keys and drops white space, so equal bodies print the same.
        let Body::<Value>(body) = Body::from_request(request, state).await?;
        let idempotency = key.map(|key| Idempotency { key, request: format!("{route} {body}") });
        Ok(Self(decode(body)?, idempotency))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let pairs = form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes());
        let parsed = serde_path_to_error::deserialize(serde_urlencoded::Deserializer::new(pairs));
        Ok(Self(parsed.map_err(|error| locate("query", &error))?))
    }
}

/// The ids in a path. One that is malformed names nothing, so it is not found.
pub struct Path<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for Path<T> {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Failure> {
        match axum::extract::Path::from_request_parts(parts, state).await {
            Ok(axum::extract::Path(ids)) => Ok(Self(ids)),
            Err(rejection) => Err(Code::NotFound.because(rejection.body_text()).into()),
        }
    }
}

/// A body that is passed on as it arrives.
pub fn upload(body: axum::body::Body) -> impl Stream<Item = io::Result<Bytes>> + Send + 'static {
    body.into_data_stream().map(|chunk| chunk.map_err(io::Error::other))
}

fn locate(whole: &str, error: &serde_path_to_error::Error<impl Display>) -> ApiError {
    let is_under = |names: &[&str]| {
        error
            .path()
            .iter()
            .any(|segment| matches!(segment, Segment::Map { key } if names.contains(&key.as_str())))
    };
    let problem = error.inner().to_string();
    // The parser's own message would quote the value, which in these places may be a secret.
    match (error.path().iter().next(), problem.rsplit_once(", expected ")) {
        (None, _) => invalid(whole, problem),
        _ if is_under(&["env"]) => invalid(error.path(), "variables are an object whose values are text"),
        (_, Some((_, expected))) if is_under(&["headers", "transform", "login", "password"]) => {
            invalid(error.path(), format_args!("expected {expected}"))
        }
        _ => invalid(error.path(), problem),
    }
}

fn invalid(field: impl Display, problem: impl Display) -> ApiError {
    let short = |text: String| text.chars().take(MAX_PROBLEM_CHARACTERS).collect::<String>();
    ApiError::invalid(short(field.to_string()), short(problem.to_string()))
}

#[cfg(test)]
mod tests {
    use forkyard_wire::SandboxRequest;

    use super::*;

    fn problem(body: &str) -> String {
        parse::<SandboxRequest>(body.as_bytes()).unwrap_err().message
    }

    #[test]
    fn a_refusal_names_the_field_however_deep_it_lies() {
        assert!(problem(r#"{"resources": {"vcpus": "two"}}"#).starts_with("Invalid `resources.vcpus`"));
        assert!(problem(r#"{"timeOut": 1}"#).starts_with("Invalid `timeOut`: unknown field"));
        assert!(problem("[]").starts_with("Invalid `body`: it is not a JSON object"));
    }

    #[test]
    fn a_nested_environment_is_not_quoted() {
        let error =
            parse::<forkyard_wire::ForksRequest>(br#"{"overrides": {"env": "TOKEN=hunter2"}}"#).unwrap_err();
        assert!(error.message.starts_with("Invalid `overrides.env`") && !error.message.contains("hunter2"));
    }

    #[test]
    fn brackets_count_towards_the_limit_only_outside_text() {
        let many = "{},".repeat(MAX_CONTAINERS);
        assert!(problem(&format!(r#"{{"__x": [{many}0]}}"#)).contains("over 10000 objects"));
        assert!(parse::<SandboxRequest>(format!(r#"{{"__x": "\"{many}"}}"#).as_bytes()).is_ok());
    }

    #[test]
    fn private_fields_are_dropped_unless_they_are_ours() {
        let request: SandboxRequest = parse(br#"{"__interactive": true, "__engine": "gvisor"}"#).unwrap();
        assert_eq!(request.engine, Some(forkyard_wire::Engine::Gvisor));
    }
}
