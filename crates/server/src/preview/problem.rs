//! Why a preview gives no page, in the form that Vercel gives it. No text of the guest's is in it.

use axum::Extension;
use axum::http::header::CACHE_CONTROL;
use axum::http::{HeaderName, StatusCode};
use axum::response::{IntoResponse, Response};
use forkyard_common::Error;
use forkyard_wire::{Code, NodeId};

use crate::error::ForwardTo;

const ERROR_HEADER: HeaderName = HeaderName::from_static("x-vercel-error");

#[derive(Clone, Debug)]
pub enum Problem {
    NotFound,
    NeedsLink,
    OtherOrigin,
    Stopped,
    WakeFailed,
    Busy,
    NotListening,
    BadResponse,
    NoResponse,
    Internal,
    Elsewhere(NodeId),
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let Error::Refused(refusal) = error else {
            tracing::error!("{}", error.chain());
            return Self::Internal;
        };
        if let Some(node) = refusal.elsewhere {
            return Self::Elsewhere(node);
        }
        match refusal.code {
            Code::SandboxStopped | Code::SandboxStopping | Code::SandboxSnapshotting => Self::Stopped,
            Code::NoSnapshot | Code::SnapshotNotFound | Code::Held | Code::NotFound => Self::Stopped,
            Code::NoCapacity | Code::SandboxLimitReached | Code::QuotaExceeded => Self::Busy,
            Code::InternalError => Self::Internal,
            Code::PortNotListening => Self::NotListening,
            Code::SandboxUnresponsive => Self::NoResponse,
            _ => Self::WakeFailed,
        }
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        use StatusCode as Status;
        let (status, code, message) = match &self {
            Self::NotFound => {
                (Status::NOT_FOUND, "SANDBOX_NOT_FOUND", "There is no preview at this address.")
            }
            Self::NeedsLink => (
                Status::FORBIDDEN,
                "SANDBOX_PRIVATE",
                "This preview opens only by a link that has not expired.",
            ),
            Self::OtherOrigin => {
                (Status::FORBIDDEN, "SANDBOX_PRIVATE", "This preview answers only its own pages.")
            }
            Self::Stopped => (Status::GONE, "SANDBOX_STOPPED", "The sandbox has stopped."),
            Self::WakeFailed => (
                Status::SERVICE_UNAVAILABLE,
                "SANDBOX_WAKE_FAILED",
                "The sandbox could not be resumed. Resuming it with a key says why.",
            ),
            Self::Busy => (
                Status::TOO_MANY_REQUESTS,
                "SANDBOX_BUSY",
                "The sandbox or its project is at one of its limits.",
            ),
            Self::NotListening => (
                Status::BAD_GATEWAY,
                "SANDBOX_NOT_LISTENING",
                "Nothing in the sandbox is listening on this port.",
            ),
            Self::BadResponse => {
                (Status::BAD_GATEWAY, "SANDBOX_BAD_RESPONSE", "The sandbox gave no valid HTTP response.")
            }
            Self::NoResponse => {
                (Status::GATEWAY_TIMEOUT, "SANDBOX_TIMEOUT", "The sandbox did not respond in time.")
            }
            Self::Elsewhere(_) => {
                (Status::SERVICE_UNAVAILABLE, "SANDBOX_UNREACHABLE", "The sandbox's node cannot be reached.")
            }
            Self::Internal => {
                (Status::INTERNAL_SERVER_ERROR, "INTERNAL_ERROR", "The server failed. Its log has the cause.")
            }
        };
        let forward_to =
            if let Self::Elsewhere(node) = self { Some(Extension(ForwardTo(node))) } else { None };
        // Browsers would otherwise remember a 404 or a 410 after the sandbox has come back.
        (
            status,
            forward_to,
            [(ERROR_HEADER, code), (CACHE_CONTROL, "no-store")],
            format!("{message}\n\n{code}\n"),
        )
            .into_response()
    }
}
