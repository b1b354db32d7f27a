//! Errors, with what a caller may be told kept apart from what only the operator should see.

use std::io::ErrorKind;

use forkyard_model::{ApiError, Code, NodeId, SnapshotId};

pub type Result<T, E = Error> = std::result::Result<T, E>;

type Cause = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// The request cannot be met, for a reason that is the caller's to know.
    #[error(transparent)]
    Refused(#[from] ApiError),
    /// A fault of the server or its host.
    #[error("could not {action}")]
    Fault {
        action: &'static str,
        #[source]
        cause: Cause,
    },
}

impl Error {
    /// The message followed by each of its causes.
    pub fn chain(&self) -> String {
        let causes = std::iter::successors(Some(self as &dyn std::error::Error), |error| error.source());
        causes.map(ToString::to_string).collect::<Vec<_>>().join(": ")
    }

    pub fn is_corruption(&self) -> bool {
        matches!(self, Self::Fault { cause, .. } if cause.downcast_ref().is_some_and(forkyard_store::Error::is_corruption))
    }
}

impl From<Error> for ApiError {
    /// A fault's causes can name things on the host, so they go to the log alone.
    fn from(error: Error) -> Self {
        match error {
            Error::Refused(refusal) => refusal,
            Error::Fault { .. } => {
                tracing::error!("{}", error.chain());
                Code::InternalError.because(format_args!("The server {error}. Its log has the cause."))
            }
        }
    }
}

impl From<forkyard_store::Error> for Error {
    fn from(error: forkyard_store::Error) -> Self {
        match error {
            forkyard_store::Error::Cursor => ApiError::invalid("cursor", error).into(),
            other => fault("use the records", other.into()),
        }
    }
}

pub fn refuse<T>(code: Code, message: impl std::fmt::Display) -> Result<T> {
    Err(code.because(message).into())
}

pub trait During<T> {
    /// Turns a failure into a fault that reads "could not `action`".
    fn during(self, action: &'static str) -> Result<T>;
}

impl<T, E: Into<Cause>> During<T> for Result<T, E> {
    fn during(self, action: &'static str) -> Result<T> {
        self.map_err(|cause| fault(action, cause.into()))
    }
}

/// A full disk is no fault of the server's, and the caller may be able to do something about it.
fn fault(action: &'static str, cause: Cause) -> Error {
    let full = cause.downcast_ref().is_some_and(forkyard_store::Error::is_disk_full)
        || cause.downcast_ref::<std::io::Error>().is_some_and(|cause| cause.kind() == ErrorKind::StorageFull);
    if full { disk_full().into() } else { Error::Fault { action, cause } }
}

/// Logs the failure of a step that has no caller to tell, or that the next start-up repeats.
pub fn log_failure<T>(outcome: Result<T>) -> Option<T> {
    outcome.inspect_err(|error| tracing::error!("{}", error.chain())).ok()
}

pub fn disk_full() -> ApiError {
    Code::NoCapacity.because(
        "The host's disk is full. Free some space there, or delete sandboxes, snapshots or drives and run \
         `forkyard pool shrink`.",
    )
}

/// The refusal that makes the server send the request to another node. The call has had no effect.
pub fn elsewhere(node: &NodeId) -> Error {
    let refusal =
        Code::Unavailable.because(format_args!("The request is for {node}, which cannot be reached."));
    ApiError { elsewhere: Some(node.clone()), ..refusal }.into()
}

/// Stands for a snapshot whose record remains and whose files do not.
pub fn snapshot_gone(id: &SnapshotId) -> Error {
    // Programs match on "no snapshot available", which is Vercel's wording.
    Code::SnapshotNotFound
        .because(format_args!("There is no snapshot available: {id} was deleted or has expired."))
        .into()
}
