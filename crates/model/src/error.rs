//! Errors as callers see them.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::NodeId;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema, thiserror::Error)]
#[serde(rename_all = "camelCase")]
#[error("{message}")]
pub struct ApiError {
    pub code: Code,
    pub message: String,
    /// With `command_stdin_timeout`: how much of the whole input the process has accepted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bytes_written: Option<u64>,
    /// With `quota_exceeded` or `rate_limited`. It travels as the header `Retry-After`.
    #[serde(skip)]
    pub retry_after_seconds: Option<u64>,
    /// With `unavailable`: the node that the request is for. The server sends it on, and the caller sees no error.
    #[serde(skip)]
    pub elsewhere: Option<NodeId>,
}

/// Vercel's clients act on these codes and their statuses: they resume after any 410, and repeat a
/// request after a 429 or a 5xx. So those are for requests that had no effect.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Code {
    BadRequest,
    /// A field or route of Vercel's that this server does not provide.
    NotSupported,
    PayloadTooLarge,
    RequestTimeout,
    Unauthorized,
    Forbidden,
    NotFound,
    MethodNotAllowed,
    /// Something else depends on the object as it is.
    Conflict,
    /// The sandbox or snapshot is kept as evidence.
    Held,
    IdempotencyConflict,
    /// Reading on from this event would skip some.
    CursorExpired,
    /// The host has no room for another sandbox just now.
    NoCapacity,
    /// The project has no room for another under its quotas.
    QuotaExceeded,
    /// A registry that the request needs is limiting its callers.
    RateLimited,
    InternalError,
    /// A node of the cluster, or its bucket, cannot be reached just now.
    Unavailable,

    SandboxStopped,
    SandboxStopping,
    SandboxSnapshotting,
    /// The session ended under an open stream.
    SandboxStreamClosed,
    /// The sandbox did not answer, so the request may or may not have had its effect.
    SandboxUnresponsive,
    /// The sandbox is at its own limit of processes or memory.
    SandboxLimitReached,
    SandboxTimeoutInvalid,
    SourceFailed,
    TemplateFailed,
    /// The image is still being pulled, and the request can be repeated.
    ImageNotReady,
    ImagePullFailed,

    /// The snapshot was deleted or has expired.
    SnapshotNotFound,
    /// There never was a snapshot. Vercel gives this the code of the last one, and another status.
    #[serde(rename(serialize = "snapshot_not_found"))]
    #[schema(rename = "snapshot_not_found")]
    NoSnapshot,

    /// The sandbox runs on, and nothing was kept.
    MemoryNotSaved,
    /// The snapshot's files can still be had, with `__memory: false`.
    MemoryNotRestored,
    /// Another session has the drive mounted `read-write`.
    DriveAttached,
    DriveNotInitialized,

    ExecutableNotFound,
    CommandNotFoundOrExited,
    CommandStdinUnavailable,
    CommandStdinOffsetMismatch,
    CommandStdinTimeout,
    OutputLimitExceeded,
    FileError,
    PortNotListening,
}

impl Code {
    pub fn because(self, message: impl Display) -> ApiError {
        ApiError {
            code: self,
            message: message.to_string(),
            bytes_written: None,
            retry_after_seconds: None,
            elsewhere: None,
        }
    }
}

impl ApiError {
    pub fn invalid(field: impl Display, problem: impl Display) -> Self {
        Code::BadRequest.because(format_args!("Invalid `{field}`: {problem}."))
    }

    pub fn unsupported(field: impl Display, reason: impl Display) -> Self {
        Code::NotSupported.because(format_args!("`{field}` is not supported: {reason}."))
    }
}
