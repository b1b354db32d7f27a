//! Errors that name the step that failed and its cause.

use std::fmt::Display;
use std::io::{self, ErrorKind};

use forkyard_protocol::keeper::{FailureKind, KeeperFailure};

/// Errors cross process boundaries, so they are the protocol's own: a kind and a message.
pub type Error = KeeperFailure;

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;

pub(crate) fn failure(kind: FailureKind, message: impl Display) -> Error {
    KeeperFailure { kind, message: message.to_string() }
}

pub(crate) fn other(message: impl Display) -> Error {
    failure(FailureKind::Other, message)
}

/// Adds to an error if cleaning up after it failed too.
pub(crate) fn after_undoing<T>(error: Error, undone: Result<T>) -> Error {
    match undone {
        Ok(_) => error,
        Err(second) => failure(error.kind, format_args!("{error}; and then {second}")),
    }
}

pub(crate) trait ErrorContext<T> {
    /// Says what was being done, in words that follow "cannot".
    fn step(self, step: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> ErrorContext<T> for Result<T, E> {
    fn step(self, step: impl Display) -> Result<T> {
        self.map_err(|cause| {
            let cause: io::Error = cause.into();
            let short = matches!(cause.kind(), ErrorKind::StorageFull | ErrorKind::OutOfMemory);
            let kind = if short { FailureKind::NoRoom } else { FailureKind::Other };
            failure(kind, format_args!("cannot {step}: {cause}"))
        })
    }
}

pub(crate) trait Unless<T> {
    /// Turns one expected kind of error into `None`.
    fn unless(self, kind: ErrorKind) -> io::Result<Option<T>>;
}

impl<T, E: Into<io::Error>> Unless<T> for Result<T, E> {
    fn unless(self, kind: ErrorKind) -> io::Result<Option<T>> {
        match self.map_err(Into::into) {
            Err(error) if error.kind() == kind => Ok(None),
            result => result.map(Some),
        }
    }
}
