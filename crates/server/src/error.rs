//! Where errors become HTTP.

use axum::Json;
use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use forkyard_common::Error;
use forkyard_wire::{ApiError, Code, ErrorReply, NodeId};

/// Short enough that the JavaScript clients wait and try again by themselves.
const RETRY_AFTER_SECONDS: u64 = 2;

pub type Answer<T> = Result<Json<T>, Failure>;

#[derive(Debug)]
pub struct Failure(pub ApiError);

/// In a response: the request is for this other node, and the response stands only if it cannot be sent there.
#[derive(Clone, Debug)]
pub struct ForwardTo(pub NodeId);

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self(error)
    }
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error.into())
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let (code, wait) = (self.0.code, self.0.retry_after_seconds.unwrap_or(RETRY_AFTER_SECONDS));
        let forward_to = self.0.elsewhere.clone().map(ForwardTo);
        let mut response = (status(code), Json(ErrorReply { error: self.0 })).into_response();
        // For the audit log.
        response.extensions_mut().insert(code);
        if let Some(forward_to) = forward_to {
            response.extensions_mut().insert(forward_to);
        }
        let headers = response.headers_mut();
        match code {
            Code::NoCapacity | Code::QuotaExceeded | Code::RateLimited | Code::Unavailable => {
                headers.insert(header::RETRY_AFTER, wait.into())
            }
            Code::Unauthorized => {
                headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))
            }
            _ => None,
        };
        response
    }
}

fn status(code: Code) -> StatusCode {
    match code {
        Code::BadRequest
        | Code::NotSupported
        | Code::SandboxLimitReached
        | Code::SandboxTimeoutInvalid
        | Code::SourceFailed
        | Code::TemplateFailed
        | Code::ImageNotReady
        | Code::ImagePullFailed
        | Code::NoSnapshot
        | Code::DriveNotInitialized
        | Code::ExecutableNotFound
        | Code::CommandStdinUnavailable
        | Code::OutputLimitExceeded
        | Code::FileError => StatusCode::BAD_REQUEST,
        Code::Unauthorized => StatusCode::UNAUTHORIZED,
        Code::Forbidden => StatusCode::FORBIDDEN,
        Code::NotFound | Code::CommandNotFoundOrExited => StatusCode::NOT_FOUND,
        Code::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        Code::Conflict
        | Code::Held
        | Code::PortNotListening
        | Code::MemoryNotSaved
        | Code::MemoryNotRestored
        | Code::DriveAttached
        | Code::IdempotencyConflict
        | Code::CommandStdinOffsetMismatch => StatusCode::CONFLICT,
        Code::SandboxStopped | Code::SandboxStreamClosed | Code::SnapshotNotFound => StatusCode::GONE,
        Code::CursorExpired => StatusCode::GONE,
        Code::PayloadTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Code::RequestTimeout => StatusCode::REQUEST_TIMEOUT,
        Code::SandboxStopping | Code::SandboxSnapshotting | Code::SandboxUnresponsive => {
            StatusCode::UNPROCESSABLE_ENTITY
        }
        Code::NoCapacity | Code::QuotaExceeded | Code::RateLimited => StatusCode::TOO_MANY_REQUESTS,
        Code::InternalError => StatusCode::INTERNAL_SERVER_ERROR,
        Code::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        Code::CommandStdinTimeout => StatusCode::GATEWAY_TIMEOUT,
    }
}
