//! Making a create, fork or extension happen once, even if its node is lost before it answers.
//!
//! Clients repeat a request after a 5xx, and most send no idempotency key. So the node that passes one on adds a
//! key of its own, under which it can repeat the request itself.

use axum::http::header::{CONTENT_LENGTH, TRANSFER_ENCODING};
use axum::http::request::Parts;
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::response::{IntoResponse, Response};
use forkyard_wire::{Code, NodeId};

use crate::error::Failure;
use crate::spec::Repeat;

const KEY: HeaderName = HeaderName::from_static("idempotency-key");
/// By this the next node knows that the client will not repeat the key.
const PREFIX: &str = "forkyard-link-";
const MAX_KEPT_BYTES: u64 = 16 << 10;

/// Adds a key to a request that has none. Says whether its key is a node's.
pub fn ensure_key(head: &mut Parts) -> bool {
    let fresh = || HeaderValue::try_from(format!("{PREFIX}{}", NodeId::random())).expect("it is ASCII");
    head.headers.entry(KEY).or_insert_with(fresh).as_bytes().starts_with(PREFIX.as_bytes())
}

/// Whether harm could come of the client's repeating the request, as it does after a 503.
pub fn forbids_repeat(repeat: Repeat, head: &Parts) -> bool {
    match repeat {
        Repeat::Allowed | Repeat::AddKey => false,
        Repeat::IfKeyed => !head.headers.contains_key(KEY),
        Repeat::Never => true,
    }
}

/// Whether its body is small enough to keep while it is passed on, which is charged to nobody.
pub fn is_small(head: &Parts) -> bool {
    match head.headers.get(CONTENT_LENGTH) {
        Some(length) => {
            length.to_str().is_ok_and(|it| it.parse().is_ok_and(|bytes: u64| bytes <= MAX_KEPT_BYTES))
        }
        None => !head.headers.contains_key(TRANSFER_ENCODING),
    }
}

/// While an earlier attempt may have counted, no answer may invite the client to repeat the request.
pub fn conclude(response: Response, is_in_doubt: bool) -> Response {
    let invites_repeat =
        response.status().is_server_error() || response.status() == StatusCode::TOO_MANY_REQUESTS;
    if is_in_doubt && invites_repeat { in_doubt() } else { response }
}

pub fn in_doubt() -> Response {
    let message = "The sandbox's node did not answer, so this may or may not have taken effect.";
    Failure(Code::SandboxUnresponsive.because(message)).into_response()
}
